"""How many rows a shard needs, and what they cost in memory."""

import math
from typing import NamedTuple, Self

from raybow.common.config import Config
from raybow.common.specs import EnvSpec

_SMALL_FRAME_BYTES = 1024
_TREE_BYTES = 9


class Layout(NamedTuple):
    spec: EnvSpec
    frame_stack: int
    transitions: int
    frames: int

    @classmethod
    def of_shard(cls, config: Config, spec: EnvSpec) -> Self:
        stack, actors = config.env.frame_stack, config.actors
        # A chunk repeats the frames that its first stacks and last returns reach into.
        overlap = 1 + (stack - 1 + config.agent.n_step) / actors.chunk_steps
        # An episode's last observation starts no transition. Small frames get room for one per step. Large
        # ones get room for episodes of 50 steps; with shorter ones the shard holds fewer transitions.
        ends = 2 if spec.frame_bytes <= _SMALL_FRAME_BYTES else 1.02
        transitions = config.replay.shard_capacity
        return cls(spec, stack, transitions, math.ceil(transitions * overlap * ends))

    @property
    def bytes(self) -> int:
        indices, action_reward_discount = 2 * 4 * self.frame_stack, 12
        per_transition = indices + action_reward_discount + _TREE_BYTES
        return self.frames * self.spec.frame_bytes + self.transitions * per_transition
