"""A model of how many steps a second a run makes, from what its parts cost."""

import math
from dataclasses import dataclass

from raybow.settings.machine import Costs
from raybow.settings.plan import Plan

# In seconds of a core. `benchmarks/costs.py` measures the replay's.
_LOOP_SECONDS, _THREAD_SECONDS, _LINK_SECONDS = 1.5e-4, 6e-5, 1e-4
_SHARD_SECONDS, _SHARD_SECONDS_PER_BYTE = 1e-6, 3.5e-9
_DRIVER_CORES = 0.05


@dataclass(frozen=True)
class Throughput:
    plan: Plan
    costs: Costs
    cores: int
    step_seconds: float
    """Of one stream, by the clock."""
    busy_seconds: float
    """The part of that which takes a core."""
    most_at_once: float = math.inf
    """How many instances of a simulator that waits make progress side by side."""

    @property
    def actor_seconds(self) -> float:
        """What a step takes of its actor's core."""
        actors = self.plan.config.actors
        call = _LOOP_SECONDS + _LINK_SECONDS if actors.central else _LOOP_SECONDS
        own = self.busy_seconds + _THREAD_SECONDS * self.plan.mostly_waits
        calls = len(self.plan.shift_sizes) / actors.envs_per_actor
        return own + call * calls + (0 if actors.central else self.costs.local_step)

    @property
    def shard_seconds(self) -> float:
        """What a sample takes of a shard's core. Unpacking it takes the learner's machine as much again."""
        layout = self.plan.layout
        stored = layout.bytes / layout.frames * layout.item.most_frames / layout.item.steps
        return _SHARD_SECONDS + _SHARD_SECONDS_PER_BYTE * stored

    @property
    def sample_seconds(self) -> float:
        """The slower of the update and the thread that feeds it."""
        return max(self.costs.sample, self.shard_seconds)

    @property
    def sample_processor_seconds(self) -> float:
        return self.costs.sample_processor + 2 * self.shard_seconds

    @property
    def learner_seconds(self) -> float:
        """The time of a sample, if learning has half of the cores at most."""
        return max(self.sample_seconds, self.sample_processor_seconds / (self.cores / 2))

    @property
    def most_steps(self) -> float:
        """The steps a second that all but the number of actors and instances allow."""
        config, costs = self.plan.config, self.costs
        ratio, central = config.replay.samples_per_insert, costs.central_step * config.actors.central
        step = self.actor_seconds + central + ratio * self.sample_processor_seconds
        cores = (self.cores - _DRIVER_CORES) * (1 - (config.eval.time_share or 0))
        return 1 / max(
            step / cores, ratio * self.sample_seconds, central, self.step_seconds / self.most_at_once
        )

    def steps(self, actors: int) -> float:
        """The steps a second of the whole run."""
        return min(self.most_steps, self.steps_of_actors(actors))

    def steps_of_actors(self, actors: int) -> float:
        """The steps a second that so many would make, if each had a core and never had to pause."""
        threads = self.plan.config.actors.envs_per_actor if self.plan.mostly_waits else 1
        each = self.actor_seconds + (self.step_seconds - self.busy_seconds) / threads
        return 1 / max(each / actors, self.step_seconds / self.most_at_once)
