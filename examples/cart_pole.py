"""Trains on carts and poles that call in, such as `cart_pole.mjs`, and then serves the policy to them.

raybow train --env examples/cart_pole.py:make --set stop.return=475 --out runs/pole &
node examples/cart_pole.mjs
raybow serve runs/pole --port 8000
"""

from typing import Any

import numpy as np
from gymnasium import spaces

import raybow


def make(port: int = 8000) -> Any:
    return raybow.listen(spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2), port=port)
