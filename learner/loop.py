"""Runs phases in turn, and keeps the schedule of their reports, logs and checkpoints."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

if TYPE_CHECKING:  # At run time, `tensorflow.compat.v1` would import a tenth of TensorFlow for this name.
    from tensorflow.compat.v1 import Session

_PHASE_STATE = ("clock", "score_sum", "score_count", "batch")


@dataclasses.dataclass
class _Phase:
    name: str
    outputs: Any  # The (done, score, summary) of an iteration, or a callable that returns them.
    feed: Mapping[Any, Any]
    steps: int
    report_every: int | None
    log_every: int | None
    checkpoint_every: int | None
    batch: int  # The length that the next score is expected to have.
    clock: int = 0
    score_sum: float = 0.0
    score_count: int = 0

    def is_due(self, period: int | None) -> bool:
        """Whether a multiple of `period` lies in (clock, clock + batch]."""
        return (self.clock + self.batch) // period > self.clock // period if period else False

    def take_mean(self) -> float:
        mean = self.score_sum / self.score_count if self.score_count else math.nan
        self.score_sum, self.score_count = 0.0, 0
        return mean


class Loop:
    """A schedule of phases that take turns, each for its number of steps.

    The schedule's state is kept here and not in `run`'s generator, so a new `run` carries on where the
    last one stopped.

    Args:
        logdir: gets the checkpoints, and a folder of TensorBoard events for each phase. May be None.
        step: an integer variable that counts the steps of all phases. A graph gets one if it is left out,
            so that its checkpoints hold the step.
        log, report, reset: told before each iteration whether a log is due, whether a report is due, and
            whether it is the first of its turn. Tensors to feed in a graph; variables in eager mode.
    """

    def __init__(
        self,
        logdir: str | os.PathLike[str] | None,
        step: tf.Variable | None = None,
        log: Any = None,
        report: Any = None,
        reset: Any = None,
    ) -> None:
        self._logdir = os.fspath(logdir) if logdir else None
        self._flags = (log, report, reset)
        self._mode = _EagerMode(step) if tf.executing_eagerly() else _GraphMode(step)
        self._phases: list[_Phase] = []
        self._writers: dict[str, _EventWriter] = {}
        self._step = 0
        self._turn = 0  # Index of the phase whose turn it is.
        self._steps_in_turn = 0

    @property
    def step(self) -> int:
        """The steps made by all phases together."""
        return self._step

    def add_phase(
        self,
        name: str,
        done: Any,
        score: Any = None,
        summary: Any = None,
        steps: int | None = None,
        report_every: int | None = None,
        log_every: int | None = None,
        checkpoint_every: int | None = None,
        feed: Mapping[Any, Any] | None = None,
    ) -> None:
        """Appends a phase.

        Args:
            name: unique in the loop.
            done: whether each score counts toward the mean; one flag may stand for a whole batch. In eager
                mode it may be a callable that does one iteration and returns `(done, score, summary)`.
            score: a scalar or a vector. An iteration makes as many steps as it has scores.
            summary: a serialized `Summary` or, from a callable, `{tag: number}`. Empty or None: nothing.
            steps: the length of a turn. Its last iteration may overshoot; that costs no other phase a step.
            report_every, log_every, checkpoint_every: periods on the phase's own clock. None or 0: never.
            feed: the session's feed dict, or the callable's keyword arguments.
        """
        if any(phase.name == name for phase in self._phases):
            raise ValueError(f"The loop already has a phase named {name!r}.")
        if steps is None or steps < 0:
            raise ValueError(f"Phase {name!r} needs steps, the length of its turn, 0 or more: got {steps}.")
        periods = (report_every, log_every, checkpoint_every)
        if any(period is not None and period < 0 for period in periods):
            raise ValueError(f"Phase {name!r} has a negative period among {periods}.")
        if callable(done):
            if score is not None or summary is not None or isinstance(self._mode, _GraphMode):
                raise ValueError(f"Phase {name!r}: a callable needs eager mode, and no score or summary.")
            outputs, batch = done, 1
        elif score is None:
            raise ValueError(f"Phase {name!r} needs a score, or a callable in place of done.")
        else:
            outputs, batch = self._mode.prepare(done, score, summary)
        self._phases.append(_Phase(name, outputs, feed or {}, int(steps), *periods, batch))

    def run(self, sess: Session | None, saver: Any, max_step: int | None = None) -> Iterator[float]:
        """Runs until the step reaches `max_step` (None or 0: for ever), and yields each report's mean score.

        `sess` is None in eager mode. `saver` is None, a `tf.train.Checkpoint` or `CheckpointManager`, or
        anything with the `save(sess, path, step)` of a `tf.compat.v1.train.Saver`.
        """
        if not any(phase.steps for phase in self._phases):
            raise ValueError("The loop has no phase with any steps; call add_phase first.")
        self._check_session(sess)
        step = self._mode.read_step(sess)
        if step is not None and step != self._step:
            self._seek(step)
        while not max_step or self._step < max_step:
            phase = self._current_phase()
            summary = self._iterate(sess, phase)
            mean = phase.take_mean() if phase.is_due(phase.report_every) else None
            checkpoint_due = phase.is_due(phase.checkpoint_every)
            # All state moves on before anything outside can look at it: the saver, or the caller at a yield.
            self._advance(sess, phase)
            if summary:
                self._write_summary(phase, summary)
            if checkpoint_due and saver is not None:
                self._save(sess, saver)
            if mean is not None:
                yield mean

    def state(self) -> dict[str, Any]:
        """The whole schedule, as data for JSON. Exact between iterations: at a yield, or in a saver."""
        return {
            "step": self._step,
            "turn": self._phases[self._turn].name if self._phases else None,
            "steps_in_turn": self._steps_in_turn,
            "phases": {
                phase.name: {field: getattr(phase, field) for field in _PHASE_STATE} for phase in self._phases
            },
        }

    def restore(self, state: Mapping[str, Any], sess: Session | None = None) -> None:
        """Carries on from a `state`. The phases need the same names; steps and periods may differ."""
        names = [phase.name for phase in self._phases]
        if set(names) != set(state["phases"]):
            raise ValueError(f"The state is of the phases {list(state['phases'])}, but the loop has {names}.")
        self._check_session(sess)
        for phase in self._phases:
            for field in _PHASE_STATE:
                setattr(phase, field, state["phases"][phase.name][field])
        self._step, self._steps_in_turn = state["step"], state["steps_in_turn"]
        self._turn = names.index(state["turn"]) if names else 0
        self._mode.write_step(sess, self._step)

    def _check_session(self, sess: Session | None) -> None:
        if (sess is None) != isinstance(self._mode, _EagerMode):
            raise ValueError("A loop built in a graph needs a session, and one built eagerly takes None.")

    def _seek(self, step: int) -> None:
        """Works out the schedule from a step that was set from outside, say by a TensorFlow checkpoint."""
        # A turn lasts a whole number of iterations.
        turns = [-(-phase.steps // max(phase.batch, 1)) * max(phase.batch, 1) for phase in self._phases]
        rounds, left = divmod(step, sum(turns))
        for index, (phase, turn) in enumerate(zip(self._phases, turns, strict=True)):
            phase.clock = rounds * turn + min(max(left, 0), turn)
            phase.take_mean()
            if 0 <= left < turn:
                self._turn, self._steps_in_turn = index, left
            left -= turn
        self._step = step

    def _current_phase(self) -> _Phase:
        """Passes the turn on if it is over."""
        while self._steps_in_turn >= self._phases[self._turn].steps:
            self._turn, self._steps_in_turn = (self._turn + 1) % len(self._phases), 0
        return self._phases[self._turn]

    def _iterate(self, sess: Session | None, phase: _Phase) -> Any:
        """Does one iteration, adds its finished scores to the phase's mean, and returns its summary."""
        due = (phase.is_due(phase.log_every), phase.is_due(phase.report_every), self._steps_in_turn == 0)
        flags = [(flag, value) for flag, value in zip(self._flags, due, strict=True) if flag is not None]
        done, score, summary = self._mode.evaluate(sess, phase, flags)
        done, score = np.asarray(done, bool), np.atleast_1d(np.asarray(score, np.float64))
        if score.ndim > 1 or done.shape not in ((), (1,), score.shape):
            raise ValueError(
                f"Phase {phase.name!r} must give a scalar or vector score, and one done or one for each: "
                f"got the shapes {score.shape} and {done.shape}."
            )
        finished = score[np.broadcast_to(done, score.shape)]
        phase.batch = len(score)
        phase.score_sum += float(finished.sum())
        phase.score_count += len(finished)
        return summary.numpy() if tf.is_tensor(summary) else summary

    def _advance(self, sess: Session | None, phase: _Phase) -> None:
        phase.clock += phase.batch
        self._steps_in_turn += phase.batch
        self._step += phase.batch
        self._mode.write_step(sess, self._step)
        # Now and not at the next iteration, or a restore with longer turns would reopen a finished one.
        self._current_phase()

    def _write_summary(self, phase: _Phase, summary: bytes | Mapping[str, float]) -> None:
        if self._logdir is None:
            return
        if phase.name not in self._writers:
            self._writers[phase.name] = _EventWriter(os.path.join(self._logdir, phase.name))
        self._writers[phase.name].write(summary, self._step)

    def _save(self, sess: Session | None, saver: Any) -> None:
        if isinstance(saver, tf.train.CheckpointManager):
            saver.save(self._step)
            return
        path = None
        if self._logdir is not None:
            tf.io.gfile.makedirs(self._logdir)
            path = os.path.join(self._logdir, "model.ckpt")
        elif isinstance(saver, tf.train.Checkpoint | tf.compat.v1.train.Saver):
            return  # These two have no place of their own to save to.
        if not isinstance(saver, tf.train.Checkpoint):
            saver.save(sess, path, self._step)
            return
        with contextlib.nullcontext() if sess is None else sess.as_default():
            saver.save(path)


