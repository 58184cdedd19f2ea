"""A SimPy model that asks for its decisions, and the rule that it has to beat.

Calls come in for three crews, of which the quick ones cost more. Each call is sent to a crew at once, and
waits in that crew's queue. A crew with a long backlog takes none while another has less. Every hour for which
a call is open costs its urgency.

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
CALLS_AN_HOUR, HOURS, MOST_BACKLOG = 2.2, 40.0, 6.0


def simulate(decide: Callable[..., int], seed: int) -> raybow.TimeLimit:
    rng, clock = np.random.default_rng(seed), simpy.Environment()
    crews, free_at = [simpy.Resource(clock) for _ in SPEEDS], np.zeros(len(SPEEDS))
    cost = open_urgency = charged_until = 0.0

    def charge(change: float = 0.0) -> None:
        nonlocal cost, open_urgency, charged_until
        cost += open_urgency * (clock.now - charged_until)
        open_urgency, charged_until = open_urgency + change, clock.now

    def repair(crew: int, hours: float, urgency: float) -> Generator[simpy.Event, Any, None]:
        charge(urgency)
        with crews[crew].request() as turn:
            yield turn
            yield clock.timeout(hours)
        charge(-urgency)

    def calls() -> Generator[simpy.Event, Any, None]:
        nonlocal cost
        while clock.now < HOURS:
            yield clock.timeout(pause := rng.exponential(1 / CALLS_AN_HOUR))
            work, urgency = rng.gamma(2, 0.5), rng.choice([0.3, 3.0], p=[0.7, 0.3])
            backlog = np.maximum(free_at - clock.now, 0)
            observation = {"backlog": backlog, "work": work, "urgency": urgency}
            charge()
            crew = decide(observation, -cost, backlog <= max(MOST_BACKLOG, backlog.min()), elapsed=pause)
            hours = work / SPEEDS[crew]
            cost, free_at[crew] = WAGES[crew] * hours, clock.now + backlog[crew] + hours
            clock.process(repair(crew, hours, urgency))

    clock.process(calls())
    clock.run()  # until the last repair is done
    return raybow.TimeLimit(-cost)


def make() -> Any:
    number = spaces.Box(0, np.inf, ())
    observation = spaces.Dict(backlog=spaces.Box(0, np.inf, (len(SPEEDS),)), work=number, urgency=number)
    return raybow.from_loop(simulate, observation, spaces.Discrete(len(SPEEDS)))


def soonest_done(observation: dict, mask: np.ndarray) -> int:
    return int(np.where(mask, observation["backlog"] + observation["work"] / SPEEDS, np.inf).argmin())
