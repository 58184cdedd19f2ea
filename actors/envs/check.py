"""Plays random legal actions in an environment, to describe it and to name its faults."""

import hashlib
import time
from dataclasses import dataclass, field
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from raybow.actors.envs.faults import close_quietly, describe
from raybow.actors.envs.protocol import Steps
from raybow.actors.envs.reading import FIRST, LAST, Sheet, follow, read_spec
from raybow.actors.envs.source import EnvSource
from raybow.common.errors import UsageError
from raybow.common.specs import MASK, EnvSpec

_SEED, _OTHER_SEED = 1, 2


@dataclass(frozen=True)
class CheckReport:
    spec: EnvSpec
    steps: int
    """Fewer than were asked for if the simulator is slow or fails."""
    steps_per_second: float
    """Of one environment, its resets included."""
    reward_min: float
    reward_max: float
    reward_mean_magnitude: float
    episode_lengths: list[int]
    """Of the episodes that ended, as are the returns."""
    episode_returns: list[float]
    faults: list[str]
    notes: list[str]


@dataclass
class _Play:
    spec: EnvSpec
    seconds: float = 0.0
    rewards: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    trace: list[dict[str, bytes]] = field(default_factory=list)
    """For each time step, a digest of each of its parts."""
    faults: dict[str, str] = field(default_factory=dict)
    """The first message of each kind, so that a fault of every step is told once."""


def check(source: EnvSource, steps: int = 300, seconds: float = 5.0) -> CheckReport:
    """Plays three times, each for at most `seconds`: with one seed, with it again, and with another.

    Raises `UsageError` if the environment cannot be made or its specs cannot be learnt.
    """
    play = _play(source, _SEED, steps, seconds)
    faults, notes = dict(play.faults), []
    if len(play.trace) > 1:
        again, other = (_play(source, seed, len(play.rewards), seconds) for seed in (_SEED, _OTHER_SEED))
        for kind, message in (again.faults | other.faults).items():
            faults.setdefault(kind, message)
        if difference := _first_difference(play, again):
            faults["seed"] = (
                f"The seed has no effect on some of the randomness: the same seed and actions gave "
                f"{difference}. Draw all of it from the factory's `seed` argument, or from Gymnasium's "
                "`self.np_random`."
            )
        elif not _first_difference(play, other):
            notes.append(
                "The seed has no effect: two seeds gave the same episodes. That is fine if the environment "
                "is deterministic. If not, all its copies share one random stream: let the factory take "
                "`seed`, and use it."
            )
    if play.rewards and not play.lengths:
        notes.append(
            f"No episode ended in {len(play.rewards)} steps. "
            "If none ever does, evaluation stops each at eval.max_episode_steps."
        )
    if play.rewards and not any(play.rewards):
        notes.append("Every reward was 0. Learning starts only once exploration finds another.")
    rewards = np.array(play.rewards or [0.0])
    return CheckReport(
        spec=play.spec,
        steps=len(play.rewards),
        steps_per_second=len(play.rewards) / play.seconds if play.seconds else 0.0,
        reward_min=float(rewards.min()),
        reward_max=float(rewards.max()),
        reward_mean_magnitude=float(np.abs(rewards).mean()),
        episode_lengths=play.lengths,
        episode_returns=play.returns,
        faults=list(faults.values()),
        notes=notes,
    )


def _play(source: EnvSource, seed: int, steps: int, seconds: float) -> _Play:
    env = source.make(seed)
    try:
        play = _Play(read_spec(env))
        try:
            _play_episodes(env, play, steps, time.monotonic() + seconds)
        except UsageError as error:
            play.faults["stopped"] = f"{error} (after {len(play.rewards)} steps)"
        except Exception as error:
            play.faults["stopped"] = (
                f"The environment raised after {len(play.rewards)} steps:\n{describe(error)}"
            )
        return play
    finally:
        close_quietly(env)


def _play_episodes(env: dm_env.Environment, play: _Play, steps: int, deadline: float) -> None:
    # The same for every seed, so that plays differ only by the environment's own randomness.
    rng = np.random.default_rng(0)
    sheet = Sheet(play.spec, 1)
    observation_spec, reward_spec = env.observation_spec(), env.reward_spec()
    legal = all_actions = np.arange(play.spec.actions.count)
    ended, episode_start = True, 0
    while len(play.rewards) < steps and (time.monotonic() < deadline or not play.rewards):
        action = play.spec.actions.decode(int(rng.choice(legal)))
        start = time.perf_counter()
        time_step = env.reset() if ended else env.step(action)
        play.seconds += time.perf_counter() - start

        sheet.clear()
        (sheet.write_reset if ended else sheet.write_step)(0, time_step)
        row, problems = sheet.finish()
        if problems:
            raise UsageError(problems[0])
        for entry in play.spec.entries:
            label = f"Observation entry {entry.name!r}"
            _note_breaches(play, label, follow(time_step.observation, entry), follow(observation_spec, entry))
        play.trace.append(_digests(row))

        if row.step_type[0] != FIRST:
            play.rewards.append(float(row.reward[0]))
            if time_step.reward is not None:
                _note_breaches(
                    play, "The reward", np.reshape(time_step.reward, reward_spec.shape), reward_spec
                )
        if ended := row.step_type[0] == LAST:
            play.lengths.append(len(play.rewards) - episode_start)
            play.returns.append(sum(play.rewards[episode_start:]))
            episode_start = len(play.rewards)
        legal = np.flatnonzero(row.observation[MASK]) if play.spec.masked and not ended else all_actions


def _note_breaches(play: _Play, label: str, value: Any, spec: specs.Array) -> None:
    """What training would not notice. A dtype that differs but loses nothing is no fault."""
    array = np.asarray(value)
    if spec.dtype.kind != "f":
        with np.errstate(invalid="ignore"):
            lost = array.astype(spec.dtype) != array
        if lost.any():
            play.faults.setdefault(
                f"{label} dtype",
                f"{label} holds {array[lost][0]} ({array.dtype}), "
                f"which its spec's dtype {spec.dtype} cannot hold.",
            )
    if isinstance(spec, specs.BoundedArray):
        # Rounded as the bounds were: 0.1 is above a float32 bound of 0.1, or below it.
        rounded = array.astype(spec.dtype) if spec.dtype.kind == "f" else array
        low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
        if (outside := np.asarray((rounded < low) | (rounded > high))).any():
            where = f" at {np.argwhere(outside)[0].tolist()}" if spec.shape else ""
            play.faults.setdefault(
                f"{label} bounds",
                f"{label} holds {array[outside][0]}{where}, outside its spec's bounds "
                f"{low[outside][0]}..{high[outside][0]}.",
            )


def _digests(row: Steps) -> dict[str, bytes]:
    parts = {f"a different {name!r}": array for name, array in row.observation.items()}
    parts["a different reward"] = row.reward
    parts["a different end of the episode"] = np.array([row.step_type, row.discount])
    return {name: hashlib.blake2b(array.tobytes(), digest_size=8).digest() for name, array in parts.items()}


def _first_difference(one: _Play, other: _Play) -> str | None:
    for index, (ours, theirs) in enumerate(zip(one.trace, other.trace, strict=False)):
        for name in ours:
            if ours[name] != theirs[name]:
                return f"{name} at step {index}"
    return None
