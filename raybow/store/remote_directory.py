"""A run directory under a storage URI. The run works in a local one, which is mirrored in the background."""

import contextlib
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import fsspec

from raybow.common.errors import RaybowError, RunError, UsageError
from raybow.common.redaction import remember
from raybow.store import lease
from raybow.store.checkpoint import MANIFEST
from raybow.store.mirror import Mirror
from raybow.store.run_directory import RunDirectory

PERIOD_SECONDS = 10.0


class RemoteDirectory(RunDirectory):
    def __init__(self, uri: str, local: Path) -> None:
        super().__init__(local)
        self.location = uri
        remember(uri)
        if set(uri) & set("*?["):
            raise UsageError(f"Cannot use {uri}: in a storage URI, *, ? and [ are patterns. Leave them out.")
        with self._reaching():
            files, root = fsspec.core.url_to_fs(uri)
        self._mirror = Mirror(files, root, self.path)
        self._lease = lease.Lease(self._mirror, uri)
        self._failing = False

    def fetch(self, *names: str) -> None:
        with self._reaching():
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    self._mirror.download(name)

    def holds(self, name: str) -> bool:
        with self._reaching():
            return self._mirror.holds(name)

    def require_no_run(self) -> None:
        super().require_no_run()
        with self._reaching():
            self._lease.require_free_name()

    def take_news(self) -> list[str]:
        if self._lease.lost:
            self._lease.require()
        return super().take_news()

    @contextlib.contextmanager
    def owned(self) -> Iterator[None]:
        with super().owned():
            if self._in_use():
                raise self._in_use_error()
            try:
                with self._reaching():
                    self._lease.take()
                with self._repeating(self._lease.renew):
                    with self._reaching():
                        names = self._mirror.names()
                        self._clear_leftovers(names)
                        for name in names:
                            self._mirror.download(name)
                    try:
                        with self._repeating(self._upload):
                            yield
                    finally:
                        self._upload_last()
                        self._empty()
            finally:
                self._lease.release()

    def _own_files(self) -> list[str]:
        with self._reaching():
            return self._mirror.names()

    def _in_use(self) -> bool:
        with self._reaching():
            return self._lease.is_held()

    def _in_use_error(self) -> UsageError:
        error = super()._in_use_error()
        return UsageError(f"{error} If it has died, its claim ends within {lease.SECONDS:g} s.")

    def _upload(self) -> None:
        self._mirror.upload(self._lease.require)
        if self._failing:
            self._failing = False
            self._news.append(f"{self.location} is up to date again.")

    def _upload_last(self) -> None:
        try:
            self._lease.require()
            self._upload()
        except Exception as error:
            cause = "" if self._lease.lost else f"The end of the run could not be stored in {self.location}: "
            raise RunError(
                f"{cause}{error}\nThis command's copy of the run is in {self._set_aside()}, "
                "which `raybow resume` takes too."
            ) from None

    @contextlib.contextmanager
    def _repeating(self, job: Callable[[], None]) -> Iterator[None]:
        """Runs the job on a thread, once a period, for as long as the block lasts."""
        stop = threading.Event()

        def repeat() -> None:
            while not stop.wait(PERIOD_SECONDS):
                try:
                    job()
                except Exception as error:  # Each file system has errors of its own.
                    if not self._failing:
                        self.warn(f"cannot write to {self.location} ({error}). Training goes on.")
                    self._failing = True

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _clear_leftovers(self, stored: list[str]) -> None:
        """A driver that was killed has left its local directory, perhaps with a checkpoint never sent."""
        newest = max(self.path.glob(f"checkpoints/*/{MANIFEST}"), default=None)
        sent = max((name for name in stored if name.endswith(MANIFEST)), default="")
        if newest is not None and str(newest.relative_to(self.path)) > sent:
            self._news.append(
                f"A newer checkpoint never reached {self.location}. It is in {self._set_aside()}."
            )
        self._empty()
        self.logs.mkdir()

    def _set_aside(self) -> Path:
        """Moves the local files to a folder that no later command empties."""
        aside = self.path.with_name(f"{self.path.name}-unsent-{time.time_ns()}")
        aside.mkdir()
        for path in self.path.glob("[!.]*"):
            path.rename(aside / path.name)
        return aside

    def _empty(self) -> None:
        for path in (*self.path.glob("[!.]*"), *self.path.glob(".sending-*")):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except RaybowError:
            raise
        except Exception as error:  # Each file system has errors of its own.
            raise UsageError(f"Cannot use {self.location}: {error}") from None
