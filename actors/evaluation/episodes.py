"""Plays whole episodes for an evaluation: alone, as a team, or from each side in turn against an opponent."""

import functools
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from raybow.actors.evaluation.episode_notes import EpisodeNotes
from raybow.actors.loop import EnvironmentLoop, Finished
from raybow.actors.policies import Policy, Trained
from raybow.actors.policies.lineup import Lineup, RandomOpening
from raybow.actors.protocol import Match, Played
from raybow.actors.sources.protocol import Source
from raybow.common.config import Config
from raybow.common.measures import EpisodeInfo, Measures
from raybow.common.messages import Weights

USUAL_LIMIT_STEPS = 10_000
# With eval.max_episode_steps=auto, a probe is an episode that may run this many times as long as the limit.
_PROBE_FACTOR = 10
# Where no episode ever ends, a probe is wasted. So only these of the rounds that reach the limit have one.
_ROUNDS_WITH_A_PROBE = (1, 8, 64, 512)
# Two greedy policies would always play the same game. So it opens at random, for up to a third of its moves.
_MOST_OPENING_MOVES = 4


class _Episode(NamedTuple):
    side: int  # that was scored
    earned: float  # the mean of that side's returns
    margin: float  # over the mean of the other seats'
    length: int
    failed: bool
    cut_off: bool
    info: EpisodeInfo


class Episodes:
    def __init__(self, config: Config, source: Source, network: Trained, opponent: Policy | None) -> None:
        """Without an `opponent`, the network plays the other sides, if there are any."""
        self.envs, self.network = source.envs, network
        self.among_rivals = len(source.sides) > 1
        self._agent, self._source, self._opponent = config.agent, source, opponent or network
        # In a team with an opponent, the policy takes one seat at a time.
        self.sides = source.sides if self.among_rivals or not opponent else np.eye(source.seats, dtype=bool)
        limit = config.eval.max_episode_steps
        self._limit = USUAL_LIMIT_STEPS * max(1, source.seats // 2) if limit == "auto" else limit
        self._may_probe, self._rounds_at_the_limit = limit == "auto", 0
        self._begun = self._openings = 0
        self._notes: EpisodeNotes  # of the latest round

    def play(
        self, count: int, player: Policy | None = None, *, rivals: Sequence[Weights] = ()
    ) -> Generator[None, None, Played]:
        """Yields at each step. A `player` takes the network's place. Each of `rivals` gets a match too."""
        episodes = yield from self._match(count, player or self.network, self._opponent)
        notes, measures, matches = self._notes.arrays(self.network.bounds()), Measures(), [episodes]
        _, returns, _, lengths, failed, cut_off, infos = zip(*episodes, strict=True)
        measures.add(infos)
        opening_moves = min(_MOST_OPENING_MOVES, int(np.mean(lengths) / 3))
        for weights in rivals:
            self._earlier.load(weights.arrays)
            self.rewind()
            whole_rounds = count + -count % len(self.sides)
            matches.append((yield from self._match(whole_rounds, self.network, self._earlier, opening_moves)))
        self._openings += bool(rivals)
        return Played(
            returns=list(returns),
            cut_off=sum(cut_off),
            episode=notes,
            matches=tuple(map(_as_match, matches)) if self.among_rivals else (),
            steps=max(1, sum(lengths)),
            measures=measures,
            faults=sum(failed),
        )

    def rewind(self) -> None:
        """The sides take turns from call to call. After this, the next episode is the first side's."""
        self._begun = 0

    @functools.cached_property
    def _earlier(self) -> Trained:
        return self.network.sibling()

    def _match(
        self, count: int, own: Policy, opponent: Policy, opening_moves: int = 0
    ) -> Generator[None, None, list[_Episode]]:
        done: list[_Episode] = []
        while (left := min(count - len(done), self._source.size)) > 0:
            openings, sides = np.divmod(self._begun + np.arange(self._source.size), len(self.sides))
            policy = own
            if len(self.sides) > 1 and opponent is not own:
                policy = Lineup(own, opponent, self.sides[sides].ravel())
            if opening_moves:  # The same opening is played from each side.
                seeds = np.column_stack([openings, np.full_like(openings, self._openings)])
                policy = RandomOpening(policy, self._source.masks, seeds, opening_moves)
            if (episodes := (yield from self._round(policy, sides, left))) is not None:
                done, self._begun = done + episodes, self._begun + left
        return done

    def _round(
        self, policy: Policy, sides: np.ndarray, count: int
    ) -> Generator[None, None, list[_Episode] | None]:
        """One episode in each of the first rows. Taking the first few to end would favour short episodes.

        Gives `None` if a probe has shown the limit to be too low. Then the round must be played again.
        """
        loop, active = EnvironmentLoop(self._source, policy), np.arange(self._source.size) < count
        limits, episodes = np.full(len(active), self._limit), dict[int, _Episode | None]()
        self._notes = EpisodeNotes(self._agent, stream=int(self.sides[sides[0]].argmax()))
        at_the_limit = False
        yield
        while active.any():
            before = loop.turns
            moves, finished = loop.step(active)
            if 0 not in episodes:
                self._notes.observe(before, moves, loop.turns)
            if finished is not None:
                if episodes.keys() & finished.rows[~finished.failed].tolist():  # The probe has ended.
                    self._limit *= _PROBE_FACTOR
                    return None
                episodes = self._scored(finished, sides, cut_off=False) | episodes
                active[finished.rows] = False
            if (cut := active & loop.turns.asked & (loop.lengths >= limits)).any():
                episodes = self._scored(loop.finish(cut), sides, cut_off=True) | episodes
                active &= ~cut
                self._rounds_at_the_limit += not at_the_limit
                if self._may_probe and not at_the_limit and self._rounds_at_the_limit in _ROUNDS_WITH_A_PROBE:
                    active[cut.argmax()], limits[cut.argmax()] = True, (_PROBE_FACTOR - 1) * self._limit
                at_the_limit = True
            yield
        return [episode for _, episode in sorted(episodes.items()) if episode is not None]

    def _scored(self, finished: Finished, sides: np.ndarray, *, cut_off: bool) -> dict[int, _Episode | None]:
        """The episodes by row, with `None` where the side to be scored never took part."""
        side = sides[finished.rows]
        ours, took_part = self.sides[side], ~np.isnan(finished.returns)
        earned = finished.mean_returns(ours)
        margins = (earned - finished.mean_returns(~ours)) * (took_part & ~ours).any(axis=1)
        counts = (took_part & ours).any(axis=1) | finished.failed | cut_off
        columns = finished.rows, counts, side, earned, margins, finished.lengths, finished.failed
        return {
            row: _Episode(*figures, cut_off, info) if counted else None  # type: ignore[call-arg]
            for row, counted, *figures, info in zip(
                *(x.tolist() for x in columns), finished.infos, strict=True
            )
        }


def _as_match(episodes: list[_Episode]) -> Match:
    sides, returns, margins, *_ = map(list, zip(*episodes, strict=True))
    return Match(sides, returns, margins)
