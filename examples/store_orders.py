"""A store's daily orders of six products that share one truck, and the rule that a policy has to beat.

    raybow check examples/store_orders.py:Store
    raybow train --env examples/store_orders.py:Store --steps 100000 --out runs/store
    python examples/store_orders.py runs/store

Each evening the store orders 0 to 5 pallets of each product, which makes 46,656 actions. They arrive the next
morning. The truck costs the same however little it brings, so the orders have to agree on the days. Stock
costs money every night, and a product's shelf holds only so much, which the mask says for each part. Demand
is random, and higher during a product's promotions, which are announced two days ahead.
"""

import argparse
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

PALLET, MAX_PALLETS = 10, 5  # units, and pallets of one product in an order
SHELF = 80  # units of one product
MEAN_DEMAND = np.array([4, 6, 7, 9, 11, 13])  # units a day
PROMOTION_CHANCE, PROMOTION_LIFT, NOTICE_DAYS = 0.15, 3.0, 2

SHORTAGE_COST = np.array([4.0, 3.0, 3.5, 2.0, 2.5, 2.0])  # the lost margin, per unit
HOLDING_COST = np.array([0.4, 0.3, 0.35, 0.2, 0.25, 0.2])  # per unit and night
TRUCK_FEE = 30.0

Observation = dict[str, np.ndarray]
Policy = Callable[[Observation, np.ndarray], Any]


class Store(gymnasium.Env):
    """The reward is minus the day's costs."""

    action_space = spaces.MultiDiscrete([MAX_PALLETS + 1] * len(MEAN_DEMAND))
    observation_space = spaces.Dict(
        stock=spaces.Box(0, SHELF, MEAN_DEMAND.shape, np.float32),
        promotion=spaces.MultiBinary([NOTICE_DAYS, len(MEAN_DEMAND)]),  # tomorrow first
    )

    def __init__(self, days: int = 60) -> None:
        self.days = days

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        self.day, self.stock = 0, 2 * MEAN_DEMAND
        self.promotion = np.zeros((NOTICE_DAYS, len(MEAN_DEMAND)), np.int8)
        return self._observe(), {}

    def action_masks(self) -> np.ndarray:
        """For each product in turn, the orders that its shelf has room for."""
        return (self.stock[:, None] + PALLET * np.arange(MAX_PALLETS + 1) <= SHELF).ravel()

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict]:
        stock = self.stock + PALLET * action
        if (stock > SHELF).any():
            raise ValueError(f"There is no room for {action} pallets.")
        # No draw depends on the orders, so with one seed all policies meet the same customers.
        demand = self.np_random.poisson(MEAN_DEMAND * np.where(self.promotion[0], PROMOTION_LIFT, 1))
        announced = self.np_random.random(len(MEAN_DEMAND)) < PROMOTION_CHANCE
        self.promotion = np.vstack([self.promotion[1:], announced], dtype=np.int8)
        self.stock, unmet = np.maximum(stock - demand, 0), np.maximum(demand - stock, 0)
        self.day += 1
        cost = TRUCK_FEE * action.any() + SHORTAGE_COST @ unmet + HOLDING_COST @ self.stock
        return self._observe(), -float(cost), False, self.day >= self.days, {}

    def _observe(self) -> Observation:
        return {"stock": np.float32(self.stock), "promotion": self.promotion}


def joint_orders(trigger_days: float = 0.5, level_days: float = 4.0) -> Policy:
    """Once any product's stock falls to `trigger_days` of its mean demand, bring all up to `level_days`.

    The defaults are the best that `--tune` finds.
    """

    def act(observation: Observation, mask: np.ndarray) -> np.ndarray:
        days = observation["stock"] / MEAN_DEMAND
        pallets = np.round((level_days - days) * MEAN_DEMAND / PALLET) * (days.min() <= trigger_days)
        return np.clip(pallets, 0, mask.reshape(len(days), -1).sum(axis=1) - 1).astype(int)

    return act


def score(policy: Policy, seeds: Iterable[int]) -> np.ndarray:
    """The costs of one episode per seed."""
    env, costs = Store(), []
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        total, done = 0.0, False
        while not done:
            observation, reward, _, done, _ = env.step(policy(observation, env.action_masks()))
            total -= reward
        costs.append(total)
    return np.array(costs)


def tune() -> tuple[float, float]:
    """The best levels on a grid, judged on other episodes than those that `main` scores."""
    grid = itertools.product([0, 0.25, 0.5, 0.75, 1, 1.5], [2.5, 3, 3.5, 4, 4.5, 5])
    return min(grid, key=lambda pair: score(joint_orders(*pair), range(10_000, 10_030)).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description="Scores the rule, and a run, on the same episodes.")
    parser.add_argument("run", nargs="?", help="a run directory")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--tune", action="store_true", help="search for the rule's best levels first")
    args = parser.parse_args()

    levels = tune() if args.tune else ()
    if levels:
        print("Best trigger and level, in days:", *levels)
    costs = {"rule": score(joint_orders(*levels), range(args.episodes))}
    if args.run:
        import raybow

        costs["learnt"] = score(raybow.load_policy(args.run).act, range(args.episodes))
        costs["saved"] = costs["rule"] - costs["learnt"]
    print(f"Mean costs of {args.episodes} episodes, ± their standard error")
    for name, values in costs.items():
        print(f"{name:7}{values.mean():6.0f} ± {values.std(ddof=1) / len(values) ** 0.5:.0f}")


if __name__ == "__main__":
    main()
