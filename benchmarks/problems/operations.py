"""Noisy problems of operations, each with its usual rule, and small enough for dynamic programming."""

import functools
import heapq
import itertools
from collections import deque
from typing import Any, ClassVar, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy import stats

State = tuple[Any, ...]
"""Whole numbers from 0 on, or arrays of them."""


class Model(NamedTuple):
    """States and outcomes are numbered."""

    states: np.ndarray  # [states, numbers]
    outcomes: np.ndarray  # [outcomes, numbers]
    chances: np.ndarray  # [outcomes]
    following: np.ndarray  # [states, actions, outcomes]
    rewards: np.ndarray  # the same


class Problem(gymnasium.Env):
    """No draw depends on the actions, so with one seed all policies meet the same luck."""

    sizes: ClassVar[tuple[int, ...]]
    start: ClassVar[State]
    actions: ClassVar[int]
    luck: ClassVar[list[Any]]
    """The chances of 0, 1, 2 and so on, for each of a step's independent draws."""
    steps, terminates = 200, False

    @staticmethod
    def move(state: State, action: Any, luck: State) -> tuple[State, Any]:
        """The next state, and the reward."""
        raise NotImplementedError

    @staticmethod
    def rule(state: State) -> int:
        raise NotImplementedError

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, np.float32(self.sizes) - 1)
        self.action_space = spaces.Discrete(self.actions)
        self._model = self.model()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._draws = self.np_random.choice(len(self._model.chances), self.steps, p=self._model.chances)
        self._time, self._state = 0, np.ravel_multi_index(self.start, self.sizes)
        return self._model.states[self._state].copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        model, at = self._model, (self._state, action, self._draws[self._time])
        self._time, self._state = self._time + 1, model.following[at]
        over = self._time == self.steps
        ends = over and self.terminates, over and not self.terminates
        return model.states[self._state].copy(), float(model.rewards[at]), *ends, {}

    @classmethod
    @functools.cache
    def model(cls) -> Model:
        states, outcomes = (np.array([*np.ndindex(sizes)]) for sizes in (cls.sizes, (*map(len, cls.luck),)))
        chances = np.prod([*itertools.product(*cls.luck)], axis=1)
        shape = len(states), cls.actions, len(outcomes)
        state, reward = cls.move(
            tuple(states.T[:, :, None, None]), np.arange(cls.actions)[:, None], tuple(outcomes.T)
        )
        following = np.ravel_multi_index([np.broadcast_to(x, shape) for x in state], cls.sizes)
        return Model(
            np.float32(states), outcomes, chances / chances.sum(), following, np.broadcast_to(reward, shape)
        )

    @classmethod
    @functools.cache
    def best_actions(cls) -> np.ndarray:
        """By state, from value iteration without a discount, over more steps than an episode has."""
        model, values = cls.model(), np.zeros(np.prod(cls.sizes))
        expected = model.rewards @ model.chances
        for _ in range(2 * cls.steps):
            q_values = expected + values[model.following] @ model.chances
            values = q_values.max(axis=1)
        return q_values.argmax(axis=1).reshape(cls.sizes)

    @classmethod
    def optimum(cls, state: State) -> int:
        return cls.best_actions()[tuple(np.asarray(state, int))]


def _coin(chance: float) -> list[float]:
    return [1 - chance, chance]


def _poisson(mean: float, most: int) -> np.ndarray:
    return stats.poisson.pmf(np.arange(most + 1), mean)


class Routing(Problem):
    """A job comes at each step, for one of three machines. Each job that is not done costs 1 a step."""

    SPEEDS, ROOM, FINE = (0.7, 0.35, 0.15), 15, 50
    sizes, start, actions, luck = (ROOM + 1,) * 3, (0, 0, 0), 3, [*map(_coin, SPEEDS)]

    @staticmethod
    def move(state: State, action: Any, luck: State) -> tuple[State, Any]:
        queues = [queue + (action == machine) for machine, queue in enumerate(state)]
        lost = sum(queue > Routing.ROOM for queue in queues)
        queues = [np.minimum(queue, Routing.ROOM) for queue in queues]
        left = tuple(np.maximum(queue - done, 0) for queue, done in zip(queues, luck, strict=True))
        return left, -sum(queues) - Routing.FINE * lost

    @staticmethod
    def rule(state: State) -> int:
        """The shortest expected delay."""
        return int(np.argmin((np.asarray(state) + 1) / Routing.SPEEDS))


