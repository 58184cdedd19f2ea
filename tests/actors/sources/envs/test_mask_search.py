"""Legal actions in the forms that simulators have, when they do not check the action themselves."""

import contextlib

import gymnasium
import numpy as np
import pytest
from game_envs import Turns
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import FilterObservation, FlattenObservation, TimeLimit

import raybow
from raybow.actors.sources.envs.check import check
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.make import make_batch
from raybow.common.specs.env_spec import MASK
from raybow.settings.environment import fitted, surveyed
from raybow.settings.resolve import resolve
from toolbox import SMALL, batch_of


def nested(name, leaf, container=dict):
    for key in reversed(name.split(".")):
        leaf = container({key: leaf})
    return leaf


class Trusting(gymnasium.Env):
    """Two of four actions are legal. An illegal one pays more, so nothing but the mask holds it back."""

    action_space = spaces.Discrete(4)

    def __init__(self, name="mask", shown=lambda legal: legal, in_info=False, size=4):
        self.name, self.shown, self.in_info = name, shown, in_info
        entry = {} if in_info else nested(name, spaces.Box(-9, 9, (size,)), spaces.Dict).spaces
        self.observation_space = spaces.Dict({"time": spaces.Discrete(6), **entry})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        self.time, reward = self.time + 1, 1.0 - self.legal[action]
        observation, info = self.show()
        return observation, reward, self.time == 5, False, info

    def show(self):
        self.legal = self.np_random.permutation(np.float32([1, 1, 0, 0]))
        entry = nested(self.name, self.shown(self.legal))
        return ({"time": self.time}, entry) if self.in_info else ({"time": self.time} | entry, {})


class TrustingGame(Turns):
    """The same for two seats, of which the second may have a fifth action that is never legal."""

    def __init__(self, name="mask", extra=0):
        self.name, self.extra = name, extra

    def observation_space(self, agent):
        return nested(self.name, spaces.MultiBinary(int(self.action_space(agent).n)), spaces.Dict)

    def action_space(self, agent):
        return spaces.Discrete(4 + self.extra * (agent == "second"))

    def start(self):
        self.time, self.legal = 0, self.rng.permutation(np.int8([1, 1, 0, 0, 0])[:4])

    def look(self, seat):
        return nested(self.name, np.pad(self.legal, (0, self.extra * seat)))

    def move(self, seat, action):
        reward = float(action > 3 or not self.legal[action])
        self.time, self.legal = self.time + 1, self.rng.permutation(self.legal)
        return (reward, reward), None if self.time == 4 else 1 - seat


@pytest.fixture(autouse=True)
def short_survey(monkeypatch):
    monkeypatch.setattr("raybow.actors.sources.envs.survey._GAME_TURNS", 100)


def illegal_actions(plan):
    rng, masks, paid = np.random.default_rng(0), plan.spec.mask_format(), 0
    with contextlib.closing(make_batch(plan.maker, plan.spec, [1, 2])) as envs:
        steps = envs.reset()
        for _ in range(30):
            steps = envs.step(masks.random(rng, steps.legal(masks)))
            paid += steps.reward.sum()
        assert envs.take_faults() == []
    return paid


def vector(make):
    return lambda: SyncVectorEnv([make] * 2)


@pytest.mark.parametrize(
    ("env", "name"),
    [
        *((Trusting, name) for name in ("mask", "legal_actions", "avail_actions", "ActionMask", "me.masks")),
        (lambda name: Trusting(name, in_info=True), "valid_actions"),
        (lambda name: vector(lambda: Trusting(name))(), "legal_moves"),
        (lambda name: vector(lambda: Trusting(name, in_info=True))(), "mask"),
        (TrustingGame, "mask"),
        (lambda name: TrustingGame(name, extra=1), "me.legal_moves"),
    ],
)
def test_a_mask_with_a_clear_name_is_obeyed_and_the_user_is_told(env, name):
    plan = resolve(None, env, {"env.kwargs.name": name})
    assert illegal_actions(plan) == 0
    assert f"{name!r} is taken for the action mask" in " ".join(plan.notes)


@pytest.mark.parametrize(
    "env",
    [
        lambda: Trusting("available"),
        lambda: Trusting("node_mask"),
        lambda: Trusting("invalid_actions", lambda legal: 1 - legal),
        lambda: Trusting("mask", lambda legal: 9 * legal - 9),
        lambda: Trusting("mask", np.zeros_like),
        lambda: Trusting("legal_actions", np.flatnonzero, size=2),
        lambda: Trusting("legal_actions", lambda legal: np.flatnonzero(legal).tolist(), in_info=True),
    ],
)
def test_where_it_is_unclear_the_user_has_to_say(env):
    with pytest.raises(raybow.UsageError, match=r"env\.mask=none"):
        resolve(None, env, {})
    assert "env.mask=none" in check(EnvMaker(env), steps=20).faults[0]
    assert not resolve(None, env, {"env.mask": "none"}).spec.masked


