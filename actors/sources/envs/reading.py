"""Reads what an environment returns, and says what is wrong where it cannot be learnt from."""

import contextlib
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import specs

from raybow.actors.sources.envs.faults import describe
from raybow.actors.sources.envs.protocol import FIRST, LAST, MID, Steps
from raybow.actors.sources.envs.wrappers import find_masks, is_a
from raybow.common.errors import RunError, UsageError
from raybow.common.specs import nests
from raybow.common.specs.action_masks import NO_ENTRY, MaskFormat
from raybow.common.specs.actions import Actions
from raybow.common.specs.env_spec import MASK, EnvSpec, Observations
from raybow.common.specs.game import own_mask
from raybow.common.specs.row_rules import RowRules

Masks = Callable[[], Any] | None
"""An environment's `action_masks`."""

NO_FINAL_OBSERVATION = (
    "An episode was cut off by a time limit without its final observation, whose value is needed. Return it."
)
LATE_MASK = (
    "An action mask came, though the first steps had none. Give one from the reset on, or set "
    "env.ignore=action_mask."
)
ELAPSED = "elapsed"
"""The key of `info` under which `decide` and `POST /act` pass their time on."""
_STEPS_BETWEEN_LOOKS = 53


class Opening(dm_env.TimeStep):
    """A first time step whose reward counts in the return, though no action has earned it."""


def empty_mask(spec: EnvSpec) -> str:
    otherwise = "" if spec.mask_key == MASK else " If it is no mask of legal actions, set env.mask=none."
    return (
        f"The {spec.mask_key!r} allows no action, though the episode has not ended. End it there, or allow "
        f"an action, such as one that does nothing.{otherwise}"
    )


def read_spec(env: Any, ignore: Collection[str] = (), mask: str = MASK) -> EnvSpec:
    """The specs as the environment declares them."""
    try:
        observation, action = env.observation_spec(), env.action_spec()
        scalars = {"reward": env.reward_spec(), "discount": env.discount_spec()}
    except Exception as error:
        raise UsageError(f"Reading the environment's specs failed:\n{describe(error)}") from None
    for name, spec in scalars.items():
        if not isinstance(spec, specs.Array) or math.prod(spec.shape) != 1 or spec.dtype.kind not in "biuf":
            raise UsageError(f"The {name} must be one number, but its spec is {spec}. Combine it into one.")
    if not is_a(env, "SeatedGame", "Listening") or env.game is None:
        return EnvSpec.from_dm_env(observation, action, ignore, mask)
    # A game gives a mask of another name apart from the observation.
    spec = EnvSpec.from_dm_env(observation, action, ignore, MASK if mask == MASK else NO_ENTRY)
    return spec.model_copy(update={"game": env.game, "mask_name": mask})


def to_float(value: Any, name: str, default: float) -> float:
    """A reward or discount, which may come as None or as an array of one element."""
    if value is None:
        return default
    if isinstance(value, int | float | np.number):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"The {name} must be one number, but it is {value!r}. Combine it into one.")
    return float(array.item())


