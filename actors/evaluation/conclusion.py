"""Scores a policy on episodes that have chosen nothing, and a baseline on the same seeds."""

import math
from collections.abc import Callable, Generator

from raybow.actors.evaluation.episodes import Episodes
from raybow.actors.evaluation.judge import is_enough
from raybow.actors.evaluation.statistics import Baseline
from raybow.actors.players import Players
from raybow.actors.protocol import Played
from raybow.common.utils import seeding

_LEAST_EPISODES = 16

Wanted = Callable[[Played | None], float]
"""How many more episodes are to be played, after these."""


def exactly(count: int) -> Wanted:
    return lambda played: count - (len(played.returns) if played else 0)


def precisely(env_steps: int) -> Wanted:
    look_at = _LEAST_EPISODES

    def wanted(played: Played | None) -> float:
        nonlocal look_at
        if played is None or len(played.returns) < look_at:
            return math.inf
        if is_enough(played, env_steps):
            return 0
        look_at = len(played.returns) * 9 // 8
        return math.inf

    return wanted


def score(
    episodes: Episodes, baseline: Players | None, seed: int, purpose: str, wanted: Wanted
) -> Generator[None, None, tuple[Played, Baseline | None]]:
    def side(players: Players | None, wanted: Wanted) -> Generator[None, None, Played]:
        envs, played, turn = episodes.envs, None, 0
        while (left := wanted(played)) > 0 or played is None:
            seeds = seeding.env_seeds(seed, purpose, *[turn] * bool(turn), count=envs.size)
            # Both sides start from new simulators, since one may do more than its seed says, such as count.
            if not (turn and envs.reseed(seeds)) and baseline:
                envs.rebuild(seeds)
            latest = yield from episodes.play(int(min(left, envs.size)), players)
            played, turn = latest if played is None else played.joined(latest), turn + 1
        return played

    played = yield from side(None, wanted)
    if baseline is None:
        return played, None
    own = yield from side(baseline, exactly(len(played.returns)))
    return played, Baseline.against(played.returns, own.returns, own.info)