@pytest.mark.parametrize("env", [lambda: Trusting("open"), lambda: TrustingGame("open")])
def test_an_entry_that_merely_fits_is_a_mask_only_if_it_is_named(env):
    plan = resolve(None, env, {})
    assert illegal_actions(plan) > 0 and "set env.mask=open" in " ".join(plan.notes)
    assert illegal_actions(resolve(None, env, {"env.mask": "open"})) == 0
    with pytest.raises(raybow.UsageError, match=r"env\.mask is 'opn'"):
        resolve(None, env, {"env.mask": "opn"})


def test_an_entry_that_cannot_be_a_mask_is_a_plain_input():
    for env in (lambda: Trusting("mask", lambda x: x[:3], size=3), lambda: Trusting("mask", np.cumsum)):
        plan = resolve(None, env, {})
        assert not plan.spec.masked and "mask" not in " ".join(plan.notes + plan.warnings)
    plan = resolve(None, lambda: Trusting(MASK), {"env.mask": "none"})
    assert illegal_actions(plan) > 0 and [entry.path for entry in plan.spec.inputs] == [(MASK,), ("time",)]


def test_a_run_that_started_without_the_mask_keeps_its_spec():
    before, plan = resolve(None, Trusting, {"env.ignore": MASK}), resolve(None, Trusting, {})
    _, found = surveyed(plan.maker, plan.config, before.spec, in_pairs=False, apart=False)
    fitted(before.spec, found.spec, "the run")
    assert (found.spec.masked, found.ignored_mask) == (False, True)


def test_a_stored_policy_finds_its_mask_by_name(tmp_path):
    raybow.train(env=Trusting, steps=200, out=tmp_path, inline=True, overrides=SMALL)
    assert raybow.evaluate(tmp_path, env=Trusting, episodes=4).returns == [0] * 4
    policy = raybow.load_policy(tmp_path)
    assert [policy.act({"time": 0, "mask": legal}) for legal in np.eye(4)] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("env", "wrapper"),
    [
        (lambda: TimeLimit(FlattenObservation(TimeLimit(Trusting(MASK), 9)), 9), "FlattenObservation"),
        (lambda: FilterObservation(Trusting("legal_actions"), ["time"]), "FilterObservation"),
        (vector(lambda: FlattenObservation(Trusting(MASK))), "FlattenObservation"),
        (lambda: gymnasium.wrappers.vector.FlattenObservation(vector(Trusting)()), "FlattenObservation"),
    ],
)
def test_a_wrapper_that_hides_the_mask_is_named(env, wrapper):
    with pytest.raises(raybow.UsageError, match=f"wrapper {wrapper} hides"):
        resolve(None, env, {})
    assert f"wrapper {wrapper} hides" in check(EnvMaker(env), steps=5).faults[0]


def test_a_wrapper_may_flatten_a_mask_that_a_method_gives_too():
    class Both(Trusting):
        def action_masks(self):
            return self.legal

    assert illegal_actions(resolve(None, lambda: FlattenObservation(Both(MASK)), {})) == 0


class Shrinking(Trusting):
    def __init__(self, after=0, in_place=False):
        super().__init__("other", np.cumsum)
        self.action_space, self.after, self.in_place = spaces.Discrete(4), after, in_place

    def step(self, action):
        self.after -= 1
        if self.after < 0 and self.in_place:
            self.action_space.n = np.int64(2)
        elif self.after < 0:
            self.action_space = spaces.Discrete(2)
        return super().step(action)


class ShrinkingGame(TrustingGame):
    def observation_space(self, agent):
        return spaces.Dict(other=spaces.MultiBinary(4))

    def action_space(self, agent):
        return spaces.Discrete(4 - getattr(self, "time", 0) // 2)


@pytest.mark.parametrize(
    "env",
    [
        lambda: TimeLimit(Shrinking(), 9),
        lambda: Shrinking(in_place=True),
        vector(Shrinking),
        lambda: ShrinkingGame("other"),
    ],
)
def test_a_simulator_that_changes_its_action_space_is_refused(env):
    with pytest.raises(raybow.UsageError, match="changed its action_space"):
        resolve(None, env, {})
    assert "changed its action_space" in check(EnvMaker(env), steps=5).faults[0]


def test_a_change_that_comes_after_the_survey_stops_the_run():
    envs = batch_of(EnvMaker(lambda: Shrinking(after=120)), [0])
    with pytest.raises(raybow.RunError, match="changed its action_space"):
        for _ in range(300):
            envs.step(np.zeros(1, int))
