from types import SimpleNamespace

import numpy as np
import pytest

from raybow.actors.evaluation.departures import Watched
from raybow.actors.sources.protocol import Moves
from raybow.common.specs.env_spec import Entry
from toolbox import SPEC

ENTRIES = (
    Entry(path=("level",), shape=(2,), dtype="float32"),
    Entry(path=("shift",), shape=(), dtype="int32", words=("day", "late", "night")),
)


def summary(own):
    def policy(choose):
        return SimpleNamespace(act=lambda turns, _: Moves.plain(choose(turns.steps.observation)))

    rng = np.random.default_rng(0)
    watched = Watched(
        policy(lambda _: np.zeros(500)), policy(own), SPEC.model_copy(update={"entries": ENTRIES})
    )
    for _ in range(60):
        seen = {"level": rng.integers(10, size=(500, 2)), "shift": rng.integers(3, size=500)}
        watched.act(SimpleNamespace(asked=np.ones(500, bool), steps=SimpleNamespace(observation=seen)), None)
    return watched.summary()


def test_the_tree_names_where_the_policy_departs():
    found = summary(lambda seen: (seen["level"][:, 1] > 4) & (seen["shift"] == 1))
    assert found["share"] == pytest.approx(1 / 6, abs=0.01) and found["faithfulness"] == 1
    leaf = found["leaves"][0]
    assert (set(leaf["where"]), leaf["departs"], leaf["usually"]) == (
        {"level[1] > 4", "shift is late"},
        1,
        "1 instead of 0",
    )


def test_departures_that_no_column_explains_get_no_better_than_a_guess():
    rng = np.random.default_rng(1)
    found = summary(lambda _: rng.random(500) < 0.3)
    assert found["faithfulness"] == pytest.approx(found["by_guessing"]) and found["by_guessing"] < 0.72
