"""The behaviour policy of an actor: the network, inside the wrappers that the settings ask for."""

from raybow.actors.exploration.announced import AnnouncedExploration
from raybow.actors.exploration.epsilon import EpsilonGreedy
from raybow.actors.exploration.guide import Guide
from raybow.actors.exploration.past import PastOpponent
from raybow.actors.exploration.schedule import Schedule
from raybow.actors.exploration.scouts import Scouts
from raybow.actors.policies import Policy, Trained
from raybow.actors.sources.protocol import Source
from raybow.common.config import Config
from raybow.common.messages import Arrays, under

_GUIDE, _SCOUTS = _PREFIXES = "guide/", "scouts/"  # A resumed run may have lost either.


class Behaviour:
    """Where several want to force a move, the order is: past opponent, guide, scouts, epsilon."""

    def __init__(
        self,
        config: Config,
        source: Source,
        network: Trained,
        guide: Policy | None,
        schedule: Schedule,
        *,
        background: bool,
    ) -> None:
        policy: Policy = network
        self._stateful: dict[str, Guide | Scouts] = {}
        self.past: PastOpponent | None = None
        if len(source.sides) > 1 and (share := config.game.past_share):
            past = network.sibling()
            policy = self.past = PastOpponent(
                policy, source, past, share, schedule.rng, background=background
            )
        if guide is not None:
            policy = self._stateful[_GUIDE] = Guide(policy, source, guide, config.guide.steps, schedule)
        if config.exploration.scout_share and source.masks.actions.is_table:
            policy = self._stateful[_SCOUTS] = Scouts(policy, source, config.exploration, schedule.rng)
        exploration = AnnouncedExploration if source.takes_turns else EpsilonGreedy
        self.policy: Policy = exploration(policy, source, config, schedule)

    def state(self) -> Arrays:
        return {name + key: x for name, part in self._stateful.items() for key, x in part.state().items()}

    def restore(self, state: Arrays) -> Arrays:
        """Restores the guide and the scouts, and returns the remaining arrays."""
        for name, part in self._stateful.items():
            part.restore(under(name, state))
        return {name: x for name, x in state.items() if not name.startswith(_PREFIXES)}
