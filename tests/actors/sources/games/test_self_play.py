import numpy as np
import pytest
from game_envs import Duel, Relay

from raybow.actors.protocol import ActOrder
from raybow.common.errors import RunError
from raybow.common.items import joined
from raybow.common.messages import Weights
from raybow.common.networks.network import Network
from raybow.common.transitions import transition_spec
from raybow.runtime.backend import InlineRemote, share_inline
from raybow.runtime.roles import Host, WorkerId
from raybow.settings.resolve import resolve
from toolbox import SMALL, config, transitions

PLAIN = SMALL | {"agent.n_step": 1, "agent.discount": 0.25, "actors.chunk_steps": 4, "game.past_share": 0}


class Actor:
    def __init__(self, env, settings):
        self.plan, self.chunks = resolve(None, env, PLAIN | settings), []
        self.call = Host(self.plan, WorkerId("actor", 0, 0), share_inline, inline=True).call
        self.call("start")
        self.call("connect", {0: InlineRemote(lambda _, chunk, priorities: self.chunks.append(chunk))})

    def play(self, chunks, **order):
        """The different transitions, each as seat, observation, action, reward, discount and what follows."""
        self.chunks.clear()
        while len(self.chunks) < chunks:
            self.call("act", ActOrder(100, 0, **{"weights": None} | order))
        x = transitions(joined(self.chunks, transition_spec(config()), self.plan.spec.entries))
        columns = x.s_tm1["seat"], x.s_tm1["observation"], x.a_tm1, x.r_t, x.discount_t, x.s_t["observation"]
        return set(zip(*(column.ravel().tolist() for column in columns), strict=True))


def test_a_seat_is_paid_from_its_turn_to_its_next_however_it_comes_and_goes():
    actor = Actor(Relay, {})
    found = {(seat, s, r, discount, s_t) for seat, s, _, r, discount, s_t in actor.play(8)}
    assert found == {(0, 0, 1, 0, 0), (1, 11, 4, 0.25, 31), (1, 31, 2, 0.25, 41), (2, 22, 8, 0.25, 42)}

    snapshot, twin = actor.call("snapshot"), Actor(Relay, {})
    twin.call("restore", snapshot)
    np.testing.assert_equal(twin.call("snapshot"), snapshot)
    assert {(seat, s, r, discount, s_t) for seat, s, _, r, discount, s_t in twin.play(8)} == found


class TimedDuel(Duel):
    """Half of the episodes are cut off on the way to state 3, and then show the first seat first."""

    def move(self, seat, action):
        result = super().move(seat, action)
        if self.now == 3 and self.rng.random() < 0.5:
            self.truncations = dict.fromkeys(self.agents, True)
        return result


def test_minimax_negates_the_value_only_where_the_seat_changes():
    assert Actor(TimedDuel, {}).play(20) == {
        *[(0, 0, 0, 1, 0.25, 1), (0, 0, 1, 0, -0.5, 2), (0, 1, 0, 0, -0.5, 3), (0, 1, 1, -3, -0.5, 2)],
        *[(1, 2, 0, -4, 0, 0), (1, 2, 1, 1, -0.5, 4), (1, 3, 0, -2, -0.5, 4), (1, 3, 1, -8, 0, 0)],
        *[(0, 4, 0, 2, 0, 0), (0, 4, 1, -2, 0, 0)],
    }


def test_a_reward_that_does_not_cancel_ends_a_minimax_run():
    with pytest.raises(RunError, match=r"does not sum to 0.*game.kind=rivals"):
        Actor(type("Unfair", (Duel,), {"move": lambda *_: ((1, 0), None)}), {"game.kind": "minimax"}).play(1)


def test_a_past_policy_takes_all_seats_but_one():
    settings = {"exploration.decay_steps": 0, "exploration.epsilon_end": 0.0, "game.past_share": 1.0}
    actor = Actor(Duel, settings | {"agent.head": "scalar"})

    def always(action):
        arrays = Network(actor.plan.architecture).saver.to_arrays()
        arrays["head/bias"][action] = 1000
        return share_inline(Weights((0, action), arrays))

    actor.play(4, weights=always(0), past=always(1))
    assert {(state, action) for _, state, action, *_ in actor.play(20)} == {
        *[(0, 0), (1, 0), (3, 1)],  # The past policy has the second seat,
        *[(0, 1), (2, 0)],  # and the first.
    }
