import numpy as np
import pytest

from raybow.actors.protocol import Evaluation, Match, Played, Verdict
from raybow.common.messages import Weights
from raybow.runtime.backend import share_inline
from raybow.runtime.league import MOST_MEMBERS, League, elo
from raybow.store.files import unpack, write_whole


def match(wins, draws=0, losses=0):
    margins = [1.0] * wins + [0.0] * draws + [-1.0] * losses
    return Match([index % 2 for index in range(len(margins))], margins, margins)


def admit(league, updates, against_earlier, against_opponent=None):
    matches = (against_opponent or match(64), *[against_earlier] * len(league.rivals))
    weights = Weights((0, updates), {"kernel": np.array([updates])})
    return league.admit(Evaluation(weights, Verdict(Played(matches[0].returns, 0, None, matches), 0, False)))


def best_of(league):
    return league.rivals[0].fetch().arrays["kernel"].item()


def test_a_rating_is_the_one_at_which_the_score_is_expected():
    assert elo([100], [match(10, 5, 10)]) == 100
    assert elo([0], [match(1000, 0, 100)]) == pytest.approx(400, abs=1)
    assert elo([0, 800], [match(100, 0, 10), match(10, 0, 100)]) == pytest.approx(400, abs=0.1)
    assert 700 < elo([0], [match(64)]) < 900


def test_equals_are_rated_alike_whatever_the_seats():
    assert elo([50], [Match([0, 1, 2] * 9, [], [1, -0.5, -0.5] * 9)]) == 50
    assert elo([50], [Match([0, 1, 2, 3] * 9, [], [5, 5, 5, -15] * 9)]) == 50


def test_a_return_against_another_opponent_is_no_bar():
    league = League(share_inline, 2, "random", None)
    admit(league, 1, None)
    assert admit(
        League(share_inline, 2, "rule.py:hard", league.snapshot()), 2, match(64), match(0, 0, 64)
    ).best


def test_the_best_moves_on_while_the_opponent_is_always_beaten():
    league = League(share_inline, 2, "random", None)
    assert admit(league, 1, None) == (0, True)
    stronger = admit(league, 2, match(48, 0, 16))
    assert stronger.best and stronger.rating > 150
    assert admit(league, 3, match(0, 64)).best
    assert not admit(league, 4, match(16, 0, 48)).best
    assert not admit(league, 5, match(0, 64), against_opponent=match(40, 0, 24)).best
    assert best_of(league) == 3


def test_a_seat_s_advantage_hides_no_weakness():
    league = League(share_inline, 2, "random", None)
    admit(league, 1, None)
    margins = [10.0, -11.0] * 32
    assert not admit(league, 2, Match([0, 1] * 32, margins, margins)).best


def test_members_span_the_run_keep_the_best_and_survive_a_checkpoint(tmp_path):
    league = League(share_inline, 2, "random", None)
    for updates in range(1, 101):
        admit(league, updates, match(0, 64) if updates <= 3 else match(0, 0, 64))
    ages = [weights.version[1] for weights in league.past]
    assert len(ages) == MOST_MEMBERS and (ages[0], ages[-1]) == (3, 100) and np.diff(ages).max() < 30

    write_whole(tmp_path / "league.npz", league.snapshot())
    restored = League(share_inline, 2, "random", unpack((tmp_path / "league.npz").read_bytes()))
    assert best_of(restored) == 3
    assert admit(restored, 101, match(5, 5, 3)) == admit(league, 101, match(5, 5, 3))
    np.testing.assert_equal(restored.snapshot(), league.snapshot())
