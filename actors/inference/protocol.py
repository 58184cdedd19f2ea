"""What the inference worker is asked, and how actors find it."""

from typing import NamedTuple, Protocol

from raybow.common.messages import SharedWeights

# A link begins with the token, and the path of a file to share or nothing. The answer says if it is shared.
TOKEN_BYTES, PATH_BYTES = 32, 1024


class Endpoint(NamedTuple):
    host: str
    port: int
    token: bytes


class InferenceRole(Protocol):
    """What the driver may ask of the inference worker. The actors' requests go past the driver."""

    def listen(self, host: str) -> Endpoint: ...

    def follow(self, weights: SharedWeights | None, past: SharedWeights | None) -> bool:
        """Takes over new weights, or a game's next earlier policy. Returns whether it has weights by now."""

    def close(self) -> None: ...
