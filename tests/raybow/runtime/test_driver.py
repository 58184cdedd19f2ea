"""The course of a run and its supervision, on the virtual clock."""

import sys

import pytest

from raybow.common.errors import RunError, UsageError
from raybow.runtime.backend import BackendLost
from simulation import World
from toolbox import config

FOR_EVER = 10**9


def world(*, cluster=False, **settings):
    return World(config(**{"steps": 5_000} | settings), cluster=cluster)


def when_called(world, method, harm, times=1):
    """Harms the first workers that get this call, and notes the time."""
    moments = []

    def on_call(process, name, args):
        if name == method and len(moments) < times and harm(process) is not False:
            moments.append(world.clock.time)

    world.on_call = on_call
    return moments


def hang(process):
    process.hung = True


def test_stop_seconds_leaves_out_the_start_and_covers_the_last_evaluation_and_figure():
    run = world(steps=FOR_EVER, stop__seconds=16.0)
    run.seconds["start"] = 20
    orders = when_called(run, "act", lambda _: None, times=FOR_EVER)
    assert run.run()
    assert orders[0] > 10
    assert orders[-1] - orders[0] == pytest.approx(13, abs=0.3)
    assert run.process("evaluator").terms.seconds == pytest.approx(0.4 * 3, abs=0.1)
    assert run.driver.status()["final"]
    assert (run.rows[-1]["phase"], run.rows[-1]["policy_updates"]) == ("eval", run.counters.updates)
    assert run.checkpointer.stored[-1]["run"]["counters"]["env_steps"] == run.env_steps


def test_the_target_ends_the_run_at_the_first_evaluation_that_reaches_it():
    run = world(steps=FOR_EVER, stop__return=400.0)  # A simulated policy scores its updates.
    assert run.run()
    assert [row["eval_return"] for row in run.rows if row["phase"] == "eval"] == [160, 320, 480]


def test_a_signal_waits_for_the_orders_and_stores_all_that_was_played():
    run = world(steps=FOR_EVER, actors__count=3)
    run.clock.after(3, lambda: setattr(run, "interrupted", True))
    assert not run.run()
    assert run.checkpointer.stored[-1]["run"]["counters"]["env_steps"] == run.env_steps > 0
    assert all(process.closed for process in run.processes if process.id.role in ("actor", "evaluator"))


def test_a_signal_gets_its_checkpoint_before_a_slow_simulator_has_answered():
    run = world(steps=FOR_EVER)

    def crawl():
        run.process("actor").slow_until, run.interrupted = 100, True

    run.clock.after(3, crawl)
    run.run()
    first, last = (stored["run"]["counters"] for stored in run.checkpointer.stored)
    assert first["seconds"] < 20 and last["seconds"] >= 100
    assert last["env_steps"] == run.env_steps


def test_a_learner_that_dies_near_the_end_makes_up_its_updates():
    calm, run = world(), world()
    when_called(run, "learn", lambda learner: run.env_steps == 5_000 and learner.die())
    calm.run(), run.run()
    assert run.counters.restarts == 1
    assert run.rows[-1]["policy_updates"] >= 0.9 * calm.rows[-1]["policy_updates"]


@pytest.mark.parametrize(
    ("crowding", "hung", "seconds"),
    [(1, 1, 121), (1, 256, 130), (128, 1, 121)],
    ids=["one on a cluster", "all on a cluster", "one on two cores"],
)
def test_a_start_that_hangs_is_found_in_minutes_among_256_actors(crowding, hung, seconds):
    run = world(steps=FOR_EVER, actors__count=256, replay__capacity=10**6)
    run.crowding, run.seconds["learn"] = crowding, 5
    when_called(run, "start", lambda process: process.id.role == "actor" and hang(process), times=hung)
    run.clock.after(seconds - 2, lambda: early.append(run.counters.restarts))
    run.clock.after(seconds + 2, lambda: setattr(run, "interrupted", True))
    early = []
    run.run()
    assert (early, run.counters.restarts) == ([0], hung)


def test_a_crowd_that_starts_slowly_is_left_alone():
    run = world(actors__count=64)
    run.crowding, run.seconds["start"] = 32, 250
    assert run.run()
    assert run.counters.restarts == 0


