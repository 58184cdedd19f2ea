"""Decides, from a survey of the environment, how a run reads it and what the user should hear of that."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.survey import MEASURE_SECONDS, Survey, survey
from raybow.common.config import Config
from raybow.common.errors import UsageError
from raybow.common.networks.architecture import as_image
from raybow.common.specs.actions import DEFAULT_BINS, Actions
from raybow.common.specs.env_spec import MASK, Entry, EnvSpec
from raybow.common.specs.resizing import sized_like
from raybow.offline.specs import bound_to
from raybow.settings.sets import notes_on_sets


def surveyed(
    maker: EnvMaker,
    config: Config,
    stored: EnvSpec | None,
    *,
    in_pairs: bool,
    apart: bool,
    timed: bool = True,
    crowd: int = 0,
) -> tuple[EnvMaker, Survey]:
    """The maker, with what the survey found out about it. `stored` is the spec that a run goes on with.

    Unless it is `timed`, the survey plays all its steps, however long they take.
    """
    if stored is not None and not stored.from_log:
        if config.env.mask not in ("auto", stored.mask_name):
            raise UsageError("env.mask cannot change in a run. Start a new one, perhaps with warm_start.")
        unmasked = not stored.masked and stored.mask_name == MASK
        maker = dataclasses.replace(maker, mask=stored.mask_name, ignore=maker.ignore + (MASK,) * unmasked)
        maker = dataclasses.replace(maker, agents=_agents(stored))
    options: dict[str, Any] = {"in_pairs": in_pairs, "episodes": config.network.memory > 0, "crowd": crowd}
    # A stored game needs long random play only if its sides are still in doubt.
    options["game"] = new = stored is None or (stored.game is not None and config.game.sides is None)
    options["seconds"] = math.inf if not timed else MEASURE_SECONDS if new else 0
    if apart:
        from raybow.actors.sources.envs.survey_process import survey_apart

        found = survey_apart(maker, config.supervision, **options)
    else:
        found = deque(survey(maker, **options), maxlen=1)[0]
    return dataclasses.replace(
        maker, streams=found.streams, waits=found.waits, agents=_agents(found.spec)
    ), found


def _agents(spec: EnvSpec) -> tuple[str, ...]:
    return tuple(spec.game.names) if spec.game else ()


def held_out(maker: EnvMaker, config: Config) -> EnvMaker:
    """The maker of the evaluated instances, with `eval.env_kwargs` applied."""
    return dataclasses.replace(maker, kwargs={**maker.kwargs, **config.eval.env_kwargs})


def stored_form(found: Survey, revision: int) -> EnvSpec:
    """The spec of a new run: each entry in a dtype that holds its values."""
    return found.spec.with_inputs(
        {e.name: _stored_entry(e, revision, e.name in found.unfit) for e in found.spec.inputs}
    )


def _stored_entry(entry: Entry, revision: int, unfit: bool) -> Entry:
    if revision == 1:
        return entry.model_copy(update={"dtype": "float32"} if entry.is_float else {})
    if entry.is_float:
        # An image would fill the replay twice as fast, so it gets float64 only if it was seen to need it.
        wide = unfit or (entry.dtype == "float64" and not as_image(entry))
        return entry.model_copy(update={"dtype": "float64" if wide else "float32"})
    if unfit:
        return entry.model_copy(
            update={"dtype": "float32" if as_image(entry) else "float64", "declared": entry.dtype}
        )
    return entry.model_copy(update={"exact": True})


def fitted(stored: EnvSpec, declared: EnvSpec, whose: str) -> EnvSpec:
    """The `stored` spec with the sizes of the environment's sets. Any other difference is an error."""
    if stored.from_log and not declared.from_log:
        return bound_to(stored, declared, whose)
    stored = sized_like(stored, declared)
    # A run from before sets could be learnt goes on without them.
    declared = declared.with_sets(declared.sets if stored.sets else (), stored.pointer)
    seats_before, seats_now = (each.game.names if each.game else None for each in (stored, declared))
    if seats_before != seats_now:
        now_text, before_text = (
            each.game.describe() if each.game else "one agent" for each in (declared, stored)
        )
        raise UsageError(
            f"The environment's seats differ from those of {whose}: {now_text} against {before_text}."
        )
    for old, new in zip(_own_actions(stored), _own_actions(declared), strict=True):
        if (old.container, old.leaves) != (new.container, new.leaves):
            raise UsageError(
                f"The environment's actions differ from those of {whose}: "
                f"{new.describe()} against {old.describe()}."
            )
    before, now = (  # A mask of another name is among the inputs too.
        {entry.name: entry for entry in each.observed if entry.alias != MASK} for each in (stored, declared)
    )
    for name in before | now:
        if (
            name not in before
            or name not in now
            or not _can_stand_for(before[name], now[name], bool(stored.sets))
        ):
            raise UsageError(
                f"Observation entry {name!r} differs from that of {whose}: "
                f"{_describe(now.get(name))} against {_describe(before.get(name))}."
            )
    return stored


