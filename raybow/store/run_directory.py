"""A run's directory: who owns it, and its config, status, metrics and log."""

import contextlib
import fcntl
import itertools
import json
import os
import stat
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from raybow.common.config import Config
from raybow.common.errors import UsageError
from raybow.common.redaction import redacted, secrets_in
from raybow.settings.keys import Settings, to_config
from raybow.store.checkpoint import MANIFEST, Checkpoint
from raybow.store.config_file import config_text, read_settings
from raybow.store.files import Damaged, is_private, write_whole, writing
from raybow.store.names import TOP_FOLDERS, USED_EPISODES, local_entries, own_files

STATUS = "status.json"
_ALIVE = ("starting", "running")


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.location = str(self.path)  # what the user calls it
        self.config = self.path / "config.yaml"
        self.logs = self.path / "logs"
        self._status = self.path / STATUS
        self._metrics = self.path / "metrics.jsonl"
        self._lock = self.path / ".lock"
        self._news: list[str] = []

    def fetch(self, *names: str) -> None:
        """Brings these files to `path`, for a run that is stored elsewhere."""

    def holds(self, name: str) -> bool:
        """Whether there is a file of this name."""
        with self._reaching(), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return not stat.S_ISDIR(os.stat(self.path / name).st_mode)
        return False

    def warn(self, message: str) -> None:
        self._news.append(f"Warning: {message}")

    def take_news(self) -> list[str]:
        """What the user should hear about the storage."""
        news, self._news = self._news, []
        return news

    def require_run(self) -> None:
        if not self.holds(self.config.name):
            raise UsageError(
                f"{self.location} is no run directory: it has no config.yaml. "
                "Name the one that `raybow train` printed."
            )

    def require_no_run(self) -> None:
        if self._in_use():
            raise self._in_use_error()
        if found := next(filter(self.holds, TOP_FOLDERS), None):
            raise UsageError(
                f"A run needs the name {found} for a folder, and {self.location} has such a file. "
                "Move it, or choose another --out."
            )
        # A command that was refused as it started has left its logs.
        if found := next((n for n in self._own_files() if not n.startswith(("logs/", "tensorboard/"))), None):
            raise UsageError(
                f"{self.location} already holds a run (it has {found}). Choose another --out, or "
                "continue that run with `raybow resume`."
            )

    @contextlib.contextmanager
    def owned(self) -> Iterator[None]:
        """Creates the directory and holds its lock. The system frees the lock however the process ends."""
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            lock = self._lock.open("a")
        except OSError as error:
            raise UsageError(f"Cannot use {self.path} as a run directory: {error.strerror}.") from None
        with lock:
            deadline = time.monotonic() + 0.5  # `raybow status` holds the lock for an instant.
            while not _try_lock(lock, fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise self._in_use_error()
                time.sleep(0.02)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # A simulator's forked child may share the descriptor.

    def undo_point(self) -> Callable[[], None]:
        """Returns a function that puts the files that a start writes back as they are now."""
        paths = self.config, self._status, self.path / USED_EPISODES
        before = {path: (path.read_bytes(), is_private(path)) for path in paths if path.exists()}

        def undo() -> None:
            for path in paths:
                if path in before:
                    write_whole(path, before[path][0], private=before[path][1])
                else:
                    path.unlink(missing_ok=True)
            if not self.metrics_bytes():
                self._metrics.unlink(missing_ok=True)

        return undo

    def write_config(self, config: Config) -> None:
        write_whole(self.config, config_text(config).encode(), private=bool(secrets_in(config.to_dict())))

    def read_settings(self) -> Settings:
        self.require_run()
        self.fetch(self.config.name)
        return read_settings(self.config, f"{self.location}/{self.config.name}", self.checkpoints())

    def read_config(self) -> Config:
        return to_config(self.read_settings())

    def checkpoints(self) -> Iterator[Checkpoint]:
        """Those whose manifest is whole, newest first. Their other files are not fetched."""
        for name in sorted((name for name in self._own_files() if name.endswith(MANIFEST)), reverse=True):
            self.fetch(name)
            with contextlib.suppress(Damaged):
                yield Checkpoint((self.path / name).parent)

    def write_status(self, status: dict[str, Any]) -> None:
        texts = {key: redacted(status[key]) for key in ("env", "error") if status.get(key)}
        write_whole(self._status, json.dumps(status | texts).encode(), durable=status["state"] not in _ALIVE)

    def read_status(self) -> dict[str, Any]:
        """The last status written. A run that claims to be alive but has no owner is dead."""
        self.require_run()
        alive = self._in_use()
        self.fetch(self._status.name)
        try:
            status = json.loads(self._status.read_bytes())
            state = status["state"]
        except (OSError, ValueError, KeyError, TypeError):
            status = self._status_from_checkpoint(alive)
            state = status["state"]
        if state in _ALIVE and not alive:
            error = "The run is dead: its process ended without a word. `raybow resume` continues it."
            status |= {"state": "failed", "dead": True, "error": error, "waiting": None, "workers": []}
        return status

    def _status_from_checkpoint(self, alive: bool) -> dict[str, Any]:
        if (checkpoint := next(self.checkpoints(), None)) is None:
            return {"state": "starting"}
        config, counters = checkpoint.run["config"], checkpoint.run["counters"]
        ended = "finished" if counters["env_steps"] >= config["steps"] else "stopped"
        return counters | {
            "state": "running" if alive else ended,
            "env": redacted(config["env"]["id"]),
            "steps": config["steps"],
            "replay_size": min(counters["inserted"], config["replay"]["capacity"]),
            "verdict": f"{STATUS} was damaged. {checkpoint} gives these figures.",
        }

    def add_metrics(self, row: dict[str, Any]) -> None:
        with writing(self._metrics), self._metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def metrics_lines(self) -> Iterator[bytes]:
        """Leaves out a last line that is still being written."""
        self.fetch(self._metrics.name)
        with contextlib.suppress(FileNotFoundError), self._metrics.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n") and not line.isspace())

    def metrics_bytes(self) -> int:
        return self._metrics.stat().st_size if self._metrics.exists() else 0

    def rewind_metrics(self, size: int) -> None:
        """Keeps the whole lines within `size` bytes. The rest, undone by a crash, moves to the logs."""
        with writing(self._metrics), self._metrics.open("a+b") as file:
            file.seek(0)
            ends = itertools.accumulate(len(line) for line in file if line.endswith(b"\n"))
            size = max((end for end in ends if end <= size), default=0)
            file.seek(size)
            if undone := file.read():
                with (self.logs / "undone-metrics.jsonl").open("ab") as aside:
                    aside.write(undone)
                file.truncate(size)

    def log(self, message: str) -> None:
        # A full disk is reported by the writes that matter.
        with (
            contextlib.suppress(OSError),
            (self.logs / "run.log").open("a", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {redacted(message)}\n")

    def _own_files(self) -> list[str]:
        with self._reaching():
            return list(own_files(lambda folder: local_entries(self.path / folder)))

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        """A failure to look must not pass for the absence of a file."""
        try:
            yield
        except OSError as error:
            raise UsageError(f"Cannot use {error.filename or self.path}: {error.strerror}.") from None

    def _in_use(self) -> bool:
        try:
            with self._lock.open() as lock:
                return not _try_lock(lock, fcntl.LOCK_SH)
        except OSError:
            return False

    def _in_use_error(self) -> UsageError:
        return UsageError(
            f"{self.location} is in use by a run that is going on. Stop that one first, or wait for it."
        )


def _try_lock(file: Any, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
