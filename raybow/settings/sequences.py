"""The defaults of an agent with memory, which follow from the length of the episodes."""

import math

from raybow.common.networks.architecture import natural_torso
from raybow.common.specs.env_spec import EnvSpec
from raybow.settings.keys import FIELDS, Settings

_SHORTEST, _LONGEST, _FOR_LONG_EPISODES = 32, 256, 128
_BATCH_STEPS, _LEAST_SEQUENCES = 256, 3


def memory_defaults(longest_episode: int, spec: EnvSpec, given: Settings) -> Settings:
    """Sequence lengths and learning settings that are consistent with those that the user has `given`."""
    large_frames = any(natural_torso(entry) == "nature" for entry in spec.inputs)
    # A sequence reaches back to its episode's start if that lies within three quarters of its length.
    fitting = 16 * math.ceil(longest_episode / 12)
    steps = given.get(
        "agent.sequence_steps", _FOR_LONG_EPISODES if fitting > _LONGEST else max(fitting, _SHORTEST)
    )
    burn_in = given.get("agent.burn_in_steps", int(steps) // 4)
    # A large vector's first chunk alone may pass the usual capacity.
    needed = 12 * int(steps) * int(given.get("actors.envs_per_actor", 1))
    return ({"replay.capacity": needed} if needed > FIELDS["replay.capacity"].default else {}) | {
        "agent.sequence_steps": steps,
        "agent.burn_in_steps": burn_in,
        "agent.sequence_period_steps": max(1, min(int(steps) // 4, int(steps - burn_in))),
        "agent.batch_size": max(_LEAST_SEQUENCES, _BATCH_STEPS // int(steps)),
        "agent.learning_rate": 5e-4 if large_frames else 2e-3,
        "agent.noisy_hidden": False,
        "agent.average_updates": 100,
        "agent.target_period_updates": 32,
        "replay.samples_per_insert": 8.0,
        # The frames that chunks repeat at their ends matter only if they are large.
        "actors.chunk_steps": int(steps) * (4 if large_frames else 1),
        "learner.block_updates": 2 if large_frames else 16,
        "learner.publish_period_updates": 16,
        "learner.report_period_updates": 256,
    }
