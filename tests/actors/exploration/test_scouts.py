from types import SimpleNamespace

import numpy as np
import pytest

from raybow.actors.exploration.linear_policies import LinearPolicies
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
    assert scout("MountainCar-v0", 10_000)[0] >= 4
    assert scout("MountainCar-v0", 10_000, share=0.0)[0] == 0


@pytest.mark.parametrize(
    ("number", "finding", "least", "most"), [(0.5, True, 0.6, 0.9), (0.5, False, 0, 0.1), (1.0, True, 0, 0)]
)
def test_linear_policies_go_on_only_with_real_numbers_and_finds(number, finding, least, most):
    policies, rng, everyone, shares = LinearPolicies(8, 2, 1), np.random.default_rng(0), np.arange(8), []
    for _ in range(60):
        policies.observe(np.full((8, 1), number), everyone[: 8 * finding])
        policies.begin(rng, everyone, everyone >= 0)
        shares.append(policies.playing.mean())
    assert least <= np.mean(shares[30:]) <= most


def test_a_linear_policy_plays_only_legal_actions():
    policies, rng, everyone = LinearPolicies(64, 3, 2), np.random.default_rng(0), np.arange(64)
    for _ in range(8):
        policies.observe(rng.normal(size=(64, 2)), everyone)
        policies.begin(rng, everyone, everyone >= 0)
    assert set(policies.best(everyone, rng.normal(size=(64, 2)), np.tile([False, True, True], (64, 1)))) == {
        1,
        2,
    }


@pytest.mark.parametrize(("env", "at_work"), [("CartPole-v1", False), ("MountainCar-v0", True)])
def test_they_retire_where_the_agent_finds_rewards_by_itself(env, at_work):
    assert (scout(env, 800, share=0.5)[1] > 0) == at_work
