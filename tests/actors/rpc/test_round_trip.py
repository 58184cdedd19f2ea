"""Specs, values and episode ends through the server and the client."""

import collections
import contextlib
import pickle

import coin_envs as coins
import dm_env
import numpy as np
import pytest
from dm_env import specs

from raybow.actors.rpc.client import connect
from raybow.actors.rpc.served import ServedEnvs
from raybow.actors.rpc.server import start_server
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.common.errors import RunError, UsageError
from raybow.common.specs.env_spec import EnvSpec
from raybow.common.specs.nests import VariableArray
from toolbox import batch_of, probe

SCALAR = specs.Array((), np.float32)
CHOICE = specs.DiscreteArray(2)
Pair = collections.namedtuple("Pair", ["left", "right"])


class Scripted(dm_env.Environment):
    """Shows one observation, keeps the actions that it gets, and ends with the last of its discounts."""

    def __init__(self, spec=SCALAR, observation=0.0, action_spec=CHOICE, discounts=(1.0,) * 1000):
        self.spec, self.observation, self.choices, self.discounts = spec, observation, action_spec, discounts
        self.actions = []

    def observation_spec(self):
        return self.spec

    def action_spec(self):
        return self.choices

    def reset(self):
        self.left = list(self.discounts)
        return dm_env.restart(self.observation)

    def step(self, action):
        self.actions.append(action)
        discount = self.left.pop(0)
        kind = dm_env.StepType.MID if self.left else dm_env.StepType.LAST
        return dm_env.TimeStep(kind, 0.1, discount, self.observation)


@contextlib.contextmanager
def remote(env):
    with start_server(lambda seed, settings: env) as server, connect(server.address, 0) as client:
        yield client


@pytest.mark.parametrize(
    ("spec", "value"),
    [
        (specs.Array((2,), np.float64, "x"), [0.1, 1e300]),
        (specs.Array((), np.uint64, "x"), 2**64 - 1),
        (specs.Array((2,), bool, "x"), [True, False]),
        (specs.Array((-1, 2), np.int32, "x"), [[1, 2], [3, 4], [5, 6]]),
        (specs.StringArray((2,), name="x"), ["a", "žluť"]),
        (specs.DiscreteArray(5, np.int64, "x"), 4),
        (specs.DiscreteArray(256, np.uint8, "x"), 255),
        (specs.DiscreteArray(128, np.int8, "x"), 127),
        (specs.BoundedArray((), np.int32, 5, 7, "x"), 6),
        (specs.BoundedArray((2, 2), np.uint8, 0, 255, "x"), [[0, 1], [254, 255]]),
        (specs.BoundedArray((2,), np.float32, [0, -1], [1, 2], "x"), [0.5, 2]),
        (specs.BoundedArray((2, 2), np.int8, [-1, -2], [[3], [4]], "x"), [[-1, -2], [4, 4]]),
        (specs.BoundedArray((2,), np.float64, 0, np.inf, "x"), [0, np.inf]),
        (specs.BoundedArray((2,), np.float32, [-np.inf, 0], np.inf, "x"), [-3, 3]),
        (VariableArray((-1,), np.int32, 0, 9, "x"), [1, 9]),
    ],
    ids=repr,
)
def test_specs_and_values_come_back_unchanged(spec, value):
    value = np.array(value, spec.dtype)
    env = Scripted(spec, value, spec)
    with remote(env) as client:
        for copy in (client.observation_spec(), pickle.loads(pickle.dumps(client.action_spec()))):
            assert (type(copy), copy, copy.name) == (type(spec), spec, "x")
        np.testing.assert_array_equal(client.reset().observation, value)
        client.step(value)
    np.testing.assert_array_equal(env.actions[0], value)


@pytest.mark.parametrize(
    ("spec", "arrives_as"),
    [
        (specs.BoundedArray((2,), np.int16, -300, 300), specs.BoundedArray((2,), np.int32, -300, 300)),
        (specs.DiscreteArray(65536, np.uint16), specs.DiscreteArray(65536, np.int32)),
        (
            specs.BoundedArray((2,), np.float16, -0.5, np.inf),
            specs.BoundedArray((2,), np.float32, -0.5, np.inf),
        ),
        (specs.BoundedArray((2,), bool, False, True), specs.Array((2,), bool)),
        (specs.BoundedArray((2,), bool, [False, True], True), specs.BoundedArray((2,), np.uint8, [0, 1], 1)),
    ],
    ids=repr,
)
def test_types_that_the_wire_lacks_are_widened_and_the_environment_gets_its_own(spec, arrives_as):
    value = np.broadcast_to(spec.minimum, spec.shape)
    env = Scripted(spec, value, spec)
    with remote(env) as client:
        assert (type(client.action_spec()), client.action_spec()) == (type(arrives_as), arrives_as)
        client.step(arrives_as.validate(client.reset().observation))
    np.testing.assert_array_equal(spec.validate(env.actions[0]), value)


def test_a_nested_observation_keeps_its_entries():
    spec = {
        "action_mask": specs.Array((2,), bool),
        "arm": {"joints": Pair(SCALAR, SCALAR)},
        "history": [SCALAR] * 12,
    }
    value = {"action_mask": [False, True], "arm": {"joints": Pair(1, 2)}, "history": list(range(12))}
    local = EnvSpec.from_dm_env(spec, CHOICE)
    with remote(Scripted(spec, value)) as client:
        assert EnvSpec.from_dm_env(client.observation_spec(), client.action_spec()) == local
        observation = client.reset().observation
    for entry in local.entries:
        np.testing.assert_equal(entry.find(observation), entry.find(value))


