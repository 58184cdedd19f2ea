"""A policy refuses what it would have to guess at."""

import numpy as np
import pytest
from coin_envs import MaskMethod
from game_envs import Crew, Nim
from part_envs import Masked, MaskedValves

import raybow
from toolbox import SMALL, untrained_run
from toy_envs import Forbidden


def policy_for(env, directory, **kwargs):
    return raybow.load_policy(untrained_run(directory, env, SMALL | {"env.kwargs": kwargs}))


def refuses(policy, complaint, *arguments, **named):
    for method in (policy.act, policy.q_values):
        with pytest.raises(raybow.UsageError, match=complaint):
            method(*arguments, **named)


def test_a_missing_mask_an_empty_one_and_numbers_that_are_not_finite(tmp_path):
    policy = policy_for(MaskMethod, tmp_path)
    assert [policy.act([1], mask) for mask in np.eye(4)] == [0, 1, 2, 3]
    refuses(policy, "trained with action masks", [1])
    refuses(policy, "allows no action", [1], [0] * 4)
    refuses(policy, "mask holds nan", [1], [1, 1, np.nan, 0])
    refuses(policy, "holds NaN", [np.nan], [1] * 4)
    for value in (-np.inf, 1e300):
        refuses(policy, "holds an infinite value", [value], [1] * 4)


def test_a_mask_in_the_observation(tmp_path):
    policy, observation = policy_for(Forbidden, tmp_path), dict(Forbidden.observe(0))
    refuses(policy, "allows no action", observation | {"action_mask": [0, 0, 0]})
    refuses(policy, "allows no action", observation | {"action_mask": [1, 0, 0]}, [0, 1, 1])
    del observation["action_mask"]
    refuses(policy, "no entry 'action_mask'", observation)


def test_one_empty_part_of_a_mask(tmp_path):
    refuses(policy_for(MaskedValves, tmp_path / "apart"), "allows no value", [0, 0], np.arange(48) >= 4)
    policy, mask = policy_for(Masked, tmp_path / "inside", source="observation"), np.ones(140, bool)
    refuses(policy, "allows no action", {"x": [0, 0], "action_mask": np.arange(140) < 70})
    # The two masks share values of the second part, but none of the first.
    refuses(
        policy,
        "allows no action",
        {"x": [0, 0], "action_mask": np.r_[True, ~mask[:69], mask[:70]]},
        np.r_[False, mask[1:]],
    )


def test_only_the_seats_that_had_masks_need_one(tmp_path):
    refuses(policy_for(Nim, tmp_path / "alike"), "trained with action masks", 5, agent="first")
    policy, light = policy_for(Crew, tmp_path / "unlike"), {"light": [5, 9]}
    assert policy.act(1, agent="pilot") in (-1, 0, 1)
    assert policy.act(light, np.arange(5) == 3, agent="gunner") == 3
    refuses(policy, "trained with action masks", light, agent="gunner")
    refuses(policy, "allows no action", light, [0] * 5, agent="gunner")
