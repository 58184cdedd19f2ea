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
        self.to_come, self.orders = 3 * self.room, np.zeros((0, 3), np.float32)
        self._arrive(self.room // 2)
        return self.orders.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        minutes = self.orders[action, DURATION]
        late = np.clip(minutes - self.orders[:, SLACK], 0, minutes)
        cost = float(late @ self.orders[:, PRICE])
        self.orders[:, SLACK] -= minutes
        self.orders = np.delete(self.orders, action, axis=0)
        self._arrive(max(self.np_random.poisson(1.1 * minutes / MEAN_DURATION), 0 if len(self.orders) else 1))
        return self.orders.copy(), -cost, not len(self.orders), False, {}

    def _arrive(self, count: int) -> None:
        count = min(count, self.to_come, self.room - len(self.orders))
        new = self.np_random.uniform([1, 0, 1], [9, 4 * self.room, 5], (count, 3))
        new[:, SLACK] += new[:, DURATION]  # the minutes until the deadline
        self.orders, self.to_come = np.concatenate([self.orders, new], dtype=np.float32), self.to_come - count


def earliest_deadline(orders: np.ndarray) -> int:
    return int(orders[:, SLACK].argmin())


def shortest_for_its_price(orders: np.ndarray) -> int:
    return int((orders[:, PRICE] / orders[:, DURATION]).argmax())


def tardiness_cost(orders: np.ndarray) -> int:
    """The apparent tardiness cost of Vepsalainen and Morton (1987), with a look-ahead of two orders."""
    spare = np.maximum(orders[:, SLACK] - orders[:, DURATION], 0) / (2 * orders[:, DURATION].mean())
    return int((orders[:, PRICE] / orders[:, DURATION] * np.exp(-spare)).argmax())
