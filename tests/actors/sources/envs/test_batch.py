import itertools
import threading
import time

import dm_env
import numpy as np
import pytest
from dm_env import StepType, specs

from raybow.actors.sources.envs.batch import EnvList
from raybow.actors.sources.envs.builder import Builder
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.reading import read_spec
from raybow.common.errors import RunError, UsageError
from raybow.common.specs.env_spec import MASK
from toolbox import probe

FIRST, MID, LAST = StepType


class Clock(dm_env.Environment):
    """Shows its time in one array that it changes in place. `twist` may change or refuse each step."""

    def __init__(self, seed, length=3, twist=None):
        self.seed, self.length, self.twist = seed, length, twist
        self.time = np.zeros(2, np.float32)
        self.closes = 0

    def reset(self):
        self.time[:] = 0
        return dm_env.restart(self.observe())

    def step(self, action):
        assert self.time[0] < self.length, "stepped past its end"
        self.time += 1
        step = (dm_env.termination if self.time[0] == self.length else dm_env.transition)(2.0, self.observe())
        return (self.twist and self.twist(self, step)) or step

    def observe(self):
        return {"time": self.time, "seed": self.seed, MASK: np.array([1, 0])}

    def observation_spec(self):
        return {
            "time": specs.Array((2,), np.float32),
            "seed": specs.Array((), int),
            MASK: specs.Array((2,), int),
        }

    def action_spec(self):
        return specs.DiscreteArray(2)

    def close(self):
        self.closes += 1


def make_batch(source, seeds, concurrent=None, **builder):
    return EnvList(Builder(source.make, seeds, **builder), read_spec(Clock(0)), concurrent)


def clocks(size=2, concurrent=False, **kwargs):
    """A batch after its reset, and all the environments that it ever makes."""
    made = []

    def make(seed):
        made.append(env := Clock(seed, **kwargs))
        return env

    batch = make_batch(EnvMaker(make), range(size), concurrent)
    batch.reset()
    return batch, made


def play(batch, steps):
    return [batch.step(np.zeros(batch.size, int)) for _ in range(steps)]


def showing(**entries):
    return lambda step: step._replace(observation={**step.observation, **entries})


def test_episodes_follow_each_other_and_steps_own_their_arrays():
    steps = play(clocks()[0], 5)
    assert [s.step_type[1] for s in steps] == [MID, MID, LAST, FIRST, MID]
    assert [s.observation["time"][1, 0] for s in steps] == [1, 2, 3, 0, 1]
    assert [s.reward[1] for s in steps] == [2, 2, 2, 0, 2]
    assert [s.discount[1] for s in steps] == [1, 1, 0, 1, 1]
    assert [a.dtype for a in (*steps[0][:3], steps[0].observation[MASK])] == [
        np.int8,
        np.float32,
        np.float32,
        bool,
    ]


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (None, None, [(0, 1), (0, 0)]),
        (np.array([[3]]), np.float32(0.5), [(3, 0.5)] * 2),
        (True, 1, [(1, 1)] * 2),
    ],
)
def test_rewards_and_discounts_as_environments_give_them(reward, discount, expected):
    batch, _ = clocks(length=2, twist=lambda _, step: step._replace(reward=reward, discount=discount))
    assert [(s.reward[0], s.discount[0]) for s in play(batch, 2)] == expected


def test_inactive_rows_stand_still():
    batch, made = clocks()
    batch.step(np.zeros(2, int), active=np.array([False, True]))
    assert [env.time[0] for env in made] == [0, 1]
    assert batch.take_faults() == []


def test_an_environment_may_change_its_action():
    seen = []

    class Vandal(Clock):
        def action_spec(self):
            return specs.BoundedArray((1,), int, 4, 5)

        def step(self, action):
            seen.append(action.item())
            action += 10
            return super().step(action)

    play(EnvList(Builder(EnvMaker(Vandal).make, [0, 1]), read_spec(Vandal(0))), 3)
    assert seen == [4, 4, 4, 4]


def test_the_final_mask_may_be_empty():
    batch, _ = clocks(length=1, twist=lambda _, step: showing(action_mask=[0, 0])(step))
    assert play(batch, 1)[0].step_type.tolist() == [LAST, LAST]
    assert batch.take_faults() == []


@pytest.mark.parametrize("concurrent", [False, True])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda step: 1 / 0, "test_batch.py"),
        (showing(time=np.array([0, np.nan], np.float32)), "'time' holds NaN"),
        (showing(time=[1e300, 0.0]), "'time' holds an infinite"),
        (showing(seed=float("nan")), "'seed' holds NaN"),
        (showing(time=np.zeros(1, np.float32)), "'time' has shape (1,)"),
        (showing(time=None), "'time' is no array"),
        (showing(action_mask=[0, 0]), "allows no action"),
        (lambda step: step._replace(observation={}), "no entry"),
        (lambda step: step._replace(reward=np.nan, step_type=LAST), "reward is NaN"),
        (lambda step: step._replace(reward=-1e300), "infinite"),
        (lambda step: step._replace(reward=[1, 2]), "one number"),
        (lambda step: step._replace(discount=1.5), "discount is 1.5"),
        (lambda step: step._replace(discount=np.nan), "discount is nan"),
        (lambda step: step._replace(step_type=FIRST), "within an episode"),
        (tuple, "must return a dm_env.TimeStep"),
    ],
)
def test_a_fault_rebuilds_one_environment_and_is_no_ending(spoil, message, concurrent):
    batch, made = clocks(concurrent=concurrent, twist=lambda env, step: env.seed == 1 and spoil(step))
    broken, after = play(batch, 2)
    assert broken.step_type.tolist() == [MID, FIRST]
    assert (broken.reward.tolist(), broken.discount.tolist()) == ([2, 0], [1, 1])
    assert broken.observation["time"].tolist() == [[1, 1], [0, 0]]
    assert after.step_type.tolist() == [MID, MID]
    (fault,) = batch.take_faults()
    assert message in fault
    assert batch.take_faults() == []
    assert made[2].seed not in (0, 1)
    assert {env.seed: env.closes for env in made} == {0: 0, 1: 1, made[2].seed: 0}
    batch.close()


