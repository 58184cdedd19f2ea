"""The work that raybow and the peers are all given. The peers' own environments import this too."""

from typing import Any, NamedTuple

STEPS_PER_UPDATE = 4
ATOMS, N_STEP, DISCOUNT = 51, 3, 0.99
CAPACITY, MIN_SIZE = 50_000, 1_000
ENVS = {"cartpole": 16, "minatar": 64, "atari": 16}  # stepped together, in raybow and in Tianshou


class Work(NamedTuple):
    env: str
    convolutions: list[tuple[int, int, int]]  # filters, side, stride
    hidden: list[int]
    batch_size: int
    learning_rate: float
    target_period_updates: int
    support: tuple[float, float]
    threads: int  # PyTorch's best on two cores


WORK = {
    "cartpole": Work("CartPole-v1", [], [128, 128], 64, 1e-3, 100, (0.0, 100.0), 1),
    "minatar": Work("MinAtar/Breakout-v0", [(16, 3, 1)], [128], 32, 2.5e-4, 250, (-10.0, 10.0), 2),
    "atari": Work(
        "ALE/Pong-v5", [(32, 8, 4), (64, 4, 2), (64, 3, 1)], [512], 32, 6.25e-5, 2_000, (-10.0, 10.0), 2
    ),
}


def make_env(name: str) -> Any:
    """For Atari: single grey frames of 84 x 84."""
    import gymnasium

    if name == "atari":
        import ale_py

        gymnasium.register_envs(ale_py)
        return gymnasium.wrappers.AtariPreprocessing(gymnasium.make(WORK[name].env, frameskip=1), noop_max=0)
    if name == "minatar" and WORK[name].env not in gymnasium.registry:
        import minatar.gym

        minatar.gym.register_envs()
    return gymnasium.make(WORK[name].env)
