"""The rows and warnings that are made of the workers' reports."""

from raybow.actors.protocol import ActReport
from raybow.learner.protocol import LearnReport
from raybow.runtime.status.metrics import Counters, MetricsRecorder
from simulation import World
from toolbox import config


def recorder(counters=None, **settings):
    world = World(config(learner__report_period_updates=64, **settings))
    arguments = world.config, world, counters or Counters(), world.clock, world.told.append, world.rows.append
    return MetricsRecorder(*arguments, inline=False), world


def learned(**metrics):
    return LearnReport(32, 0, 1.0, metrics, None, None)


def test_a_row_has_the_rates_of_its_own_period_and_a_resumed_clock_goes_on():
    metrics, world = recorder(Counters(seconds=100, env_steps=9_000))
    world.clock.time = 50  # The start does not count.
    metrics.start_measuring()
    metrics.acted(ActReport(30, 1, {0: 30}, [1.0, 2.0], [], (0, 10), 2.0, 0.0), actors=2, learners_updates=50)
    metrics.acted(ActReport(10, 1, {0: 10}, [6.0], [], (0, 50), 0.0, 0.0), actors=2, learners_updates=50)
    world.clock.time = 54
    metrics.learned(learned(loss=3.0))
    metrics.learned(learned(loss=2.0))
    (row,) = world.rows
    expected = {"seconds": 154, "env_steps": 9_040, "steps_per_second": 10, "updates_per_second": 16}
    expected |= {"train_return": 3, "weights_lag_updates": 30, "loss": 2}
    expected |= {"actor_wait_share": 0.75, "learner_wait_share": 0.5}
    assert {key: row[key] for key in expected} == expected


def test_many_faults_are_all_counted_and_three_are_told():
    metrics, world = recorder()
    metrics.faulted("actor 0", ["tripped"] * 5)
    assert (metrics.counters.env_faults, len(world.told)) == (5, 3)
    assert "run.log" in world.told[-1]


def test_only_fixed_bounds_that_clip_get_a_warning_and_only_one():
    for settings, share, warnings in [
        ({"agent__v_max": 1.0}, 0.2, 1),
        ({"agent__v_max": 1.0}, 0.01, 0),
        ({}, 0.2, 0),
    ]:
        metrics, world = recorder(**settings)
        for _ in range(4):
            metrics.learned(learned(clipped_share=share))
        assert [message.startswith("Warning: 20%") for message in world.told] == [True] * warnings
