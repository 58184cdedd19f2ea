"""What a simulator sends to `POST /act`, and what it gets back."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import tree
from pydantic import BaseModel, ConfigDict, Field

from raybow.common.errors import UsageError

MOST_BODY_BYTES = 4 * 2**20
Name = Annotated[str, Field(max_length=128)] | Annotated[int, Field(ge=-(2**63), le=2**63)]


class Request(BaseModel):
    """Asks for one decision, or ends an episode."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True)

    observation: Any = None
    """Numbers, in lists and objects as the observation space has them. Only an episode's end needs none."""
    mask: Any = None
    """1 for each legal action, and 0 for each other."""
    agent: Name | None = None
    """Who is to decide, if there are several."""
    episode: Name | None = None
    """A name that no other running episode has. Training needs one, and so does a policy with memory."""
    step: Annotated[int, Field(ge=0, le=2**53)] | None = None
    """Counts this agent's requests in the episode, from 0. One that comes again gets the same answer."""
    reward: Annotated[float, Field(ge=-1e30, le=1e30)] | None = 0.0
    """Since this agent's last decision."""
    elapsed: Annotated[float, Field(ge=0, le=1e30)] | None = 1.0
    """The time since this agent's last decision."""
    terminated: bool = False
    """The episode has truly ended for this agent."""
    truncated: bool = False
    """A time limit has ended it."""

    @property
    def ends(self) -> bool:
        return self.terminated or self.truncated


class Answer(BaseModel):
    """The decision."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    action: Any
    """As the action space has it, or null at the end of an episode."""
    fallback: bool = False
    """The rule has answered, and not the policy."""
    reason: str | None = None
    """Why it has."""


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class TooEarly(Exception):
    """The request before this one is in the batch that is about to be answered."""


@contextlib.contextmanager
def refused_if_unreadable() -> Iterator[None]:
    """Around the reading of a request, whose observation and mask may be any JSON."""
    try:
        yield
    except UsageError as error:
        raise Refusal(400, str(error)) from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise Refusal(400, f"The observation or the mask does not fit its space: {error}") from None


def as_arrays(value: Any) -> Any:
    """An observation in JSON, as an environment would give it. JavaScript writes NaN as null."""
    if isinstance(value, dict):
        arrays = {key: as_arrays(child) for key, child in value.items()}
        if "edge_links" not in value or not arrays.keys() <= {"nodes", "edges", "edge_links"}:
            return arrays
        from gymnasium.spaces import GraphInstance

        parts: list[Any] = [None if value.get(key) is None else arrays[key] for key in GraphInstance._fields]
        return GraphInstance(*parts)
    if not isinstance(value, list):
        return np.nan if value is None else value
    with contextlib.suppress(ValueError):  # Its elements differ in length.
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return array
    children = tuple(map(as_arrays, value))
    with contextlib.suppress(ValueError):
        if (array := np.asarray(children)).dtype.kind in "biuf":
            return array
    return children


def as_json(action: Any) -> Any:
    if isinstance(action, np.generic | np.ndarray):
        return action.tolist()
    return tree.map_structure(lambda x: np.asarray(x).tolist(), action)
