from types import SimpleNamespace

import numpy as np
import pytest

from raybow.actors.exploration.scouts import Scouts
from raybow.actors.loop import EnvironmentLoop
from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.lockstep import Lockstep
from raybow.actors.sources.protocol import Moves
from raybow.settings.resolve import resolve
from toolbox import config


def scout(env, steps, share=1.0, **settings):
    """Returns the finds, and the share of the last steps that scouts chose."""
    plan, rng, finds, chosen = resolve(None, env, settings), np.random.default_rng(0), 0, []
    source = Lockstep(make_batch(plan.maker, plan.spec, range(8), 0, False))

    def by_chance(turns, forced):
        chosen.append(np.mean(forced >= 0))
        return Moves.plain(np.where(forced < 0, source.masks.random(rng, turns.legal), forced))

    rules = config(exploration__scout_share=share).exploration
    loop = EnvironmentLoop(source, Scouts(SimpleNamespace(act=by_chance), source, rules, rng))
    for _ in range(steps // 8):
        loop.step()
        latest = loop.turns.steps
        finds += ((latest.reward > 0) | ((latest.reward == -1) & (latest.discount == 0))).sum()
    return finds, np.mean(chosen[-20:])


def test_scouts_find_the_bottom_of_a_sea_that_chance_does_not():
    settings = {"env.kwargs.size": 14}
    assert scout("bsuite:deep_sea/0", 10_000, **settings)[0] >= 3
    assert scout("bsuite:deep_sea/0", 10_000, share=0.0, **settings)[0] == 0


def test_scouts_swing_a_car_up_a_hill_that_chance_does_not():
    assert scout("MountainCar-v0", 24_000)[0] >= 2


@pytest.mark.parametrize(("env", "at_work"), [("CartPole-v1", False), ("MountainCar-v0", True)])
def test_they_retire_where_the_agent_finds_rewards_by_itself(env, at_work):
    assert (scout(env, 800, share=0.5)[1] > 0) == at_work
