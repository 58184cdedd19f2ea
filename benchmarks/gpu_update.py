"""Times the learner's compiled Pong update on a GPU, and checks its numbers against the CPU's.

Usage: python benchmarks/gpu_update.py export DIR [BATCH ...]   where raybow is installed; needs no GPU
       python benchmarks/gpu_update.py run DIR                  on the GPU's machine; needs only JAX

`export` writes the XLA program of one block, in float32 and in bfloat16, with the CPU's float32 result.
Where TensorFlow itself has a GPU, `update_rate.py atari` is the shorter way to the same rate.
"""

import sys
import time
from pathlib import Path

import numpy as np

UPDATES, SECONDS = 4, 3


def pixels(batch: int) -> np.ndarray:
    """Made on both sides, since they would be most of the export's size."""
    return np.random.default_rng(0).integers(256, size=(UPDATES * batch * 7, 84, 84), dtype=np.uint8)


def export(folder: str, *batches: str) -> None:
    from raybow.common.tensorflow.startup import import_tensorflow

    import_tensorflow(onednn=True)
    import tensorflow as tf

    from raybow.common.networks.network import Network
    from raybow.common.transitions import Transitions
    from raybow.learner.blocks import Block, BlockRunner
    from raybow.settings.resolve import resolve

    Path(folder).mkdir(parents=True, exist_ok=True)
    for batch in map(int, batches or (32, 256, 512)):
        plan = resolve("atari", None, {"agent.batch_size": batch, "learner.block_updates": UPDATES})
        for precision in ("bfloat16", "float32"):
            network, rng, size = (
                Network(plan.architecture, 0, precision),
                np.random.default_rng(0),
                UPDATES * batch,
            )
            network.head.bounds.assign([-10, 10])
            runner = BlockRunner(plan.config, network)
            runner.copy_to_target()
            # Each transition has seven frames of its own, as at n = 3.
            stacks = np.int32(7 * np.arange(size)[:, None] + np.arange(4))
            actions, rewards = np.int32(rng.integers(6, size=size)), np.float32(rng.integers(-1, 2, size))
            transitions = Transitions(stacks, actions, rewards, np.full(size, 0.97, np.float32), stacks + 3)
            given = Block(
                {"observation": pixels(batch)},
                {name: x.reshape(UPDATES, -1, *x.shape[1:]) for name, x in transitions._asdict().items()},
                np.ones((UPDATES, batch), np.float32),
                network.draw_noise(rng, UPDATES, 2),
            )
            block = tf.function(runner.whole_block, jit_compile=True, autograph=False)
            tensors = tf.nest.map_structure(tf.constant, given)
            program = block.experimental_get_compiler_ir(tensors)(stage="stablehlo")
            Path(folder, f"{batch}-{precision}.mlir").write_text(program)
        by_handle = {id(variable.handle): variable for variable in runner.variables.values()}
        captured = [
            by_handle[id(handle)].numpy() for handle in block.get_concrete_function(tensors).captured_inputs
        ]
        # The weights are the same for every batch size, and the optimizer's state is zeros.
        np.savez_compressed(Path(folder, "state.npz"), *captured)
        expected = runner.run(given, 0, UPDATES).priorities
        small = [x for x in tf.nest.flatten(given) if x.dtype != np.uint8]
        np.savez(Path(folder, f"{batch}.npz"), expected, *small)


def run(folder: str) -> None:
    import jax
    from jax.extend.backend import get_backend, get_compile_options

    jax.config.update("jax_enable_x64", True)  # for Adam's count of steps
    backend, device = get_backend(), jax.devices()[0]
    print(device.device_kind)
    for file in sorted(Path(folder).glob("*.mlir"), key=lambda file: int(file.name.split("-")[0])):
        batch = int(file.name.split("-")[0])
        expected, *small = np.load(Path(folder, f"{batch}.npz")).values()
        inputs = [pixels(batch), *small]
        state = jax.device_put(list(np.load(Path(folder, "state.npz")).values()))
        program = backend.compile_and_load(file.read_text(), [device], get_compile_options(1, 1))
        rates = []
        on_device = jax.device_put(inputs)
        priorities = program.execute(on_device + [x.copy() for x in state])[0]
        error = np.abs(np.ravel(priorities) - expected).max() / np.abs(expected).max()
        for transfer in (False, True):
            started, blocks = time.monotonic(), 0
            while time.monotonic() - started < SECONDS:
                outputs = program.execute(on_device + [x.copy() for x in state])
                on_device = jax.device_put(inputs) if transfer else on_device
                np.asarray(outputs[0])
                blocks += 1
            rates.append(blocks * UPDATES / (time.monotonic() - started))
        print(
            f"{file.stem}: {rates[0]:,.1f} updates/s, {rates[1]:,.1f} with the transfer, off by {error:.1e}"
        )


if __name__ == "__main__":
    {"export": export, "run": run}[sys.argv[1]](*sys.argv[2:])
