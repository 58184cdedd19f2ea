"""Collects experience in games: the network plays all seats, or one against a past policy."""

import time

import numpy as np

from raybow.actors.adders.ragged import RaggedAdder
from raybow.actors.collector import Collected
from raybow.actors.exploration import Exploration
from raybow.actors.follower import WeightFollower
from raybow.actors.sources.envs.protocol import Steps
from raybow.actors.sources.games.batch import GameList, Turns
from raybow.actors.sources.games.exploration import Announced, HeldBySeat
from raybow.actors.sources.games.policy import SeatedPolicy
from raybow.actors.sources.games.streams import BySeat, Minimax, Move, Streams
from raybow.common.config import Config
from raybow.common.messages import Arrays, SharedWeights
from raybow.common.networks.network import Network
from raybow.common.specs.env_spec import MASK


class PastPolicy:
    """In a share of the episodes, it plays all seats but one."""

    def __init__(self, network: Network, games: int, seats: int, share: float, *, background: bool) -> None:
        own = Network(network.architecture)
        self._policy = SeatedPolicy(own, games, seats)
        self.weights = WeightFollower(own, background=background)
        self._seats, self._share = seats, share
        self._present_seat = np.full(games, -1)

    def force(
        self, rng: np.random.Generator, steps: Steps, turns: Turns, first: np.ndarray, forced: np.ndarray
    ) -> np.ndarray:
        """Adds its own actions to those that exploration forces."""
        self.weights.update()
        if self.weights.version is not None and (count := int(steps.first.sum())):
            seats = rng.integers(self._seats, size=count)
            self._present_seat[steps.first] = np.where(rng.random(count) < self._share, seats, -1)
        if (its_turn := (self._present_seat >= 0) & (self._present_seat != turns.seat)).any():
            actions = self._policy.step(steps.observation, turns.seat, first, forced).actions.numpy()
            forced[its_turn] = actions[its_turn]
        return forced


class SelfPlay:
    def __init__(
        self,
        config: Config,
        envs: GameList,
        network: Network,
        adder: RaggedAdder,
        exploration: Exploration,
        *,
        background: bool,
    ) -> None:
        game, kind = envs.spec.game, config.game.kind
        assert game is not None
        games, seats = envs.size, len(game.seats)
        self._envs, self._network, self._adder = envs, network, adder
        self._policy, self._past = SeatedPolicy(network, games, seats), None
        if kind != "team" and config.game.past_share:
            self._past = PastPolicy(network, games, seats, config.game.past_share, background=background)
        plain = kind == "minimax" or game.simultaneous
        self._exploration = (HeldBySeat if plain else Announced)(exploration, games, seats)
        action, memory = np.zeros((1, *envs.spec.actions.shape), np.int32), network.architecture.memory
        no_move = Move(0, action, np.array([False]), np.array([True]), np.zeros((1, memory), np.float32))
        self._streams: Streams = (
            Minimax(adder, config.agent.discount, no_move)
            if kind == "minimax"
            else BySeat(adder, games, seats, no_move)
        )
        self._playing, self._took_part = np.zeros((2, games, seats), bool)
        self._returns = np.zeros((games, seats))
        self._steps: Steps | None = None
        self._turns: Turns

    def collect(self, rng: np.random.Generator, progress: int) -> Collected:
        actions = None if self._steps is None else self._choose(rng, progress, self._steps)
        started = time.monotonic()
        self._steps = steps = self._envs.reset() if actions is None else self._envs.step(actions)
        seconds = time.monotonic() - started
        moves = 0 if actions is None else int((self._turns.moving & steps.moved).sum())
        self._turns = self._envs.turns()
        returns = self._record(steps)
        return Collected(self._adder.take(), moves, returns, seconds)

    def meet(self, past: SharedWeights) -> None:
        if self._past:
            self._past.weights.want(past)

    def state(self) -> Arrays:
        return self._adder.state()

    def restore(self, state: Arrays) -> None:
        self._adder.restore(state)

    def _choose(self, rng: np.random.Generator, progress: int, steps: Steps) -> np.ndarray:
        turns, observation = self._turns, steps.observation
        at = np.arange(self._envs.size), turns.seat
        first = ~self._playing[at]
        legal = steps.legal(self._network.mask_format)
        forced, learnt = self._exploration.choose(rng, progress, legal, turns, self._playing)
        if self._past:
            forced = self._past.force(rng, steps, turns, first, forced)
        noise = self._network.draw_noise(rng, *self._policy.noise_shape)
        decision = self._policy.step(observation, turns.seat, first, forced, noise)
        actions, explored = decision.actions.numpy(), decision.explored.numpy()
        cores = self._policy.cores(turns.seat)
        self._playing[at] = turns.moving
        for game in np.flatnonzero(turns.moving).tolist():
            row = slice(game, game + 1)
            self._streams.moved(
                game, Move(turns.each[game].seat, actions[row], explored[row], learnt[row], cores[row])
            )
        return actions

    def _record(self, steps: Steps) -> list[float]:
        """Gives the returns of the episodes that ended, each the mean over its seats."""
        for game in np.flatnonzero(steps.first).tolist():
            self._streams.restart(game)
            self._playing[game] = self._took_part[game] = self._returns[game] = 0
        returns = []
        for game, (turn, env) in enumerate(zip(self._turns.each, self._envs.games, strict=True)):
            observation = {name: rows[game : game + 1] for name, rows in steps.observation.items()}
            if not env.mask_is_known and MASK in observation:
                observation[MASK] = np.zeros_like(observation[MASK])
            self._streams.show(game, turn, observation)
            self._returns[game, turn.seat] += turn.reward
            self._took_part[game, turn.seat] = True
            if turn.last:
                returns.append(float(self._returns[game, self._took_part[game]].mean()))
        return returns
