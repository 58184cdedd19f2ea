"""Heads: what the network's outputs for one action say about its return."""

from raybow.common.networks.heads.base import Head
from raybow.common.networks.heads.categorical import CategoricalHead
from raybow.common.networks.heads.hl_gauss import HLGaussHead
from raybow.common.networks.heads.quantile import QuantileHead
from raybow.common.networks.heads.scalar import ScalarHead

HEADS: dict[str, type[Head]] = {
    "hl_gauss": HLGaussHead,
    "categorical": CategoricalHead,
    "quantile": QuantileHead,
    "scalar": ScalarHead,
}
"""By the value of `agent.head`."""
