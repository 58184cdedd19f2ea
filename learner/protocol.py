"""What the learner answers, and how its snapshot is laid out."""

from typing import NamedTuple

from raybow.common.messages import SharedWeights

POLICY = "average/"
"""In a learner's snapshot, the prefix of the arrays that make the policy."""


class LearnReport(NamedTuple):
    updates: int  # in this block
    total_updates: int  # that the weights have had
    busy_seconds: float
    metrics: dict[str, float]
    for_actors: SharedWeights | None
    for_evaluator: SharedWeights | None
