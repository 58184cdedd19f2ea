"""Joins the spaces of a game's seats into the specs of one network."""

from typing import Any, NamedTuple

import numpy as np
import tree
from dm_env import specs

from raybow.actors.sources.envs.faults import describe
from raybow.actors.sources.envs.spaces import to_spec
from raybow.actors.sources.games.turns import broken
from raybow.common.errors import UsageError
from raybow.common.specs import nests
from raybow.common.specs.action_masks import MASK
from raybow.common.specs.actions import Actions
from raybow.common.specs.game import MAX_SEATS, SEAT, Game, Seat


class Declared(NamedTuple):
    game: Game
    observation: dict[str, Any]
    action: Any
    own_actions: list[Any]  # the spec of each of the game's kinds


def declared(env: Any, *, simultaneous: bool) -> Declared:
    agents = _agents(env)
    views = [to_spec(_space(env, "observation_space", agent), "observation") for agent in agents]
    own_actions, action_kinds = _kinds([to_spec(_space(env, "action_space", a), "action") for a in agents])
    masks_taken_out = len(own_actions) > 1 or len(_kinds(views)[0]) > 1
    if masks_taken_out:
        views = [{k: x for k, x in v.items() if k != MASK} if isinstance(v, dict) else v for v in views]
    views, view_kinds = _kinds(views)

    keys: list[str | None]
    if len(views) > 1:
        names = (str(agents[view_kinds.index(kind)]) for kind in range(len(views)))
        keys = [name + "_" * (name in (SEAT, MASK)) for name in names]
        observation = dict(zip(keys, tree.map_structure(_down_to_zero, views), strict=True))
    elif (
        isinstance(views[0], dict)
        and not nests.is_set(views[0])
        and all(isinstance(key, str) and key != SEAT for key in views[0])
    ):
        keys, observation = [None], views[0]
    else:
        keys, observation = ["observation"], {"observation": views[0]}
    seats = zip(agents, view_kinds, action_kinds, strict=True)
    game = Game(
        seats=tuple(Seat(name=str(agent), key=keys[view], actions=kind) for agent, view, kind in seats),
        actions=tuple(map(Actions.from_dm_env, own_actions)),
        simultaneous=simultaneous,
        masks_taken_out=masks_taken_out,
    )
    observation = {**observation, SEAT: specs.DiscreteArray(len(agents), np.int32, SEAT)}
    return Declared(game, observation, _all_actions(game, own_actions), own_actions)  # type: ignore[arg-type]


def _agents(env: Any) -> list[Any]:
    agents = list(getattr(env, "possible_agents", ()))
    if not agents:
        raise broken("possible_agents must list all who may ever play, once the environment is made.")
    if len(agents) > MAX_SEATS:
        raise UsageError(f"The game has {len(agents):,} possible_agents, and raybow seats {MAX_SEATS:,}.")
    if len(set(map(str, agents))) < len(agents):
        raise broken("possible_agents has a name twice.")
    return agents


def _space(env: Any, method: str, agent: Any) -> Any:
    try:
        return getattr(env, method)(agent)
    except Exception as error:
        raise broken(f"{method}({agent!r}) must give that agent's space:\n{describe(error)}") from None


def _kinds(each: list[Any]) -> tuple[list[Any], list[int]]:
    """The distinct nests, and for each nest its index among those."""
    kinds: list[Any] = []
    for nest in each:
        if nest not in kinds:
            kinds.append(nest)
    return kinds, [kinds.index(nest) for nest in each]


def _down_to_zero(spec: Any) -> Any:
    """Widens the bounds to hold 0, which the entry has on other seats' turns."""
    if not isinstance(spec, specs.BoundedArray) or -1 in spec.shape:  # A set has no rows then.
        return spec
    return specs.BoundedArray(
        spec.shape, spec.dtype, np.minimum(spec.minimum, 0), np.maximum(spec.maximum, 0)
    )


def _all_actions(game: Game, own_actions: list[Any]) -> Any:
    if len(own_actions) == 1:
        return own_actions[0]
    counts = [actions.count for actions in game.actions if actions.is_table]
    table = [specs.DiscreteArray(max(counts), np.int64, "action")] if counts else []
    others = [spec for spec, actions in zip(own_actions, game.actions, strict=True) if not actions.is_table]
    return (*table, *others) if others else table[0]
