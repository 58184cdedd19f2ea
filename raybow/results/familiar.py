"""Tells whether an observation lies far outside what a network was trained on."""

import numpy as np

from raybow.common import ragged
from raybow.common.networks.architecture import as_image
from raybow.common.networks.network import Network
from raybow.common.specs.env_spec import Observations


class Familiar:
    """A number is a stranger if it is farther from the range that training saw than that range is wide."""

    def __init__(self, network: Network) -> None:
        spec, self._limits = network.architecture.spec, {}
        self._padding = {name: x.padding for x in spec.sets for name in x.entries if x.padding is not None}
        for name, (low, high) in network.ranges_seen().items():
            if not as_image(spec.entry(name)) and (low <= high).all():
                low, high = low.min(axis=0), high.max(axis=0)  # over a stack's frames
                width = np.where(high > low, high - low, np.maximum(1, np.abs(high)))
                self._limits[name] = low - width, high + width, low, high

    def stranger_in(self, arrays: Observations) -> str | None:
        for name, (lowest, highest, low, high) in self._limits.items():
            x = ragged.rows(arrays[name])
            if name in self._padding:
                x = x[0][(x[0] != self._padding[name]).reshape(len(x[0]), -1).any(axis=1)]
            if (far := (x < lowest) | (x > highest)).any():
                seen = (np.broadcast_to(each, x.shape)[far][0] for each in (low, high))
                return "Observation entry {!r} holds {:.6g}, where training saw {:.6g} to {:.6g}.".format(
                    name, x[far][0], *seen
                )
        return None
