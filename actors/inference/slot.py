"""Lays one request for actions and its answer out in a buffer that two processes can share."""

import math
import mmap
from typing import NamedTuple

import numpy as np

from raybow.common import ragged
from raybow.common.networks.architecture import Architecture
from raybow.common.specs.env_spec import Observations

_ALIGNMENT = 64


class Request(NamedTuple):
    """Each array has a row for each stream."""

    stacks: Observations
    legal: np.ndarray
    memory: np.ndarray
    forced: np.ndarray

    @property
    def arrays(self) -> list[np.ndarray]:
        return [*self.stacks.values(), self.legal, self.memory, self.forced]

    def first(self, rows: int) -> "Request":
        return Request({name: x[:rows] for name, x in self.stacks.items()}, *(x[:rows] for x in self[1:]))


class Answer(NamedTuple):
    version: tuple[int, int]  # of the weights that gave it
    actions: np.ndarray
    explored: np.ndarray
    memory: np.ndarray


class Slot:
    """Arrays that are views of one buffer.

    `request_message` and `answer_message` are what has to cross the socket: the arrays' bytes, or, where both
    ends have mapped one file, a single byte that says that they are ready.

    Of a ragged entry, the buffer has only the counts. Its rows follow the request over the socket.
    """

    def __init__(self, architecture: Architecture, rows: int, shared_file: int | None = None) -> None:
        spec, depth, state = architecture.spec, architecture.frame_stack, (rows, architecture.state_size)
        actions = (rows, *spec.actions.shape)
        request = [
            ((rows, depth), "int32") if e.ragged else ((rows, depth, *e.shape), e.dtype) for e in spec.inputs
        ]
        request += [((rows, spec.mask_format().size), "bool"), (state, "float32"), (actions, "int32")]
        answer = [((2,), "int64"), (actions, "int32"), ((rows,), "bool"), (state, "float32")]
        fields = [((1,), "bool"), *request, *answer]
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in fields]
        starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
        self.rows, self.size = rows, starts[-1]
        buffer = mmap.mmap(-1 if shared_file is None else shared_file, self.size)
        self.earlier, *stacks, legal, memory, forced, self._version, self._actions, self._explored, after = (
            np.ndarray(shape, dtype, buffer, start)
            for (shape, dtype), start in zip(fields, starts, strict=False)
        )
        self._memory = after
        arrays = list(zip(spec.inputs, stacks, strict=True))
        self._counts = [(entry, x) for entry, x in arrays if entry.ragged]
        self.request = Request(
            {e.name: e.blank(rows, depth) if e.ragged else x for e, x in arrays}, legal, memory, forced
        )
        whole, middle = memoryview(buffer), starts[1 + len(request)]
        self.request_message, self.answer_message = (
            (whole[:middle], whole[middle:]) if shared_file is None else [memoryview(bytearray(1))] * 2
        )

    def write_request(self, request: Request, *, earlier: bool) -> bytes:
        """It may have fewer rows than the slot. Returns what has to follow it."""
        self.earlier[0] = earlier
        for ours, theirs in zip(self.request.arrays, request.arrays, strict=True):
            ours[: len(theirs)] = theirs
        for entry, counts in self._counts:
            counts[:] = ragged.counts(self.request.stacks[entry.name])
        return b"".join(ragged.rows(self.request.stacks[entry.name]).tobytes() for entry, _ in self._counts)

    @property
    def bytes_to_follow(self) -> int:
        return sum(entry.nbytes * int(counts.sum()) for entry, counts in self._counts)

    def read_rows(self, following: memoryview) -> None:
        for entry, counts in self._counts:
            size = entry.nbytes * int(counts.sum())
            rows = np.frombuffer(following[:size], entry.dtype).reshape(entry.shape)
            self.request.stacks[entry.name][:], following = ragged.split(rows, counts), following[size:]

    def write_answer(self, answer: Answer, start: int) -> None:
        """Takes its own rows out of the answer to a whole batch."""
        rows = slice(start, start + self.rows)
        self._version[:], self._actions[:] = answer.version, answer.actions[rows]
        self._explored[:], self._memory[:] = answer.explored[rows], answer.memory[rows]

    def read_answer(self, rows: int) -> Answer:
        arrays = (x[:rows].copy() for x in (self._actions, self._explored, self._memory))
        return Answer(tuple(self._version.tolist()), *arrays)
