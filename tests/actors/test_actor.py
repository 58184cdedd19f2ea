import gymnasium
import numpy as np

from raybow.actors.protocol import ActOrder
from raybow.common.messages import Weights, WorkerLost
from raybow.common.networks.network import Network
from raybow.runtime.backend import InlineRemote, share_inline
from raybow.runtime.roles import Host, WorkerId
from raybow.settings.resolve import resolve
from toolbox import SMALL, transitions
from toy_envs import Chain, Forbidden, Signpost


def start_actor(plan, number=0):
    """Returns the actor's `call`, and the list that its inserts land in."""
    host, inserts = Host(plan, WorkerId("actor", number, 0), share_inline, inline=True), []
    host.call("start")
    host.call("connect", {0: InlineRemote(lambda _, *insert: inserts.append(insert))})
    return host.call, inserts


def fill_chunk(call, inserts, weights=None):
    while not inserts:
        report = call("act", ActOrder(10_000, 10**6, weights))
        assert not report.faults
    return inserts.pop()


def test_four_actors_of_eight_environments_get_32_streams_and_the_same_next_time():
    def seeds(run_seed):
        given = []
        plan = resolve(
            None, lambda seed: given.append(seed) or Signpost(), SMALL | {"actors.count": 4, "seed": run_seed}
        )
        given.clear()
        for number in range(4):
            start_actor(plan, number)
        return given

    first = seeds(5)
    assert len(set(first)) == 32
    assert seeds(5) == first
    assert not set(seeds(6)) & set(first)


def test_observations_that_are_changed_in_place_are_stored_as_they_were():
    chunk, _ = fill_chunk(
        *start_actor(resolve(None, Chain, SMALL | {"agent.n_step": 1, "exploration.epsilon_end": 1}))
    )
    s_tm1, a_tm1, _, _, s_t, *_ = transitions(chunk)
    np.testing.assert_array_equal((s_t["observation"] - s_tm1["observation"]).ravel(), 2_500 * (a_tm1 == 1))
    assert set(a_tm1) == {0, 1, 2}


def test_a_masked_action_with_the_highest_value_is_neither_played_nor_explored():
    settings = {"agent.head": "scalar", "exploration.epsilon_end": 0.5, "exploration.scout_share": 0.1}
    plan = resolve(None, Forbidden, SMALL | settings)
    arrays = Network(plan.architecture).saver.to_arrays()
    arrays["head/bias"] = np.float32([0, 0, 1000, 0])
    chunk, _ = fill_chunk(*start_actor(plan), share_inline(Weights((0, 1), arrays)))
    first_step = transitions(chunk).s_tm1["action_mask"][:, 0, 2]
    assert np.mean(chunk.items["a_tm1"][first_step] == 2) > 0.5
    assert set(chunk.items["a_tm1"][~first_step]) == {0, 1}


def test_first_priorities_are_the_errors_of_the_actors_own_network():
    settings = {
        "agent.head": "scalar",
        "replay.first_priorities": "actor",
        "exploration.epsilon_end": 1,
    }
    plan = resolve(None, Chain, SMALL | settings)
    arrays = {name: 0 * array for name, array in Network(plan.architecture).saver.to_arrays().items()}
    arrays |= {
        "support/bounds": np.float32([-10, 10]),
        "head/bias": np.float32([0, 0, 0, 2]),
    }  # Every value is 2.
    chunk, priorities = fill_chunk(*start_actor(plan), share_inline(Weights((0, 1), arrays)))
    np.testing.assert_allclose(
        priorities, np.abs(chunk.items["r_t"] + 2 * chunk.items["discount_t"] - 2), atol=2e-3
    )


def test_an_actor_plays_on_when_new_weights_died_with_their_learner():
    class Lost:
        version = (0, 99)

        def fetch(self):
            raise WorkerLost

    call, _ = start_actor(resolve(None, Signpost, SMALL))
    report = call("act", ActOrder(8, 0, Lost()))
    assert (report.steps, report.weights_version) == (8, None)


def test_an_order_with_a_lease_gives_that_many_chunks_and_a_thousand_streams_still_explore_by_noise():
    def vector():
        return gymnasium.make_vec("CartPole-v1", 1_024, "vector_entry_point")

    settings = {"exploration.epsilon_start": 0.0, "exploration.epsilon_end": 0.0, "agent.noise_scale": 50.0}
    settings |= {"agent.noisy": True, "agent.head": "categorical"}
    call, inserts = start_actor(resolve(None, vector, SMALL | settings | {"replay.capacity": 100_000}))
    report = call("act", ActOrder(10**9, 0, None, chunks=3, seconds=60))
    assert (report.chunks, report.inserted) == (3, {0: sum(chunk.size for chunk, _ in inserts)})
    assert 0.2 < np.mean([chunk.items["a_tm1"].mean() for chunk, _ in inserts]) < 0.8
