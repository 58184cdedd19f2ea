"""Trains Stable-Baselines3's PPO or SBX's SAC until fresh episodes confirm a task's goal, or the time is up.

Usage: python run_race.py PPO|SAC TASK SEED SECONDS [GOAL]

It prints the steps, the seconds, whether it got there, and its last return. The seconds count from the start
of the process, and leave out the evaluations.
"""

import sys
import time

import gymnasium
import numpy as np
from tasks import FRESH_EPISODES, TASKS, confirms

# It is evaluated after so many further steps, or after this share of its steps so far if that is more.
LEAST_PERIOD_STEPS, PERIOD_SHARE = 2_048, 0.05
SCREENING_EPISODES = 10


def make(name: str) -> gymnasium.Env:
    made = gymnasium.make(TASKS[name].env)
    if not TASKS[name].env.startswith("minigrid"):
        return made
    from minigrid.wrappers import FlatObsWrapper

    # As floats: the rollout buffer would cast the normalised values back to bytes.
    return gymnasium.wrappers.DtypeObservation(FlatObsWrapper(made), np.float32)


def main(peer: str, name: str, seed: int, most_seconds: float, goal: float | None = None) -> None:
    started = time.monotonic() - time.process_time()
    import torch
    import zoo
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    if peer == "SAC":
        from sbx import SAC as Algorithm
    else:
        from stable_baselines3 import PPO as Algorithm
    settings, goal = dict(getattr(zoo, peer)[name]), TASKS[name].goal if goal is None else goal
    steps, normalize = int(settings.pop("steps", 1e7)), settings.pop("normalize", False)
    envs = make_vec_env(lambda: make(name), settings.pop("n_envs", 1), seed)
    envs = VecNormalize(envs, gamma=settings.get("gamma", 0.99)) if normalize else envs
    torch.set_num_threads(1)  # Its best for networks this small.
    model = Algorithm("MlpPolicy", envs, seed=seed, **settings)

    paused = time.monotonic()
    testing = make_vec_env(lambda: make(name), SCREENING_EPISODES, seed + 1_000)
    if normalize:
        testing = VecNormalize(testing, training=False, norm_reward=False)
        testing.obs_rms = envs.obs_rms
    started += time.monotonic() - paused
    result = {
        "due": LEAST_PERIOD_STEPS + settings.get("learning_starts", 0),
        "reached": False,
        "return": np.nan,
    }

    def returns(episodes: int) -> list[float]:
        greedy = "minigrid" not in TASKS[name].env  # as RL Zoo has it
        return evaluate_policy(model, testing, episodes, deterministic=greedy, return_episode_rewards=True)[0]

    def goes_on(variables: dict, _: dict) -> bool:
        nonlocal started
        paused, done = time.monotonic(), model.num_timesteps
        # PPO's policy changes only just before the first step of a rollout.
        if variables.get("n_steps", 0) == 0 and done >= result["due"]:
            result["due"] = done + max(LEAST_PERIOD_STEPS, PERIOD_SHARE * done)
            result["return"] = np.mean(returns(SCREENING_EPISODES))
            if result["return"] >= goal:
                fresh = returns(FRESH_EPISODES)
                result["reached"], result["return"] = confirms(fresh, goal), np.mean(fresh)
            started += time.monotonic() - paused
        return not result["reached"] and time.monotonic() - started < most_seconds

    model.learn(steps, goes_on)
    print(model.num_timesteps, time.monotonic() - started, int(result["reached"]), result["return"])


if __name__ == "__main__":
    main(*(kind(word) for kind, word in zip((str, str, int, float, float), sys.argv[1:], strict=False)))
