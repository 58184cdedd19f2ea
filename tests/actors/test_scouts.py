import numpy as np
import pytest

from raybow.actors.linear_policies import LinearPolicies
from raybow.actors.scouts import Scouts
from raybow.actors.sources.envs.make import make_batch
from raybow.settings.resolve import resolve
from toolbox import config


def scout(env, steps, share=1.0, **settings):
    """Returns the finds, and the share of the last steps that scouts chose."""
    plan, rng, finds, chosen = resolve(None, env, settings), np.random.default_rng(0), 0, []
    envs, masks = make_batch(plan.source, plan.spec, range(8), 0, False), plan.spec.mask_format()
    scouts = Scouts(config(exploration__scout_share=share).exploration, masks, 8)
    legal, actions, latest = np.ones((8, masks.size), bool), np.zeros(8, np.int32), envs.reset()
    for _ in range(steps // 8):
        scouts.observe(rng, actions, latest, legal)
        forced = scouts.choose(rng, legal, np.full(8, -1))
        latest = envs.step(actions := np.where(forced < 0, masks.random(rng, legal), forced))
        finds += ((latest.reward > 0) | ((latest.reward == -1) & (latest.discount == 0))).sum()
        chosen.append(np.mean(forced >= 0))
    return finds, np.mean(chosen[-20:])


def test_scouts_find_the_bottom_of_a_sea_that_chance_does_not():
    settings = {"env.kwargs.size": 14}
    assert scout("bsuite:deep_sea/0", 10_000, **settings)[0] >= 3
    assert scout("bsuite:deep_sea/0", 10_000, share=0.0, **settings)[0] == 0


def test_scouts_swing_a_car_up_a_hill_that_chance_does_not():
    assert scout("MountainCar-v0", 10_000)[0] >= 4
    assert scout("MountainCar-v0", 10_000, share=0.0)[0] == 0


@pytest.mark.parametrize(
    ("number", "finding", "least", "most"), [(0.5, True, 0.6, 0.9), (0.5, False, 0, 0.1), (1.0, True, 0, 0)]
)
def test_linear_policies_go_on_only_with_real_numbers_and_finds(number, finding, least, most):
    policies, rng, everyone, shares = LinearPolicies(8, 2, 1), np.random.default_rng(0), np.ones(8, bool), []
    for _ in range(60):
        policies.observe(np.full((8, 1), number), everyone & finding)
        policies.begin(rng, everyone, everyone)
        shares.append(policies.playing.mean())
    assert least <= np.mean(shares[30:]) <= most


def test_a_linear_policy_plays_only_legal_actions():
    policies, rng, everyone = LinearPolicies(64, 3, 2), np.random.default_rng(0), np.ones(64, bool)
    for _ in range(8):
        policies.observe(rng.normal(size=(64, 2)), everyone)
        policies.begin(rng, everyone, everyone)
    assert set(policies.best(np.tile([False, True, True], (64, 1)))) == {1, 2}


@pytest.mark.parametrize(("env", "at_work"), [("CartPole-v1", False), ("MountainCar-v0", True)])
def test_they_retire_where_the_agent_finds_rewards_by_itself(env, at_work):
    assert (scout(env, 800, share=0.5)[1] > 0) == at_work
