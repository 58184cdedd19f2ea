"""A shop's daily orders of one perishable product, and the rule of thumb that a learnt policy has to beat.

    raybow check examples/inventory.py:make
    raybow train --env examples/inventory.py:make --steps 50000 --out runs/inventory
    raybow eval runs/inventory --baseline examples/inventory.py:order_up_to

Each morning the shop orders some cases, which arrive two mornings later. Every delivery has a fixed fee, so
small orders are dear. Unsold units spoil after four days on the shelf, so large ones are too. Demand is
random, peaks at the weekend, and doubles during promotions, which are announced three days ahead.
"""

import itertools
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

CASE = 20  # units
MAX_CASES = 8  # in one order
CAPACITY = 300  # units on the shelf and on order
SHELF_DAYS = 4
LEAD_DAYS = 2
NOTICE_DAYS = 3

MEAN_DEMAND = (14, 12, 14, 20, 38, 56, 28)  # units, Monday to Sunday
PROMOTION_CHANCE = 0.15
PROMOTION_LIFT = 2.0

PRICE = 5.0  # per unit sold
COST = 3.0  # per unit ordered
DELIVERY_FEE = 30.0  # per order
HOLDING_COST = 0.05  # per unit and night
SHORTAGE_COST = 1.0  # goodwill, per unit that a customer could not buy

Observation = dict[str, Any]


class Inventory(gymnasium.Env):
    """The action is the number of cases to order, and the reward is the day's profit."""

    def __init__(self, days: int = 56) -> None:
        self.days = days
        self.action_space = spaces.Discrete(MAX_CASES + 1)
        self.observation_space = spaces.Dict(
            {
                "shelf": spaces.Box(0, CAPACITY, (SHELF_DAYS,), np.float32),  # units, oldest first
                "on_order": spaces.Box(0, CAPACITY, (LEAD_DAYS - 1,), np.float32),  # units, soonest first
                "weekday": spaces.Discrete(7),
                "promotion": spaces.MultiBinary(NOTICE_DAYS + 1),  # today and the days ahead
                "action_mask": spaces.MultiBinary(MAX_CASES + 1),  # the orders that there is room for
            }
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        self.day = 0
        self.totals = {"spoilt": 0, "unmet": 0}  # units, which raybow records from an episode's last info
        self.weekday = int(self.np_random.integers(7))
        self.shelf = [0] * (SHELF_DAYS - 1) + [2 * CASE]
        self.on_order = [CASE] * (LEAD_DAYS - 1)
        self.promotion = [False] * (NOTICE_DAYS + 1)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict]:
        ordered = int(action) * CASE
        if ordered > self._room():
            raise ValueError(f"There is no room for {action} cases.")

        # No draw depends on the orders, so with one seed all policies meet the same customers.
        mean = MEAN_DEMAND[self.weekday] * (PROMOTION_LIFT if self.promotion[0] else 1.0)
        unmet = demand = int(self.np_random.poisson(mean))
        for age, units in enumerate(self.shelf):
            sold = min(units, unmet)
            self.shelf[age] -= sold
            unmet -= sold

        # Overnight the oldest units spoil and the next delivery comes in.
        spoilt, *kept = self.shelf
        arriving, *self.on_order = [*self.on_order, ordered]
        self.shelf = [*kept, arriving]
        self.promotion = [*self.promotion[1:], self.np_random.random() < PROMOTION_CHANCE]
        self.weekday = (self.weekday + 1) % 7
        self.day += 1

        profit = PRICE * (demand - unmet) - SHORTAGE_COST * unmet - HOLDING_COST * sum(kept)
        if ordered:
            profit -= DELIVERY_FEE + COST * ordered
        self.totals = {"spoilt": self.totals["spoilt"] + spoilt, "unmet": self.totals["unmet"] + unmet}
        # The shop stays open after the last day, so this is a time limit and not a true end.
        return self._observe(), profit, False, self.day >= self.days, self.totals

    def _room(self) -> int:
        return CAPACITY - sum(self.shelf) - sum(self.on_order)

    def _observe(self) -> Observation:
        return {
            "shelf": np.array(self.shelf, np.float32),
            "on_order": np.array(self.on_order, np.float32),
            "weekday": self.weekday,
            "promotion": np.array(self.promotion, np.int8),
            "action_mask": (np.arange(MAX_CASES + 1) * CASE <= self._room()).astype(np.int8),
        }


def make(days: int = 56) -> Inventory:
    return Inventory(days)


def order_up_to(observation: Observation, reorder_point: int = 100, level: int = 130) -> int:
    """The (s, S) rule: once stock and open orders fall to `reorder_point`, bring them up to `level`.

    The defaults are the best that `python examples/inventory.py` finds.
    """
    position = observation["shelf"].sum() + observation["on_order"].sum()
    cases = round((level - position) / CASE) if position <= reorder_point else 0
    return int(np.clip(cases, 0, observation["action_mask"].sum() - 1))


def mean_profit(levels: tuple[int, ...] = (), episodes: int = 100) -> float:
    env, total = make(), 0.0
    for seed in range(episodes):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            observation, profit, _, done, _ = env.step(order_up_to(observation, *levels))
            total += profit
    return total / episodes


if __name__ == "__main__":
    grid = [
        (low, high) for low, high in itertools.product(range(30, 150, 10), range(60, 210, 10)) if low < high
    ]
    print("Best reorder point and level:", *max(grid, key=mean_profit))
