"""Cuts the steps of N streams into chunks of overlapping sequences, for an agent with memory."""

import numpy as np

from raybow.actors.adders.ticks import FRAME, episode_starts, stack_ticks, tick_of
from raybow.actors.sources.protocol import Moves, Turns
from raybow.common.config import Config
from raybow.common.items import Chunk
from raybow.common.messages import Arrays, prefixed, under
from raybow.common.sequences import Sequences


class SequenceAdder:
    """Every `sequence_period_steps`, each stream gives one sequence that covers the steps of that period.

    The sequence starts where their episode did, if it can then still cover them. Its state is then exactly
    zero, and gradients reach back to the episode's first step. Otherwise it starts `burn_in_steps` before
    them, from the state that the actor had there (Kapturowski et al., 2019). It never needs padding, since
    it runs on into the next episodes.

    A stream that restarts in the step that ends an episode gets two ticks for it, so each stream keeps its
    own count of ticks.
    """

    def __init__(self, config: Config) -> None:
        self._agent = agent = config.agent
        self._guided = config.imitates
        self._stack, self._sequences = config.env.frame_stack, config.sequences_per_chunk
        self._lead = agent.sequence_steps - agent.sequence_period_steps  # how far back a sequence may start
        self._history = self._lead + self._stack - 1
        self._advance = self._sequences * agent.sequence_period_steps
        self._length = self._history + self._advance + self._lead + agent.n_step
        self._room = self._length + self._advance + 1  # for streams that get ahead of the others
        self._ticks: Arrays = {}  # [room, N, ...]
        self._counts = np.zeros(0, int)

    def add(self, moves: Moves, turns: Turns) -> Chunk | None:
        steps, streams = turns.steps, len(moves.actions)
        tick = tick_of(moves, steps, guided=self._guided) | {"memory": moves.memory}
        if not self._ticks:
            self._ticks = {name: np.repeat(x[None], self._room, axis=0) for name, x in tick.items()}
            self._counts = np.full(streams, self._history)
        if steps.final is not None:
            rows = np.flatnonzero(steps.ended)
            ending = {name: x[rows] for name, x in tick.items()} | prefixed(FRAME, steps.final)
            self._append(rows, ending | {"first": np.zeros(len(rows), bool)})
        self._append(np.arange(streams), tick)

        ready = np.flatnonzero(self._counts >= self._length)
        if len(ready) < streams and self._counts.max() + 2 <= self._room:
            return None
        chunk = self._cut({name: x[: self._length, ready] for name, x in self._ticks.items()})
        for x in self._ticks.values():
            x[: -self._advance, ready] = x[self._advance :, ready]
        self._counts[ready] -= self._advance
        return chunk

    def state(self) -> Arrays:
        used = {name: x[: self._counts.max()].copy() for name, x in self._ticks.items()}
        return used and used | {"counts": self._counts.copy()}

    def restore(self, state: Arrays) -> None:
        if state:
            self._counts = state["counts"].copy()
            used = {name: x for name, x in state.items() if name != "counts"}
            used.setdefault("learnt", np.ones_like(used["first"]))  # Format 2 has it only in games.
            used |= {"guided": used["guided"].astype(np.float32)} if self._guided else {}  # and this as bool
            self._ticks = {name: np.resize(x, (self._room, *x.shape[1:])) for name, x in used.items()}

    def _append(self, rows: np.ndarray, tick: Arrays) -> None:
        at = self._counts[rows], rows
        for name, x in tick.items():
            self._ticks[name][at] = x
        self._counts[rows] += 1

    def _cut(self, window: Arrays) -> Chunk:
        agent, streams = self._agent, window["first"].shape[1]
        began = episode_starts(window)
        period, stream = np.divmod(np.arange(self._sequences * streams), streams)
        due = self._history + period * agent.sequence_period_steps
        from_the_start = window["first"][began[due, stream], stream] & (
            due - began[due, stream] <= self._lead
        )
        start = np.where(from_the_start, began[due, stream], due - agent.burn_in_steps)

        ticks, column = start[:, None] + np.arange(agent.sequence_steps + agent.n_step), stream[:, None]
        first, rewards = window["first"][ticks, column], window["reward"][ticks[:, 1:], column]
        past_burn_in = from_the_start[:, None] | (ticks >= due[:, None])
        outcomes = ticks[:, 1 : 1 + agent.sequence_steps], column
        learnt = (past_burn_in[:, :-1] & ~first[:, 1:])[:, : agent.sequence_steps] & window["learnt"][
            outcomes
        ]

        stacks = stack_ticks(ticks, began[ticks, column], self._stack) * streams + column[..., None]
        used, indices = np.unique(stacks, return_inverse=True)
        frames = {name: x.reshape(-1, *x.shape[2:])[used] for name, x in under(FRAME, window).items()}
        items = Sequences(
            s=indices.reshape(stacks.shape).astype(np.int32),  # type: ignore[arg-type]
            first=first.astype(np.int32),
            previous_action=window["a_tm1"][ticks, column].astype(np.int32),
            state=window["memory"][start, stream],
            r_t=rewards.clip(-agent.reward_clip, agent.reward_clip) if agent.reward_clip else rewards,
            discount_t=np.float32(agent.discount) * window["discount"][ticks[:, 1:], column],
            learnt=learnt.astype(np.int32),
            guided=window["guided"][outcomes] if self._guided else (),
        )
        return Chunk(frames, {name: x for name, x in items._asdict().items() if len(x)})
