"""Plays episodes round after round, until there are enough or the time is up."""

import math
import time
from collections.abc import Callable, Generator

from raybow.actors.protocol import Played

Playing = Generator[None, None, Played]
Play = Callable[[int], Playing]
"""Plays so many episodes, and yields after each step."""
Wanted = Callable[[Played | None], int]
"""How many more episodes to play, after those so far."""

LEAST_ROUND = 8
"""Episodes, however few environments there are."""
# However little time is left, rounds are planned for this long, and a round is not given up before this.
_LEAST_SECONDS, _GRACE_SECONDS = 2.0, 10.0


class OutOfTime(Exception):
    """The time was up before a first round had ended."""


def exactly(count: int) -> Wanted:
    return lambda played: count - (len(played.returns) if played else 0)


class Rounds:
    """Only whole rounds count, since the episodes that end first are no fair sample."""

    def __init__(self, width: int, sides: int = 1) -> None:
        self._width, self._unit = width, max(2, sides)
        self._end = self._deadline = self._seconds_per_episode = math.inf
        self.episodes = 0
        """The episodes played since the last `start`."""

    def start(self, seconds: float) -> None:
        now, self.episodes = time.monotonic(), 0
        self._end, self._deadline = now + max(seconds, _LEAST_SECONDS), now + max(seconds, _GRACE_SECONDS)

    def until(self, enough: Callable[[Played], bool], first: int | None = None) -> Wanted:
        """Asks for episodes until they are `enough`. The sample grows by about an eighth between checks."""

        def wanted(played: Played | None) -> int:
            if played is None:
                return first or self._width
            return 0 if enough(played) else self._width * max(1, len(played.returns) // (8 * self._width))

        return wanted

    def play(self, play: Play, wanted: Wanted, time_share: float | None = 1.0) -> Playing:
        """Rounds shrink so as to fit into this share of the time that is left. With `None` they do not."""
        played, now = None, time.monotonic()
        end = now + time_share * (self._end - now) if time_share else math.inf
        while count := min(wanted(played), max(self._fitting(end), 0 if played else self._unit)):
            started, playing = time.monotonic(), play(int(count))
            try:
                while time.monotonic() < self._deadline:
                    yield next(playing)
                break
            except StopIteration as finished:
                played = played.joined(finished.value) if played else finished.value
            self.episodes += int(count)
            self._seconds_per_episode = max(1e-9, time.monotonic() - started) / count
        if played is None:
            raise OutOfTime
        return played

    def _fitting(self, end: float) -> float:
        """Half of the episodes that would fit at the latest pace, since the next may be longer."""
        if end == math.inf:
            return end
        units = max(0, end - time.monotonic()) / self._seconds_per_episode / self._unit
        return self._unit * math.ceil(math.floor(units) / 2)
