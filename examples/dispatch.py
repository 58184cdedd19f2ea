"""A dispatcher that picks the next order from a queue of any length, and the rules that it has to beat.

Orders arrive at random, each with a duration, a deadline and a price for every minute that it is late. One
machine works on one order at a time.

    raybow train --env examples/dispatch.py:Dispatch --out runs/dispatch
    raybow eval runs/dispatch --baseline examples/dispatch.py:tardiness_cost
    raybow eval runs/dispatch --baseline examples/dispatch.py:tardiness_cost --set env.kwargs.room=50
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

DURATION, SLACK, PRICE = range(3)
MEAN_DURATION = 5.0


class Dispatch(gymnasium.Env):
    """The action is the place of an order in the queue. A step pays minus what lateness costs meanwhile.

    The queue has `room` for so many orders. Half as many wait at the start, and three times as many come in
    all, a little faster than they can be done. Deadlines are the looser, the more room there is.
    """

    def __init__(self, room: int = 10) -> None:
        self.room = room
        self.action_space = spaces.Discrete(room)
        self.observation_space = spaces.Sequence(spaces.Box(-np.inf, np.inf, (3,)), stack=True)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.to_come = self.np_random.uniform([1, 0, 1], [9, 4 * self.room, 5], (3 * self.room, 3))
        self.to_come[:, SLACK] += self.to_come[:, DURATION]  # the minutes until the deadline
        pauses = self.np_random.exponential(MEAN_DURATION / 1.1, 3 * self.room)
        self.arrivals = np.cumsum(pauses * (np.arange(3 * self.room) >= self.room // 2))
        self.orders = np.zeros((0, 3), np.float32)
        return self._after(0.0), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        minutes = self.orders[action, DURATION]
        cost = float(np.clip(minutes - self.orders[:, SLACK], 0, minutes) @ self.orders[:, PRICE])
        self.orders = np.delete(self.orders, action, axis=0)
        return self._after(minutes), -cost, not len(self.orders), False, {}

    def _after(self, minutes: float) -> np.ndarray:
        """Orders that find no room wait outside, at no cost. An idle machine waits for the next."""
        self.orders[:, SLACK] -= minutes
        self.arrivals -= (
            minutes if len(self.orders) or not len(self.arrivals) else max(minutes, self.arrivals[0])
        )
        count = min(np.count_nonzero(self.arrivals <= 0), self.room - len(self.orders))
        self.orders = np.concatenate([self.orders, self.to_come[:count]], dtype=np.float32)
        self.to_come, self.arrivals = self.to_come[count:], self.arrivals[count:]
        return self.orders.copy()


def earliest_deadline(orders: np.ndarray) -> int:
    return int(orders[:, SLACK].argmin())


def shortest_for_its_price(orders: np.ndarray) -> int:
    return int((orders[:, PRICE] / orders[:, DURATION]).argmax())


def tardiness_cost(orders: np.ndarray) -> int:
    """The apparent tardiness cost of Vepsalainen and Morton (1987), with a look-ahead of two orders."""
    spare = np.maximum(orders[:, SLACK] - orders[:, DURATION], 0) / (2 * orders[:, DURATION].mean())
    return int((orders[:, PRICE] / orders[:, DURATION] * np.exp(-spare)).argmax())
