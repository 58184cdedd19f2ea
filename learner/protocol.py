"""What the learner is asked and what it answers, and how its snapshot is laid out."""

from typing import NamedTuple, Protocol

from raybow.common.messages import Arrays, SharedWeights, Snapshot
from raybow.replay.client import Shards

POLICY = "average/"
"""In a learner's snapshot, the prefix of the arrays that make the policy."""


class LearnReport(NamedTuple):
    updates: int  # in this block
    total_updates: int  # that the weights have had
    busy_seconds: float
    metrics: dict[str, float]
    for_actors: SharedWeights | None
    for_evaluator: SharedWeights | None
    processor_seconds: float = 0.0


class LearnerRole(Protocol):
    """What the driver may ask of the learner."""

    def connect(self, shards: Shards) -> None: ...
    def learn(self, progress: int) -> LearnReport | None: ...
    def updates(self) -> int: ...
    def published_weights(self) -> SharedWeights: ...
    def policy_weights(self) -> SharedWeights: ...
    def warm_start(self, arrays: Arrays) -> None: ...
    def snapshot(self) -> Snapshot: ...
    def restore(self, snapshot: Snapshot) -> None: ...
