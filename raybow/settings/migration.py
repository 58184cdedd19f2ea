"""Brings the settings and networks that format 1 stored up to date, so that they mean what they meant."""

from collections.abc import Mapping
from typing import Any

from raybow.settings.keys import Settings, flatten

# A run writes every key into its config.yaml, and format 1 had over sixty. Nobody types that many.
_LEAST_KEYS_OF_A_STORED_CONFIG = 50


def migrated_settings(nested: Mapping[str, Any]) -> Settings:
    """A `config.yaml` carries no format, so one of format 1 is known by being whole without the new keys."""
    agent = dict(nested.get("agent") or {})
    if agent.pop("distributional", True) is False:
        agent["head"] = "scalar"
    settings = flatten({**nested, "agent": agent})
    stored = len(settings) >= _LEAST_KEYS_OF_A_STORED_CONFIG
    return {"network.revision": 1, "exploration.scout_share": 0.0} | settings if stored else settings


def migrated_architecture(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {"revision": 1, "head": "scalar" if stored["atoms"] == 1 else "categorical", **stored}
