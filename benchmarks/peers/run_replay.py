"""Usage: run_replay.py raybow|cpprb small|huge|atari. Prints the transitions sampled per second.

The replay is filled. Then each round inserts 32 transitions, samples 512 and updates their priorities.
"""

import itertools
import sys
import time
from collections.abc import Callable

import numpy as np

INSERTED, SAMPLED, SECONDS = 32, 512, 5
# Capacity, one frame, and the frames in a stack.
CASES = {
    "small": (1_000_000, np.ones(4, np.float32), 1),
    "huge": (10_000_000, np.ones(4, np.float32), 1),
    "atari": (100_000, np.ones((84, 84), np.uint8), 4),
}
Round = Callable[[np.ndarray], None]


def raybow(capacity: int, frame: np.ndarray, stack: int) -> Round:
    from raybow.common.tensorflow.startup import import_tensorflow

    import_tensorflow(1)
    from dm_env import specs

    from raybow.common.items import Chunk
    from raybow.common.specs.env_spec import EnvSpec
    from raybow.common.transitions import Transitions, transition_spec
    from raybow.replay.client import importance_weights
    from raybow.replay.layout import Layout
    from raybow.replay.protocol import Feedback
    from raybow.replay.shard import Shard
    from raybow.settings.keys import to_config

    def chunk(size: int) -> Chunk:
        rows, ones = np.int32(np.arange(size)[:, None] + np.arange(stack)), np.ones(size, np.float32)
        frames = {"observation": np.repeat(frame[None], size + stack, axis=0)}
        return Chunk(frames, Transitions(rows, np.zeros(size, np.int32), ones, ones, rows + 1)._asdict())

    spec = EnvSpec.from_dm_env(specs.Array(frame.shape, frame.dtype), specs.DiscreteArray(2))
    item = transition_spec(to_config({"env.id": "none", "env.frame_stack": stack, "agent.n_step": 1}))
    frames = capacity * (INSERTED + stack) // INSERTED
    shard, small, large = (
        Shard(Layout(spec, item, capacity, frames), 0.5, 0, 0, 0),
        chunk(INSERTED),
        chunk(1_000),
    )
    for _ in range(capacity // large.size):
        shard.insert(large)
    feedback = None

    def one_round(priorities: np.ndarray) -> None:
        nonlocal feedback
        shard.insert(small)
        draw = shard.sample(SAMPLED, feedback)
        if stack > 1:  # The learner's device would do this, but cpprb hands out whole stacks.
            draw.chunk.spelt_out(item)
        importance_weights(draw.masses[None], 0.4)
        feedback = Feedback(draw.keys, priorities, 1.0)

    return one_round


def cpprb(capacity: int, frame: np.ndarray, stack: int) -> Round:
    from cpprb import PrioritizedReplayBuffer

    observation = np.stack([frame] * stack, axis=-1) if stack > 1 else frame
    fields = {"obs": {"shape": observation.shape, "dtype": frame.dtype}, "act": {"dtype": np.int32}}
    shared = {"stack_compress": "obs"} if stack > 1 else {}
    buffer = PrioritizedReplayBuffer(
        capacity, fields | {"rew": {}, "discount": {}}, alpha=0.5, next_of="obs", **shared
    )

    def steps(size: int) -> dict[str, np.ndarray]:
        observations, ones = np.repeat(observation[None], size, axis=0), np.ones(size, np.float32)
        return {
            "obs": observations,
            "next_obs": observations,
            "act": np.int32(ones),
            "rew": ones,
            "discount": ones,
        }

    small, large = steps(INSERTED), steps(1_000)
    for _ in range(capacity // 1_000):
        buffer.add(**large)

    def one_round(priorities: np.ndarray) -> None:
        buffer.add(**small)
        buffer.update_priorities(buffer.sample(SAMPLED, 0.4)["indexes"], priorities)

    return one_round


def main(contestant: str, case: str) -> None:
    one_round = {"raybow": raybow, "cpprb": cpprb}[contestant](*CASES[case])
    priorities = itertools.cycle(np.random.default_rng(0).random((64, SAMPLED), np.float32) + 0.1)
    for _ in range(3):
        one_round(next(priorities))
    started, rounds = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < SECONDS:
        one_round(next(priorities))
        rounds += 1
    print(rounds * SAMPLED / elapsed)


if __name__ == "__main__":
    main(*sys.argv[1:])
