"""What the wrappers of one shift's policy share."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Schedule:
    rng: np.random.Generator
    shift: int = 0
    shifts: int = 1
    """The number of shifts in the run, which may grow. An actor has one or two."""
    progress: int = 0
    """The transitions that the run has inserted so far."""
