"""Turns PEM files into gRPC credentials. It checks them first, since gRPC fails late and names no file."""

import ssl
from pathlib import Path

import grpc

from raybow.common.errors import UsageError

File = str | Path | None


def client_credentials(ca_file: File, cert_file: File, key_file: File) -> grpc.ChannelCredentials:
    key, chain = _identity(cert_file, key_file) if cert_file or key_file else (None, None)
    return grpc.ssl_channel_credentials(_authorities(ca_file), key, chain)


def server_credentials(ca_file: File, cert_file: File, key_file: File) -> grpc.ServerCredentials:
    identity = _identity(cert_file, key_file)
    return grpc.ssl_server_credentials([identity], _authorities(ca_file), require_client_auth=bool(ca_file))


def _authorities(ca_file: File) -> bytes | None:
    if not ca_file:
        return None
    path = Path(ca_file).expanduser()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read PEM certificates from tls_ca_file {path}: {error}") from None


def _identity(cert_file: File, key_file: File) -> tuple[bytes, bytes]:
    if not (cert_file and key_file):
        raise UsageError("A TLS identity takes two files. Give both tls_cert_file and tls_key_file.")
    cert, key = Path(cert_file).expanduser(), Path(key_file).expanduser()
    try:
        # Without a password, OpenSSL would ask for one on the terminal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
        return key.read_bytes(), cert.read_bytes()
    except OSError as error:
        raise UsageError(
            f"tls_cert_file {cert} and tls_key_file {key} must be a PEM certificate and its unencrypted "
            f"key: {error}"
        ) from None
