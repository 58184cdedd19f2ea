"""A SimPy model that asks for its decisions, and the rule that it has to beat.

Calls come in for three crews, of which the quick ones cost more. Each call is sent to a crew at once, and
waits in that crew's queue. Every hour for which a call is open costs its urgency.

    raybow train --env examples/repair_shop.py:make --out runs/repairs
    raybow eval runs/repairs --baseline examples/repair_shop.py:soonest_done
"""

from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import simpy
from gymnasium import spaces

import raybow

SPEEDS, WAGES = np.array([0.6, 1.0, 1.8]), np.array([0.0, 1.0, 4.0])  # by the hour of work
CALLS_AN_HOUR, HOURS = 2.2, 40.0


def simulate(decide: Callable[..., int], seed: int) -> raybow.TimeLimit:
    rng, clock = np.random.default_rng(seed), simpy.Environment()
    crews = [simpy.Resource(clock) for _ in SPEEDS]
    free_at = np.zeros(len(SPEEDS))
    cost = 0.0  # since the last decision

    def repair(crew: int, hours: float, urgency: float) -> Generator[simpy.Event, Any, None]:
        nonlocal cost
        called = clock.now
        with crews[crew].request() as turn:
            yield turn
            yield clock.timeout(hours)
        cost += urgency * (clock.now - called) + WAGES[crew] * hours

    def calls() -> Generator[simpy.Event, Any, None]:
        nonlocal cost
        while clock.now < HOURS:
            yield clock.timeout(pause := rng.exponential(1 / CALLS_AN_HOUR))
            work, urgency = rng.gamma(2, 0.5), rng.choice([0.3, 3.0], p=[0.7, 0.3])
            backlog = np.maximum(free_at - clock.now, 0)
            reward, cost = -cost, 0.0
            crew = decide({"backlog": backlog, "work": work, "urgency": urgency}, reward, elapsed=pause)
            free_at[crew] = clock.now + backlog[crew] + work / SPEEDS[crew]
            clock.process(repair(crew, work / SPEEDS[crew], urgency))

    clock.process(calls())
    clock.run()  # until the last repair is done
    return raybow.TimeLimit(-cost)


def make() -> Any:
    number = spaces.Box(0, np.inf, ())
    observation = spaces.Dict(backlog=spaces.Box(0, np.inf, (len(SPEEDS),)), work=number, urgency=number)
    return raybow.from_loop(simulate, observation, spaces.Discrete(len(SPEEDS)))


def soonest_done(observation: dict) -> int:
    return int(np.argmin(observation["backlog"] + observation["work"] / SPEEDS))