class StepsBuilder:
    """The time steps of N environments, written one row at a time. Rows may be written from threads."""

    def __init__(self, spec: EnvSpec, size: int) -> None:
        self.mask_format = spec.mask_format()
        self._spec, self._size = spec, size
        self._per_part = next(filter(spec.holds_mask_per_part, spec.observed), None)
        self._layout = [
            (e, e.name, e.path, e.shape, np.dtype(e.dtype))
            for e in spec.observed
            if e is not self._per_part and not e.ragged
        ]
        self._ragged = [entry for entry in spec.inputs if entry.ragged]
        self._blanks = [(e.name, (size, *e.shape), np.dtype(e.dtype)) for e in spec.entries if not e.ragged]
        self._inspector = Inspector(spec)
        self.clear()

    def clear(self) -> None:
        """Starts on new arrays, whose rows are harmless until written."""
        size = self._size
        # Lists, since writing one element of an array costs several times as much.
        self._types, self._rewards, self._discounts = [MID] * size, [0.0] * size, [1.0] * size
        self._elapsed = [math.nan] * size
        self.arrays = {name: np.zeros(shape, dtype) for name, shape, dtype in self._blanks}
        for entry in self._ragged:
            self.arrays[entry.name] = entry.blank(size)
        if MASK in self.arrays:
            self.arrays[MASK][:] = True

    def write_reset(self, row: int, time_step: Any, masks: Masks) -> None:
        if not isinstance(time_step, dm_env.TimeStep):
            raise _no_time_step("reset", time_step)
        self._types[row], self._rewards[row], self._discounts[row] = FIRST, 0.0, 1.0
        if type(time_step) is Opening:
            self._rewards[row] = time_step.reward
        self.write_observation(row, time_step.observation, masks)

    def write_step(self, row: int, time_step: Any, masks: Masks) -> bool:
        """Returns whether the episode ended."""
        if not isinstance(time_step, dm_env.TimeStep):
            raise _no_time_step("step", time_step)
        step_type, reward, discount, observation = time_step
        last = step_type != MID
        if last:
            if step_type != LAST:
                raise UsageError(f"step() gave {step_type!r} within an episode. End episodes with LAST.")
            self._types[row] = LAST
        self._rewards[row] = reward if type(reward) is float else to_float(reward, "reward", 0.0)
        self._discounts[row] = (
            discount if type(discount) is float else to_float(discount, "discount", 0.0 if last else 1.0)
        )
        if last and not self._discounts[row]:  # Nothing follows, so a simulator need not answer any more.
            if observation is not None:
                self.write_observation(row, observation, None, over=True)
            if self._spec.pointer and MASK in self.arrays:  # Or all its padding would count as rows.
                self.arrays[MASK][row] = False
        elif last and observation is None:
            raise UsageError(NO_FINAL_OBSERVATION)
        elif last and self._spec.mask_apart:
            self.write_observation(row, observation, None)
            self.arrays[MASK][row] = final_mask(masks, self.mask_format)
        else:
            self.write_observation(row, observation, masks, over=bool(last))
        return bool(last)

    def write_time(self, row: int, env: Any) -> None:
        """After a step, if the spec has `elapsed`."""
        info = env.turn.info if self._spec.game else getattr(env, "info", None)
        self._elapsed[row] = to_float(nests.lookup(info, self._spec.elapsed or ""), "elapsed time", math.nan)

    def write_observation(self, row: int, observation: Any, masks: Masks, *, over: bool = False) -> None:
        for entry, name, path, shape, dtype in self._layout:
            value = entry.find(observation) if path else observation
            # The shape is checked since the assignment would broadcast.
            if type(value) is not np.ndarray or value.dtype != dtype or value.shape != shape:
                value = entry.checked(entry.convert(value))
            self.arrays[name][row] = value
        for entry in self._ragged:
            self.arrays[entry.name][row] = entry.read_rows(entry.find(observation))
        if self._per_part is not None:
            self.arrays[MASK][row] = self.mask_format.read(self._per_part.find(observation), over=over)
        if masks is not None and (mask := masks()) is not None:
            if not self._spec.mask_apart:
                raise UsageError(LATE_MASK)
            self.arrays[MASK][row] = self.mask_format.read(mask)

    def finish(self) -> tuple[Steps, dict[int, str]]:
        """The steps, and what is wrong with each row that must not be learnt from."""
        with np.errstate(over="ignore"):
            rewards, discounts = np.array([self._rewards, self._discounts], np.float32)
            elapsed = np.array(self._elapsed, np.float32) if self._spec.elapsed else None
        steps = Steps(np.array(self._types, np.int8), rewards, discounts, self.arrays, None, elapsed)
        return steps, self._inspector.problems(steps)


class Inspector:
    """Finds the values that would poison learning."""

    def __init__(self, spec: EnvSpec) -> None:
        self._floats = [(entry.name, entry) for entry in spec.entries if entry.is_float and not entry.ragged]
        self._rows = RowRules(spec) if spec.sets else None
        self._empty_mask = empty_mask(spec)

    def problems(self, steps: Steps) -> dict[int, str]:
        """What is wrong, by row."""
        problems = self._not_finite(steps.observation)
        if steps.final is not None:
            ended = np.flatnonzero(steps.ended).tolist()
            found = self._rows.problems(steps.final, np.zeros(len(ended), bool)) if self._rows else {}
            found |= self._not_finite(steps.final)
            problems |= {ended[index]: problem for index, problem in found.items()}
        if MASK in steps.observation:
            stuck = ~steps.observation[MASK].reshape(len(steps.reward), -1).any(axis=1)
            for row in np.flatnonzero(stuck & (steps.first | ~steps.ended)).tolist():
                problems.setdefault(row, self._empty_mask)
        if self._rows:  # A seat that is out has a discount of 0, and no rows.
            asked = steps.first | (~steps.ended & (steps.discount > 0))
            problems = self._rows.problems(steps.observation, asked) | problems
        for row in (
            () if steps.elapsed is None else ((steps.elapsed < 0) | np.isinf(steps.elapsed)).nonzero()[0]
        ):
            problems.setdefault(int(row), "The elapsed time of a step must be finite, and 0 or more.")
        if not (sound := np.isfinite(steps.reward) & (steps.discount >= 0) & (steps.discount <= 1)).all():
            for row in np.flatnonzero(~sound).tolist():
                problems.setdefault(row, _bad_numbers(steps.reward[row], steps.discount[row]))
        return problems

    def _not_finite(self, observations: Observations) -> dict[int, str]:
        problems: dict[int, str] = {}
        for name, entry in self._floats:
            if not (finite := np.isfinite(observations[name])).all():
                for row in np.flatnonzero(~finite.reshape(len(finite), -1).all(axis=1)).tolist():
                    problems.setdefault(row, entry.not_finite(observations[name][row]))
        return problems


