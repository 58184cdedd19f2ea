from types import SimpleNamespace

import numpy as np
import pytest

from raybow.actors.exploration.schedule import Schedule
from raybow.actors.exploration.shorter_returns import ShorterReturns
from raybow.actors.sources.protocol import Moves


@pytest.mark.parametrize(("progress", "share"), [(0, 0), (250, 0.25), (1_000, 1), (5_000, 1)])
def test_a_growing_share_of_the_greedy_moves_cuts_a_return(progress, share):
    actions = np.arange(10_000)
    inner = SimpleNamespace(act=lambda turns, forced: Moves.plain(forced)._replace(explored=forced % 2 == 1))
    schedule = Schedule(np.random.default_rng(0), progress=progress)
    moves = ShorterReturns(inner, 1_000, schedule).act(None, actions)
    np.testing.assert_array_equal(moves.actions, actions)
    assert moves.explored[1::2].all()
    assert moves.explored[::2].mean() == pytest.approx(share, abs=0.02)
