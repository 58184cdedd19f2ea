"""Tells a simulator that fails now and then from one that is broken, and words its errors."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from raybow.common.errors import RaybowError, RunError, user_traceback

# An environment that fails after this many steps was of use all the same. Until an episode has ended the bar
# is high: only an environment that never ends should pass it.
USEFUL_STEPS = 50
USEFUL_STEPS_BEFORE_ANY_END = 1000


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, RaybowError) else user_traceback(error)


@contextlib.contextmanager
def closed_on_error(env: Any) -> Iterator[None]:
    try:
        yield
    except BaseException:
        close_quietly(env)
        raise


def close_quietly(env: Any) -> None:
    """For an environment that has failed already: that error is the one to report."""
    with contextlib.suppress(Exception):
        env.close()


class FaultLog:
    """Keeps the faults of a batch, and gives up after too many with nothing useful between them."""

    def __init__(self, size: int) -> None:
        # A server that restarts takes all environments down at once, so the limit grows with the batch.
        self._limit = max(20, 3 * size)
        self._unread: deque[str] = deque(maxlen=1000)
        self._useful_steps = USEFUL_STEPS_BEFORE_ANY_END
        self._streak = 0
        self._first = ""

    def episode_ended(self) -> None:
        self._streak = 0
        self._useful_steps = USEFUL_STEPS

    def add(self, message: str, episode_steps: int) -> None:
        self._unread.append(message)
        if episode_steps >= self._useful_steps:
            self._streak = 0
        if self._streak == 0:
            self._first = message
        self._streak += 1
        if self._streak >= self._limit:
            raise RunError(
                f"The environment failed {self._streak} times in a row without finishing an episode. "
                f"The first error:\n{self._first}"
            )

    def take(self) -> list[str]:
        unread = list(self._unread)
        self._unread.clear()
        return unread