def masks_of(env: Any, spec: EnvSpec, ignore: Collection[str] = (MASK,)) -> Masks:
    """Unless masks are ignored, it is also asked where none is expected, so that a late one is noticed."""
    if spec.game:
        env.mask_name = spec.mask_name
    return any_masks(env, spec.mask_key) if spec.mask_apart or not (spec.masked or MASK in ignore) else None


def like(decoded: Any, action: Any) -> Any:
    """A rule's own action, in the structure, shapes and dtypes that a decoded one has."""
    return tree.map_structure_with_path(
        lambda path, x: np.asarray(nests.pick(action, path), x.dtype).reshape(x.shape)[()], decoded
    )


def final_mask(masks: Masks, mask_format: MaskFormat) -> np.ndarray:
    """An episode that is over need not answer. An empty mask stands for an unknown one."""
    with contextlib.suppress(Exception):
        if masks is not None:
            return mask_format.read(masks(), over=True)
    return np.zeros(mask_format.size, bool)


def any_masks(env: Any, key: str = MASK) -> Masks:
    """`action_masks`, or else the info's entry `key`. The function gives `None` for a step without a mask."""
    if not is_a(env, "GymnasiumEnv"):
        return find_masks(env)
    # Past the adapter, which is no wrapper with the same actions.
    return (find_masks(env.env) if key == MASK else None) or (
        lambda: nests.lookup(env.info, key) if env.info else None
    )


def raw_step(env: Any, time_step: Any) -> tuple[Any, Any]:
    """The latest observation and info, as the simulator itself gave them."""
    return (env.raw, env.info) if is_a(env, "GymnasiumEnv") else (time_step.observation, {})


def changed_actions(env: Any, spec: EnvSpec) -> str | None:
    """The refusal of a simulator that shows what is legal by changing its action space, without a mask."""
    if spec.game:
        if env.turn.leaving or own_mask(env.turn.observation, env.turn.info) is not None:
            return None
        declared, present = spec.game.actions[spec.game.seats[env.turn.seat].actions], [env.movers_actions()]
    elif spec.masked:
        return None
    else:
        declared, present = spec.actions, [env.action_spec()]
        present += env.changed_members() if is_a(env, "GymnasiumVector") else []
    for now in map(Actions.from_dm_env, present):
        if now.leaves != declared.leaves:
            return (
                f"The simulator changed its action_space from {declared.describe()} to {now.describe()}, "
                "but a network has one set of actions. Keep the space that holds them all, and mark the "
                "legal ones with a method action_masks(), or an entry 'action_mask' of the observation."
            )
    return None


class ActionSpaceWatch:
    """Now and then it looks at one of a batch's simulators, for a change that the survey did not see."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec, self._steps = spec, 0

    def step(self, envs: Sequence[Any]) -> None:
        self._steps += 1
        looks, rest = divmod(self._steps, _STEPS_BETWEEN_LOOKS)
        if not rest and (refusal := changed_actions(envs[looks % len(envs)], self._spec)):
            raise RunError(refusal)


def _bad_numbers(reward: float, discount: float) -> str:
    if math.isfinite(reward):
        return f"The discount is {discount!s}, and must lie in 0..1."
    return f"The reward is {'NaN' if math.isnan(reward) else 'infinite, or too large for a float32'}."


def _no_time_step(method: str, got: Any) -> UsageError:
    return UsageError(f"{method}() must return a dm_env.TimeStep, but it returned a {type(got).__name__}.")
