"""Trains Stable-Baselines3's PPO until fresh episodes confirm a task's goal, or the time is up.

Usage: python run_ppo.py TASK SEED SECONDS [GOAL]

It prints the steps, the seconds, whether it got there, and its last return. The seconds count from the start
of the process, and leave out the evaluations. The settings are RL Zoo 2.9's, or else the library's own.
"""

import sys
import time
from typing import Any

import gymnasium
import numpy as np
from tasks import FRESH_EPISODES, TASKS, Courier, confirms

_MINIGRID = {"normalize": True, "n_envs": 8, "steps": 1e5, "n_steps": 128, "learning_rate": 2.5e-4}
ZOO: dict[str, dict[str, Any]] = {
    "CartPole": {
        "n_envs": 8,
        "steps": 1e5,
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
    }
    | {"n_epochs": 20, "learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    "MountainCar": {"normalize": True, "n_envs": 16, "n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4},
    "Acrobot": {"normalize": True, "n_envs": 16, "n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
    "LunarLander": {"n_envs": 16, "n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4}
    | {"ent_coef": 0.01},
    "DoorKey": _MINIGRID | {"steps": 1e6},  # Its rates are constant, so it may as well go on.
    "Unlock": _MINIGRID | {"steps": 1e6},
}
PERIOD_STEPS, SCREENING_EPISODES = 2_048, 16


class MaskFromInfo(gymnasium.Wrapper):
    def reset(self, **options: Any) -> tuple:
        return self._noted(self.env.reset(**options))

    def step(self, action: Any) -> tuple:
        return self._noted(self.env.step(action))

    def action_masks(self) -> np.ndarray:
        return self._mask

    def _noted(self, result: tuple) -> tuple:
        self._mask = result[-1]["action_mask"].astype(bool)
        return result


def make(name: str) -> gymnasium.Env:
    env = TASKS[name].env
    if name == "Courier":
        return Courier()
    if env.startswith("MinAtar") and env not in gymnasium.registry:
        import minatar.gym

        minatar.gym.register_envs()
    made = gymnasium.make(env)
    if env.startswith("minigrid"):
        from minigrid.wrappers import FlatObsWrapper

        # As floats: the rollout buffer would cast the normalised values back to bytes.
        return gymnasium.wrappers.DtypeObservation(FlatObsWrapper(made), np.float32)
    return MaskFromInfo(made) if name == "Taxi" else made


def main(name: str, seed: int, most_seconds: float, goal: float | None = None) -> None:
    started = time.monotonic() - time.process_time()
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    if name == "Taxi":
        from sb3_contrib import MaskablePPO as PPO
        from sb3_contrib.common.maskable.evaluation import evaluate_policy
    settings, goal = dict(ZOO.get(name, {})), TASKS[name].goal if goal is None else goal
    steps, normalize = int(settings.pop("steps", 1e7)), settings.pop("normalize", False)
    envs = make_vec_env(lambda: make(name), settings.pop("n_envs", 1), seed)
    envs = VecNormalize(envs, gamma=settings.get("gamma", 0.99)) if normalize else envs
    torch.set_num_threads(1)  # Its best for networks this small.
    model = PPO("MultiInputPolicy" if name == "Courier" else "MlpPolicy", envs, seed=seed, **settings)

    paused = time.monotonic()
    testing = make_vec_env(lambda: make(name), SCREENING_EPISODES, seed + 1_000)
    if normalize:
        testing = VecNormalize(testing, training=False, norm_reward=False)
        testing.obs_rms = envs.obs_rms
    started += time.monotonic() - paused
    result = {"due": PERIOD_STEPS, "reached": False, "return": np.nan}

    def returns(episodes: int) -> list[float]:
        greedy = "minigrid" not in TASKS[name].env  # as RL Zoo has it
        return evaluate_policy(model, testing, episodes, deterministic=greedy, return_episode_rewards=True)[0]

    def goes_on(variables: dict, _: dict) -> bool:
        nonlocal started
        paused = time.monotonic()
        # Just after an update, which is when the policy changes.
        if variables["n_steps"] == 0 and model.num_timesteps >= result["due"]:
            result["due"], result["return"] = (
                model.num_timesteps + PERIOD_STEPS,
                np.mean(returns(SCREENING_EPISODES)),
            )
            if result["return"] >= goal:
                fresh = returns(FRESH_EPISODES)
                result["reached"], result["return"] = confirms(fresh, goal), np.mean(fresh)
        started += time.monotonic() - paused
        return not result["reached"] and time.monotonic() - started < most_seconds

    model.learn(steps, goes_on)
    print(model.num_timesteps, time.monotonic() - started, int(result["reached"]), result["return"])


if __name__ == "__main__":
    main(*(kind(word) for kind, word in zip((str, int, float, float), sys.argv[1:], strict=False)))
