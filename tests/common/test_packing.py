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
    """One of 500 entries of three kinds is the cue."""

    KINDS = spaces.Box(0, 1, (2,)), spaces.Discrete(2), spaces.Discrete(5, start=3)
    observation_space = spaces.Dict(
        [(f"s{n}", kind) for n, kind in zip(range(500), KINDS * 167, strict=False)]
    )
    observation_space.seed(0)
    QUIET = observation_space.sample()

    def show(self):
        return self.QUIET | {"s250": self.cue}


def test_500_entries_are_a_few_arrays_and_are_learnt_from_and_exported_by_name(tmp_path):
    assert len(Network(resolve(None, Sensors, {}).architecture).packing.spec.entries) == 3
    settings = SMALL | {"agent.discount": 0.0, "agent.head": "scalar", "agent.noisy": False}
    run = raybow.train(env=Sensors, steps=800, out=tmp_path / "run", inline=True, overrides=settings)
    assert run.final["mean"] == 10
    session = onnxruntime.InferenceSession(raybow.export(run.directory, "onnx", tmp_path / "p.onnx").path)
    for cue in (0, 1):
        inputs = {name: np.array([x]) for name, x in (Sensors.QUIET | {"s250": cue}).items()}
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
    assert plan.replay_bytes < 6e9
    assert plan.config.block_size * 2 * plan.spec.frame_bytes < 2e8
