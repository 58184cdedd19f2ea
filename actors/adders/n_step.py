"""Cuts the steps of N streams into chunks of n-step transitions."""

import numpy as np

from raybow.actors.adders.ticks import FRAME, episode_starts, stack_ticks, tick_of
from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.config import AgentConfig
from raybow.common.items import Chunk
from raybow.common.messages import Arrays, under

_FINAL = "final/"


class NStepAdder:
    """Keeps a window of ticks.

    It holds `frame_stack - 1` ticks of history, the `chunk_steps` ticks at which a chunk's transitions start,
    and the `n_step` ticks that their returns look ahead to. Where a stream `restarted`, its tick both ends
    an episode, in a final frame that is kept apart, and starts the next.
    """

    def __init__(
        self,
        agent: AgentConfig,
        frame_stack: int,
        chunk_steps: int,
        *,
        guided: bool = False,
        phase: float = 0.0,
    ) -> None:
        """With `guided`, its items say which actions are to be imitated.

        The first chunk is shorter by the share `phase`, so that many actors do not all send theirs at once.
        """
        self._agent, self._guided = agent, guided
        self._history = frame_stack - 1
        self._usual_steps, self._chunk_steps = chunk_steps, chunk_steps - int(phase * chunk_steps)
        self._ticks: list[Arrays] = []
        self._finals: list[Arrays | None] = []  # of each tick

    def add(self, moves: Moves, turns: Turns) -> Chunk | None:
        steps = turns.steps
        tick = tick_of(moves, steps, guided=self._guided)
        tick |= {"restarted": tick["first"] & steps.moved, "explored_tm1": moves.explored}
        if self._agent.episode_steps is not None:
            tick["time"] = np.where(tick["first"], 0, self._ticks[-1]["time"] + 1 if self._ticks else 0)
        copies = 1 if self._ticks else 1 + self._history
        self._ticks += [tick] * copies
        self._finals += [steps.final] * copies
        if len(self._ticks) < self._history + self._chunk_steps + self._agent.n_step:
            return None
        chunk = self._cut(self.state())
        del self._ticks[: self._chunk_steps], self._finals[: self._chunk_steps]
        self._chunk_steps = self._usual_steps
        return chunk

    def state(self) -> Arrays:
        """The ticks as `[ticks, N, ...]` arrays, and their final frames one after the other."""
        ticks, finals = self._ticks, [final for final in self._finals if final]
        window = {name: np.array([tick[name] for tick in ticks]) for name in (ticks[0] if ticks else ())}
        for name in finals[0] if finals else ():
            window[_FINAL + name] = np.concatenate([final[name] for final in finals])
        return window

    def restore(self, state: Arrays) -> None:
        self._ticks, self._finals, self._chunk_steps = [], [], self._usual_steps
        finals, start = under(_FINAL, state), 0
        for t, first in enumerate(state.get("first", ())):
            tick = {name: x[t] for name, x in state.items() if not name.startswith(_FINAL)}
            tick = {"restarted": np.zeros_like(first), "learnt": np.ones_like(first)} | tick  # older formats
            stop = start + tick["restarted"].sum()
            self._ticks.append(tick)
            self._finals.append({name: x[start:stop] for name, x in finals.items()})
            start = stop

    def _cut(self, window: Arrays) -> Chunk:
        first, restarted = window["first"], window["restarted"]
        length, envs = first.shape
        learnt = (~first | restarted) & window["learnt"]
        start, env = np.nonzero(learnt[self._history + 1 : self._history + 1 + self._chunk_steps])
        start += self._history
        r_t, discount_t, end = _returns(self._agent, window, learnt, start, env)

        began = episode_starts(window)[start, env]
        s_tm1, s_t = (
            stack_ticks(tick, began, self._history + 1) * envs + env[:, None] for tick in (start, end)
        )
        frames = {name: x.reshape(length * envs, *x.shape[2:]) for name, x in under(FRAME, window).items()}
        if restarted.any():
            places = length * envs + restarted.cumsum().reshape(length, envs) - 1
            s_t[:, -1] = np.where(restarted[end, env], places[end, env], s_t[:, -1])
            frames = {name: np.concatenate([x, window[_FINAL + name]]) for name, x in frames.items()}
        items = {
            "s_tm1": s_tm1.astype(np.int32),
            "a_tm1": window["a_tm1"][start + 1, env].astype(np.int32),
            "r_t": r_t,
            "discount_t": discount_t,
            "s_t": s_t.astype(np.int32),
        }
        if self._guided:
            items["guided"] = window["guided"][start + 1, env].astype(np.float32)
        if (steps := self._agent.episode_steps) is not None:
            left = steps - window["time"][start, env, None] - np.stack([0 * end, end - start], axis=1)
            items["steps_left"] = _discounted(np.maximum(left, 0), self._agent.discount)
        return Chunk(frames, items)


def _discounted(steps: np.ndarray, discount: float) -> np.ndarray:
    """The return of so many rewards of 1."""
    return (steps if discount == 1 else (1 - discount**steps) / (1 - discount)).astype(np.float32)


def _returns(
    agent: AgentConfig, window: Arrays, learnt: np.ndarray, start: np.ndarray, stream: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From each of these ticks on: the discounted rewards, the discount of what follows, and its tick."""
    rewards = window["reward"].astype(np.float64)
    if agent.reward_clip is not None:
        rewards = rewards.clip(-agent.reward_clip, agent.reward_clip)
    discounts = agent.discount * window["discount"].astype(np.float64)
    at, streams = np.ravel_multi_index((start, stream), learnt.shape), learnt.shape[1]
    end, r_t, discount_t = start.copy(), np.zeros(start.shape), np.ones(start.shape)
    going = np.ones(start.shape, bool)
    for k in range(1, agent.n_step + 1):
        at += streams
        going &= learnt.take(at)
        if k > 1 and agent.cut_returns:
            going &= ~window["explored_tm1"].take(at)
        r_t += going * discount_t * rewards.take(at)
        discount_t *= np.where(going, discounts.take(at), 1)
        end += going
        going &= ~window["restarted"].take(at)
    return r_t.astype(np.float32), discount_t.astype(np.float32), end
