"""`episode_infos` of lists and vectors, against sums that are known in closed form."""

import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.envs.survey import survey
from raybow.common.measures import Measures


class Costly(gymnasium.Env):
    """Step t costs t. Action 1 ends the episode, and action 2 fails. It reuses its info."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.t, self.info = 0, {}
        return 0, {"cost": 100.0}

    def step(self, action):
        if action == 2:
            raise RuntimeError
        self.t += 1
        self.info.clear()
        self.info |= {"cost": float(self.t), "by": {"fuel": np.float32([0.5])}, "ok": np.True_, "name": "x"}
        self.info |= {"late": 1} if self.t == 2 else {"odd": np.nan}
        return 0, 0.0, bool(action == 1), False, self.info


def sums_of(steps):
    sums = {"cost": steps * (steps + 1) / 2, "by.fuel": steps / 2, "ok": steps, "late": steps >= 2}
    return {key: value for key, value in sums.items() if value}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_an_episode_that_ended_was_cut_off_or_broke_off_has_its_own_sums_and_last_info(mode):
    source = (
        EnvMaker(lambda: SyncVectorEnv([Costly] * 2, autoreset_mode=mode), streams=2)
        if mode
        else EnvMaker(Costly)
    )
    with contextlib.closing(make_batch(source, next(survey(source)).spec, [1, 2])) as envs:
        envs.reset()
        lengths, rng = np.zeros(2, int), np.random.default_rng(0)
        starts = np.zeros(2, bool)
        for _ in range(200):
            steps = envs.step(rng.choice(3, 2, p=[0.65, 0.3, 0.05]))
            lengths += steps.moved
            for row in np.flatnonzero(~starts):
                (measures := Measures()).add(envs.episode_infos(np.arange(2) == row))
                assert {key: x for key, x in measures.sums().items() if x} == sums_of(lengths[row])
                assert measures.means().get("cost", 0) == lengths[row]
            lengths[steps.first] = 0
            starts = steps.ended & ~steps.first
        assert envs.take_faults()
