"""Usage: run_rllib.py WORK SEED [RUNNERS]. Prints its updates.

RLlib's default stack accepts `noisy=True` but builds no noise, so it does a little less work than the others.
"""

import os
import sys
import tempfile
from pathlib import Path

# Ray's defaults would report usage, ask cloud metadata addresses and listen beyond loopback.
home = tempfile.TemporaryDirectory()
Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ |= {
    "HOME": home.name,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def main(name: str, seed: str, runners: str = "0") -> None:
    import gymnasium
    import numpy as np
    import ray
    import torch
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.tune.registry import register_env
    from work import ATOMS, CAPACITY, DISCOUNT, MIN_SIZE, N_STEP, STEPS_PER_UPDATE, WORK, make_env

    work = WORK[name]

    def make(_: object) -> gymnasium.Env:
        env = make_env(name)
        if name == "cartpole":
            return env
        if name == "atari":
            env = gymnasium.wrappers.FrameStackObservation(env, 4)
        shape, scale = ((84, 84, 4), 255) if name == "atari" else (env.observation_space.shape, 1)

        def floats(x: np.ndarray) -> np.ndarray:
            return np.float32(np.moveaxis(x, 0, -1) if name == "atari" else x) / scale

        return gymnasium.wrappers.TransformObservation(env, floats, gymnasium.spaces.Box(0, 1, shape))

    class CountingLearner(DQNTorchLearner):
        count = 0

        def apply_gradients(self, gradients_dict: dict) -> None:
            super().apply_gradients(gradients_dict)
            self.count += 1
            print("updates", self.count, flush=True)

    ray.init("local", include_dashboard=False, object_store_memory=2**29, log_to_driver=False)
    register_env("work", make)
    if work.convolutions:
        filters = [[count, side, stride, "valid"] for count, side, stride in work.convolutions]
        model = DefaultModelConfig(conv_filters=filters, head_fcnet_hiddens=work.hidden)
    else:
        model = DefaultModelConfig(fcnet_hiddens=work.hidden, fcnet_activation="relu")
    algorithm = (
        DQNConfig()
        .environment("work")
        .env_runners(num_env_runners=int(runners), num_envs_per_env_runner=8, rollout_fragment_length=16)
        .learners(learner_class=CountingLearner)
        .rl_module(model_config=model)
        .training(
            replay_buffer_config={
                "type": "PrioritizedEpisodeReplayBuffer",
                "capacity": CAPACITY,
                "alpha": 0.5,
                "beta": 0.4,
            },
            train_batch_size_per_learner=work.batch_size,
            training_intensity=work.batch_size / STEPS_PER_UPDATE / (int(runners) + 1),
            num_steps_sampled_before_learning_starts=MIN_SIZE,
            target_network_update_freq=work.target_period_updates * STEPS_PER_UPDATE,
            lr=work.learning_rate,
            gamma=DISCOUNT,
            n_step=N_STEP,
            num_atoms=ATOMS,
            v_min=work.support[0],
            v_max=work.support[1],
            noisy=True,
            dueling=True,
            double_q=True,
        )
        .debugging(seed=int(seed))
        .build_algo()
    )
    torch.set_num_threads(work.threads)
    while True:
        algorithm.train()


if __name__ == "__main__":
    main(*sys.argv[1:])
