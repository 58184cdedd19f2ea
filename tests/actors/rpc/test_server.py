"""The server's refusals, limits and cleaning up."""

import contextlib
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent import futures

import dm_env
import grpc
import numpy as np
import pytest
from dm_env import specs
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
from dm_env_rpc.v1.connection import Connection
from dm_env_rpc.v1.error import DmEnvRpcError
from dm_env_rpc.v1.tensor_utils import pack_tensor, unpack_tensor
from google.protobuf import any_pb2
from google.rpc import code_pb2

from raybow.actors.rpc.client import connect
from raybow.actors.rpc.server import start_server
from raybow.common.errors import RunError, UsageError

ACTION = OBSERVATION = 1


class Counter(dm_env.Environment):
    """Shows the sum of its actions. Action 8 is a time limit, and 9 a true end."""

    def __init__(self, seed, settings):
        self.seed, self.settings = seed, settings
        self.closed = threading.Event()
        self.on_step = lambda: None

    def observation_spec(self):
        return specs.Array((), np.int64)

    def action_spec(self):
        return specs.BoundedArray((), np.int32, 2, 9, "push")

    def reset(self):
        self.total = 0
        return dm_env.restart(0)

    def step(self, action):
        self.on_step()
        self.total += action
        return {8: dm_env.truncation, 9: dm_env.termination}.get(action, dm_env.transition)(0.0, self.total)

    def close(self):
        assert not self.closed.is_set()
        self.closed.set()


class Rig(contextlib.ExitStack):
    def start(self, **kwargs):
        self.envs = []
        self.server = self.enter_context(start_server(self.make, **kwargs))

    def make(self, seed, settings):
        if settings.get("broken"):
            raise OSError("no licence")
        self.envs.append(Counter(seed, settings))
        return self.envs[-1]

    def connect(self, seed=0, **kwargs):
        return self.enter_context(connect(self.server.address, seed, **kwargs))

    def stream(self):
        channel = self.enter_context(
            grpc.insecure_channel(self.server.address, [("grpc.enable_http_proxy", 0)])
        )
        stream = Connection(channel)
        stream.hang_up = channel.close
        return stream

    def running(self):
        stream = self.stream()
        name = stream.send(pb.CreateWorldRequest()).world_name
        stream.send(pb.JoinWorldRequest(world_name=name))
        stream.send(pb.StepRequest())
        return stream, name


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


def push(stream, value):
    actions = {} if value is None else {ACTION: pack_tensor(value, np.int32)}
    response = stream.send(pb.StepRequest(actions=actions, requested_observations=[OBSERVATION]))
    return response.state, unpack_tensor(response.observations[OBSERVATION])


def refusal(stream, request):
    with pytest.raises(DmEnvRpcError) as caught:
        stream.send(request)
    return caught.value


def eventually(attempt):
    give_up = time.monotonic() + 30
    while time.monotonic() < give_up:
        with contextlib.suppress(UsageError):
            return attempt()
        time.sleep(0.01)
    return attempt()


def test_time_limits_and_true_ends_differ_on_the_wire(rig):
    rig.start()
    stream, _ = rig.running()
    expected = [(pb.INTERRUPTED, 8), (pb.RUNNING, 0), (pb.TERMINATED, 9), (pb.RUNNING, 0)]
    assert [push(stream, value) for value in (8, 1000, 9, 3)] == expected


def test_an_action_that_is_left_out_is_the_valid_one_nearest_to_zero(rig):
    rig.start()
    assert push(rig.running()[0], None) == (pb.RUNNING, 2)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"actions": {ACTION: pack_tensor(10, np.int32)}}, "push"),
        ({"actions": {ACTION: pack_tensor(3, np.int64)}}, "push"),
        ({"actions": {ACTION: pack_tensor([3], np.int32)}}, "push"),
        ({"actions": {ACTION: pb.Tensor()}}, "push"),
        ({"actions": {ACTION: pb.Tensor(int32s={"array": [3, 3]})}}, "push"),
        ({"actions": {ACTION: pb.Tensor(int32s={"array": [3]}, shape=[2**30, 2**30])}}, "push"),
        ({"actions": {77: pack_tensor(3, np.int32)}}, "77"),
        ({"actions": {ACTION: pack_tensor(3, np.int32)}, "requested_observations": [77]}, "77"),
    ],
)
def test_a_bad_step_is_refused_by_name_and_changes_nothing(rig, fields, named):
    rig.start()
    stream, _ = rig.running()
    error = refusal(stream, pb.StepRequest(**fields))
    assert error.code == code_pb2.INVALID_ARGUMENT
    assert named in error.message
    assert push(stream, 3) == (pb.RUNNING, 3)


