import itertools
import json
import math

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from raybow.learner.loop import Loop


@pytest.fixture(params=["eager", "graph"])
def sess(request):
    if request.param == "eager":
        yield None
        return
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        yield session


def new_step(sess, value=0):
    step = tf.Variable(value, trainable=False)
    if sess:
        sess.run(step.initializer)
    return step


def read(sess, variable):
    return sess.run(variable) if sess else variable.numpy()


def add(loop, sess, name, iteration, **settings):
    """Adds a phase that does `iteration`, in the spelling of either mode."""
    loop.add_phase(name, *(iteration() if sess else [iteration]), **settings)


def test_phases_take_turns_with_their_own_feed(sess):
    loop = Loop(None)
    fed = tf.compat.v1.placeholder(tf.float32, []) if sess else "score"
    outputs = (True, fed, "") if sess else (lambda score: (True, score, ""),)
    for score, steps in ((1, 1), (2, 3), (3, 2)):
        loop.add_phase(f"p{score}", *outputs, steps=steps, report_every=1, feed={fed: score})
    assert list(loop.run(sess, None, 15)) == [1, 2, 2, 2, 3, 3, 1, 2, 2, 2, 3, 3, 1, 2, 2]


def test_a_clock_runs_on_across_turns(sess):
    loop = Loop(None)
    loop.add_phase("a", True, 1, "", steps=1, report_every=2)
    loop.add_phase("skipped", True, 9, "", steps=0, report_every=1)
    loop.add_phase("b", True, 2, "", steps=2, report_every=5)
    assert list(loop.run(sess, None, 17)) == [1, 2, 1, 2, 1]


def test_only_finished_scores_count_and_they_see_the_old_step(sess):
    step = new_step(sess)
    loop = Loop(None, step)
    add(loop, sess, "a", lambda: (tf.equal(step % 2, 1), step, ""), steps=1, report_every=3)
    assert [(mean, read(sess, step)) for mean in loop.run(sess, None, 9)] == [(1, 3), (4, 6), (7, 9)]


def test_a_batch_advances_by_its_length(sess):
    step = new_step(sess)
    loop = Loop(None, step)

    def iteration():
        return tf.equal([step % 3, step % 4], 0), [step, step**2], ""

    add(loop, sess, "a", iteration, steps=1, report_every=8)
    assert list(loop.run(sess, None, 8)) == [5.5]
    assert read(sess, step) == 8


def test_an_overshoot_skips_no_phase_and_no_scores_give_nan(sess):
    loop = Loop(None)
    loop.add_phase("train", True, [1, 2, 3], "", steps=4, report_every=5)
    loop.add_phase("eval", False, 0, "", steps=1, report_every=1)
    means = list(itertools.islice(loop.run(sess, None, 0), 4))
    np.testing.assert_array_equal(means, [2, math.nan, 2, math.nan])
    assert loop.step == 14


def test_flags(sess):
    flags = [tf.compat.v1.placeholder(tf.bool, []) if sess else tf.Variable(False) for _ in range(3)]
    loop, seen = Loop(None, None, *flags), []

    def record(*values):
        seen.append("".join(letter if on else "-" for letter, on in zip("LRN", values, strict=True)))
        return np.float32(0)

    def iteration():
        score = tf.reshape(tf.numpy_function(record, flags, tf.float32), []) if sess else record(*flags)
        return True, score, ""

    add(loop, sess, "a", iteration, steps=4, log_every=2, report_every=3)
    assert len(list(loop.run(sess, None, 6))) == 2
    assert seen == ["--N", "L--", "-R-", "L--", "--N", "LR-"]


def test_a_step_set_from_outside_resumes_the_schedule(sess):
    loop = Loop(None, new_step(sess, 8))
    loop.add_phase("a", True, 1, "", steps=1, report_every=2)
    loop.add_phase("b", True, 2, "", steps=2, report_every=5)
    assert list(loop.run(sess, None, 17)) == [1, 2, 1]


