"""The learner: a `Loop` that trains on blocks from the replay, and hands weights to the evaluator."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from raybow.common.config import AgentConfig, Config
from raybow.common.errors import RunError
from raybow.common.item_kinds import item_kind
from raybow.common.messages import Arrays, SharedWeights, Snapshot, Weights, prefixed, under
from raybow.common.networks.network import Network
from raybow.common.saver import GlobalVariableSaver, read_all
from raybow.common.specs.env_spec import Observations
from raybow.learner.average import WeightAverage
from raybow.learner.batch_source import BatchSource, Fetched
from raybow.learner.blocks import BlockRunner, Outcome
from raybow.learner.loop import Loop
from raybow.learner.protocol import POLICY, LearnReport
from raybow.learner.support import fit_bounds
from raybow.replay.client import Shards

_PUBLISHED = "published/"
# The online network needs this long to adjust to new bounds before their fit can be judged again.
# One that is set to follow a quick target needs only a few of its periods.
_SETTLING_UPDATES, _SETTLING_PERIODS = 100, 4
# Fitting the input scaling to every block would take a tenth of a small network's time.
_EARLY_BLOCKS, _ADAPTING_PERIOD_BLOCKS = 32, 4


def target_period(agent: AgentConfig, updates: int) -> int:
    """It doubles as the learning rate halves. Values so travel fast at first, and jitter little later."""
    halvings = math.log2(1 + updates / agent.rate_decay_updates) / 2 if agent.rate_decay_updates else 0
    return agent.target_period_updates * 2 ** round(halvings)


class Learner:
    def __init__(
        self,
        config: Config,
        network: Network,
        share: Callable[[Weights], SharedWeights],
        incarnation: int,
        *,
        prefetch: bool,
    ) -> None:
        self._config = config
        self._network = network
        self._share = share
        self._incarnation = incarnation
        self._runner = BlockRunner(config, network)
        self._kind = item_kind(config, network.architecture.spec)
        self._average = WeightAverage(network, config.agent.average_updates)
        self._variables = self._runner.variables | prefixed(POLICY, self._average.variables)
        self._saver = GlobalVariableSaver("learner", self._variables)
        self._batches = BatchSource(config, self._runner, incarnation, prefetch=prefetch)
        self._updates = 0
        self._fitted_at = 0
        self._returns = np.zeros(2)  # the lowest and the highest n-step return seen
        self._warm = False
        self._published = self._weights(self._network.saver)
        self._block: Fetched
        self._outcome: Outcome
        self._for_evaluator: SharedWeights | None = None

        turn = config.eval.period_steps * config.replay.samples_per_insert / config.batch_steps
        self._loop = Loop(None)
        self._loop.add_phase("train", self._train, steps=max(1, round(turn)), report_every=1)
        self._loop.add_phase("eval", self._hand_over, steps=1)
        self._runner.compile()
        self._average.follow(0, 1)

    @property
    def device(self) -> str:
        return self._network.device_name

    def connect(self, shards: Shards) -> None:
        self._batches.connect(shards)

    def learn(self, progress: int) -> LearnReport | None:
        """Advances the loop by one block. `progress` is the transitions inserted so far."""
        block = self._batches.take(progress)
        if block is None:
            return None
        started, before = time.monotonic(), self._updates
        self._block, self._for_evaluator = block, None
        next(self._loop.run(None, None))
        period = self._config.learner.publish_period_updates
        for_actors = None
        if not before or self._updates // period > before // period:
            self._published = self._weights(self._network.saver)
            for_actors = self.published_weights()
        busy = time.monotonic() - started
        return LearnReport(
            self._updates - before,
            self._updates,
            busy,
            self._metrics(),
            for_actors,
            self._for_evaluator,
        )

    def updates(self) -> int:
        return self._updates

    def published_weights(self) -> SharedWeights:
        return self._share(self._published)

    def policy_weights(self) -> SharedWeights:
        return self._share(self._weights(self._average.saver))

    def warm_start(self, arrays: Arrays) -> None:
        self._network.saver.from_arrays(None, arrays)
        self._average.saver.from_arrays(None, arrays)
        self._published, self._warm = self._weights(self._network.saver), True

    def snapshot(self) -> Snapshot:
        values = {
            "version": (self._incarnation, self._updates),
            "published_at": self._published.version[1],
            "fitted_at": self._fitted_at,
            "returns": self._returns.tolist(),
            "warm": self._warm,
            "loop": self._loop.state(),
            "feed": self._batches.state(),
        }
        arrays = {name: np.asarray(tensor) for name, tensor in read_all(self._variables).items()}  # no copy
        return Snapshot(values, self._finite(arrays) | prefixed(_PUBLISHED, self._published.arrays))

    def restore(self, snapshot: Snapshot) -> None:
        values, arrays = snapshot
        self._saver.from_arrays(None, {k: v for k, v in arrays.items() if not k.startswith(_PUBLISHED)})
        published = {name: array.copy() for name, array in under(_PUBLISHED, arrays).items()}
        self._published = Weights((self._incarnation, values["published_at"]), published)
        self._updates, self._fitted_at = values["version"][1], values["fitted_at"]
        self._returns, self._warm = np.array(values["returns"]), values["warm"]
        self._loop.restore(values["loop"])
        self._batches.restore(values["feed"])

    def _train(self) -> tuple[bool, np.ndarray, None]:
        """The train phase's iteration: one block, split wherever the target network is due."""
        sample, batches, target_t = self._block
        frames, items = sample.chunk
        r_t, stacks = items["r_t"], items[self._kind.observed]
        if items["discount_t"].min() < 0:  # Values change their sign, so the bounds must hold both.
            r_t = np.concatenate([r_t, -r_t])
        self._returns = np.array([min(self._returns[0], r_t.min()), max(self._returns[1], r_t.max())], float)
        blocks = self._updates // self._config.learner.block_updates
        if blocks < _EARLY_BLOCKS or blocks % _ADAPTING_PERIOD_BLOCKS == 0:
            self._network.adapt(cast(Observations, frames), stacks.reshape(-1, stacks.shape[-1]))
        if not self._updates:
            self._fit_support(self._network.head.read_bounds() * self._warm, pressure=np.zeros(2))
            self._runner.copy_to_target()
        length = self._config.learner.block_updates
        end = self._updates + length
        period, next_period = (target_period(self._config.agent, at) for at in (self._updates, end))
        since_copy = end % period  # at the end of this block
        prefetch_targets = partial(
            self._batches.prefetch_targets, min(length, next_period - end % next_period)
        )
        if since_copy >= length:
            prefetch_targets()
        outcomes, start = [], 0
        while start < length:
            stop = min(length, start + period - self._updates % period)
            self._outcome = self._runner.run(batches, start, stop, None if start else target_t)
            self._finite(
                {"the loss": self._outcome.measures.loss, "the priorities": self._outcome.priorities}
            )
            outcomes.append(self._outcome)
            self._updates += stop - start
            start = stop
            if self._updates % period == 0:
                self._renew_target()
                if length - start == since_copy:
                    prefetch_targets()
        self._average.follow(length, self._updates)
        priorities = np.concatenate([outcome.priorities for outcome in outcomes])
        self._batches.update_priorities(sample, priorities, self._outcome.recent_max.top_priority)
        return True, np.concatenate([outcome.measures.loss for outcome in outcomes]), None

    def _hand_over(self) -> tuple[bool, float, None]:
        """The eval phase's iteration. The evaluator plays these weights while training goes on."""
        self._for_evaluator = self.policy_weights()
        return False, 0.0, None

    def _renew_target(self) -> None:
        """New bounds change what the online network's atoms mean, so they come just after a copy."""
        self._runner.copy_to_target()
        settling = min(
            _SETTLING_UPDATES, _SETTLING_PERIODS * target_period(self._config.agent, self._updates)
        )
        if self._updates - self._fitted_at >= settling:
            # The recent mean alone would still hold the pressure that the last change has relieved.
            pressure = np.minimum(self._outcome.recent_mean.pressure, self._outcome.measures.pressure)
            self._fit_support(self._network.head.read_bounds(), pressure)

    def _fit_support(self, bounds: np.ndarray, pressure: np.ndarray) -> None:
        shifted = self._network.readout.shifts or self._network.baseline is not None
        timed = bool(self._network.architecture.spec.elapsed)
        fitted = fit_bounds(self._config.agent, bounds, self._returns, pressure, shifted=shifted, timed=timed)
        self._network.head.bounds.assign(fitted)
        self._fitted_at = self._updates

    def _metrics(self) -> dict[str, float]:
        recent = self._outcome.recent_mean
        v_min, v_max = self._network.head.read_bounds().tolist()
        clipped = recent.clipped_low + recent.clipped_high if self._network.head.clips else 0.0
        return {
            "loss": recent.loss,
            "value": recent.value,
            "clipped_share": clipped,
            "v_min": v_min,
            "v_max": v_max,
        }

    def _weights(self, saver: GlobalVariableSaver) -> Weights:
        return Weights((self._incarnation, self._updates), self._finite(saver.to_arrays()))

    def _finite(self, arrays: dict[str, Any]) -> Arrays:
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise RunError(
                    f"The learner has diverged: NaN or infinity in {name} after {self._updates:,} updates. "
                    "Nothing of it was stored or sent to an actor. Lower agent.learning_rate, or scale the "
                    "observations and rewards down, and resume."
                )
        return arrays
