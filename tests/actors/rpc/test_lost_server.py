import numpy as np
from dm_env import StepType

from raybow.actors.rpc.server import start_server
from raybow.actors.sources.envs.env_maker import EnvMaker
from toolbox import batch_of, toy


def test_a_batch_outlives_a_restart_of_its_server_and_no_episode_ends_by_it():
    def make(seed, settings):
        return EnvMaker(toy("Signpost")).make(seed)

    actions = np.zeros(2, int)
    with start_server(make) as server:
        batch = batch_of(EnvMaker(f"rpc://{server.address}"), [1, 2])
        batch.reset()
        assert batch.step(actions).step_type.tolist() == [StepType.MID] * 2
    with start_server(make, port=server.port):
        assert batch.step(actions).step_type.tolist() == [StepType.FIRST] * 2
        assert len(batch.take_faults()) == 2
        assert batch.step(actions).reward.tolist() == [1, 1]
        batch.close()
