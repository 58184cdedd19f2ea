"""Steps per second of a whole run on 32 environments that each wait 20 ms a step. 1,600 is the limit.

Usage: python benchmarks/waiting_envs.py
"""

import time

import gymnasium


def make() -> gymnasium.Env:
    return gymnasium.wrappers.TransformReward(
        gymnasium.make("CartPole-v1"), lambda reward: time.sleep(0.02) or reward
    )


if __name__ == "__main__":
    from runs import train

    with train(
        f"--env {__file__}:make --steps 40000 --set actors.envs_per_actor=32 --set eval.max_episode_steps=100"
    ) as run:
        run.wait()
        print(f"{run.rate('env_steps'):,.0f} steps/s")
