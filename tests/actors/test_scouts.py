import numpy as np
import pytest

from raybow.actors.envs.make import make_batch
from raybow.actors.scouts import Scouts
from raybow.settings.resolve import resolve
from toolbox import config


def scout(env, steps, share=1.0, **settings):
    """Returns the rewards above 0, and the share of the last steps that scouts chose."""
    plan, rng, finds, chosen = resolve(None, env, settings), np.random.default_rng(0), 0, []
    envs, masks = make_batch(plan.source, plan.spec, range(8), 0, False), plan.spec.mask_format()
    scouts = Scouts(config(exploration__scout_share=share).exploration, masks, 8)
    legal, actions, latest = np.ones((8, masks.size), bool), np.zeros(8, np.int32), envs.reset()
    for _ in range(steps // 8):
        scouts.observe(rng, actions, latest, legal)
        forced = scouts.choose(rng, legal, np.full(8, -1))
        latest = envs.step(actions := np.where(forced < 0, masks.random(rng, legal), forced))
        finds += (latest.reward > 0).sum()
        chosen.append(np.mean(forced >= 0))
    return finds, np.mean(chosen[-20:])


def test_scouts_find_the_bottom_of_a_sea_that_chance_does_not():
    settings = {"env.kwargs.size": 14}
    assert scout("bsuite:deep_sea/0", 10_000, **settings)[0] >= 3
    assert scout("bsuite:deep_sea/0", 10_000, share=0.0, **settings)[0] == 0


@pytest.mark.parametrize(("env", "at_work"), [("CartPole-v1", False), ("MountainCar-v0", True)])
def test_they_retire_where_the_agent_finds_rewards_by_itself(env, at_work):
    assert (scout(env, 800, share=0.5)[1] > 0) == at_work
