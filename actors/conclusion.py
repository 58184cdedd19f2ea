"""Scores a policy on episodes that have chosen nothing, and a baseline on the same seeds."""

import math
from collections.abc import Callable, Generator

import numpy as np

from raybow.actors.episodes import Episodes
from raybow.actors.players import Players
from raybow.actors.protocol import Played
from raybow.common.statistics import Baseline
from raybow.common.utils import seeding

# Without a given number of episodes, it ends when its standard error is this share of the returns' size.
_PRECISION, _LEAST_EPISODES = 0.01, 16

Wanted = Callable[[Played | None], float]
"""How many more episodes are to be played, after these."""


def exactly(count: int) -> Wanted:
    return lambda played: count - (len(played.returns) if played else 0)


def precisely(most_steps: int) -> Wanted:
    def wanted(played: Played | None) -> float:
        if played is None or len(played.returns) < _LEAST_EPISODES:
            return math.inf
        returns = np.array(played.returns)
        precise = returns.std() / math.sqrt(len(returns)) <= _PRECISION * max(
            abs(returns.mean()), returns.std()
        )
        return 0 if precise or played.steps >= most_steps else math.inf

    return wanted


def score(
    episodes: Episodes, baseline: Players | None, seed: int, purpose: str, wanted: Wanted
) -> Generator[None, None, tuple[Played, Baseline | None]]:
    def side(players: Players | None, wanted: Wanted) -> Generator[None, None, Played]:
        envs, played, turn = episodes.envs, None, 0
        while played is None or wanted(played) > 0:
            seeds = seeding.env_seeds(seed, purpose, *[turn] * bool(turn), count=envs.size)
            # Both sides start from new simulators, since one may do more than its seed says, such as count.
            if not (turn and envs.reseed(seeds)) and baseline:
                envs.rebuild(seeds)
            latest = yield from episodes.play(int(min(wanted(played), envs.size)), players)
            played, turn = latest if played is None else played.joined(latest), turn + 1
        return played

    played = yield from side(None, wanted)
    if baseline is None:
        return played, None
    own = yield from side(baseline, exactly(len(played.returns)))
    return played, Baseline.against(played.returns, own.returns, own.info)
