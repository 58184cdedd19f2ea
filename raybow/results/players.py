"""Puts the player that a key names into each environment of a batch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from raybow.actors.players import Players, SoloPlayer, SoloPolicy, SoloRandom, SoloRule
from raybow.actors.sources.envs.protocol import BatchedEnv
from raybow.actors.sources.games.players import Player, PolicyPlayer, RandomPlayer, RulePlayer
from raybow.common.specs.env_spec import EnvSpec
from raybow.results.loading import build_network
from raybow.settings.players import Named
from raybow.store.policies import StoredPolicy

if TYPE_CHECKING:
    from raybow.common.policy import Policy


def players_for(opponent: Named | None, spec: EnvSpec, seeds: Sequence[int]) -> list[Player]:
    """One for each seed, or none where the policy plays all seats."""
    if opponent is None or opponent == "self":
        return []
    seating = spec.seating()
    if isinstance(opponent, StoredPolicy):
        policy = _policy(opponent)
        return [PolicyPlayer(seating, policy) for _ in seeds]
    if opponent == "random":
        return [RandomPlayer(seating, seed) for seed in seeds]
    return [RulePlayer(seating, opponent) for _ in seeds]


def solo_players(named: Named | None, envs: BatchedEnv, seed: int) -> Players | None:
    if named is None:
        return None
    each: list[SoloPlayer]
    if isinstance(named, StoredPolicy):
        policy = _policy(named)
        each = [SoloPolicy(policy) for _ in range(envs.size)]
    else:
        each = [
            SoloRandom(envs, seed + row) if named == "random" else SoloRule(named) for row in range(envs.size)
        ]
    return Players(envs, each)


def _policy(stored: StoredPolicy) -> "Policy":
    network = build_network(stored, None)
    from raybow.common.policy import Policy

    return Policy(network)
