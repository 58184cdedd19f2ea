"""Usage: run_tianshou.py WORK SEED. Trains until it is killed, and prints its updates."""

import sys

import gymnasium
import numpy as np
import torch
from tianshou.algorithm import RainbowDQN
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, PrioritizedVectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.discrete import NoisyLinear
from tianshou.utils.torch_utils import policy_within_training_step, torch_train_mode
from torch import nn
from work import ATOMS, CAPACITY, DISCOUNT, ENVS, MIN_SIZE, N_STEP, STEPS_PER_UPDATE, WORK, make_env


class Network(nn.Module):
    def __init__(self, name: str, shape: tuple[int, ...], actions: int) -> None:
        super().__init__()
        self._name, self._actions, layers = name, actions, []
        x = self._prepare(np.zeros((1, *shape)))
        for filters, side, stride in WORK[name].convolutions:
            layers += [nn.Conv2d(x.shape[1], filters, side, stride), nn.ReLU()]
            x = layers[-2](x)
        layers.append(nn.Flatten())
        width = x.numel()
        for size in WORK[name].hidden:
            layers += [NoisyLinear(width, size), nn.ReLU()]
            width = size
        self.layers = nn.Sequential(*layers, NoisyLinear(width, (actions + 1) * ATOMS))

    def forward(self, obs: np.ndarray, state: None = None, info: None = None) -> tuple:
        x = self.layers(self._prepare(obs)).view(-1, self._actions + 1, ATOMS)
        return (x[:, :-1] - x[:, :-1].mean(1, keepdim=True) + x[:, -1:]).softmax(2), state

    def _prepare(self, obs: np.ndarray) -> torch.Tensor:
        x = torch.as_tensor(obs, dtype=torch.float32)
        return x / 255 if self._name == "atari" else x.permute(0, 3, 1, 2) if self._name == "minatar" else x


def main(name: str, seed: str) -> None:
    work, count = WORK[name], ENVS[name]
    torch.set_num_threads(work.threads)
    torch.manual_seed(int(seed))
    np.random.seed(int(seed))

    def make() -> gymnasium.Env:
        return (
            gymnasium.wrappers.FrameStackObservation(make_env(name), 4) if name == "atari" else make_env(name)
        )

    env, envs = make(), DummyVectorEnv([make] * count)
    envs.seed(1_000 * int(seed))
    policy = C51Policy(
        Network(name, env.observation_space.shape, int(env.action_space.n)),
        env.action_space,
        num_atoms=ATOMS,
        v_min=work.support[0],
        v_max=work.support[1],
    )
    algorithm = RainbowDQN(
        policy=policy,
        optim=AdamOptimizerFactory(lr=work.learning_rate),
        gamma=DISCOUNT,
        n_step_return_horizon=N_STEP,
        target_update_freq=work.target_period_updates,
    )
    frames = {"ignore_obs_next": True, "save_only_last_obs": True, "stack_num": 4} if name == "atari" else {}
    buffer = PrioritizedVectorReplayBuffer(CAPACITY, count, alpha=0.5, beta=0.4, **frames)
    collector = Collector(algorithm, envs, buffer, exploration_noise=True)
    collector.collect(n_step=-(-MIN_SIZE // count) * count, random=True, reset_before_collect=True)
    updates = 0
    while True:
        with policy_within_training_step(policy), torch_train_mode(algorithm):
            collector.collect(n_step=count)
            for _ in range(count // STEPS_PER_UPDATE):
                algorithm.update(buffer, work.batch_size)
                updates += 1
                print("updates", updates, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
