"""Cuts the steps of N environments into chunks of n-step transitions."""

import numpy as np
from dm_env import StepType

from raybow.actors.envs.protocol import Steps
from raybow.common.config import AgentConfig
from raybow.common.messages import Arrays, Chunk, prefixed, under

_FRAME = "frame/"


class ChunkWriter:
    """Keeps a window of ticks. A tick is one time step of each environment, and the action that led to it.

    The window holds `frame_stack - 1` ticks of history, the `chunk_steps` ticks at which a chunk's
    transitions start, and the `n_step` ticks that their returns look ahead to. Every FIRST step is a wall
    that no return and no stack crosses, so an episode that broke off simply bootstraps from its last step.
    """

    def __init__(self, agent: AgentConfig, frame_stack: int, chunk_steps: int) -> None:
        self._agent = agent
        self._history = frame_stack - 1
        self._chunk_steps = chunk_steps
        self._ticks: list[Arrays] = []

    def add(self, a_tm1: np.ndarray, explored_tm1: np.ndarray, steps: Steps) -> Chunk | None:
        """Takes one tick, and returns a chunk when one is complete. It may hold no transition."""
        tick = {
            "first": steps.step_type == StepType.FIRST.value,
            "a_tm1": a_tm1,
            "explored_tm1": explored_tm1,
            "reward": steps.reward,
            "discount": steps.discount,
            **prefixed(_FRAME, steps.observation),
        }
        self._ticks += [tick] * (1 if self._ticks else 1 + self._history)
        if len(self._ticks) < self._history + self._chunk_steps + self._agent.n_step:
            return None
        chunk = self._cut(self.window())
        del self._ticks[: self._chunk_steps]
        return chunk

    def window(self) -> Arrays:
        """The ticks that have not left yet, as `[ticks, N, ...]` arrays."""
        return {
            name: np.stack([tick[name] for tick in self._ticks])
            for name in (self._ticks[0] if self._ticks else ())
        }

    def restore(self, window: Arrays) -> None:
        self._ticks = [
            {name: x[t] for name, x in window.items()} for t in range(len(window.get("first", ())))
        ]

    def _cut(self, window: Arrays) -> Chunk:
        agent, first = self._agent, window["first"]
        length, envs = first.shape
        rewards = window["reward"].astype(np.float64)
        if agent.reward_clip is not None:
            rewards = rewards.clip(-agent.reward_clip, agent.reward_clip)

        start, env = np.nonzero(~first[self._history + 1 : self._history + 1 + self._chunk_steps])
        start += self._history
        end, r_t, discount_t = start.copy(), np.zeros(len(start)), np.ones(len(start))
        going = np.ones(len(start), bool)
        for k in range(1, agent.n_step + 1):
            at = start + k, env
            going &= ~first[at]
            if k > 1 and agent.cut_returns:
                going &= ~window["explored_tm1"][at]
            r_t += going * discount_t * rewards[at]
            discount_t *= np.where(going, agent.discount * window["discount"][at].astype(np.float64), 1)
            end += going

        episode_start = np.maximum.accumulate(first * np.arange(length)[:, None], axis=0)

        def stack(tick: np.ndarray) -> np.ndarray:
            ticks = np.maximum(tick[:, None] + np.arange(-self._history, 1), episode_start[tick, env, None])
            return (ticks * envs + env[:, None]).astype(np.int32)

        frames = {name: x.reshape(length * envs, *x.shape[2:]) for name, x in under(_FRAME, window).items()}
        a_tm1 = window["a_tm1"][start + 1, env].astype(np.int32)
        return Chunk(
            frames, stack(start), a_tm1, r_t.astype(np.float32), discount_t.astype(np.float32), stack(end)
        )
