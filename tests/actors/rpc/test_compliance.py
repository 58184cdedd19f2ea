"""The whole compliance suite of dm-env-rpc against the server, and dm_env's own against the client."""

import runpy
from pathlib import Path

import grpc
import numpy as np
from absl.testing import absltest
from dm_env import specs, test_utils
from dm_env_rpc.v1 import compliance, connection, tensor_utils
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb

from raybow.actors.rpc.client import connect
from raybow.actors.rpc.server import start_server

Catch = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "catch.py"))["Catch"]


class ManyActions(Catch):
    """Catch has one scalar action, which leaves the suite's checks of other actions nothing to check."""

    def action_spec(self):
        return {
            "paddle": super().action_spec(),
            "grid": specs.BoundedArray((2, 3), np.int16, [-1, 0, 1], 4),
            "force": specs.BoundedArray((2,), np.float32, -1, 1),
            "flag": specs.Array((), bool),
            "word": specs.StringArray(()),
        }

    def step(self, action):
        return super().step(action["paddle"])


class Served:
    world = Catch
    connection = world_name = None

    def setUp(self):
        super().setUp()
        self.server = start_server(lambda seed, kw: self.world(seed, **kw), allowed_settings=["rows"])
        self.addCleanup(self.server.stop)
        channel = grpc.insecure_channel(self.server.address, [("grpc.enable_http_proxy", 0)])
        self.addCleanup(channel.close)
        self.connection = connection.Connection(channel)
        self.world_name = self.connection.send(pb.CreateWorldRequest()).world_name

    def join(self):
        return self.connection.send(pb.JoinWorldRequest(world_name=self.world_name)).specs


class TestCreateDestroyWorld(Served, compliance.CreateDestroyWorld):
    has_multiple_world_support = True

    @property
    def required_world_settings(self):
        return {}

    @property
    def invalid_world_settings(self):
        values = {"columns": 3, "seed": "seven", "rows": 1}
        return {name: tensor_utils.pack_tensor(value) for name, value in values.items()}


class TestJoinLeaveWorld(Served, compliance.JoinLeaveWorld):
    @property
    def invalid_join_settings(self):
        return {"team": tensor_utils.pack_tensor("red")}


class TestReset(Served, compliance.Reset):
    def join_world(self):
        return self.join()


class TestResetWorld(Served, compliance.ResetWorld):
    pass


class TestStep(Served, compliance.Step):
    specs = None

    def setUp(self):
        super().setUp()
        self.specs = self.join()


class TestStepWithManyActions(TestStep):
    world = ManyActions


class TestCatch(test_utils.EnvironmentTestMixin, absltest.TestCase):
    def make_object_under_test(self):
        return Catch(seed=0)


class TestClient(test_utils.EnvironmentTestMixin, absltest.TestCase):
    def make_object_under_test(self):
        server = start_server(lambda seed, _: Catch(seed))
        self.addCleanup(server.stop)
        return connect(server.address, 0)


def test_catch_is_the_reference_world_on_the_wire():
    with (
        start_server(lambda seed, _: Catch(seed, rows=4, columns=3)) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        stream = connection.Connection(channel)
        name = stream.send(pb.CreateWorldRequest()).world_name
        wire = stream.send(pb.JoinWorldRequest(world_name=name)).specs
    observations = {spec.name: (spec.dtype, list(spec.shape)) for spec in wire.observations.values()}
    assert observations == {
        "board": (pb.FLOAT, [4, 3]),
        "reward": (pb.FLOAT, []),
        "discount": (pb.DOUBLE, []),
    }
    (paddle,) = wire.actions.values()
    assert (paddle.name, paddle.dtype, list(paddle.shape)) == ("paddle", pb.INT8, [])
    assert [tensor_utils.unpack_proto(bound).item() for bound in (paddle.min, paddle.max)] == [-1, 1]


def test_remote_catch_plays_as_local_catch_of_the_same_seed():
    local, returns = Catch(7, rows=4, columns=3), set()
    with (
        start_server(lambda seed, kw: Catch(seed, **kw), allowed_settings=["rows", "columns"]) as server,
        connect(server.address, 7, world_settings={"rows": 4, "columns": 3}) as remote,
    ):
        for index, action in enumerate(np.random.default_rng(0).integers(-1, 2, 100)):
            ours, theirs = (env.reset() if index % 19 == 0 else env.step(action) for env in (local, remote))
            np.testing.assert_equal(tuple(theirs), tuple(ours))
            if theirs.last():
                returns.add(theirs.reward)
                assert (theirs.reward == 1) == (theirs.observation.sum() == 1)
    assert returns == {-1, 1}
