import numpy as np
import onnxruntime
import pytest
from coin_envs import Coin
from gymnasium import spaces

import raybow
from raybow.common.networks.network import Network
from raybow.settings.resolve import resolve
from toolbox import SMALL


def showing(space):
    class Showing(Coin):
        observation_space = space

        def show(self):
            return space.sample()

    return Showing


class Sensors(Coin):
    """Entries of three kinds, of which one is the cue."""

    def __init__(self, count=24):
        kinds = [spaces.Box(0, 1, (2,)), spaces.Discrete(2), spaces.Discrete(5, start=3)]
        self.observation_space = spaces.Dict({f"s{n}": kinds[n % 3] for n in range(count)}, seed=0)
        self.quiet = self.observation_space.sample()

    def show(self):
        return self.quiet | {"s10": self.cue}


def test_500_entries_cost_the_network_no_more_variables_than_24():
    few, many = (Network(resolve(None, Sensors, {"env.kwargs.count": n}).architecture) for n in (24, 500))
    assert len(many.packing.spec.entries) == 3 and len(many.variables) == len(few.variables)


def test_joined_entries_are_learnt_from_and_exported_by_name(tmp_path):
    settings = SMALL | {"agent.discount": 0.0, "agent.head": "scalar", "agent.average_updates": 0}
    run = raybow.train(env=Sensors, steps=800, out=tmp_path / "run", inline=True, overrides=settings)
    assert run.final["mean"] == 10
    session = onnxruntime.InferenceSession(raybow.export(run.directory, "onnx", tmp_path / "p.onnx").path)
    for cue in (0, 1):
        inputs = {name: np.array([x]) for name, x in (Sensors().quiet | {"s10": cue}).items()}
        assert session.run(["action"], inputs)[0].tolist() == [cue]


@pytest.mark.parametrize(
    ("space", "complaint"),
    [
        (spaces.Tuple([spaces.Discrete(2)] * 2_001), "2,001 entries, and raybow takes 2,000"),
        (spaces.Tuple([spaces.Box(0, 1, (4, 4, 1))] * 65), "65 images .* raybow takes 64"),
        (spaces.Box(0, 1, (500_001,)), "500,001 inputs .* raybow takes 500,000"),
    ],
    ids=["entries", "images", "numbers"],
)
def test_an_observation_past_a_limit_is_refused(space, complaint):
    with pytest.raises(raybow.UsageError, match=complaint):
        resolve(None, showing(space), {})


def test_a_wide_entry_gets_a_replay_and_blocks_that_fit_into_memory():
    plan = resolve(None, showing(spaces.Box(0, 1, (100_000,))), {})
    assert plan.config.replay.capacity * plan.spec.frame_bytes <= 4 * 2**30
    assert plan.config.block_size * 2 * plan.spec.frame_bytes < 2e8
