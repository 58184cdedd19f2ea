"""Scores a policy on fresh episodes, which had no part in choosing it, and a baseline on the same seeds."""

import itertools
from collections.abc import Sequence
from statistics import fmean

from raybow.actors.evaluation.called import CalledEpisodes
from raybow.actors.evaluation.judge import FINE_ERROR, step_budget
from raybow.actors.evaluation.rounds import Play, Playing, Rounds, Wanted
from raybow.actors.evaluation.statistics import Estimate, Range, confidence_interval, paired_interval
from raybow.actors.protocol import Baseline, Figure, Played
from raybow.actors.sources.envs.protocol import BatchedEnv
from raybow.common.measures import Measures
from raybow.common.utils import seeding

_LEAST_EPISODES = 16
_LEAST_PRECISE_EPISODES = 300  # Fewer may all miss an outcome that has a chance of 1%.


def precisely(rounds: Rounds, env_steps: int) -> Wanted:
    """Asks for enough episodes to make the last figure precise, within a budget set by `env_steps`."""

    def enough(played: Played) -> bool:
        count = len(played.returns)
        precise = count >= _LEAST_PRECISE_EPISODES and Estimate.of(played.returns).is_within(FINE_ERROR)
        return precise or (count >= _LEAST_EPISODES and played.steps >= step_budget(env_steps))

    return rounds.until(enough)


class SeededPlay:
    """Plays one side of a comparison. Two sides that are asked for the same counts get the same seeds."""

    def __init__(
        self, play: Play, envs: BatchedEnv | CalledEpisodes, seed: int, purpose: str, *, paired: bool
    ) -> None:
        self._play, self._envs, self._seed, self._purpose, self._paired = play, envs, seed, purpose, paired
        self._turn = 0
        self._counts: list[int] = []

    def __call__(self, count: int) -> Playing:
        envs, played = self._envs, None
        for done in range(0, count, envs.size):
            turn, self._turn = self._turn, self._turn + 1
            seeds = seeding.env_seeds(self._seed, self._purpose, *[turn] * bool(turn), count=envs.size)
            # Both sides start from new simulators, since one may do more than its seed says, such as count.
            if not (turn and envs.reseed(seeds)) and self._paired:
                envs.rebuild(seeds)
            latest = yield from self._play(min(count - done, envs.size))
            played = played.joined(latest) if played else latest
        assert played is not None
        self._counts.append(count)
        return played

    def same_counts(self) -> Wanted:
        """Asks the other side for the same numbers of episodes as this one has played."""
        counts = itertools.chain(self._counts, [0])
        return lambda _: next(counts)


def figure(played: Played, seen: Range) -> Figure:
    returns, measures = played.returns, played.measures or Measures()
    # One error of a vector breaks off the episodes of all its streams.
    errors = itertools.cycle(played.errors or ["The episode broke off."])
    return Figure(
        mean=fmean(returns),
        interval=confidence_interval(returns, seen),
        episodes=len(returns),
        faults=list(itertools.islice(errors, played.faults)),
        cut_off=played.cut_off,
        info=measures.means(),
        info_sum=measures.sums(),
    )


def compared(policys: Sequence[float], played: Played, seen: Range, *, paired: bool = True) -> Baseline:
    """`played` are the baseline's episodes. If the time ran out, they are fewer than the policy's."""
    policys = policys[: len(played.returns)]
    return Baseline(
        **vars(figure(played, seen)),
        difference=fmean(policys) - fmean(played.returns),
        difference_interval=paired_interval(policys, played.returns, seen),
        paired=paired,
    )