def test_requests_out_of_turn_get_the_protocols_errors(rig):
    rig.start()
    agent, name = rig.running()
    other = rig.stream()
    for stream, request, code in [
        (other, pb.StepRequest(), code_pb2.FAILED_PRECONDITION),
        (other, pb.JoinWorldRequest(world_name=name), code_pb2.FAILED_PRECONDITION),
        (other, pb.JoinWorldRequest(world_name="none"), code_pb2.NOT_FOUND),
        (other, pb.DestroyWorldRequest(world_name=name), code_pb2.FAILED_PRECONDITION),
        (agent, pb.DestroyWorldRequest(world_name=name), code_pb2.FAILED_PRECONDITION),
        (agent, pb.ResetRequest(settings={"seed": pack_tensor(1)}), code_pb2.INVALID_ARGUMENT),
        (agent, any_pb2.Any(), code_pb2.UNIMPLEMENTED),
    ]:
        assert refusal(stream, request).code == code
    assert push(agent, 3) == (pb.RUNNING, 3)


def test_resetting_a_world_interrupts_its_agent_unless_that_asked(rig):
    rig.start()
    agent, name = rig.running()
    rig.stream().send(pb.ResetWorldRequest(world_name=name))
    assert [push(agent, 3) for _ in range(3)] == [(pb.INTERRUPTED, 3), (pb.RUNNING, 0), (pb.RUNNING, 3)]
    agent.send(pb.ResetWorldRequest(world_name=name))
    assert push(agent, 3) == (pb.RUNNING, 0)


def test_only_allowed_settings_reach_the_factory(rig):
    rig.start(allowed_settings=["size", "map.name"])
    rig.connect(2**40, world_settings={"size": [2, 3], "map": {"name": "cave"}})
    with pytest.raises(UsageError, match=r"'map\.file'\. Allowed: map\.name, seed, size"):
        rig.connect(world_settings={"map": {"file": "x"}})
    huge = pb.Tensor(int32s={"array": [1]}, shape=[2**30])
    assert "limit" in refusal(rig.stream(), pb.CreateWorldRequest(settings={"size": huge})).message
    assert [(env.seed, env.settings) for env in rig.envs] == [
        (2**40, {"size": [2, 3], "map": {"name": "cave"}})
    ]


def test_worlds_without_a_seed_get_different_ones(rig):
    rig.start()
    rig.running()
    rig.running()
    assert rig.envs[0].seed != rig.envs[1].seed


def test_worlds_step_concurrently(rig):
    rig.start()
    clients = [rig.connect(seed) for seed in range(32)]
    barrier = threading.Barrier(32, timeout=60)
    for env in rig.envs:
        env.on_step = barrier.wait
    with futures.ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda env: env.reset() and env.step(3).observation, clients)) == [3] * 32


@pytest.mark.parametrize("error", [KeyError("gear"), SystemExit("gear")])
def test_an_environment_that_raises_gives_an_error_and_a_new_episode(rig, caplog, error):
    def fail():
        raise error

    rig.start()
    env = rig.connect()
    env.reset()
    rig.envs[0].on_step = fail
    with pytest.raises(RunError, match=f"{type(error).__name__}.*gear"):
        env.step(3)
    assert "in fail" in caplog.text
    assert env.step(3).first()


def test_the_number_of_worlds_is_limited_and_a_failed_factory_takes_no_place(rig):
    rig.start(max_worlds=1, allowed_settings=["broken"])
    with pytest.raises(UsageError, match="no licence"):
        rig.connect(world_settings={"broken": True})
    first = rig.connect()
    with pytest.raises(UsageError, match="limit of 1 worlds"):
        rig.connect()
    first.close()
    assert rig.envs[0].closed.is_set()
    assert rig.connect().reset().first()


