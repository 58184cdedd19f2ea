import itertools

import gymnasium
import numpy as np

from raybow.actors.protocol import EvalTerms
from raybow.common.messages import Weights
from raybow.common.networks.network import Network
from raybow.runtime.backend import share_inline
from raybow.runtime.roles import Host, WorkerId
from raybow.settings.resolve import resolve
from toolbox import SMALL
from toy_envs import Payday


def evaluate(env, settings, change=lambda arrays: arrays):
    plan = resolve(None, env, SMALL | settings)
    host = Host(plan, WorkerId("evaluator", 0, 0), share_inline, inline=True)
    host.call("start")
    report = host.call(
        "begin",
        share_inline(Weights((0, 0), change(Network(plan.architecture).saver.to_arrays()))),
        EvalTerms(),
    )
    while report.evaluation is None:
        report = host.call("go_on")
    return report.evaluation.played.returns


def test_short_episodes_are_not_favoured():
    lengths = itertools.cycle([1, 10])

    def make():
        return gymnasium.wrappers.TimeLimit(Payday(pay=1.0), next(lengths))

    returns = evaluate(make, {"eval.episodes": 18, "actors.envs_per_actor": 2})
    assert sorted(returns) == [1] * 9 + [10] * 9


def test_noise_is_off():
    class PaysTheAction(Payday):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action), *rest

    def loud(arrays):
        return arrays | {"head/kernel": 0 * arrays["head/kernel"], "head/bias": np.float32([0, 1e-3, 0])}

    assert evaluate(PaysTheAction, {"agent.head": "scalar", "agent.noise_scale": 100.0}, loud) == [10] * 4


def test_returns_are_unclipped_and_endless_episodes_are_cut_off():
    assert evaluate(Payday, {"agent.reward_clip": 1.0, "eval.max_episode_steps": 7}) == [14] * 4