class PaidRouting(Routing):
    """The same, but a job's steps are paid for when it is done. How long jobs have waited is not shown."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self._arrivals: list[deque[int]] = [deque() for _ in self.SPEEDS]
        return super().reset(seed=seed)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        cost = self.FINE * (len(self._arrivals[action]) == self.ROOM)
        if not cost:
            self._arrivals[action].append(self._time)
        for queue, done in zip(self._arrivals, self._model.outcomes[self._draws[self._time]], strict=True):
            if done and queue:
                cost += self._time + 1 - queue.popleft()
        observation, _, *rest = super().step(action)
        return observation, -float(cost), *rest


class Stock(Problem):
    """Orders take three days. A unit costs 1 a night on the shelf, and 9 if a customer leaves without it."""

    sizes, start, actions, luck = (31, 11, 11), (10, 5, 5), 11, [_poisson(5, 16)]

    @staticmethod
    def move(state: State, action: Any, luck: State) -> tuple[State, Any]:
        (shelf, due, later), (demand,) = state, luck
        left = np.maximum(shelf - demand, 0)
        return (np.minimum(left + due, 30), later, action), -left - 9 * np.maximum(demand - shelf, 0)

    @staticmethod
    def rule(state: State) -> int:
        """Orders up to the best level."""
        return int(np.clip(23 - sum(state), 0, 10))


class Admission(Problem):
    """A customer of one of five fares asks to join a queue, in which each costs 0.5 a step."""

    FARES, SPEED, COST = np.array([2, 4, 7, 11, 16]), 0.5, 0.5
    sizes, start, actions, luck = (26, 5), (0, 2), 2, [_coin(SPEED), [0.3, 0.25, 0.2, 0.15, 0.1]]

    @staticmethod
    def move(state: State, action: Any, luck: State) -> tuple[State, Any]:
        (queue, fare), (served, next_fare) = state, luck
        joins = action * (queue < 25)
        reward = joins * Admission.FARES[fare] - Admission.COST * (queue + joins)
        return (np.maximum(queue + joins - served, 0), next_fare), reward

    @staticmethod
    def rule(state: State) -> int:
        """Admits those who pay for their own wait."""
        return int(Admission.FARES[int(state[1])] > Admission.COST * (state[0] + 1) / Admission.SPEED)


class Battery(Problem):
    """Buys or sells up to 2 units an hour, and loses 15% of each. Prices wander around a daily curve."""

    CURVE = 40 - 12 * np.cos(np.arange(24) * np.pi / 12 - 0.8) - 8 * np.cos(np.arange(24) * np.pi / 6 - 1)
    sizes, start, actions, luck = (11, 24, 9), (0, 0, 4), 5, [[0.1, 0.2, 0.4, 0.2, 0.1], _coin(0.5)]
    steps = 168

    @staticmethod
    def price(hour: Any, level: Any) -> Any:
        return Battery.CURVE[hour] + 6 * (level - 4)

    @staticmethod
    def move(state: State, action: Any, luck: State) -> tuple[State, Any]:
        (charge, hour, level), (shock, pulled) = state, luck
        bought = np.clip(action - 2, -charge, 10 - charge)
        reward = -Battery.price(hour, level) * bought * np.where(bought < 0, 0.85, 1)
        level = np.clip(level + shock - 2 - pulled * np.sign(level - 4), 0, 8)
        return (charge + bought, (hour + 1) % 24, level), reward

    @staticmethod
    def rule(state: State) -> int:
        """Buys below one price and sells above another, the best such pair."""
        price = Battery.price(int(state[1]), state[2])
        return 4 if price < 33 else 0 if price > 45 else 2


class Maintenance(Problem):
    """Three machines wear, and yield less for it. One can be renewed a step, at more cost once it fails."""

    YIELD = np.array([10, 9.8, 9.4, 8.8, 8, 7, 6, 0])
    sizes, start, actions, luck = (8, 8, 8), (0, 2, 4), 4, [[0.6, 0.3, 0.1]] * 3

    @staticmethod
    def move(state: State, action: Any, luck: State) -> tuple[State, Any]:
        wears, reward = [], 0
        for machine, (wear, more) in enumerate(zip(state, luck, strict=True)):
            renewed = action == machine + 1
            wears.append(np.where(renewed, 0, np.minimum(wear + more, 7)))
            reward = reward + np.where(renewed, -8 - 30 * (wear == 7), Maintenance.YIELD[wear])
        return tuple(wears), reward

    @staticmethod
    def rule(state: State) -> int:
        """Renews the most worn machine from the best threshold on."""
        return int((np.argmax(state) + 1) * (max(state) >= 5))


class Pricing(Problem):
    """Sells 25 seats over 50 days, to up to three customers a day."""

    PRICES = np.arange(30, 101, 10)
    sizes, start, actions, luck = (26, 51), (25, 50), 8, [[1] * 10, _poisson(1.2, 3)]
    steps, terminates = 50, True

    @staticmethod
    def move(state: State, action: Any, luck: State) -> tuple[State, Any]:
        (seats, days), (mood, customers) = state, luck
        price = Pricing.PRICES[action]
        sold = np.minimum(customers * (price <= 10 * (mood + 1) + 20 * (days <= 10)), seats) * (days > 0)
        return (seats - sold, np.maximum(days - 1, 0)), price * sold

    @staticmethod
    def rule(state: State) -> int:
        """The best fixed price."""
        return 4


class Changeovers(Problem):
    """One machine serves three queues, and loses a step to turn to another. Waiting costs 3, 2 and 1."""

    sizes, start, actions, luck = (11, 11, 11, 3), (0, 0, 0, 0), 3, [_coin(0.25), _coin(0.2), _coin(0.3)]

    @staticmethod
    def move(state: State, action: Any, luck: State) -> tuple[State, Any]:
        *queues, at = state
        queues = [
            np.maximum(queue - ((action == at) & (at == kind)), 0) + came
            for kind, (queue, came) in enumerate(zip(queues, luck, strict=True))
        ]
        cost = sum(
            price * (queue + 20 * (queue > 10)) for price, queue in zip((3, 2, 1), queues, strict=True)
        )
        return (*(np.minimum(queue, 10) for queue in queues), action), -cost

    @staticmethod
    def rule(state: State) -> int:
        """Empties a queue, and then turns to the one that costs most."""
        *queues, at = state
        return int(at if queues[int(at)] or not any(queues) else np.argmax(np.multiply(queues, (3, 2, 1))))


class Dispatch(gymnasium.Env):
    """Jobs of any size come at any time, for five machines. A job's time in the shop is paid when it is done.

    It is too large for dynamic programming. The observation is each machine's backlog, and the job's size.
    """

    SPEEDS, LOAD, JOBS = np.array([0.5, 1, 1, 2, 3]), 0.8, 200
    ROOM, FINE = 8.0, 12.0
    """A machine with a longer backlog turns the job away."""
    observation_space, action_space = spaces.Box(0, np.inf, (len(SPEEDS) + 1,)), spaces.Discrete(len(SPEEDS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._sizes = self.np_random.uniform(0.2, 1.8, self.JOBS + 1)
        self._times = self.np_random.exponential(1 / (self.LOAD * self.SPEEDS.sum()), self.JOBS + 1).cumsum()
        self._job, self._free, self._unpaid = 0, np.zeros(len(self.SPEEDS)), list[tuple[float, float]]()
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        now = self._times[self._job]
        self._job, cost = self._job + 1, self.FINE * (self._free[action] - now > self.ROOM)
        if not cost:
            done = max(now, self._free[action]) + self._sizes[self._job - 1] / self.SPEEDS[action]
            self._free[action] = done
            heapq.heappush(self._unpaid, (done, done - now))
        while self._unpaid and self._unpaid[0][0] <= self._times[self._job]:
            cost += heapq.heappop(self._unpaid)[1]
        return self._observe(), -cost, False, self._job == self.JOBS, {}

    def _observe(self) -> np.ndarray:
        return np.float32([*np.maximum(self._free - self._times[self._job], 0), self._sizes[self._job]])

    @staticmethod
    def rule(observation: np.ndarray, caution: float = 1.0) -> int:
        """The machine that will be done with it first."""
        return int(np.argmin(observation[:-1] + caution * observation[-1] / Dispatch.SPEEDS))
