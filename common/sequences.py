"""The sequence: the item of an agent with memory."""

from typing import Any, NamedTuple, Self

from raybow.common.config import Config
from raybow.common.items import Field, ItemSpec
from raybow.common.messages import Arrays, under


class Sequences(NamedTuple):
    """B runs of one stream each, as arrays or as tensors. A run may cross the ends of episodes.

    Each of its first W observations may start an n-step transition, and n more follow for their targets.
    """

    s: dict[str, Any]  # [B, W + n, stack, *entry.shape]
    first: Any  # int32 [B, W + n]; 1 where an episode starts
    previous_action: Any  # int32 [B, W + n, *actions.shape]
    state: Any  # [B, memory], the actor's own before the first observation
    r_t: Any  # [B, W + n - 1], of the single step from each observation
    discount_t: Any
    learnt: Any  # int32 [B, W]; 0 in the burn-in, for an episode's last observation, and if left out
    guided: Any = ()  # [B, W], as in `Transitions`

    @classmethod
    def of(cls, sample: Arrays) -> Self:
        return cls(under("s/", sample), **{name: sample[name] for name in cls._fields[1:] if name in sample})


def sequence_spec(config: Config, action_shape: tuple[int, ...] = ()) -> ItemSpec:
    agent, stack = config.agent, config.env.frame_stack
    seen = agent.sequence_steps + agent.n_step
    fields = {
        "s": Field((seen, stack), "int32", frames=True),
        "first": Field((seen,), "int32"),
        "previous_action": Field((seen, *action_shape), "int32"),
        "state": Field((config.network.memory,), "float32"),
        "r_t": Field((seen - 1,), "float32"),
        "discount_t": Field((seen - 1,), "float32"),
        "learnt": Field((agent.sequence_steps,), "int32"),
    }
    if config.imitates:
        fields["guided"] = Field((agent.sequence_steps,), "float32")
    # Within a chunk, sequences share their frames. Its last ones reach into the next chunk's.
    period, items = agent.sequence_period_steps, config.sequences_per_chunk
    return ItemSpec(fields, period + (seen - period + stack - 1) / items, seen + stack - 1, period)
