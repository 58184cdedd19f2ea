import numpy as np
import pytest
from game_envs import Doubles

import raybow
from raybow.actors.sources.games.watch import kind_shown, sides_shown
from raybow.settings.resolve import resolve

RNG = np.random.default_rng(0)
SIGNS = RNG.choice([-1.0, 1.0], (200, 1))
WINNERS = np.eye(4)[RNG.choice(4, 200, p=[0.55, 0.15, 0.15, 0.15])]
NOISE = RNG.normal(size=(200, 4))


@pytest.mark.parametrize(
    ("names", "returns", "sides"),
    [
        ("abcd", SIGNS * [1, -1, 1, -1], ["ac", "bd"]),
        ("abcd", SIGNS * [1, 1, -1, -1] + 0.3 * NOISE + 5 * NOISE[::-1, :1], ["ab", "cd"]),
        ("abcd", np.abs(SIGNS) * [1, 1, 1, -3], ["abc"]),  # The same side always wins.
        ("abcd", 2 * WINNERS - 1, []),
        ("abcd", WINNERS - 20 * np.abs(NOISE[:, :1]), []),  # All pay for the time.
        (["p0", "p1", "p2", "p3"], NOISE, []),
        (["red_0", "red_1", "blue_0", "blue_1"], NOISE, [["red_0", "red_1"], ["blue_0", "blue_1"]]),
        (["p0", "p1", "p2", "bank"], np.eye(4)[RNG.integers(3, size=200)], []),
    ],
)
def test_sides_follow_from_the_rewards(names, returns, sides):
    assert sides_shown(list(names), returns, returns) == tuple(map(tuple, sides))


def test_a_few_episodes_show_no_sides():
    assert sides_shown(list("abcd"), WINNERS[:5], WINNERS[:5]) is None


@pytest.mark.parametrize(
    ("returns", "kind"),
    [
        (np.zeros((200, 2)), None),
        (SIGNS * [1, -1] * (np.arange(200) < 5)[:, None], "rivals"),
        (WINNERS[:, :2] - 0.1, "rivals"),
        (NOISE[:, :2], None),
        (-np.abs(NOISE[:, :1]) * [1, 1], None),  # Rivals too may share a cost for each step.
        (WINNERS[:, :1] * [1, 1], "team"),
    ],
)
def test_a_kind_is_shown_only_beyond_doubt(returns, kind):
    assert kind_shown(returns) == kind


def test_sides_are_found_before_a_run_or_given():
    assert resolve(None, Doubles, {}).config.game.sides == (("north", "south"), ("east", "west"))
    with pytest.raises(raybow.UsageError, match=r"game.sides must name.*north, east"):
        resolve(None, Doubles, {"game.sides": [["north", "suoth"]]})
