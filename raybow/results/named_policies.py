"""Makes policies of the players that the settings name: an opponent, a guide or a baseline."""

import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from raybow.actors.evaluation.episodes import Episodes
from raybow.actors.policies import Policy
from raybow.actors.policies.chance import RandomPolicy
from raybow.actors.policies.rules import Rule, RulePolicy
from raybow.actors.sources.protocol import Source, Viewpoint
from raybow.common.config import Config
from raybow.results.loading import build_network
from raybow.settings.players import Named
from raybow.store.policies import StoredPolicy

if TYPE_CHECKING:
    from raybow.common import policy
    from raybow.common.networks.network import Network


def policy_of(named: Named | None, source: Source, seed: int) -> Policy | None:
    """`None` where nobody is named but the network itself."""
    if isinstance(named, StoredPolicy):
        network = build_network(named, None)
        from raybow.common import policy

        return RulePolicy(source, partial(_StoredPlayer, policy.Policy(network)))
    if named is None or named == "self":
        return None
    return RandomPolicy(source.masks, seed) if named == "random" else RulePolicy(source, partial(Rule, named))


def episodes_of(
    config: Config, source: Source, network: "Network", opponent: Named | None, seed: int
) -> Episodes:
    from raybow.actors.policies.network import NetworkPolicy

    # Another seed than a random baseline's, which would otherwise copy the opponent's moves.
    return Episodes(config, source, NetworkPolicy(network, source), policy_of(opponent, source, seed + 1))


class _StoredPlayer:
    """It acts on the simulator's own observations, since its run may have had other bins or frame stacks."""

    name = "The stored policy"

    def __init__(self, stored: "policy.Policy") -> None:
        self._policy = copy.copy(stored)  # The copy shares the compiled network.
        self.reset = self._policy.reset

    def act(self, viewpoint: Viewpoint) -> Any:
        return self._policy.act(viewpoint.observation, viewpoint.mask, viewpoint.agent)
