"""A shift: streams of an actor that step together, from their policy to their chunks."""

from raybow.actors.adders import Adder
from raybow.actors.adders.n_step import NStepAdder
from raybow.actors.adders.ragged import RaggedAdder
from raybow.actors.adders.sequence import SequenceAdder
from raybow.actors.exploration.behaviour import Behaviour, LoggedBehaviour
from raybow.actors.loop import EnvironmentLoop, Finished
from raybow.actors.sources.protocol import Moves, Source
from raybow.common.config import Config
from raybow.common.items import Chunk
from raybow.common.messages import Arrays
from raybow.replay.layout import Layout


class Shift:
    loop: EnvironmentLoop
    """From `start` on."""

    def __init__(
        self,
        config: Config,
        source: Source,
        behaviour: Behaviour | LoggedBehaviour,
        layout: Layout,
        phase: float,
    ) -> None:
        self.source, self.behaviour = source, behaviour
        self._memory = config.network.memory
        self._adder = adder_for(config, source, layout, phase)

    def start(self) -> Chunk | None:
        self.loop = EnvironmentLoop(self.source, self.behaviour.policy)
        return self._add(Moves.none(self.source, self._memory))

    def play(self, moves: Moves) -> tuple[Finished | None, Chunk | None]:
        return self.loop.play(moves), self._add(moves)

    def state(self) -> Arrays:
        return self._adder.state() | self.behaviour.state()

    def restore(self, state: Arrays) -> None:
        self._adder.restore(self.behaviour.restore(state))

    def _add(self, moves: Moves) -> Chunk | None:
        return self._adder.add(*self.source.for_learning(moves, self.loop.turns))


def adder_for(config: Config, source: Source, layout: Layout, phase: float) -> Adder:
    def for_fixed_streams() -> Adder:
        if config.network.memory:
            return SequenceAdder(config)
        guided = config.imitates
        return NStepAdder(
            config.agent, config.env.frame_stack, config.actors.chunk_steps, guided=guided, phase=phase
        )

    if source.in_lockstep:
        return for_fixed_streams()
    return RaggedAdder(for_fixed_streams, layout.item, layout.spec, source.size)