def test_a_crash_loop_ends_the_run_with_the_first_failure_and_work_done_breaks_the_row():
    run = world(supervision__max_restarts=2)
    when_called(run, "act", lambda actor: setattr(actor, "error", OSError(f"try {actor.id.incarnation}")), 9)
    with pytest.raises(RunError, match=r"(?s)Actor 0 .* failed:\ntry 0\nIt failed 3 time"):
        run.run()
    assert not run.live

    run = world(steps=30_000, supervision__max_restarts=1)
    when_called(run, "act", lambda actor: actor.done == 25 and actor.die(), times=3)
    assert run.run()
    assert run.counters.restarts == 3


def test_a_diverged_learner_is_not_replaced_or_stored():
    run = world()
    when_called(run, "learn", lambda learner: setattr(learner, "error", RunError("diverged")))
    with pytest.raises(RunError, match="diverged"):
        run.run()
    assert (run.counters.restarts, run.checkpointer.stored) == (0, [])


def test_a_stall_says_who_waits_and_names_few_of_many():
    run = world(actors__count=9, supervision__stall_seconds=30.0, supervision__hang_seconds=1e3)
    when_called(run, "act", hang, times=9)
    with pytest.raises(
        RunError, match=r"no progress for 30 s.*silent for 30 s; 6 more.*1,000 more transitions"
    ):
        run.run()


def test_a_driver_that_was_suspended_takes_nobody_for_hung():
    run = world(supervision__stall_seconds=100.0)

    def suspend():
        for process in run.processes:
            process.slow_until = run.clock.time + 501
        run.clock.time += 500

    run.clock.after(0.9, suspend)
    assert run.run()
    assert run.counters.restarts == 0


def test_the_death_of_the_backend_replaces_nobody():
    run = world(steps=FOR_EVER)

    def crash():
        run.down = True
        for process in run.processes:
            process.die()

    run.clock.after(2, crash)
    with pytest.raises(BackendLost):
        run.run()
    assert (run.counters.restarts, len(run.processes)) == (0, 4)


def test_a_lack_of_room_is_shown_and_then_refused():
    run = world(cluster=True)
    run.room["replay"] = 0
    with pytest.raises(UsageError, match=r"no room for replay 0: all nodes are full.*cluster\.wait_seconds"):
        run.run()
    assert "waiting for a node with room for replay 0" in run.status["waiting"]
    assert run.clock.time == pytest.approx(15, abs=1)


def test_auto_fills_room_that_comes_late():
    run = world(steps=40_000, actors__count="auto", cluster=True)
    run.room["actor"] = 2
    run.clock.after(2, lambda: run.room.update(actor=3))
    assert run.run()
    assert [process.done > 0 for process in run.processes if process.id.role == "actor"] == [True] * 5


def test_a_node_that_cannot_load_the_code_costs_no_restart():
    run = world(cluster=True, supervision__max_restarts=0)
    when_called(run, "start", lambda process: setattr(process, "error", UsageError("no such module")))
    assert run.run()
    assert (run.counters.restarts, len(run.processes)) == (0, 5)


@pytest.mark.parametrize(("actors", "warnings"), [(2, 0), (3, 1), (9, 1)])
def test_actors_that_the_replay_cannot_keep_busy_get_one_warning(actors, warnings):
    run = world(actors__count=actors, replay__capacity=1_024)
    run.run()
    assert sum("only 2 actor(s) can play at a time" in message for message in run.told) == warnings


def test_an_order_costs_the_driver_no_more_with_a_thousand_actors():
    def lines_per_order(actors):
        run, lines, orders = world(steps=10**9, actors__count=actors, replay__capacity=10**7), 0, 0
        run.seconds |= {"act": 1e-5, "learn": 1e-6, "snapshot": 1e-6}  # No status is due meanwhile.

        def count(frame, event, _):
            nonlocal lines
            lines += 1
            return count if "/raybow/" in frame.f_code.co_filename else None

        def on_call(process, method, args):
            nonlocal orders
            orders += method == "act"
            if method == "act" and orders in (2_000, 2_200):
                sys.settrace(count if orders == 2_000 else tracer)
                run.interrupted = orders > 2_000

        run.on_call, tracer = on_call, sys.gettrace()
        run.run()
        return lines / 200

    assert 100 < lines_per_order(1_000) < 1.2 * lines_per_order(4)


def test_the_status_goes_on_while_a_slow_simulator_holds_up_the_close():
    run = world(steps=FOR_EVER, actors__count=2)
    when_called(run, "start", lambda process: process.id.number == 1 and setattr(process, "slow_until", 90))
    run.clock.after(3.1, lambda: setattr(run, "interrupted", True))
    run.run()
    assert run.process("actor", 1).closed
    assert run.status["seconds"] > 89
    assert "waiting for actor 1 to start" in run.status["waiting"]
