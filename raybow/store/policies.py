"""A run's best and latest policy, each in one file that needs nothing else to load."""

import contextlib
import math
from typing import Any, NamedTuple

from raybow.actors.evaluation.statistics import Range
from raybow.common.errors import UsageError, warn
from raybow.common.messages import Arrays, Snapshot, Weights
from raybow.common.networks.architecture import Architecture
from raybow.common.specs.env_spec import EnvSpec
from raybow.settings.keys import to_config
from raybow.settings.migration import migrated_architecture, migrated_settings
from raybow.store.files import FORMAT, Damaged, require_known_format, unpack, write_whole
from raybow.store.run_directory import RunDirectory


class StoredPolicy(NamedTuple):
    architecture: Architecture
    arrays: Arrays
    eval_return: float | None
    rating: float | None = None
    returns_seen: Range = None

    def reading(self, spec: EnvSpec) -> "StoredPolicy":
        """The same network, for observations and actions of another form."""
        return self._replace(architecture=self.architecture.model_copy(update={"spec": spec}))


class Standing(NamedTuple):
    """How a policy ranks among a game's earlier ones."""

    rating: float
    best: bool


def _name(which: str) -> str:
    return f"policies/{which}.npz"


def read_policy(directory: RunDirectory, which: str) -> StoredPolicy:
    """Until a first evaluation has ended, the latest policy is also the best.

    If no policy file can be read, the newest whole checkpoint stands in.
    """
    if which not in ("best", "latest"):
        raise UsageError(f"checkpoint must be 'best' or 'latest', not {which!r}.")
    problem = f"The run in {directory.location} has no policy yet. It gets one with its first evaluation."
    damaged = False
    for name in filter(directory.holds, dict.fromkeys(map(_name, (which, "latest")))):
        directory.fetch(name)
        try:
            values, arrays = _read(directory, name)
        except (Damaged, FileNotFoundError) as error:
            problem, damaged = f"The policy {directory.location}/{name} cannot be read ({error}).", True
            continue
        if damaged:
            raise UsageError(f"{problem} The latest policy is whole: choose it with --checkpoint latest.")
        architecture = Architecture.model_validate(migrated_architecture(values["architecture"]))
        return StoredPolicy(
            architecture, arrays, values["eval_return"], values.get("rating"), values.get("returns_seen")
        )
    for checkpoint in directory.checkpoints():
        directory.fetch(f"checkpoints/{checkpoint.folder.name}/learner.npz")
        with contextlib.suppress(Damaged):
            arrays, run = checkpoint.policy_arrays(), checkpoint.run
            config, spec = to_config(migrated_settings(run["config"])), EnvSpec.model_validate(run["spec"])
            warn(f"{directory.location}/{_name(which)} cannot be read. {checkpoint} stands in for it.")
            return StoredPolicy(Architecture.of(config, spec), arrays, None)
    directory.require_run()
    raise UsageError(problem)


def _read(directory: RunDirectory, name: str) -> Snapshot:
    """From the directory on this machine. A failure to read says nothing about the file, unlike `Damaged`."""
    path = f"{directory.location}/{name}"
    try:
        content = unpack((directory.path / name).read_bytes())
    except FileNotFoundError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Fix that, and try again.") from None
    require_known_format(content.values["format"], path)
    return content


def _score(policy: Snapshot) -> float | None:
    """Format 1 has only the return, and so has a policy that challenged no other."""
    score = policy.values.get("score")
    return policy.values["eval_return"] if score is None else score


def _finite(score: float | None) -> float | None:
    return score if score is not None and math.isfinite(score) else None


class PolicyWriter:
    """For the run's owner, who has all of its files on this machine and so need not ask a store."""

    def __init__(
        self, directory: RunDirectory, architecture: Architecture, returns_seen: Range = None
    ) -> None:
        self._directory = directory
        self._architecture = architecture.model_dump(mode="json")
        self._latest = (-1, -1)
        self._returns_seen = returns_seen
        self.best_score = self._score_to_beat()

    def offer(
        self,
        weights: Weights,
        eval_return: float | None = None,
        standing: Standing | None = None,
        score: float | None = None,
    ) -> None:
        """Stores the weights as the latest if they are, and as the best by their standing or their score.

        The score is by default the return.
        """
        score = eval_return if score is None else score
        values: dict[str, Any] = {
            "format": FORMAT,
            "architecture": self._architecture,
            "updates": weights.version[1],
            "eval_return": eval_return,
            "rating": standing and standing.rating,
            "score": _finite(score),
            "returns_seen": self._returns_seen,
        }
        content = Snapshot(values, weights.arrays)
        highest = score is not None and (self.best_score is None or score >= self.best_score)
        if standing.best if standing else highest:
            write_whole(self._directory.path / _name("best"), content)
            self.best_score = score
        if weights.version > self._latest:
            write_whole(self._directory.path / _name("latest"), content)
            self._latest = weights.version

    def rescore_best(self, eval_return: float, score: float) -> None:
        self._update("best", eval_return=eval_return, score=_finite(score))
        self.best_score = score

    def note_returns(self, seen: Range) -> None:
        """Both policies carry the range of the run's returns, for the intervals of `raybow eval`."""
        if seen != self._returns_seen:
            self._returns_seen = seen
            for which in ("best", "latest"):
                self._update(which, returns_seen=seen)

    def _update(self, which: str, **changes: Any) -> None:
        with contextlib.suppress(Damaged, FileNotFoundError):
            values, arrays = _read(self._directory, _name(which))
            write_whole(self._directory.path / _name(which), Snapshot(values | changes, arrays))

    def best_weights(self) -> Weights | None:
        with contextlib.suppress(Damaged, FileNotFoundError):
            values, arrays = _read(self._directory, _name("best"))
            return Weights((0, values["updates"]), arrays)
        return None

    def _score_to_beat(self) -> float | None:
        directory = self._directory
        try:
            return _score(_read(directory, _name("best")))
        except FileNotFoundError:
            pass
        except Damaged as error:
            directory.warn(
                f"{directory.location}/{_name('best')} is damaged ({error}). "
                "The best policy from here on takes its place."
            )
        # The latest is now the best that is left, and would soon be overwritten.
        with contextlib.suppress(Damaged, FileNotFoundError):
            latest = _read(directory, _name("latest"))
            if latest.values["eval_return"] is not None:
                write_whole(directory.path / _name("best"), latest)
            return _score(latest)
        return None
