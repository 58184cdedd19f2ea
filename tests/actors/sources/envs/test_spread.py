import contextlib
import threading

import numpy as np
import psutil
import pytest
from memory_envs import Busy

from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.make import make_batch
from raybow.actors.sources.envs.spread import SpreadBatch
from raybow.common.errors import UsageError
from raybow.common.measures import Measures
from toolbox import probe, toy


def test_simulators_in_other_processes_give_the_same_steps_and_leave_none():
    def make(env_index):
        class Counted(Busy):
            def step(self, action):
                *step, info = super().step(action)
                return *step, info | {"index": env_index} | ({"lock": threading.Lock()} if step[2] else {})

        return Counted()

    def record(envs):
        rng, seen = np.random.default_rng(0), []
        with contextlib.closing(envs):
            for seeds in (None, [9, 8, 7, 6, 5]):
                assert seeds is None or envs.reseed(seeds)
                seen += [steps := envs.reset(), envs.view(4)]
                for _ in range(20):
                    steps, measures = envs.step(masks.random(rng, steps.legal(masks))), Measures()
                    measures.add(envs.episode_infos(steps.ended))
                    seen += [steps, measures.means(), measures.sums()]
        return seen

    maker, before = EnvMaker(make), psutil.Process().children()
    spec = probe(maker)
    masks = spec.mask_format()
    expected = record(make_batch(maker, spec, [1, 2, 3, 4, 5]))
    np.testing.assert_equal(record(SpreadBatch(maker, spec, [1, 2, 3, 4, 5], None, 2)), expected)
    assert any(isinstance(each, dict) and each.get("index") == 4 for each in expected)
    assert set(psutil.Process().children()) <= set(before)


def test_an_error_or_a_crash_in_another_process_is_passed_on():
    spec = probe(EnvMaker(toy("Signpost")))
    with pytest.raises(UsageError, match="Missing"):
        SpreadBatch(EnvMaker(toy("Missing")), spec, [1], None, 1)
    with contextlib.closing(SpreadBatch(EnvMaker(toy("Doomed")), spec, [1], None, 1)) as envs:
        envs.reset()
        with pytest.raises(RuntimeError, match="ended its process: SIGSEGV"):
            envs.step(np.zeros(1, int))