def _own_actions(spec: EnvSpec) -> list[Actions]:
    return [spec.game.actions[seat.actions] for seat in spec.game.seats] if spec.game else [spec.actions]


def _can_stand_for(stored: Entry, declared: Entry, any_bounds: bool) -> bool:
    """Beside sets, bounds may grow with their size."""
    same_numbers = (stored.declared or stored.dtype) == declared.dtype and (
        any_bounds or stored.bounds == declared.bounds
    )
    same_place = (stored.path, stored.shape) == (declared.path, declared.shape)
    return same_place and (same_numbers or (stored.is_float and declared.is_float))


def _describe(entry: Entry | None) -> str:
    return "missing" if entry is None else entry.describe()


def notes_on(spec: EnvSpec) -> Iterator[str]:
    actions = spec.actions
    yield from notes_on_sets(spec)
    for leaf, continuous in actions.by_leaf(actions.continuous):
        if actions.fine and continuous.any() and not leaf.is_float:
            yield (
                f"The whole numbers of {leaf.describe()} are learnt as a range. If their order means "
                f"nothing, set agent.action_bins={DEFAULT_BINS}."
            )


def warnings_of(found: Survey, spec: EnvSpec, config: Config) -> Iterator[str]:
    if found.left_out:
        reasons = ", and ".join(f"{name!r} {reason}" for name, reason in found.left_out.items())
        yield (
            f"Observation entry {reasons}. That cannot be learnt from, and is left out. Encode it as numbers "
            "if the task depends on it; naming it in env.ignore silences this."
        )
    for entry in spec.inputs:
        if entry.name in found.unfit and (entry.declared or not entry.is_float):
            outcome = "learnt as floats" if entry.declared else "cut off, as in the run that this one follows"
            yield (
                f"Observation entry {entry.name!r} holds {found.unfit[entry.name]:.9g}, which its spec's "
                f"dtype {entry.declared or entry.dtype} cannot hold. It is {outcome}."
            )
    for wrapper in found.running_statistics:
        yield (
            f"The wrapper {wrapper} seems to keep running statistics. They differ from instance to instance "
            "and the stored policy does not carry them, so it would earn less than training reports. Drop "
            "the wrapper: raybow scales observations and rewards itself."
        )
    if found.ignored_mask and MASK not in config.env.ignore:
        yield "The environment has action masks, but this run started without them and goes on so."
    if found.sharing:
        yield (
            f"Instances of the environment share one simulator: {found.sharing}. So each gets a process of "
            "its own. If what they share lies outside the process, such as a port or a file, that is not "
            "enough: let the factory take `env_index`, and give each its own."
        )
    if not found.sharing_tested:
        yield (
            "The environment was too slow, or failed too soon, to test whether its instances share one "
            "simulator, as through a module's global variable. If they do, set actors.envs_per_actor=1."
        )
