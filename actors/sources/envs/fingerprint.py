"""Checksums of a simulator's code and behaviour, by which a resumed run tells whether it has changed."""

import ast
import contextlib
import functools
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.common.specs.action_masks import MASK

_NOT_THE_SIMULATORS = {*sys.stdlib_module_names, "__main__", "raybow"}


class Fingerprint(NamedTuple):
    code: Mapping[str, int] = {}
    """A checksum of each of the user's files, by name. Comments and layout do not count."""
    steps: Sequence[int] = ()
    """A checksum of each time step of a seeded random play. Plays may differ in length."""
    log: int | None = None
    """A checksum of the run's log, if it has one."""

    def edited_files(self, other: "Fingerprint") -> list[str]:
        return [name for name, checksum in self.code.items() if other.code.get(name, checksum) != checksum]

    def plays_like(self, other: "Fingerprint") -> bool:
        return all(ours == theirs for ours, theirs in zip(self.steps, other.steps, strict=False))


def take_fingerprint(maker: EnvMaker, trace: Sequence[Mapping[str, bytes]]) -> Fingerprint:
    """In the process that has made the simulator, and played the `trace` in it."""
    code = {}
    for name, file in _own_files(maker).items():
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            code[name] = _code_checksum(file.read_bytes())
    # A new run's play has a mask of ones where there is none. A real one shows in the actions that follow.
    steps = (b"".join(x for name, x in parts.items() if name != repr(MASK)) for parts in trace)
    return Fingerprint(code, list(map(zlib.crc32, steps)))


@functools.cache
def _code_checksum(text: bytes) -> int:
    return zlib.crc32(ast.unparse(ast.parse(text)).encode())


def _own_files(maker: EnvMaker) -> dict[str, Path]:
    """The file of a Python object, or all that has been imported from the folder of a named file."""
    files = {
        name: Path(file)
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] not in _NOT_THE_SIMULATORS
        and isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and "-packages/" not in file
    }
    if not isinstance(maker.id, str):
        return {
            file.name: file for name, file in files.items() if name == getattr(maker.id, "__module__", "")
        }
    if not (target := Path(maker.id.rpartition(":")[0])).is_absolute():
        return {}
    folder, real = target.parent.resolve(), map(Path.resolve, files.values())
    return {str(file.relative_to(folder)): file for file in real if file.is_relative_to(folder)}
