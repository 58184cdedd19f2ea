"""The behaviour policy of an actor: the network, inside the wrappers that the settings ask for."""

from raybow.actors.exploration.announced import AnnouncedExploration
from raybow.actors.exploration.epsilon import EpsilonGreedy
from raybow.actors.exploration.guide import Guide
from raybow.actors.exploration.novelty import CELLS, FEW_CELLS
from raybow.actors.exploration.past import PastOpponent
from raybow.actors.exploration.schedule import Schedule
from raybow.actors.exploration.scouts import Scouts
from raybow.actors.exploration.shorter_returns import ShorterReturns
from raybow.actors.policies import Following, Policy
from raybow.actors.protocol import ActOrder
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
        network: Following,
        past: Following | None,
        guide: Policy | None,
        schedule: Schedule,
    ) -> None:
        self._network, self._past, self._schedule = network, past, schedule
        policy: Policy = network
        if config.agent.one_step_after:
            policy = ShorterReturns(policy, config.agent.one_step_after, schedule)
        self._stateful: dict[str, Guide | Scouts] = {}
        if past is not None:
            policy = PastOpponent(policy, source, past, config.game.past_share, schedule.rng)
        if guide is not None:
            policy = self._stateful[_GUIDE] = Guide(policy, source, guide, config.guide.steps, schedule)
        if config.exploration.scout_share and source.masks.actions.is_table and not source.envs.spec.sets:
            cells = FEW_CELLS if config.actors.central else CELLS  # Such actors are many, and small.
            policy = self._stateful[_SCOUTS] = Scouts(policy, source, config.exploration, schedule.rng, cells)
        exploration = AnnouncedExploration if source.takes_turns else EpsilonGreedy
        self.policy: Policy = exploration(policy, source, config, schedule)

    @property
    def version(self) -> tuple[int, int] | None:
        return self._network.version

    def follow(self, order: ActOrder, shifts: int) -> None:
        """`shifts` counts those of all actors."""
        self._schedule.progress = order.progress
        self._schedule.shifts = max(self._schedule.shifts, shifts)
        if order.weights is not None:
            self._network.want(order.weights)
        if order.past is not None and self._past is not None:
            self._past.want(order.past)

    def state(self) -> Arrays:
        return {name + key: x for name, part in self._stateful.items() for key, x in part.state().items()}

    def restore(self, state: Arrays) -> Arrays:
        """Restores the guide and the scouts, and returns the remaining arrays."""
        for name, part in self._stateful.items():
            part.restore(under(name, state))
        return {name: x for name, x in state.items() if not name.startswith(_PREFIXES)}


class LoggedBehaviour:
    """That of a log's controller, which nothing changes. A `network` only keeps its memory up to date."""

    version = None

    def __init__(self, policy: Policy, network: Following | None) -> None:
        self.policy, self._network = policy, network

    def follow(self, order: ActOrder, shifts: int) -> None:
        if order.weights is not None and self._network is not None:
            self._network.want(order.weights)

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Arrays) -> Arrays:
        return state
