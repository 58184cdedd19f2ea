"""A run's best and latest policy, each in one file that needs nothing else to load."""

from typing import Any, NamedTuple

from raybow.common.architecture import Architecture
from raybow.common.errors import UsageError
from raybow.common.messages import Arrays, Snapshot, Weights
from raybow.store.files import FORMAT, Damaged, require_known_format, unpack, write_whole
from raybow.store.run_directory import RunDirectory


class StoredPolicy(NamedTuple):
    architecture: Architecture
    arrays: Arrays
    eval_return: float | None


def _name(which: str) -> str:
    return f"policies/{which}.npz"


def read_policy(directory: RunDirectory, which: str) -> StoredPolicy:
    """Until a first evaluation has ended, the latest policy is also the best."""
    if which not in ("best", "latest"):
        raise UsageError(f"checkpoint must be 'best' or 'latest', not {which!r}.")
    name = next((name for name in map(_name, (which, "latest")) if directory.holds(name)), None)
    if name is None:
        directory.require_run()
        raise UsageError(
            f"The run in {directory.location} has no policy yet. It gets one with its first evaluation."
        )
    directory.fetch(name)
    path = f"{directory.location}/{name}"
    try:
        values, arrays = unpack((directory.path / name).read_bytes())
    except (Damaged, OSError) as error:
        raise UsageError(
            f"The policy {path} cannot be read ({error}). Try the other of best and latest."
        ) from None
    require_known_format(values["format"], path)
    return StoredPolicy(Architecture.model_validate(values["architecture"]), arrays, values["eval_return"])


class PolicyWriter:
    def __init__(self, directory: RunDirectory, architecture: Architecture) -> None:
        self._directory = directory
        self._architecture = architecture.model_dump(mode="json")
        self._latest = (-1, -1)
        try:
            self._best = read_policy(directory, "best").eval_return
        except UsageError:
            self._best = None

    def offer(self, weights: Weights, eval_return: float | None = None) -> None:
        """Stores the weights as the latest if they are, and as the best if none has scored higher."""
        values: dict[str, Any] = {
            "format": FORMAT,
            "architecture": self._architecture,
            "updates": weights.version[1],
            "eval_return": eval_return,
        }
        content = Snapshot(values, weights.arrays)
        if eval_return is not None and (self._best is None or eval_return >= self._best):
            write_whole(self._directory.path / _name("best"), content)
            self._best = eval_return
        if weights.version > self._latest:
            write_whole(self._directory.path / _name("latest"), content)
            self._latest = weights.version
