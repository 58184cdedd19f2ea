"""Ticks, and the episodes and frame stacks in a window of them.

A tick is one time step of each stream, and the action that led to it. A window holds `[ticks, N]` arrays. An
episode's `first` frame is a wall that no return and no stack crosses, so an episode that broke off simply
bootstraps from its last step.
"""

import numpy as np

from raybow.actors.sources.envs.protocol import Steps
from raybow.actors.sources.protocol import Moves
from raybow.common.messages import Arrays, prefixed

FRAME = "frame/"


def tick_of(moves: Moves, steps: Steps, *, guided: bool) -> Arrays:
    """The arrays that every adder keeps of a step."""
    tick = {"a_tm1": moves.actions, "learnt": moves.learnt & steps.known} | (
        {"guided": moves.guided} if guided else {}
    )
    tick |= {"first": steps.first, "reward": steps.reward, "discount": steps.discount}
    return tick | prefixed(FRAME, steps.observation)


def episode_starts(window: Arrays) -> np.ndarray:
    """`[ticks, N]`: the tick at which each tick's episode began, or 0 if that was before the window."""
    first = window["first"]
    return np.maximum.accumulate(first * np.arange(len(first))[:, None], axis=0)


def stack_ticks(tick: np.ndarray, episode_start: np.ndarray, depth: int) -> np.ndarray:
    """`[..., depth]`: the ticks of the stacks that end in `tick`. An episode's first fills what it lacks."""
    return np.maximum(tick[..., None] + np.arange(1 - depth, 1), episode_start[..., None])
