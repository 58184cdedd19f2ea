"""The episodes that callers have begun and not ended, and the requests that come twice."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from raybow.actors.calls.request import Answer, Refusal, Request, TooEarly

Held = TypeVar("Held")
Key = tuple[str, str | None]

_LEAST_PATIENCE_SECONDS, _MOST_PATIENCE_SECONDS, _PATIENCE_IN_PAUSES = 5.0, 600.0, 5


@dataclass(eq=False)
class Line(Generic[Held]):
    """One agent's requests in one episode."""

    key: Key
    held: Held
    step: int | None = None
    digest: int | None = None  # of the latest request
    first_digest: int | None = None
    answer: Answer | None = None  # to that request, once it has one
    heard_at: float = field(default_factory=time.monotonic)


class Lines(Generic[Held]):
    """Once there are `most`, a new one takes the place of one whose caller seems to have gone."""

    def __init__(self, most: int, on_drop: Callable[[Line[Held]], None] = lambda _: None) -> None:
        self._most, self._on_drop = most, on_drop
        self._open: OrderedDict[Key, Line[Held]] = OrderedDict()  # the longest silent first
        self._longest_pause = 0.0

    def __len__(self) -> int:
        return len(self._open)

    def is_overdue(self, line: Line[Held]) -> bool:
        """Whether it has been silent for far longer than any other was."""
        patience = min(_MOST_PATIENCE_SECONDS, _PATIENCE_IN_PAUSES * self._longest_pause)
        return time.monotonic() - line.heard_at > max(_LEAST_PATIENCE_SECONDS, patience)

    def find(self, request: Request, digest: int) -> tuple[Line[Held] | None, Answer | None]:
        """The request's line, if it is open, and its answer, if it has had one. It changes nothing."""
        if request.episode is None:
            raise Refusal(400, "Give each request an `episode`: a name that no other running episode has.")
        if (line := self._open.get(_key(request))) is None:
            return None, None
        if line.answer is None:
            raise TooEarly
        if (
            request.step == 0
            and line.step is not None
            and (digest != line.first_digest or line.step > 1 or (line.step and self.is_overdue(line)))
        ):
            return None, None  # Its caller has started again, under the same name.
        numbered = request.step is not None and line.step is not None
        if digest == line.digest and numbered:
            return line, line.answer
        if digest == line.digest:
            raise Refusal(
                409,
                f"This request is the same as the last of episode {request.episode!r}, so it may have been "
                "sent twice. Number an episode's requests with `step`.",
            )
        if line.step is not None and request.step not in (None, line.step + 1):
            raise Refusal(
                409, f"Episode {request.episode!r} is due for step {line.step + 1}, not {request.step}."
            )
        return line, None

    def open(self, request: Request, make: Callable[[], Held]) -> Line[Held]:
        if given_up := self._open.pop(_key(request), None):
            self._on_drop(given_up)
        if len(self._open) >= self._most:
            if not self.is_overdue(oldest := next(iter(self._open.values()))):
                raise Refusal(
                    429,
                    f"{self._most:,} episodes are running, which is the limit. End each with a request that "
                    "has `terminated` or `truncated`.",
                )
            self._on_drop(self._open.pop(oldest.key))
        self._open[_key(request)] = line = Line(_key(request), make())
        return line

    def heard(self, line: Line[Held], request: Request, digest: int) -> None:
        """Takes the request as the line's latest. One that ends the episode closes the line."""
        now = time.monotonic()
        self._longest_pause = max(self._longest_pause, now - line.heard_at)
        line.first_digest = line.first_digest or digest
        line.step, line.digest, line.answer, line.heard_at = request.step, digest, None, now
        self._open.move_to_end(line.key)
        if request.ends:
            del self._open[line.key]


def _key(request: Request) -> Key:
    return str(request.episode), None if request.agent is None else str(request.agent)
