"""Evaluates a policy in a game: from each seat in turn, against an opponent and against earlier policies."""

import functools
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from raybow.actors.evaluation.episode_notes import EpisodeNotes
from raybow.actors.evaluation.episodes import MOST_TRIES
from raybow.actors.protocol import Match, Played
from raybow.actors.sources.envs.protocol import Steps
from raybow.actors.sources.games.batch import GameList, Turns
from raybow.actors.sources.games.players import Player
from raybow.actors.sources.games.policy import SeatedPolicy
from raybow.common.batch_policy import Decision
from raybow.common.config import Config
from raybow.common.messages import Weights
from raybow.common.networks.network import Network
from raybow.common.utils import heartbeat

# Two greedy policies would always play the same game. So it opens at random, for up to a third of its moves.
_MOST_OPENING_MOVES = 4


class _Others(NamedTuple):
    """Who plays the other seats. With neither, it is the policy itself."""

    players: Sequence[Player] = ()  # one for each game
    earlier: SeatedPolicy | None = None
    opening_moves: int = 0


class _Episode:
    """One in the making."""

    def __init__(self, seat: int, seats: int, opening: np.random.Generator, tries: int = 0) -> None:
        self.seat, self.opening, self.tries = seat, opening, tries
        self.returns, self.took_part, self.playing = np.zeros(seats), *np.zeros((2, seats), bool)
        self.moves = 0
        self.cut_off = False


class _SeatNotes:
    """A move's outcome is known only at the seat's next turn."""

    def __init__(self, notes: EpisodeNotes) -> None:
        self.notes = notes
        self.waiting: Decision | None = None

    def paid(self, reward: float, discount: float) -> None:
        if self.waiting is not None:
            self.notes.add(self.waiting, reward, discount)
        self.waiting = None


class Matches:
    def __init__(self, config: Config, envs: GameList, network: Network, opponents: Sequence[Player]) -> None:
        assert envs.spec.game is not None
        self._config, self._envs, self._network, self._opponents = config, envs, network, opponents
        self._seats = len(envs.spec.game.seats)
        self._policy = SeatedPolicy(network, envs.size, self._seats)
        self._whole_team = config.game.kind == "team" and not opponents
        self._evaluations = 0
        self._notes = _SeatNotes(EpisodeNotes(config.agent))

    def play(self, count: int, rivals: Sequence[Weights] = ()) -> Generator[None, None, Played]:
        self._evaluations += 1
        episodes = yield from self._episodes(count, _Others(self._opponents))
        notes, matches = self._notes.notes.arrays(self._network.head.read_bounds()), [_match(episodes)]
        returns = matches[0].returns
        if self._config.game.kind == "team":
            matches = []
        if self._whole_team:
            returns = [float(each.returns[each.took_part].mean()) for each in episodes]
        opening_moves = min(_MOST_OPENING_MOVES, int(np.mean([each.moves for each in episodes]) / 3))
        for weights in rivals:
            network, earlier = self._earlier
            network.saver.from_arrays(None, weights.arrays)
            others = _Others((), earlier, opening_moves)
            matches.append(_match((yield from self._episodes(count + -count % self._seats, others))))
        cut_off, steps = sum(each.cut_off for each in episodes), sum(each.moves for each in episodes)
        return Played(returns, cut_off, notes, tuple(matches), max(1, steps))

    @functools.cached_property
    def _earlier(self) -> tuple[Network, SeatedPolicy]:
        network = Network(self._network.architecture)
        return network, SeatedPolicy(network, self._envs.size, self._seats)

    def _episodes(self, count: int, others: _Others) -> Generator[None, None, list[_Episode]]:
        done: list[_Episode] = []
        while (left := count - len(done)) > 0:
            done += yield from self._round(range(len(done), len(done) + min(left, self._envs.size)), others)
        return done

    def _round(self, numbers: range, others: _Others) -> Generator[None, None, list[_Episode]]:
        """One episode in each game. One that breaks off is played again, as is one without the seat."""
        steps, active = self._envs.reset(), np.arange(self._envs.size) < len(numbers)
        episodes = [self._begin(game, number % self._seats, number) for game, number in enumerate(numbers)]
        while True:
            turns = self._envs.turns()
            for game in np.flatnonzero(active).tolist():
                episode, turn = episodes[game], turns.each[game]
                if steps.first[game] and episode.took_part.any():
                    if episode.tries + 1 >= MOST_TRIES * self._seats:
                        active[game] = False
                        continue
                    seat = (episode.seat + (not episode.took_part[episode.seat])) % self._seats
                    episodes[game] = episode = self._begin(game, seat, numbers[game], episode.tries + 1)
                episode.took_part[turn.seat] = True
                episode.returns[turn.seat] += turn.reward
                if game == 0 and turn.seat == episode.seat:
                    self._notes.paid(turn.reward, float(not turn.terminated))
                episode.cut_off = not turn.leaving and episode.moves >= self._config.eval.max_episode_steps
                counts = self._whole_team or episode.took_part[episode.seat]
                active[game] = not (episode.cut_off or (turn.last and counts))
            if not active.any():
                return episodes
            steps = self._envs.step(self._choose(steps, turns, active, episodes, others), active)
            yield

    def _begin(self, game: int, seat: int, number: int, tries: int = 0) -> _Episode:
        if game == 0:
            self._notes = _SeatNotes(EpisodeNotes(self._config.agent))
        if self._opponents:
            self._opponents[game].reset()
        # The same opening is played from each seat.
        opening = np.random.default_rng([self._evaluations, number // self._seats])
        return _Episode(seat, self._seats, opening, tries)

    def _choose(
        self, steps: Steps, turns: Turns, active: np.ndarray, episodes: list[_Episode], others: _Others
    ) -> np.ndarray:
        masks, size = self._network.mask_format, self._envs.size
        legal = steps.legal(masks)
        forced, first, own = np.full((size, *masks.actions.shape), -1), *np.ones((2, size), bool)
        for game in np.flatnonzero(active).tolist():
            episode, turn = episodes[game], turns.each[game]
            first[game], own[game] = not episode.playing[turn.seat], turn.seat == episode.seat
            episode.playing[turn.seat] = not turn.leaving
            if turn.leaving:
                continue
            if episode.moves < others.opening_moves:
                forced[game] = masks.random(episode.opening, legal[game, None])[0]
            elif others.players and not own[game]:
                self._envs.games[game].play_instead(others.players[game].act(turn))
                heartbeat.beat()
            episode.moves += 1
        decision = self._policy.step(steps.observation, turns.seat, first, forced)
        if active[0] and own[0] and turns.moving[0]:
            self._notes.waiting = decision
        actions = decision.actions.numpy()
        if others.earlier is not None:
            earlier = others.earlier.step(steps.observation, turns.seat, first, forced)
            actions[~own] = earlier.actions.numpy()[~own]
        return actions


def _match(episodes: list[_Episode]) -> Match:
    def margin(episode: _Episode) -> float:
        others = np.delete(episode.returns, episode.seat)[np.delete(episode.took_part, episode.seat)]
        return float((episode.returns[episode.seat] - others).mean()) if others.size else 0.0

    returns = [float(each.returns[each.seat]) for each in episodes]
    return Match([each.seat for each in episodes], returns, list(map(margin, episodes)))
