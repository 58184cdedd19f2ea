"""TLS in both directions, with throwaway certificates."""

import datetime
import ipaddress
import runpy
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from raybow.actors.rpc.client import connect
from raybow.actors.rpc.server import start_server
from raybow.common.errors import UsageError

Catch = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "catch.py"))["Catch"]


def make(seed, settings):
    return Catch(seed)


def identity(directory, label):
    """A self-signed certificate for 127.0.0.1, which is so its own authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, label)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    cert_file, key_file = directory / f"{label}.crt", directory / f"{label}.key"
    cert_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return {"tls_cert_file": str(cert_file), "tls_key_file": str(key_file)}


@pytest.fixture
def ours(tmp_path):
    return identity(tmp_path, "server")


@pytest.fixture
def theirs(tmp_path):
    return identity(tmp_path, "client")


def test_only_a_client_that_trusts_the_server_connects(ours, theirs):
    with start_server(make, **ours) as server:
        with connect(server.address, 0, tls_ca_file=ours["tls_cert_file"]) as env:
            assert env.reset().first()
        for kwargs in ({}, {"tls": True}, {"tls_ca_file": theirs["tls_cert_file"]}):
            with pytest.raises(UsageError, match="TLS options"):
                connect(server.address, 0, connect_seconds=0.2, **kwargs)


def test_a_client_that_asks_for_tls_never_goes_without():
    with start_server(make) as server, pytest.raises(UsageError, match="TLS options"):
        connect(server.address, 0, connect_seconds=0.2, tls=True)


def test_a_server_can_demand_a_client_certificate(ours, theirs):
    trust = {"tls_ca_file": ours["tls_cert_file"]}
    with start_server(make, tls_ca_file=theirs["tls_cert_file"], **ours) as server:
        with connect(server.address, 0, **trust, **theirs) as env:
            assert env.reset().first()
        for kwargs in ({}, ours):
            with pytest.raises(UsageError, match=server.address):
                connect(server.address, 0, connect_seconds=0.2, **trust, **kwargs)


def test_bad_files_are_named_on_both_sides(ours, theirs, tmp_path):
    with start_server(make) as server:
        for kwargs, named in [
            ({"tls_cert_file": ours["tls_cert_file"]}, "both tls_cert_file and tls_key_file"),
            (ours | {"tls_key_file": theirs["tls_key_file"]}, "client.key"),
            (ours | {"tls_ca_file": tmp_path / "missing.pem"}, "missing.pem"),
            (ours | {"tls_ca_file": ours["tls_key_file"]}, "server.key"),
        ]:
            with pytest.raises(UsageError, match=named):
                start_server(make, **kwargs)
            with pytest.raises(UsageError, match=named):
                connect(server.address, 0, **kwargs)
