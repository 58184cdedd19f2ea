"""The n-step transition: the item that the actors' adder writes and the learner's loss reads."""

from typing import Any, NamedTuple, Self

from raybow.common.config import Config
from raybow.common.items import Field, ItemSpec
from raybow.common.messages import Arrays, under


class Transitions(NamedTuple):
    """B transitions with their frame stacks spelt out, as arrays or as tensors."""

    s_tm1: dict[str, Any]  # [B, stack, *entry.shape], oldest frame first
    a_tm1: Any  # int32 [B, *actions.shape]
    r_t: Any  # [B], the discounted sum of up to n rewards
    discount_t: Any  # [B], the weight of the value of s_t
    s_t: dict[str, Any]
    guided: Any = ()  # [B], as in `Moves`, and for the loss a weight; only with a guide or a log
    steps_left: Any = ()  # [B, 2], discounted, from s_tm1 and from s_t; only with `agent.episode_steps`

    @property
    def steps_taken(self) -> Any:
        """`[B]`: by how much the discounted steps that are left have fallen."""
        return self.steps_left[:, 0] - self.discount_t * self.steps_left[:, 1]

    @classmethod
    def of(cls, sample: Arrays) -> Self:
        numbers = sample["a_tm1"], sample["r_t"], sample["discount_t"]
        optional = sample.get("guided", ()), sample.get("steps_left", ())
        return cls(under("s_tm1/", sample), *numbers, under("s_t/", sample), *optional)


def transition_spec(config: Config, action_shape: tuple[int, ...] = ()) -> ItemSpec:
    stack, number = Field((config.env.frame_stack,), "int32", frames=True), Field((), "float32")
    action = Field(action_shape, "int32")
    fields = {"s_tm1": stack, "a_tm1": action, "r_t": number, "discount_t": number, "s_t": stack}
    if config.imitates:
        fields["guided"] = number
    if config.agent.episode_steps is not None:
        fields["steps_left"] = Field((2,), "float32")
    depth, n_step = config.env.frame_stack, config.agent.n_step
    # A chunk repeats the frames that its first stacks and last returns reach into.
    return ItemSpec(fields, 1 + (depth - 1 + n_step) / config.actors.chunk_steps, depth + min(depth, n_step))
