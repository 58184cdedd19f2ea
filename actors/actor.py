"""The actor: runs the loop with the latest weights, and writes chunks to the replay."""

import time
from collections import Counter
from collections.abc import Callable

import numpy as np

from raybow.actors.adders import Adder
from raybow.actors.adders.n_step import NStepAdder
from raybow.actors.adders.ragged import RaggedAdder
from raybow.actors.adders.sequence import SequenceAdder
from raybow.actors.exploration.behaviour import Behaviour
from raybow.actors.exploration.schedule import Schedule
from raybow.actors.loop import EnvironmentLoop, Finished
from raybow.actors.policies import Policy, Trained
from raybow.actors.policies.follower import WeightFollower
from raybow.actors.protocol import ActOrder, ActReport
from raybow.actors.sources.protocol import Moves, Source
from raybow.common.config import Config
from raybow.common.errors import RunError
from raybow.common.items import Chunk
from raybow.common.measures import Measures
from raybow.common.messages import Snapshot
from raybow.replay.client import Shards
from raybow.replay.inserter import Inserter
from raybow.replay.layout import Layout


class Actor:
    def __init__(
        self,
        config: Config,
        source: Source,
        network: Trained,
        schedule: Schedule,
        *,
        guide: Policy | None,
        first_priorities: Callable[[Chunk], np.ndarray] | None,
        background: bool,
    ) -> None:
        self._config, self._source, self._schedule = config, source, schedule
        self._layout = Layout.of_shard(config, source.envs.spec)
        self._first_priorities = first_priorities
        self._behaviour = Behaviour(config, source, network, guide, schedule, background=background)
        self._loop: EnvironmentLoop | None = None  # until the first order, which may follow a restore
        self._adder = _adder(config, source, self._layout)
        self._inserter = Inserter(config.supervision.hang_seconds / 2)
        self._weights = WeightFollower(network, background=background)
        self._chunks = 0
        # Of the present order.
        self._inserted: Counter[int] = Counter()
        self._sending_seconds = 0.0

    def connect(self, shards: Shards) -> None:
        self._inserter.connect(shards)

    def chunks(self) -> int:
        return self._chunks

    def act(self, order: ActOrder) -> ActReport:
        started = time.monotonic()
        last_chunk, deadline = self._chunks + order.chunks, started + order.seconds
        self._inserted, self._sending_seconds = Counter(), 0.0
        self._follow(order)
        loop = self._loop = self._loop or self._start()
        loop.moves_played, loop.env_seconds = 0, 0.0
        episodes: list[Finished] = []
        while (
            self._chunks < last_chunk and loop.moves_played < order.most_steps and time.monotonic() < deadline
        ):
            self._weights.update()
            moves, finished = loop.step()
            self._add(moves, loop)
            if finished is not None:
                episodes.append(finished)
        ended, measures = Finished.joined(episodes, self._source.seats), Measures()
        measures.add(ended.infos)
        return ActReport(
            steps=loop.moves_played,
            chunks=self._chunks,
            inserted=dict(self._inserted),
            returns=ended.mean_returns().tolist(),
            faults=self._source.envs.take_faults(),
            weights_version=self._weights.version,
            busy_seconds=time.monotonic() - started - self._sending_seconds,
            env_seconds=loop.env_seconds,
            measures=measures,
            seat_returns=np.nan_to_num(ended.returns[~ended.failed]) if self._source.seats > 1 else None,
        )

    def snapshot(self) -> Snapshot:
        """The unsent steps and the exploration's state. Environments start anew after a restore."""
        self._inserter.flush()
        values = {"rng": self._schedule.rng.bit_generator.state, "chunks": self._chunks}
        return Snapshot(values, self._adder.state() | self._behaviour.state())

    def restore(self, snapshot: Snapshot) -> None:
        self._schedule.rng.bit_generator.state = snapshot.values["rng"]
        self._chunks = snapshot.values["chunks"]
        self._adder.restore(self._behaviour.restore(snapshot.arrays))

    def close(self) -> None:
        self._source.envs.close()

    def _follow(self, order: ActOrder) -> None:
        self._schedule.progress = order.progress
        self._schedule.actors = max(self._schedule.actors, order.actors)
        if order.weights is not None:
            self._weights.want(order.weights)
        if order.past is not None and self._behaviour.past is not None:
            self._behaviour.past.weights.want(order.past)

    def _start(self) -> EnvironmentLoop:
        loop = EnvironmentLoop(self._source, self._behaviour.policy)
        self._add(Moves.none(self._source, self._config.network.memory), loop)
        return loop

    def _add(self, moves: Moves, loop: EnvironmentLoop) -> None:
        chunk = self._adder.add(*self._source.for_learning(moves, loop.turns))
        self._chunks += chunk is not None
        if chunk is not None and chunk.size:
            self._send(chunk)

    def _send(self, chunk: Chunk) -> None:
        priorities, layout = self._first_priorities(chunk) if self._first_priorities else None, self._layout
        if not all(np.isfinite(x).all() for x in (*chunk.items.values(), priorities) if x is not None):
            raise RunError("An actor met rewards or observations too large for float32. Scale them down.")
        chunk, started = layout.as_stored(chunk), time.monotonic()
        if (shard := self._inserter.send(chunk, priorities, self._schedule.actor + self._chunks)) is not None:
            self._inserted[shard] += chunk.size * layout.item.steps
        self._sending_seconds += time.monotonic() - started


def _adder(config: Config, source: Source, layout: Layout) -> Adder:
    def for_fixed_streams() -> Adder:
        if config.network.memory:
            return SequenceAdder(config)
        guided = config.guide.policy is not None
        return NStepAdder(config.agent, config.env.frame_stack, config.actors.chunk_steps, guided=guided)

    if source.in_lockstep:
        return for_fixed_streams()
    return RaggedAdder(for_fixed_streams, layout.item, layout.spec, source.size)
