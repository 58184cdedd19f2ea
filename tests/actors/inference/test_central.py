"""Actors and an inference worker in one process, over real sockets."""

import contextlib
import socket
import sys
import threading
from collections import defaultdict

import gymnasium
import numpy as np
import pytest
from game_envs import Duel
from memory_envs import Busy
from part_envs import MaskedValves

from raybow.actors.inference.batcher import Batcher, batch_sizes
from raybow.actors.inference.protocol import PATH_BYTES, TOKEN_BYTES
from raybow.actors.inference.slot import Slot
from raybow.actors.inference.worker import Inference
from raybow.actors.protocol import ActOrder
from raybow.common.errors import RunError, UsageError
from raybow.common.items import joined
from raybow.common.messages import Weights
from raybow.common.networks.network import Network
from raybow.common.transitions import transition_spec
from raybow.runtime.backend import InlineRemote, share_inline
from raybow.runtime.builders import build_worker
from raybow.settings.resolve import resolve
from toolbox import SMALL, config, transitions, wait_for
from toy_envs import Signpost

GREEDY = SMALL | {
    "actors.envs_per_actor": 5,
    "actors.chunk_steps": 4,
    "agent.noisy": False,
    "exploration.decay_steps": 0,
    "exploration.epsilon_end": 0.0,
    "exploration.scout_share": 0.0,
}
CENTRAL = GREEDY | {"actors.inference": "central"}


def worker(plan, role):
    return build_worker(plan, (role, 0, 0), share_inline, inline=True)


def actor_of(plan):
    actor, chunks = worker(plan, "actor"), []
    actor.connect({0: InlineRemote(lambda _, chunk, priorities: chunks.append(chunk))})
    return actor, chunks


def weights_of(plan, favourite=None):
    arrays = Network(plan.architecture).saver.to_arrays()
    for name in arrays:
        if name.endswith("/kernel"):
            arrays[name] = np.random.default_rng(1).normal(size=arrays[name].shape).astype(np.float32)
    if favourite is not None:
        arrays["head/bias"][favourite] = 1e4
    return share_inline(Weights((0, favourite or 0), arrays))


def play(actor, steps, **order):
    return actor.act(ActOrder(steps, 0, **{"weights": None} | order, chunks=steps, seconds=60))


class Recorded(gymnasium.Wrapper):
    def __init__(self, env, actions):
        super().__init__(env)
        self.actions = actions

    def step(self, action):
        self.actions.append(np.ravel(action).tolist())
        return super().step(action)


class Always:
    """Stands in for a network."""

    def __init__(self, before=lambda: None):
        self.before = before

    def decide(self, request):
        self.before()
        return np.ones_like(request.forced), np.zeros(len(request.legal), bool), request.memory

    def load(self, arrays):
        """It needs none."""


@contextlib.contextmanager
def served(plan, decider):
    rows = plan.shift_sizes[0]
    inference = Inference(plan.architecture, rows, Batcher(plan.architecture, decider, [rows]), None, "CPU:0")
    with contextlib.closing(inference):
        yield inference, inference.listen("127.0.0.1")


# From another address than its own, an actor shares no memory.
@pytest.mark.parametrize(
    ("env", "settings", "host"),
    [
        (Busy, {"network.memory": 8, "env.frame_stack": 2}, "127.0.0.1"),
        (Busy, {"network.memory": 8, "env.frame_stack": 2}, "127.0.0.2"),
        (MaskedValves, {}, "127.0.0.1"),
    ],
)
def test_each_stream_plays_as_it_would_with_a_network_of_its_own(env, settings, host):
    if host != "127.0.0.1" and sys.platform != "linux":
        pytest.skip("only Linux has a second loopback address")
    played = defaultdict(list)

    def make(seed):
        return Recorded(env(), played[seed])

    def first_actions(plan, **order):
        played.clear()
        actor, _ = actor_of(plan)
        with contextlib.closing(actor):
            play(actor, 300, **order)
            shares_memory = actor._link and len(actor._link._slot.request_message) == 1
        return {seed: actions[:40] for seed, actions in played.items()}, shares_memory

    local, central = (resolve(None, make, each | settings) for each in (GREEDY, CENTRAL))
    weights = weights_of(local)
    expected, _ = first_actions(local, weights=weights)
    with contextlib.closing(worker(central, "inference")) as inference:
        assert inference.follow(weights, None)
        found, shares_memory = first_actions(central, inference=inference.listen(host))
    assert found == expected
    assert len({str(actions) for actions in found.values()}) > 3  # So a mix-up of streams would show.
    assert shares_memory == (host == "127.0.0.1")


def test_noise_and_forced_moves_reach_the_network():
    def actions(settings):
        plan = resolve(None, Signpost, CENTRAL | {"agent.head": "scalar", "agent.n_step": 1} | settings)
        actor, chunks = actor_of(plan)
        with contextlib.closing(actor), contextlib.closing(worker(plan, "inference")) as inference:
            play(actor, 300, inference=inference.listen("127.0.0.1"))
        x = transitions(joined(chunks, transition_spec(config()), plan.spec.entries))
        return set(x.a_tm1[x.s_tm1["observation"].ravel() == 0].tolist())

    assert len(actions({})) == 1
    assert actions({"agent.noisy": True, "agent.noise_scale": 5.0}) == {0, 1}
    assert actions({"exploration.epsilon_end": 0.5}) == {0, 1}


