"""Reads a Gymnasium vector environment, in any of its autoreset modes, as a batch of dm_env time steps."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import tree
from dm_env import specs
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from raybow.actors.sources.envs.protocol import FIRST, LAST, MID, Steps, View
from raybow.actors.sources.envs.reading import (
    LATE_MASK,
    NO_FINAL_OBSERVATION,
    Inspector,
    StepsBuilder,
    final_mask,
    like,
    to_float,
)
from raybow.actors.sources.envs.spaces import to_spec
from raybow.actors.sources.envs.vector_infos import FINAL_KEYS, VectorInfos, is_marker, of_stream
from raybow.actors.sources.envs.wrappers import find_masks, is_a, layers
from raybow.common import ragged
from raybow.common.errors import RunError, UsageError
from raybow.common.specs import nests
from raybow.common.specs.env_spec import MASK, Entry, EnvSpec, Observations


class GymnasiumVector:
    """A vector with the specs of one of its streams, asked for as in dm_env."""

    def __init__(self, env: Any, seed: int) -> None:
        for attribute in ("num_envs", "single_observation_space", "single_action_space"):
            if getattr(env, attribute, None) is None:
                raise UsageError(f"The vector environment has no {attribute}. Set it in its __init__.")
        self.env, self.seed, self.size = env, seed, int(env.num_envs)

    def observation_spec(self) -> Any:
        return to_spec(self.env.single_observation_space, "observation")

    def action_spec(self) -> Any:
        return to_spec(self.env.single_action_space, "action")

    def changed_members(self) -> list[Any]:
        """The action specs of those members that no longer have the vector's own."""
        core = self.env.unwrapped
        spaces = core.get_attr("action_space") if isinstance(core, SyncVectorEnv | AsyncVectorEnv) else ()
        return [to_spec(space, "action") for space in spaces[:8] if space != core.single_action_space]

    def reward_spec(self) -> specs.Array:
        return specs.Array((), float)

    discount_spec = reward_spec

    def close(self) -> None:
        self.env.close()