def test_a_lone_entry_is_unwrapped():
    with remote(Scripted({"arm": {"angle": SCALAR}}, {"arm": {"angle": 3}})) as client:
        assert client.observation_spec().name == "arm.angle"
        assert client.reset().observation == 3


def test_an_entry_named_reward_is_not_taken_for_the_reward():
    with remote(Scripted({"reward": SCALAR, "x": SCALAR}, {"reward": 5, "x": 6})) as client:
        client.reset()
        step = client.step(0)
    assert (step.reward, step.observation) == (0.1, {"observed_reward": 5, "x": 6})


@pytest.mark.parametrize(
    "action_spec",
    [
        specs.BoundedArray((), np.int64, 5, 7),
        specs.BoundedArray((2,), np.int16, [0, -1], [2, 1]),
        {"z": CHOICE, "a.b": specs.Array((2,), bool)},
        (CHOICE, specs.BoundedArray((), np.int8, -2, 2)),
        Pair(CHOICE, specs.DiscreteArray(3)),
    ],
)
def test_every_numbered_action_means_the_same_on_both_sides(action_spec):
    env = Scripted(action_spec=action_spec)
    local = EnvSpec.from_dm_env(SCALAR, action_spec).actions
    with remote(env) as client:
        actions = EnvSpec.from_dm_env(client.observation_spec(), client.action_spec()).actions
        client.reset()
        for index in range(actions.count):
            client.step(actions.decode(index))
    assert len(env.actions) == local.count
    for index, action in enumerate(env.actions):
        assert type(action) is type(action_spec) or isinstance(action_spec, specs.Array)
        np.testing.assert_equal(action, local.decode(index))


@pytest.mark.parametrize("discounts", [(1, 0), (1, 1), (0,), (1,), (0.9, 0, 0.5)])
def test_discounts_and_episode_ends_survive(discounts):
    with remote(Scripted(discounts=discounts)) as client:
        for _ in range(2):
            assert client.step(0) == dm_env.restart(0)
            steps = [client.step(0) for _ in discounts]
            assert tuple(step.discount for step in steps) == discounts
            assert [step.last() for step in steps] == [False] * (len(discounts) - 1) + [True]


def test_an_observation_over_grpcs_default_limit_arrives():
    image = np.random.default_rng(0).integers(256, size=(1500, 1500, 3), dtype=np.uint8)
    with remote(Scripted(specs.BoundedArray(image.shape, np.uint8, 0, 255), image)) as client:
        assert np.array_equal(client.reset().observation, image)


@pytest.mark.parametrize(
    "spec",
    [
        {"a.b": SCALAR, "a": {"b": SCALAR}},
        {"a": {"b": specs.Array((-1, -1), np.int32)}},
        {"a": {"b": specs.Array((), np.complex64)}},
        {"a": {"b": "no spec"}},
    ],
)
def test_a_spec_that_cannot_be_served_is_named(spec):
    with pytest.raises(UsageError, match=r"'a\.b'"), remote(Scripted(spec)):
        pass


def test_an_observation_that_breaks_its_spec_is_named():
    env = Scripted({"lidar": specs.Array((3,), np.float32)}, {"lidar": [1, 2]})
    with remote(env) as client, pytest.raises(RunError, match="lidar"):
        client.reset()


@pytest.mark.parametrize("action", [257, 0.5])
def test_a_bad_action_is_not_cast_into_a_valid_one(action):
    env = Scripted(action_spec=specs.DiscreteArray(2, np.int8, "move"))
    with remote(env) as client, pytest.raises(UsageError, match="'move'"):
        client.reset()
        client.step(action)
    assert env.actions == []


@pytest.mark.parametrize("make", [coins.MaskInfo, coins.wrapped_mask_method])
def test_a_mask_that_is_no_part_of_the_observation_is_served_too(make):
    source = EnvMaker(make)
    with start_server(ServedEnvs(source, probe(source))) as server:
        served = EnvMaker(f"rpc://{server.address}")
        assert probe(served) == probe(source)
        with contextlib.closing(batch_of(served, [1, 2])) as batch:
            steps = batch.reset()
            for _ in range(25):
                steps = batch.step(steps.observation["action_mask"].argmax(axis=1))
            assert not batch.take_faults()


@pytest.mark.parametrize("make", [coins.Talkative, coins.NoLastObservation])
def test_text_and_a_missing_last_observation_do_not_keep_an_environment_from_being_served(make):
    source = EnvMaker(make)
    with start_server(ServedEnvs(source, probe(source))) as server, connect(server.address, 0) as client:
        assert [client.step(0).last() for _ in range(11)] == [False] * 10 + [True]


def test_each_served_world_has_the_lowest_env_index_that_is_free(tmp_path):
    source = EnvMaker(coins.Listener, {"folder": tmp_path})
    make = ServedEnvs(source, probe(source))
    first, second = make(0, {}), make(0, {})
    first.close()
    with contextlib.closing(second), contextlib.closing(make(0, {})):
        assert {path.name for path in tmp_path.iterdir()} == {"0", "1", "used-0", "used-1"}
