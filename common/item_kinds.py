"""Chooses the item that a run stores."""

from typing import Any, NamedTuple

from raybow.common.config import Config
from raybow.common.items import ItemSpec
from raybow.common.sequences import Sequences, sequence_spec
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.transitions import Transitions, transition_spec


class ItemKind(NamedTuple):
    spec: ItemSpec
    batch: Any
    """The named tuple for items that are spelt out. It has `of`, and the rewards `r_t`."""
    observed: str
    """The field whose frame stacks the inputs are scaled by."""


def item_kind(config: Config, spec: EnvSpec) -> ItemKind:
    if config.network.memory:
        return ItemKind(sequence_spec(config, spec.actions.shape), Sequences, "s")
    return ItemKind(transition_spec(config, spec.actions.shape), Transitions, "s_tm1")