def test_summaries_reach_tensorboard_before_the_yield(sess, tmp_path):
    summary = tf.compat.v1.Summary()
    summary.value.add(tag="loss", simple_value=0.5)
    loop = Loop(tmp_path)
    loop.add_phase("quiet", True, 0, "", steps=1)
    loop.add_phase("train", True, 0, summary.SerializeToString(), steps=2, report_every=2)
    next(loop.run(sess, None))
    events = EventAccumulator(str(tmp_path / "train")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == [(2, 0.5), (3, 0.5)]
    assert not (tmp_path / "quiet").exists()


def test_a_callable_may_give_its_summary_as_a_dict(tmp_path):
    loop = Loop(tmp_path)
    loop.add_phase("train", lambda: (True, 0, {"loss": 2}), steps=1, report_every=1)
    next(loop.run(None, None))
    assert EventAccumulator(str(tmp_path / "train")).Reload().Scalars("loss")[0].value == 2


def test_the_saver_sees_the_state_after_the_iteration(sess):
    loop, saved = Loop(None), []

    class Saver:
        def save(self, session, path, step):
            saved.append((session, path, step, loop.state()["step"]))

    loop.add_phase("a", True, [0, 0], "ignored without a logdir", steps=2, checkpoint_every=3)
    assert list(loop.run(sess, Saver(), 8)) == []
    assert saved == [(sess, None, 4, 4), (sess, None, 6, 6)]


@pytest.mark.parametrize("kind", ["saver", "checkpoint", "manager"])
def test_tensorflows_savers_store_the_step(sess, tmp_path, kind):
    step = new_step(sess)
    loop = Loop(tmp_path, step)
    loop.add_phase("a", True, 0, "", steps=1, checkpoint_every=2)
    checkpoint = tf.train.Checkpoint(step=step)
    if kind == "saver":
        saver, key = tf.compat.v1.train.Saver({"step": step}), "step"
    else:
        saver = checkpoint if kind == "checkpoint" else tf.train.CheckpointManager(checkpoint, tmp_path, 1)
        key = "step/.ATTRIBUTES/VARIABLE_VALUE"
    list(loop.run(sess, saver, 5))
    assert tf.train.load_variable(str(tmp_path), key) == 4


def two_phases(train_steps=6):
    loop = Loop(None)
    loop.add_phase("train", lambda: (True, loop.step + np.arange(2), None), steps=train_steps, report_every=4)
    loop.add_phase("eval", lambda: (True, -loop.step, None), steps=1, report_every=2)
    return loop


@pytest.mark.parametrize("reports", range(8))
def test_a_restored_loop_carries_on_exactly(reports):
    first, second = two_phases(), two_phases()
    before = [next(first.run(None, None)) for _ in range(reports)]
    second.restore(json.loads(json.dumps(first.state())))
    assert before + list(second.run(None, None, 50)) == list(two_phases().run(None, None, 50))


def test_restore_into_shorter_turns_passes_the_turn_on():
    first, second = two_phases(), two_phases(train_steps=2)
    next(first.run(None, None))
    second.restore(first.state())
    list(second.run(None, None, 5))
    assert {name: p["clock"] for name, p in second.state()["phases"].items()} == {"train": 4, "eval": 1}


def test_restore_sets_the_step_variable(sess):
    steps = new_step(sess), new_step(sess)
    first, second = (Loop(None, step) for step in steps)
    for loop in (first, second):
        loop.add_phase("a", True, 0, "", steps=1)
    list(first.run(sess, None, 3))
    second.restore(first.state(), sess)
    assert read(sess, steps[1]) == 3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda loop: loop.add_phase("train", True, 0, "", 1), "already has"),
        (lambda loop: loop.add_phase("a", True, 0, ""), "needs steps"),
        (lambda loop: loop.add_phase("a", True, steps=1), "needs a score"),
        (lambda loop: loop.add_phase("a", True, 0, "", 1, log_every=-1), "negative period"),
        (lambda loop: loop.add_phase("a", print, 0, steps=1), "no score or summary"),
        (lambda loop: loop.restore(Loop(None).state()), "state is of the phases"),
        (lambda loop: next(loop.run(object(), None)), "takes None"),
        (lambda loop: next(Loop(None).run(None, None)), "no phase"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(two_phases())


def test_done_must_fit_the_score(sess):
    loop = Loop(None)
    loop.add_phase("a", [True, True], [1, 2, 3], "", steps=1)
    with pytest.raises(ValueError, match="Phase 'a' must give"):
        next(loop.run(sess, None))
