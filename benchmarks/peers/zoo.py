"""RL Zoo 2.9's tuned settings, beside the library's defaults. MuJoCo's were tuned on older versions."""

from collections.abc import Callable
from typing import Any

import torch

Settings = dict[str, Any]


def _falling(start: float) -> Callable[[float], float]:
    return lambda left: start * left


_LANDER = {"n_envs": 16, "n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01}
_MAZE = {"normalize": True, "n_envs": 8, "n_steps": 128, "learning_rate": 2.5e-4}
_WIDE = {"log_std_init": -2, "ortho_init": False, "activation_fn": torch.nn.ReLU, "net_arch": [256, 256]}
_MUJOCO_KEYS = (
    "batch_size n_steps gamma learning_rate ent_coef clip_range n_epochs gae_lambda max_grad_norm vf_coef"
)


def _mujoco(*values: float, **further: Any) -> Settings:
    return dict(zip(_MUJOCO_KEYS.split(), values, strict=True), normalize=True, **further)


# Only a falling rate needs the number of `steps`. The others may go on for longer than RL Zoo has them.
PPO: dict[str, Settings] = {
    "LunarLander": _LANDER,
    "LunarLanderContinuous": _LANDER,
    "Unlock": _MAZE,
    "KeyCorridor": _MAZE,
    "InvertedDoublePendulum": _mujoco(512, 128, 0.98, 1.55454e-4, 1.05057e-6, 0.4, 10, 0.8, 0.5, 0.695929),
    "HalfCheetah": _mujoco(
        64, 512, 0.98, 2.0633e-5, 4.01762e-4, 0.1, 20, 0.92, 0.8, 0.58096, policy_kwargs=_WIDE
    ),
    "Hopper": _mujoco(
        32, 512, 0.999, 9.80828e-5, 2.29519e-3, 0.2, 5, 0.99, 0.7, 0.835671, policy_kwargs=_WIDE
    ),
    "Walker2d": _mujoco(32, 512, 0.99, 5.05041e-5, 5.85045e-4, 0.1, 20, 0.95, 1, 0.871923),
    "CartPole": {
        "n_envs": 8,
        "steps": 1e5,
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
    }
    | {"learning_rate": _falling(1e-3), "clip_range": _falling(0.2)},
    "MountainCar": {"normalize": True, "n_envs": 16, "n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4},
    "Acrobot": {"normalize": True, "n_envs": 16, "n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
}
SAC: dict[str, Settings] = {
    "LunarLanderContinuous": {"steps": 5e5, "learning_rate": _falling(7.3e-4), "tau": 0.01}
    | {"learning_starts": 10_000, "policy_kwargs": {"net_arch": [400, 300]}},
    "InvertedDoublePendulum": {},  # RL Zoo has none.
    **{name: {"learning_starts": 10_000} for name in ("HalfCheetah", "Hopper", "Walker2d")},
}
