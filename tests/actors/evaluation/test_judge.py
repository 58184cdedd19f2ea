from functools import partial

import numpy as np
import pytest

from raybow.actors.evaluation.judge import Judge
from raybow.actors.protocol import Played
from toolbox import config


def verdict(judge, draw, bar):
    def play(count):
        yield
        return Played(list(map(float, draw(count))), 0, None, (), 2 * count)

    judging = judge.judge(play, bar, 10**6)
    with pytest.raises(StopIteration) as end:
        while True:
            next(judging)
    return end.value.value


def test_among_many_noisy_policies_the_best_is_not_the_luckiest():
    for seed in range(5):
        rng, judge, bar, best = np.random.default_rng(seed), Judge(config(), 16), None, None
        for true in rng.permutation([0.0] * 3 + [-0.05] * 30 + [-0.2] * 10):
            score = verdict(judge, partial(rng.normal, true, 1), bar).score
            if bar is None or score >= bar:
                bar, best = score, true
        assert best == 0


def test_a_lucky_look_neither_ends_the_run_nor_is_reported():
    rounds = iter([[9] * 4, [3] * 4, [9] * 4, [8] * 4])
    judge = Judge(config(eval__episodes=4, stop__return=8.0), 4)
    lucky, real = (verdict(judge, lambda _: next(rounds), 5.0) for _ in range(2))
    assert (lucky.played.returns, lucky.score, lucky.reached) == ([3] * 4, 3, False)
    assert (real.played.returns, real.score, real.reached) == ([8] * 4, 8, True)


def test_the_episodes_follow_the_spread():
    rng = np.random.default_rng(0)
    counts = [
        len(verdict(Judge(config(), 16), lambda n, s=spread: rng.normal(10, s, n), None).played.returns)
        for spread in (0, 2, 50)
    ]
    assert counts[0] == 16 < counts[1] < counts[2] < 900
