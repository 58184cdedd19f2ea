from functools import partial

import numpy as np
import pytest

from raybow.actors.evaluation import conclusion
from raybow.actors.evaluation.judge import Judge
from raybow.actors.evaluation.rounds import OutOfTime, Rounds, exactly
from raybow.actors.evaluation.statistics import widened
from raybow.actors.protocol import EvalTerms, Played
from toolbox import config


def result(playing):
    try:
        while True:
            next(playing)
    except StopIteration as end:
        return end.value


def player(draw, length=2, failing=None):
    """An episode fails if its return is `failing`."""

    def play(count):
        yield
        returns = list(map(float, draw(count)))
        return Played(returns, 0, None, steps=length * count, faults=returns.count(failing))

    return play


def judge(**settings):
    return Judge(config(**settings), Rounds(16))


def verdict(judge, draw, bar, *, length=2, failing=None, **terms):
    terms = EvalTerms(**{"env_steps": 10**6, "bar": bar, "target_tests": 0} | terms)
    return result(judge.judge(player(draw, length, failing), terms))


def mixture(rng, usual, rare, chance):
    return lambda count: np.where(rng.random(count) < chance, rare, usual)


def test_among_many_noisy_policies_the_best_is_not_the_luckiest():
    for seed in range(5):
        rng, one, bar, best = np.random.default_rng(seed), judge(), None, None
        for true in rng.permutation([0.0] * 3 + [-0.05] * 30 + [-0.2] * 10):
            score = verdict(one, partial(rng.normal, true, 1), bar).score
            if bar is None or score >= bar:
                bar, best = score, true
        assert best == 0


def test_the_last_weights_become_the_best_unless_they_are_clearly_worse():
    rng, wins = np.random.default_rng(0), {0.0: 0, -0.6: 0}
    for true in [*wins] * 40:
        bar = max(verdict(judge(), partial(rng.normal, 0, 1), -np.inf, length=200).score for _ in range(5))
        wins[true] += verdict(judge(), partial(rng.normal, true, 1), bar, length=200, last=True).score >= bar
    assert wins[0.0] >= 30 and wins[-0.6] == 0


def test_a_lucky_look_neither_ends_the_run_nor_is_reported():
    rounds = iter([[9] * 4, [3] * 4])
    lucky = verdict(judge(eval__episodes=4, stop__return=8.0), lambda _: next(rounds), 5.0)
    assert (lucky.played.returns, lucky.score, lucky.reached, lucky.tested) == ([3] * 4, 3, False, True)


def test_the_episodes_follow_the_spread():
    rng = np.random.default_rng(0)
    counts = [
        len(verdict(judge(), partial(rng.normal, 10, spread), None).played.returns) for spread in (0, 2, 50)
    ]
    assert counts[0] == 16 < counts[1] < counts[2] < 900


@pytest.mark.parametrize(
    ("returns", "target", "length", "seen", "episodes"),
    [
        ((500, 20, 35 / 480), 475.0, 500, (20, 500), "auto"),
        ((500, 20, 35 / 480), 475.0, 500, None, 20),
        ((1, -1_000, 0.005), 0.9, 1, (-1_000, 1), 16),
    ],
    ids=["worth 465", "worth 465, before any failure", "disaster"],
)
def test_at_most_one_run_in_twenty_stops_short_of_the_target(returns, target, length, seen, episodes):
    draw, runs, stops = mixture(np.random.default_rng(0), *returns), 60, 0
    for _ in range(runs):
        one, tests, known = judge(stop__return=target, eval__episodes=episodes), 0, seen
        for look in range(1, 26):
            terms = {"env_steps": 2_000 * look, "seen": known, "target_tests": tests}
            found = verdict(one, draw, np.inf, length=length, **terms)
            tests, known = tests + found.tested, widened(known, found.played.returns)
            if found.reached:
                stops += 1
                break
    print(f"{stops} false stops in {runs} runs")
    assert stops <= 0.05 * runs


@pytest.mark.parametrize(("target", "most_episodes"), [(475.0, 96), (500.0, 500)])
def test_a_policy_that_always_gets_the_highest_return_ends_the_run_at_once(target, most_episodes):
    found = verdict(
        judge(stop__return=target), lambda n: [500] * n, 0, length=500, seen=(8, 500), env_steps=0
    )
    assert found.reached and len(found.played.returns) <= most_episodes


@pytest.mark.parametrize("chance", [0.3, 1])
def test_crashes_that_cut_costs_short_win_neither_best_nor_the_target(chance):
    one, rng = judge(stop__return=-80.0), np.random.default_rng(0)
    bar = verdict(one, lambda n: [-100] * n, None).score
    crashing = verdict(one, mixture(rng, -100, -3, chance), bar, failing=-3, seen=(-100, -100))
    assert np.mean(crashing.played.returns) > -90
    assert crashing.score < bar and not crashing.reached


def test_the_last_figure_covers_although_its_number_of_episodes_depends_on_them():
    rng = np.random.default_rng(0)
    for draw, mean, length, seen in [
        (partial(rng.normal, 100, 30), 100, 10, None),
        (mixture(rng, 500, 20, 0.05), 476, 500, (20, 500)),
        (mixture(rng, 1, -1_000, 0.005), -4.005, 10, (-1_000, 1)),
    ]:
        rounds, covered = Rounds(16), 0
        for _ in range(300):
            played = result(rounds.play(player(draw, length), conclusion.precisely(rounds, 50_000)))
            low, high = conclusion.figure(played, seen).interval
            covered += low <= mean <= high
        print(f"The last figure covers {mean} in {covered / 300:.1%}")
        assert covered >= 0.93 * 300


def test_rounds_shrink_to_fit_the_time_and_one_that_does_not_end_is_given_up(monkeypatch):
    clock, rounds = [0.0], Rounds(16)
    monkeypatch.setattr("raybow.actors.evaluation.rounds.time.monotonic", lambda: clock[0])

    def play(count):
        for _ in range(count):
            clock[0] += seconds_each
            yield
        return Played([1.0] * count, 0, None)

    seconds_each = 1
    rounds.start(60)
    assert len(result(rounds.play(play, exactly(100), time_share=0.5)).returns) == clock[0] == 30
    seconds_each = 20
    with pytest.raises(OutOfTime):
        result(rounds.play(play, exactly(100)))
    assert clock[0] == 70
