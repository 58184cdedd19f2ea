"""The actor: steps a batch of environments with the latest weights and writes chunks to the replay."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from raybow.actors.adders import Adder
from raybow.actors.adders.n_step import NStepAdder
from raybow.actors.adders.ragged import RaggedAdder
from raybow.actors.adders.sequence import SequenceAdder
from raybow.actors.collector import Collector, SoloPlay
from raybow.actors.exploration import Exploration
from raybow.actors.follower import WeightFollower
from raybow.actors.guide import Guide
from raybow.actors.protocol import ActOrder, ActReport
from raybow.actors.scouts import Scouts
from raybow.actors.sources.envs.protocol import BatchedEnv
from raybow.actors.sources.games.batch import GameList
from raybow.actors.sources.games.self_play import SelfPlay
from raybow.common.config import Config
from raybow.common.errors import RunError
from raybow.common.items import Chunk
from raybow.common.measures import Measures
from raybow.common.messages import Snapshot
from raybow.common.networks.network import Network
from raybow.common.utils import seeding
from raybow.replay.client import Shards
from raybow.replay.inserter import Inserter
from raybow.replay.layout import Layout


class Actor:
    def __init__(
        self,
        config: Config,
        envs: BatchedEnv,
        network: Network,
        first_priorities: Callable[[Chunk], np.ndarray] | None,
        index: int,
        incarnation: int,
        *,
        background: bool,
        guide: Guide | None = None,
    ) -> None:
        self._envs = envs
        self._layout = layout = Layout.of_shard(config, network.architecture.spec)
        self._first_priorities = first_priorities
        self._index = index
        self._rng = seeding.generator(config.seed, "actor", index, incarnation)
        self._exploration = Exploration(
            config.exploration,
            network.mask_format,
            noisy=config.agent.noisy,
            actor=index,
            actors=index + 1,
            envs=envs.size,
        )
        self._collector: Collector
        if isinstance(envs, GameList):
            adder = RaggedAdder(partial(_adder, config), layout.item, layout.spec, envs.size)
            self._collector = SelfPlay(config, envs, network, adder, self._exploration, background=background)
        else:
            scouts = Scouts(config.exploration, network.mask_format, envs.size)
            self._collector = SoloPlay(envs, network, _adder(config), self._exploration, scouts, guide)
        self._inserter = Inserter(config.supervision.hang_seconds / 2)
        self._weights = WeightFollower(network, background=background)
        self._chunks = 0

    def connect(self, shards: Shards) -> None:
        self._inserter.connect(shards)

    def chunks(self) -> int:
        return self._chunks

    def act(self, order: ActOrder) -> ActReport:
        started, env_seconds, sending_seconds = time.monotonic(), 0.0, 0.0
        processor_started = time.process_time()
        self._exploration.share_ladder(order.actors)
        if order.weights is not None:
            self._weights.want(order.weights)
        if order.past is not None:
            self._collector.meet(order.past)
        steps, last_chunk, deadline = 0, self._chunks + order.chunks, started + order.seconds
        returns: list[float] = []
        measures, guide_is_ahead = Measures(), False
        inserted: Counter[int] = Counter()
        while self._chunks < last_chunk and steps < order.most_steps and time.monotonic() < deadline:
            self._weights.update()
            collected = self._collector.collect(self._rng, order.progress)
            steps += collected.steps
            env_seconds += collected.env_seconds
            returns += collected.returns
            measures.add(collected.infos)
            guide_is_ahead = collected.guide_is_ahead
            self._chunks += collected.chunk is not None
            if collected.chunk is not None and collected.chunk.size:
                sending_seconds += self._send(collected.chunk, inserted)
        busy, faults = time.monotonic() - started - sending_seconds, self._envs.take_faults()
        return ActReport(
            steps,
            self._chunks,
            dict(inserted),
            returns,
            faults,
            self._weights.version,
            busy,
            env_seconds,
            measures,
            guide_is_ahead,
            time.process_time() - processor_started,
        )

    def snapshot(self) -> Snapshot:
        """All but the environments, which start new episodes after a restore."""
        self._inserter.flush()
        return Snapshot(
            {"rng": self._rng.bit_generator.state, "chunks": self._chunks}, self._collector.state()
        )

    def restore(self, snapshot: Snapshot) -> None:
        self._rng.bit_generator.state = snapshot.values["rng"]
        self._chunks = snapshot.values["chunks"]
        self._collector.restore(snapshot.arrays)

    def close(self) -> None:
        self._envs.close()

    def _send(self, chunk: Chunk, inserted: Counter[int]) -> float:
        """Returns the seconds that it waited for a shard."""
        priorities, layout = self._priorities(chunk), self._layout
        chunk, started = layout.as_stored(chunk), time.monotonic()
        if (shard := self._inserter.send(chunk, priorities, self._index + self._chunks)) is not None:
            inserted[shard] += chunk.size * layout.item.steps
        return time.monotonic() - started

    def _priorities(self, chunk: Chunk) -> np.ndarray | None:
        priorities = self._first_priorities(chunk) if self._first_priorities else None
        if not all(np.isfinite(x).all() for x in (*chunk.items.values(), priorities) if x is not None):
            raise RunError(
                f"Actor {self._index} met rewards or observations too large for float32. Scale them down."
            )
        return priorities


def _adder(config: Config) -> Adder:
    if config.network.memory:
        return SequenceAdder(config)
    return NStepAdder(config.agent, config.env.frame_stack, config.actors.chunk_steps)