def test_the_number_of_connections_is_limited(rig):
    rig.start(max_connections=1)
    first = rig.connect()
    with pytest.raises(UsageError, match="RESOURCE_EXHAUSTED"):
        rig.connect()
    first.close()
    assert eventually(rig.connect).reset().first()


def test_the_size_of_a_request_is_limited(rig):
    rig.start(max_request_bytes=1000)
    stream, _ = rig.running()
    with pytest.raises(grpc.RpcError) as caught:
        stream.send(pb.StepRequest(actions={ACTION: pack_tensor(np.zeros(2000, np.uint8))}))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert rig.envs[0].closed.wait(30)


def test_a_world_outlives_its_creator_while_it_has_an_agent(rig):
    rig.start()
    creator, agent = rig.stream(), rig.stream()
    names = [creator.send(pb.CreateWorldRequest()).world_name for _ in range(2)]
    agent.send(pb.JoinWorldRequest(world_name=names[0]))
    creator.hang_up()
    assert rig.envs[1].closed.wait(30)
    assert push(agent, 3) == (pb.RUNNING, 0)
    assert not rig.envs[0].closed.is_set()
    agent.hang_up()
    assert rig.envs[0].closed.wait(30)


def test_a_client_that_vanishes_during_a_step_has_its_world_freed(rig):
    rig.start()
    stream, _ = rig.running()
    rig.envs[0].on_step = stream.hang_up
    with pytest.raises(grpc.RpcError):
        push(stream, 3)
    assert rig.envs[0].closed.wait(30)


@pytest.mark.parametrize(("sent", "keepalive_seconds"), [(signal.SIGKILL, 1000), (signal.SIGSTOP, 1)])
def test_a_killed_or_frozen_client_has_its_world_freed(rig, sent, keepalive_seconds):
    rig.start(keepalive_seconds=keepalive_seconds)
    idle = rig.connect()
    code = (
        "import sys; from raybow.actors.rpc.client import connect; "
        "env = connect(sys.argv[1], 0); print(env.reset().observation, flush=True); input()"
    )
    command = [sys.executable, "-c", code, rig.server.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"0\n"
            process.send_signal(sent)
            assert rig.envs[1].closed.wait(30)
        finally:
            process.kill()
    assert idle.reset().first()


def test_stop_closes_every_environment(rig):
    rig.start()
    rig.connect()
    rig.stream().send(pb.CreateWorldRequest())
    assert not rig.server.wait(0)
    rig.server.stop()
    assert [env.closed.is_set() for env in rig.envs] == [True, True]
    assert rig.server.wait()


def test_stop_closes_an_environment_that_hangs(rig):
    rig.start()
    env, stuck = rig.connect(), threading.Event()
    env.reset()
    rig.envs[0].on_step = lambda: (stuck.set(), rig.envs[0].closed.wait())
    with futures.ThreadPoolExecutor(1) as pool:
        stepping = pool.submit(env.step, 3)
        assert stuck.wait(30)
        rig.server.stop(patience_seconds=0.1)
        assert rig.envs[0].closed.wait(30)
        assert isinstance(stepping.exception(30), RunError)


def test_a_client_waits_for_a_server_that_is_restarting(rig, monkeypatch):
    rig.start()
    port = rig.server.port
    rig.server.stop()
    with monkeypatch.context() as patch:
        patch.setattr("raybow.actors.rpc.client.time.sleep", lambda _: (patch.undo(), rig.start(port=port)))
        assert rig.connect(connect_seconds=30).reset().first()


def test_a_port_in_use_is_a_usage_error(rig):
    rig.start()
    assert rig.server.address == f"127.0.0.1:{rig.server.port}"
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as willing_to_share:
        for port in (rig.server.port, willing_to_share.getsockname()[1]):
            with pytest.raises(UsageError, match=f"127.0.0.1:{port}.*in use"):
                start_server(rig.make, port=port)


@pytest.mark.parametrize(
    "kwargs", [{"port": 70000}, {"host": ""}, {"max_worlds": 0}, {"keepalive_seconds": -1}]
)
def test_a_bad_argument_is_named(kwargs):
    with pytest.raises(UsageError, match=next(iter(kwargs))):
        start_server(Counter, **kwargs)