def test_an_earlier_policy_takes_its_seats():
    plan = resolve(None, Duel, CENTRAL | {"game.past_share": 1.0, "agent.head": "scalar", "agent.n_step": 1})
    (actor, chunks), past = actor_of(plan), weights_of(plan, 1)
    with contextlib.closing(actor), contextlib.closing(worker(plan, "inference")) as inference:
        inference.follow(weights_of(plan, 0), past)
        play(actor, 400, inference=inference.listen("127.0.0.1"), past=past)
    x = transitions(joined(chunks, transition_spec(config()), plan.spec.entries))
    moves = set(zip(x.s_tm1["observation"].ravel().tolist(), x.a_tm1.tolist(), strict=True))
    assert moves == {(0, 0), (1, 0), (3, 1), (0, 1), (2, 0)}


def test_one_shift_steps_while_the_other_waits_for_its_actions():
    stepped, overlaps = threading.Semaphore(0), []

    class Ringing(Signpost):
        def step(self, action):
            stepped.release()
            return super().step(action)

    def wait_for_a_step():  # The first request has none beside it.
        overlaps.append(not overlaps or stepped.acquire(timeout=20))

    plan = resolve(None, Ringing, CENTRAL | {"actors.envs_per_actor": 2})
    actor, _ = actor_of(plan)
    while stepped.acquire(blocking=False):
        pass
    with contextlib.closing(actor), served(plan, Always(wait_for_a_step)) as (_, endpoint):
        play(actor, 8, inference=endpoint)
    assert overlaps == [True] * 9


def test_each_request_of_a_batch_gets_its_own_rows():
    architecture, sizes, seen = resolve(None, Signpost, CENTRAL).architecture, batch_sizes(2, 6), []

    class Echo(Always):
        def decide(self, request):
            seen.append(len(request.forced))
            return request.forced + 100, request.forced % 2 > 0, request.memory

    slots = [Slot(architecture, 2) for _ in range(9)]
    for number, slot in enumerate(slots):
        slot.request.forced[:] = 2 * number, 2 * number + 1
    Batcher(architecture, Echo(), sizes).answer(slots)
    assert (sizes, seen) == ([2, 4, 8, 12], [12, 8])
    assert np.concatenate([slot.read_answer(2).actions for slot in slots]).tolist() == [*range(100, 118)]


def test_an_actor_outlives_the_inference_worker_and_takes_no_illegal_action_meanwhile():
    plan, calls = resolve(None, MaskedValves, CENTRAL | {"supervision.hang_seconds": 30}), []

    class Legal(Always):
        def decide(self, request):
            calls.append(1)
            if len(calls) == 5:
                raise MemoryError("the GPU is full")
            actions = plan.spec.mask_format().random(np.random.default_rng(0), request.legal)
            return actions, *super().decide(request)[1:]

    actor, _ = actor_of(plan)
    with contextlib.closing(actor):
        with served(plan, Legal()) as (inference, endpoint):
            cut_short = play(actor, 1_000, inference=endpoint)
            with pytest.raises(MemoryError):
                wait_for(inference.ping, 20)
        assert not play(actor, 1_000, inference=endpoint).steps
        with served(plan, Legal()) as (_, endpoint):
            mended = play(actor, 50, inference=endpoint)
    assert 0 < cut_short.steps < 20 < 50 <= mended.steps
    assert not cut_short.faults + mended.faults


def test_an_endpoint_that_stays_out_of_reach_is_named():
    plan = resolve(None, Signpost, CENTRAL | {"supervision.hang_seconds": 0.1})
    with served(plan, Always()) as (_, endpoint):
        actor, _ = actor_of(plan)
    with pytest.raises(RunError, match=f"{endpoint.port} is out of reach.*actors.inference=local"):
        wait_for(lambda: play(actor, 10, inference=endpoint).steps, 20)


def test_a_caller_without_the_token_is_turned_away_and_a_silent_one_holds_up_nobody():
    plan = resolve(None, Signpost, CENTRAL)
    actor, _ = actor_of(plan)
    with (
        contextlib.closing(actor),
        served(plan, Always()) as (_, endpoint),
        socket.create_connection(endpoint[:2]) as silent,
        socket.create_connection(endpoint[:2], timeout=20) as stranger,
    ):
        silent.sendall(b"half a greeting")
        stranger.sendall(bytes(TOKEN_BYTES + PATH_BYTES))
        assert stranger.recv(1) == b""
        assert play(actor, 50, inference=endpoint).steps >= 50


def test_without_room_for_shared_memory_the_socket_carries_all(monkeypatch, tmp_path):
    monkeypatch.setattr("raybow.actors.inference.link._MEMORY_FOLDER", tmp_path / "missing")
    plan = resolve(None, Signpost, CENTRAL)
    actor, _ = actor_of(plan)
    with contextlib.closing(actor), served(plan, Always()) as (_, endpoint):
        assert play(actor, 50, inference=endpoint).steps >= 50


def test_both_shifts_keep_their_unsent_steps():
    plan = resolve(None, Signpost, CENTRAL)
    (actor, _), (twin, _) = actor_of(plan), actor_of(plan)
    with contextlib.closing(actor), served(plan, Always()) as (_, endpoint):
        play(actor, 60, inference=endpoint)
    snapshot = actor.snapshot()
    twin.restore(snapshot)
    np.testing.assert_equal(twin.snapshot(), snapshot)
    assert (snapshot.arrays["reward"].shape[1], snapshot.arrays["second/reward"].shape[1]) == (3, 2)


def test_priorities_from_the_actors_need_their_own_networks():
    with pytest.raises(UsageError, match="needs a network in each actor"):
        resolve(None, Signpost, CENTRAL | {"replay.first_priorities": "actor"})