@pytest.mark.parametrize("failing_step", [1, 80, 100])
def test_a_simulator_that_never_finishes_stops_the_run_with_its_first_error(failing_step):
    count = itertools.count()

    def twist(env, step):
        if env.time[0] == failing_step:
            raise ValueError(f"error number {next(count)}.")

    batch, _ = clocks(length=100, twist=twist)
    with pytest.raises(RunError, match=r"ValueError: error number 0\."):
        play(batch, 10 * failing_step)


def test_a_simulator_that_always_pays_nan_stops_the_run():
    batch, _ = clocks(length=1, twist=lambda _, step: step._replace(reward=np.nan))
    with pytest.raises(RunError, match="reward is NaN"):
        play(batch, 10)


def test_a_reset_that_always_fails_stops_the_run():
    class Stuck(Clock):
        def reset(self):
            raise OSError("stuck")

    with pytest.raises(RunError, match="OSError: stuck"):
        make_batch(EnvMaker(Stuck), [0]).reset()


@pytest.mark.parametrize(("length", "period"), [(3, 7), (10**6, 1001)])
def test_a_simulator_that_fails_now_and_then_goes_on(length, period):
    count = itertools.count(1)
    batch, _ = clocks(size=1, length=length, twist=lambda _, step: next(count) % period == 0 and 1 / 0)
    for _ in range(22 * period + 100):
        play(batch, 1)
    assert len(batch.take_faults()) > 20


def outage(failed_builds):
    """Makes an environment that fails at its first step, then fails that many times to make another."""
    builds = itertools.count()

    def make(seed):
        if 0 < next(builds) <= failed_builds:
            raise ConnectionError("server is down")
        return Clock(seed, twist=lambda env, _: env.seed == 0 and 1 / 0)

    return make


def test_rebuilding_waits_out_an_outage_and_its_length_changes_nothing():
    def after(failed_builds):
        steps = play(make_batch(EnvMaker(outage(failed_builds)), [0]), 3)
        return [(s.step_type.item(), s.observation["seed"].item()) for s in steps]

    assert [step_type for step_type, _ in after(2)] == [FIRST, FIRST, MID]
    assert after(1) == after(0)


def test_rebuilding_gives_up_with_both_errors():
    batch = make_batch(EnvMaker(outage(10**6)), [0], rebuild_seconds=0.1)
    with pytest.raises(RunError, match=r"(?s)in 0.1 s.*ZeroDivisionError.*server is down"):
        play(batch, 2)
    batch.close()


def test_a_simulator_that_allows_one_instance_says_what_to_set():
    made = []

    def make(seed):
        assert not made, "one licence only"
        made.append(Clock(seed))
        return made[0]

    with pytest.raises(UsageError, match=r"(?s)one licence only.*actors.envs_per_actor"):
        make_batch(EnvMaker(make), [0, 1])
    assert made[0].closes == 1


def test_specs_that_depend_on_the_seed_are_refused():
    class Moody(Clock):
        def action_spec(self):
            return specs.BoundedArray((), int, self.seed, self.seed + 1)

    with pytest.raises(UsageError, match="different specs"):
        make_batch(EnvMaker(Moody), [0, 1])


@pytest.mark.parametrize("concurrent", [False, True])
def test_close_reaches_every_environment_once(concurrent, caplog):
    batch, made = clocks(size=3, concurrent=concurrent)
    made[0].close = lambda: 1 / 0
    batch.close()
    batch.close()
    assert [env.closes for env in made[1:]] == [1, 1]
    assert "ZeroDivisionError" in caplog.text


def test_probe_closes_its_environment():
    env = Clock(0)
    assert probe(EnvMaker(lambda: env)).masked
    assert env.closes == 1


def test_concurrent_environments_are_built_and_stepped_at_once():
    barrier = threading.Barrier(4, timeout=30)

    def make(seed):
        barrier.wait()
        return Clock(seed, twist=lambda _, step: (barrier.wait(), step)[1])

    batch = make_batch(EnvMaker(make), range(4), concurrent=True)
    assert play(batch, 2)[1].step_type.tolist() == [MID] * 4
    batch.close()


def test_environments_that_wait_move_to_threads():
    batch, made = clocks(size=16, concurrent=None, length=100, twist=lambda *_: time.sleep(0.02))
    play(batch, 8)
    barrier = threading.Barrier(16, timeout=30)
    for env in made:
        env.twist = lambda _, step: (barrier.wait(), step)[1]
    assert play(batch, 1)[0].step_type.tolist() == [MID] * 16
    batch.close()


def test_quick_environments_stay_on_the_callers_thread():
    threads = set()
    batch, _ = clocks(size=16, concurrent=None, twist=lambda *_: threads.add(threading.get_ident()))
    play(batch, 20)
    assert threads == {threading.get_ident()}


def test_threads_change_no_result_even_with_faults():
    def history(concurrent):
        def twist(env, step):
            return (env.seed + int(env.time[0])) % 7 == 0 and step._replace(reward=np.nan)

        batch, _ = clocks(size=8, concurrent=concurrent, twist=twist)
        steps = play(batch, 20)
        batch.close()
        return [[a.tolist() for a in (*s[:3], *s.observation.values())] for s in steps], batch.take_faults()

    steps, faults = history(False)
    assert faults
    assert history(True) == (steps, faults)