class _EagerMode:
    """Iterations are Python calls. Without a step variable or flags, nothing here enters TensorFlow."""

    def __init__(self, step: tf.Variable | None) -> None:
        self._step = step

    def prepare(self, done: Any, score: Any, summary: Any) -> tuple[Any, int]:
        return (done, score, summary), np.asarray(score).size

    def evaluate(self, sess: None, phase: _Phase, flags: list[tuple[Any, bool]]) -> Any:
        for variable, value in flags:
            variable.assign(value)
        return phase.outputs(**phase.feed) if callable(phase.outputs) else phase.outputs

    def read_step(self, sess: None) -> int | None:
        return None if self._step is None else int(self._step.numpy())

    def write_step(self, sess: None, step: int) -> None:
        if self._step is not None:
            self._step.assign(step)


class _GraphMode:
    """Iterations are session runs. The step moves in a run of its own, so the phase sees its old value."""

    def __init__(self, step: tf.Variable | None) -> None:
        self._step = (
            tf.Variable(0, trainable=False, dtype=tf.int64, name="loop_step") if step is None else step
        )
        self._own_step_is_ready = tf.compat.v1.is_variable_initialized(self._step) if step is None else None
        self._new_step = tf.compat.v1.placeholder(self._step.dtype.base_dtype, [])
        self._assign_step = self._step.assign(self._new_step, read_value=False)

    def prepare(self, done: Any, score: Any, summary: Any) -> tuple[Any, int]:
        outputs = [tf.convert_to_tensor(x) for x in (done, score, "" if summary is None else summary)]
        return outputs, outputs[1].shape.num_elements() or 1

    def evaluate(self, sess: Session, phase: _Phase, flags: list[tuple[Any, bool]]) -> Any:
        return sess.run(phase.outputs, {**phase.feed, **dict(flags)})

    def read_step(self, sess: Session) -> int | None:
        # The caller cannot be expected to initialize a variable that it never saw.
        if self._own_step_is_ready is not None and not sess.run(self._own_step_is_ready):
            self.write_step(sess, 0)
        return int(sess.run(self._step))

    def write_step(self, sess: Session, step: int) -> None:
        sess.run(self._assign_step, {self._new_step: step})


class _EventWriter:
    """Appends to a TensorBoard event file. TensorFlow's own writers each work in one mode only."""

    def __init__(self, directory: str) -> None:
        tf.io.gfile.makedirs(directory)
        name = f"events.out.tfevents.{time.time_ns()}.{uuid.uuid4().hex[:8]}"
        self._file = tf.io.TFRecordWriter(os.path.join(directory, name))
        self._append(file_version="brain.Event:2")

    def write(self, summary: bytes | Mapping[str, float], step: int) -> None:
        if isinstance(summary, Mapping):
            message = tf.compat.v1.Summary()
            for tag, value in summary.items():
                message.value.add(tag=tag, simple_value=float(value))
        else:
            message = tf.compat.v1.Summary.FromString(summary)
        self._append(summary=message, step=step)

    def _append(self, **fields: Any) -> None:
        self._file.write(tf.compat.v1.Event(wall_time=time.time(), **fields).SerializeToString())
        # A generator may be dropped at any yield, so there is no later moment that is sure to come.
        self._file.flush()
