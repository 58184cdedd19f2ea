"""Validates what a user says about a remote environment: its address and its `env.kwargs`."""

import ipaddress
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import pydantic
from dm_env_rpc.v1 import dm_env_flatten_utils, tensor_utils

from raybow.common.errors import UsageError

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})", re.A | re.I)

_Seconds = Annotated[float, pydantic.Field(gt=0, le=1_000_000)]


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ADDRESS.fullmatch(text)
        if not match or not 0 < int(match["port"]) < 2**16:
            raise UsageError(
                f"{text!r} is no address of a dm_env_rpc server. Write rpc://host:port with a port from "
                "1 to 65535, such as rpc://localhost:10000 or rpc://[::1]:10000."
            )
        return cls(match["ipv6"] or match["host"], int(match["port"]))

    @property
    def is_local(self) -> bool:
        try:
            ip = ipaddress.ip_address(self.host)
        except ValueError:
            return self.host.lower().rstrip(".").rpartition(".")[2] == "localhost"
        ip = getattr(ip, "ipv4_mapped", None) or ip
        return ip.is_loopback or ip.is_unspecified

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Options(pydantic.BaseModel):
    """docs/rpc.md says what each option does."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    world_settings: dict[str, Any] = {}
    join_settings: dict[str, Any] = {}
    world_name: str | None = None
    seed_setting: str | None = "seed"
    observations: list[str] | None = None
    actions: list[str] | None = None
    timeout_seconds: _Seconds = 60
    connect_seconds: _Seconds = 3
    tls: bool | None = None
    tls_ca_file: Path | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None

    @classmethod
    def parse(cls, kwargs: Mapping[str, Any]) -> Self:
        if unknown := sorted(set(kwargs) - set(cls.model_fields)):
            raise UsageError(
                f"env.kwargs.{unknown[0]} is no option of an rpc:// environment. Settings for the world go "
                f"under env.kwargs.world_settings. The options are: {', '.join(cls.model_fields)}."
            )
        try:
            options = cls(**kwargs)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise UsageError(f"env.kwargs.{first['loc'][0]} is invalid: {first['msg']}.") from None
        if options.tls is False and options.uses_tls:
            raise UsageError("env.kwargs.tls is false, but TLS files are given. Remove one or the other.")
        if options.world_name is not None and options.world_settings:
            raise UsageError(
                "env.kwargs.world_name joins a world that exists, so world_settings would have no effect. "
                "Remove one or the other."
            )
        _require_tensors("world_settings", options.world_settings)
        _require_tensors("join_settings", options.join_settings)
        return options

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls or self.tls_ca_file or self.tls_cert_file or self.tls_key_file)


def _require_tensors(option: str, settings: Mapping[str, Any]) -> None:
    for name, value in dm_env_flatten_utils.flatten_dict(settings, ".", strict=False).items():
        try:
            tensor_utils.pack_tensor(value)
        except (TypeError, ValueError):
            raise UsageError(
                f"env.kwargs.{option}.{name} cannot be sent as a tensor. Use a number, a boolean, text, "
                "or a rectangular list of one of these."
            ) from None
