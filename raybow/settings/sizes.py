"""Keeps the default sizes of the replay and of the learner's blocks within memory."""

from raybow.common.config import Config
from raybow.common.specs.env_spec import EnvSpec
from raybow.settings.keys import Settings, value_of

_DEFAULT_REPLAY_BYTES = 4 * 2**30
_DEFAULT_BLOCK_BYTES = 32 * 2**20


def within_memory(
    defaults: Settings, draft: Config, spec: EnvSpec, given: Settings, memory: float
) -> Settings:
    """Shrinks the default sizes for very large observations or very many actions, or a small `memory`."""
    stack = draft.env.frame_stack if "env.frame_stack" in given else defaults["env.frame_stack"]
    batch = draft.agent.batch_size if "agent.batch_size" in given else value_of("agent.batch_size", defaults)
    if draft.network.memory:
        batch *= (defaults | given)["agent.sequence_steps"]
    most_bytes = int(min(_DEFAULT_REPLAY_BYTES, memory / 3))
    capacity = min(value_of("replay.capacity", defaults), max(1_000, most_bytes // spec.frame_bytes))
    for_each_action = (
        spec.actions.is_table and not spec.pointer and value_of("agent.head", defaults | given) != "hl_gauss"
    )
    logits_bytes = 4 * spec.actions.count * (draft.agent.atoms if for_each_action else 1)
    updates = max(1, _DEFAULT_BLOCK_BYTES // (batch * (2 * stack * spec.frame_bytes + logits_bytes)))
    return {
        "replay.capacity": capacity,
        "replay.min_size": min(value_of("replay.min_size", defaults), capacity // 2),
        "learner.block_updates": min(value_of("learner.block_updates", defaults), updates),
    }
