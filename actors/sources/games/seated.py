"""Shows a PettingZoo environment as a dm_env environment, whose time steps are the turns of its seats."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import dm_env
import numpy as np
import tree
from dm_env import StepType, TimeStep, specs

from raybow.actors.sources.envs.spaces import converter, to_spec
from raybow.actors.sources.envs.wrappers import is_a
from raybow.actors.sources.games.declared import declared
from raybow.actors.sources.games.turns import Episode, Turn, all_at_once, in_turn
from raybow.common.specs.action_masks import MASK, BadMask
from raybow.common.specs.game import Seating, own_mask


class SeatedGame(dm_env.Environment):
    """A time step has the observation, reward and discount of the seat whose turn it is, and `turn` the rest.

    A seat that is out has one more turn, whose action is ignored. The last of those is LAST.
    """

    def __init__(self, env: Any, seed: int, episode: Callable[..., Episode] | None = None) -> None:
        """`episode` reads a game that is not PettingZoo's."""
        self.env = env
        parallel = not episode and (is_a(env, "ParallelEnv") or not hasattr(env, "last"))
        self._episode = episode or (all_at_once if parallel else in_turn)
        in_rounds = parallel or bool(getattr(env, "metadata", {}).get("is_parallelizable"))
        self.game, self._observation_spec, self._action_spec, own = declared(env, simultaneous=in_rounds)
        leaves = tree.flatten_with_path(self._observation_spec)
        self._seating = Seating(self.game, [leaf for leaf in leaves if isinstance(leaf[1], specs.Array)])
        self._seats = {agent: number for number, agent in enumerate(env.possible_agents)}
        self._converters = [int if _is_one_integer(spec) else converter(spec) for spec in own]
        self._seed: int | None = seed
        self._turns: Episode | None = None
        self._mask: Any = None
        self.mask_name = MASK
        """The name of the mask in a seat's observation or info."""
        self.turn: Turn
        self.mask_is_known = True
        """False for a seat that is out and gave no usable mask. Its mask then allows everything."""

    def reset(self) -> TimeStep:
        self._turns, self._seed = self._episode(self.env, self._seats, self._seed, self._idle), None
        return dm_env.restart(self._show(next(self._turns)))

    def step(self, action: Any) -> TimeStep:
        if self._turns is None or self.turn.last:
            return self.reset()
        seat, own = self.turn.seat, None
        if not self.turn.leaving:
            own = self._seating.action(seat, action)
            own = self._converters[self.game.seats[seat].actions](own)
        observation = self._show(turn := self._turns.send(own))
        kind = StepType.LAST if turn.last else StepType.MID
        return TimeStep(kind, turn.reward, 0.0 if turn.terminated else 1.0, observation)

    def movers_actions(self) -> Any:
        """The action spec that the game now gives for the seat whose turn it is."""
        return to_spec(self.env.action_space(self.env.possible_agents[self.turn.seat]), "action")

    def action_masks(self) -> Any:
        return self._mask

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _idle(self, turn: Turn) -> Any:
        """Where seats move at once, one whose mask allows nothing has no move in this step."""
        if (
            not self.game.simultaneous
            or (mask := own_mask(turn.observation, turn.info, self.mask_name)) is None
        ):
            return None
        masks = self._seating.mask_format(turn.seat)
        if (mask if type(mask) is np.ndarray else masks.in_a_row(mask)).any():
            return None
        first = masks.actions.decode(np.zeros(masks.actions.shape, int))
        return self._converters[self.game.seats[turn.seat].actions](first)

    def _show(self, turn: Turn) -> Any:
        self.turn, self._mask, self.mask_is_known = turn, None, True
        if turn.terminated:
            return self._seating.blank(turn.seat)
        observation, mask = turn.observation, own_mask(turn.observation, turn.info, self.mask_name)
        stays = isinstance(observation, Mapping) and MASK in observation and not self.game.masks_taken_out
        if self.mask_name != MASK:  # Whoever plays the turn finds the mask in the usual place.
            self.turn, stays = turn._replace(info={**(turn.info or {}), MASK: mask}), False
        if turn.truncated and not self._allows_something(turn.seat, mask):
            self.mask_is_known = False
            observation = (
                {**observation, MASK: tree.map_structure(np.ones_like, mask)} if stays else observation
            )
        elif not stays or MASK not in self._own_spec(turn.seat):
            self._mask = self._seating.mask(turn.seat, mask)
        return self._seating.observation(turn.seat, observation)

    def _own_spec(self, seat: int) -> Any:
        key = self.game.seats[seat].key
        spec = self._observation_spec if key is None else self._observation_spec[key]
        return spec if isinstance(spec, dict) else {}

    def _allows_something(self, seat: int, mask: Any) -> bool:
        with contextlib.suppress(BadMask):
            return bool(self._seating.legal(seat, mask).any())
        return False


def _is_one_integer(spec: Any) -> bool:
    return isinstance(spec, specs.Array) and spec.shape == () and spec.dtype.kind in "iu"