class VectorSimulator:
    """A `Simulator` of a vector's streams."""

    def __init__(self, vector: GymnasiumVector, spec: EnvSpec, ignore: Collection[str] = (MASK,)) -> None:
        self.size, self.mask_format = vector.size, spec.mask_format()
        self._late_masks_count = not spec.masked and MASK not in ignore
        self._env, self._spec, self._observation_spec = vector.env, spec, vector.observation_spec()
        self.seed: int | None = vector.seed
        self._shown: tuple[Any, Any, np.ndarray | None]  # by the latest call: observations, infos and masks
        self._before_a_partial_reset: tuple[tuple[Any, Any, np.ndarray | None], np.ndarray] | None = None
        self.infos = VectorInfos(self.size)
        self._inspector = Inspector(spec)
        self._masks = _find_masks(vector.env) if spec.mask_apart and spec.mask_key == MASK else None
        # Vectors write their mode into dicts that whole classes share, so there it may be another's.
        core, metadata = self._env.unwrapped, self._env.metadata
        mode = getattr(core, "autoreset_mode", None) or metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        shared = metadata is VectorEnv.metadata and not hasattr(core, "autoreset_mode")
        self._mode_is_a_guess = shared or not mode
        self._none = self._due_to_reset = self._starting = np.zeros(self.size, bool)

    def reset(self) -> Steps:
        seeding = {} if self.seed is None else {"seed": self.seed}
        self.seed, self._due_to_reset, self._starting = None, self._none, ~self._none
        observation = self._read(*self._env.reset(**seeding))
        zeros = np.zeros(self.size, np.float32)
        return self._inspected(Steps(np.full(self.size, FIRST, np.int8), zeros, zeros + 1, observation))

    def step(self, actions: np.ndarray, exact: Mapping[int, Any] = {}) -> Steps:
        self.infos.restart(self._starting)
        decoded = self._spec.actions.decode(actions)
        for row, action in exact.items():
            own = like(self._spec.actions.decode(actions[row]), action)
            for column, value in zip(tree.flatten(decoded), tree.flatten(own), strict=True):
                column[row] = value
        raw, rewards, terminated, truncated, info = self._env.step(decoded)
        rewards = self._column(rewards, "rewards", np.float32)
        terminated = self._column(terminated, "terminations", bool)
        ended = terminated | self._column(truncated, "truncations", bool)
        first, observation, final = self._due_to_reset, self._read(raw, info, ended), None
        if first.any():
            self._require_only_reset(first, ended, rewards)
            rewards[first] = 0  # No action earned it, but a wrapper of rewards changes them all.
        if self._mode_is_a_guess and any(key in info for key in FINAL_KEYS):
            self._mode = AutoresetMode.SAME_STEP
        self.infos.add(info, ~first, ended if self._mode == AutoresetMode.SAME_STEP else self._none)
        self._starting = ended
        if self._mode == AutoresetMode.NEXT_STEP:
            self._due_to_reset = ended
        elif ended.any() and self._mode == AutoresetMode.SAME_STEP:
            final = self._final_from(info, ended, terminated)
        elif ended.any():
            final = {name: array[ended] for name, array in observation.items()}
            stepped, fresh = self._shown, self._read(*self._env.reset(options={"reset_mask": ended.copy()}))
            self._before_a_partial_reset = stepped, ended
            for name, array in observation.items():
                array[ended] = fresh[name][ended]
        step_type = np.where(first, FIRST, np.where(ended, LAST, MID)).astype(np.int8)
        steps = Steps(step_type, rewards, np.float32(1) - terminated, observation, final)
        return self._inspected(
            steps._replace(elapsed=self._times(info, ended)) if self._spec.elapsed else steps
        )

    def _times(self, info: Mapping[str, Any], ended: np.ndarray) -> np.ndarray:
        def of(row: int) -> float:
            own = of_stream(info.get("final_info", info) if ended[row] else info, row, self.size)
            return to_float(nests.lookup(own, self._spec.elapsed or ""), "elapsed time", np.nan)

        return np.array(list(map(of, range(self.size))), np.float32)

    def view(self, row: int) -> View:
        before = self._before_a_partial_reset
        raw, info, legal = before[0] if before and not before[1][row] else self._shown
        observation = _row_of(raw, self._observation_spec, row)
        mask = self._spec.own_mask(observation, None if legal is None else legal[row])
        return View(observation, mask, of_stream(info, row, self.size))

    def first_stream(self) -> tuple[Any, Any]:
        observation, _, info = self.view(0)
        return observation, info

    def _require_only_reset(self, first: np.ndarray, ended: np.ndarray, rewards: np.ndarray) -> None:
        """Finds a vector that resets in the step that ends an episode, and does not say so."""
        paid = self._mode_is_a_guess and not np.allclose(rewards[first], self._zero_rewards[first])
        if paid or ended[first].any():
            raise RunError(  # No rebuild would mend it.
                "The vector environment paid or ended in the step after an episode's end, which should only "
                'reset it. Say when it resets in its metadata["autoreset_mode"].'
            )

    @functools.cached_property
    def _zero_rewards(self) -> np.ndarray:
        """What the vector's wrappers make of rewards of 0."""
        rewards = np.zeros(self.size)
        for layer in reversed([*layers(self._env)]):
            rewards = layer.rewards(rewards) if is_a(layer, "VectorRewardWrapper") else rewards
        return np.reshape(rewards, self.size)

    def _column(self, values: Any, name: str, dtype: Any) -> np.ndarray:
        if np.size(values) != self.size:
            raise UsageError(f"The vector environment gave {np.size(values)} {name} for {self.size} streams.")
        with np.errstate(over="ignore"):
            return np.array(values, dtype).reshape(self.size)

    def _read(self, raw: Any, info: Any, over: np.ndarray | bool = False) -> Observations:
        """`over` marks the streams that may be between episodes."""
        if not isinstance(info, Mapping):
            raise UsageError(f"A vector environment's info must be one dict, not a {type(info).__name__}.")
        arrays = {entry.name: self._entry(entry, raw, over) for entry in self._spec.observed}
        if self._spec.mask_apart:
            arrays[MASK] = (
                self._legal(self._masks(), over) if self._masks else self._legal_in(info, over, True)
            )
        elif self._late_masks_count and MASK in info:
            raise UsageError(LATE_MASK)
        self._shown = raw, info, arrays[MASK] if self._spec.mask_apart else None
        self._before_a_partial_reset = None
        return arrays

    def _entry(self, entry: Entry, raw: Any, over: np.ndarray | bool) -> np.ndarray:
        if entry.depth is not None:  # A vector has a tuple of its streams' sets.
            each = [entry.find(_row_of(raw, self._observation_spec, row)) for row in range(self.size)]
            return ragged.of(list(map(entry.read_rows, each))) if entry.ragged else self._legal(each, over)
        value = entry.find(raw)
        if self._spec.holds_mask_per_part(entry):
            return self.mask_format.read(value, (self.size,), over)
        return entry.checked(entry.convert(value), (self.size,)).copy()

    def _legal_in(self, info: Mapping[str, Any], over: np.ndarray | bool, otherwise: bool) -> np.ndarray:
        """Gymnasium marks the streams that gave a key under that key with an underscore, in nests too."""
        if (masks := nests.lookup(info, self._spec.mask_key)) is None:
            return np.full((self.size, self.mask_format.size), otherwise)
        given = np.reshape(info.get(f"_{self._spec.mask_key}", True), -1)
        return np.where(given[:, None], self._legal(_unmarked(masks), over | ~given), otherwise)

    def _legal(self, masks: Any, over: np.ndarray | bool) -> np.ndarray:
        """From one mask for each stream, or from arrays that each have a row for every stream."""
        listed = isinstance(masks, list | tuple) or getattr(masks, "dtype", None) == np.dtype(object)
        if not listed or all(isinstance(x, np.ndarray) and x.ndim > 1 and len(x) == self.size for x in masks):
            return self.mask_format.read(masks, (self.size,), over)
        if len(masks) != self.size:
            raise UsageError(
                f"The vector environment gave {len(masks)} action masks for {self.size} streams."
            )
        ends = np.broadcast_to(over, self.size)
        return np.array([self._legal_of_one(mask, ended) for mask, ended in zip(masks, ends, strict=True)])

    def _legal_of_one(self, mask: Any, ended: bool) -> np.ndarray:
        """`mask` may also be the function that gives it."""
        if callable(mask) and ended:
            return final_mask(mask, self.mask_format)
        mask = mask() if callable(mask) else mask
        return (
            np.ones(self.mask_format.size, bool) if mask is None else self.mask_format.read(mask, (), ended)
        )

    def _final_from(self, info: Mapping[str, Any], ended: np.ndarray, terminated: np.ndarray) -> Observations:
        finals = next((info[key] for key in FINAL_KEYS if key in info), [None] * self.size)
        batched_nest = isinstance(finals, Mapping | tuple) and self._spec.observed[0].path != ()
        rows = np.flatnonzero(ended).tolist()
        final = StepsBuilder(self._spec, len(rows))
        for index, row in enumerate(rows):
            last = tree.map_structure(lambda x: x[row], finals) if batched_nest else finals[row]  # noqa: B023
            if last is not None:
                final.write_observation(index, last, None, over=True)
            elif not terminated[row]:
                raise UsageError(f'{NO_FINAL_OBSERVATION[:-1]} as info["final_obs"].')
        if self._spec.mask_apart:
            # By now `action_masks()` speaks of the next episode. An empty mask stands for an unknown one.
            final_info = info.get("final_info")
            known = final_info if isinstance(final_info, Mapping) else {}
            final.arrays[MASK] = self._legal_in(known, True, False)[ended]
        return final.arrays

    def _inspected(self, steps: Steps) -> Steps:
        if problems := self._inspector.problems(steps):
            raise UsageError(problems[min(problems)])
        return steps


def _row_of(batch: Any, spec: Any, row: int) -> Any:
    if isinstance(spec, dict | tuple) and nests.is_set(spec):
        return batch[row]
    if isinstance(spec, dict):
        return {key: _row_of(batch[key], child, row) for key, child in spec.items() if key in batch}
    if isinstance(spec, tuple):
        return tuple(_row_of(part, child, row) for part, child in zip(batch, spec, strict=True))
    return batch[row]


def _unmarked(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _unmarked(x) for key, x in value.items() if not is_marker(key, value)}


def _find_masks(env: Any) -> Callable[[], Any] | None:
    """The vector's own `action_masks`, or that of its members."""
    core = env.unwrapped
    if own := find_masks(env):
        return own
    if isinstance(core, SyncVectorEnv) and all(members := [find_masks(member) for member in core.envs]):
        return lambda: members
    if isinstance(core, AsyncVectorEnv) and all(core.call("has_wrapper_attr", "action_masks")):
        return lambda: core.call("action_masks")
    return None
