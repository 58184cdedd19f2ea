"""Lets a worker show that it makes progress during a long order."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

_listener: tuple[Callable[[], object], float] | None = None
_due_at = math.inf


def beat() -> None:
    """One piece of work is done, such as a simulator's step. Any thread may call this, at any rate."""
    global _due_at
    if time.monotonic() >= _due_at and (listener := _listener):
        send, period_seconds = listener
        _due_at = time.monotonic() + period_seconds
        send()


@contextlib.contextmanager
def sent_by(send: Callable[[], object], period_seconds: float) -> Iterator[None]:
    """Within the block, a beat calls `send` if a period has passed. So a short order sends nothing.

    It sends from the calling thread: a background thread would starve beside a simulator that holds the GIL.
    """
    global _listener, _due_at
    _listener, _due_at = (send, period_seconds), time.monotonic() + period_seconds
    try:
        yield
    finally:
        _listener = None
