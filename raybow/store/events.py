"""Writes the metrics as TensorBoard events, without importing TensorFlow."""

import time
from pathlib import Path
from typing import Any

from raybow.store.files import writing

_NOT_PLOTTED = ("env_steps", "phase", "returns")


class EventWriter:
    """The step is the run's environment steps, and the tags are `phase/name`."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.raybow"
        self._first_step: int | None = first_step

    def add(self, row: dict[str, Any]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.record_writer import RecordWriter

        now, events = time.time(), []
        if self._first_step is not None:
            # START makes TensorBoard drop the events of the steps that a crash has undone.
            start = Event(wall_time=now, step=self._first_step + 1, session_log=SessionLog(status="START"))
            events += [Event(wall_time=now, file_version="brain.Event:2"), start]
            self._first_step = None
        group = "eval" if row["phase"] == "eval" else "train"
        values = [
            Summary.Value(tag=f"{group}/{name.removeprefix(group + '_')}", simple_value=value)
            for name, value in row.items()
            if name not in _NOT_PLOTTED and value is not None
        ]
        events.append(Event(wall_time=now, step=row["env_steps"], summary=Summary(value=values)))
        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                for event in events:
                    RecordWriter(file).write(event.SerializeToString())
