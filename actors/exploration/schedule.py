"""What the wrappers of one actor's policy share."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Schedule:
    rng: np.random.Generator
    actor: int = 0
    actors: int = 1
    """The number of actors in the run, which may grow."""
    progress: int = 0
    """The transitions that the run has inserted so far."""
