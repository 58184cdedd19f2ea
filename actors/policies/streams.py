"""Keeps a frame stack and a memory for each stream, so that a network needs no state of its own."""

import numpy as np

from raybow.actors.sources.protocol import Source, Turns
from raybow.common.networks.architecture import Architecture
from raybow.common.policy_state import State, forgotten, stacked


class StreamStates:
    def __init__(self, architecture: Architecture, source: Source) -> None:
        streams, self._depth = source.streams, architecture.frame_stack
        self._names = [entry.name for entry in architecture.spec.inputs]
        self._no_memory = np.zeros((source.size, 0), np.float32)
        self._memory = np.zeros((streams, architecture.state_size), np.float32)
        self._stacks = {
            entry.name: np.zeros((streams, self._depth, *entry.shape), entry.dtype)
            for entry in architecture.spec.inputs
            if self._depth > 1
        }

    def advance(self, turns: Turns) -> State:
        """Takes the new frames in, and gives the state from which each row is to act."""
        at, steps = turns.streams, turns.steps
        first, all_streams = steps.first, len(at) == len(self._memory)  # Then two copies can be saved.
        before = self._stacks if all_streams else {name: x[at] for name, x in self._stacks.items()}
        stacks = stacked(self._names, self._depth, steps.observation, first, before)
        for name, kept in self._stacks.items():
            if all_streams:
                self._stacks[name] = stacks[name]
            else:
                kept[at] = stacks[name]
        return State(stacks, forgotten(self._memory[at], first) if self._memory.size else self._no_memory)

    def remember(self, turns: Turns, memory: np.ndarray) -> None:
        if self._memory.size:
            self._memory[turns.streams] = memory
