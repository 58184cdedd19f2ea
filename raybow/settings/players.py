"""Reads the keys that name a player: an opponent, a guide or a baseline."""

from pathlib import Path

from raybow.actors.policies.rules import Rule
from raybow.common.errors import UsageError
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.utils.user_code import absolute_reference
from raybow.settings.environment import fitted
from raybow.store.locations import for_reading, is_uri
from raybow.store.policies import StoredPolicy, read_policy

Named = str | StoredPolicy
"""`random`, `self`, a rule's reference, or another run's best policy."""

PLAYER_KEYS = {"eval.opponent": "opponent", "guide.policy": "guide", "eval.baseline": "baseline"}
BUILT_IN_PLAYERS = ("random", "self")


def absolute_player(name: str) -> str:
    if name in BUILT_IN_PLAYERS or is_uri(name):
        return name
    return absolute_reference(name) if _is_rule(name) else str(Path(name).expanduser().absolute())


def read_player(key: str, name: str | None, spec: EnvSpec) -> Named | None:
    """`key` is a config key, or what messages call the player. `spec` is the environment's declared one."""
    if name is None:
        return None
    role = PLAYER_KEYS.get(key, key)
    built_in = BUILT_IN_PLAYERS if role == "opponent" else BUILT_IN_PLAYERS[:1]
    if name in built_in:
        return name
    if _is_rule(name):
        Rule(name)
        return name
    if not is_uri(name) and not Path(name).is_dir():
        raise UsageError(
            f"The {role} {name} is no run directory. Give one, or {', '.join(built_in)}, or a rule as "
            "file.py:name."
        )
    with for_reading(name) as run:
        policy = read_policy(run, "best")
    own = fitted(policy.architecture.spec, spec, f"the {role} in {name}")
    return policy.reading(own) if policy.architecture.spec.from_log else policy


def _is_rule(name: str) -> bool:
    return ":" in name and not is_uri(name) and not Path(name).expanduser().is_dir()
