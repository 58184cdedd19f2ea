"""Connects this process to Ray, without letting Ray change its terminal, signals or environment."""

import faulthandler
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from raybow.runtime.ray.internals import WORKERS_PATH, Private


@contextmanager
def ray_variables(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Sets (or, for None, unsets) Ray's environment variables, then undoes that and what Ray itself set.

    Other variables are left alone: another thread may be setting them.
    """

    def current() -> dict[str, str]:
        return {k: v for k, v in os.environ.copy().items() if k.startswith("RAY_") or k == "PYTHONBREAKPOINT"}

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = current()
    apply(changes)
    try:
        yield
    finally:
        apply({**dict.fromkeys(current()), **before})


def import_ray() -> None:
    """Imports Ray, and takes back the exception hook and the variable that the import sets."""
    with patch.object(sys, "excepthook", sys.excepthook), ray_variables({}):
        import ray  # noqa: F401


@contextmanager
def messages_to(file: Path) -> Iterator[None]:
    """Sends what Ray's Python side would print in this process to `file`."""
    logger = logging.getLogger("ray")
    handler = logging.FileHandler(file, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def log(data: Mapping[str, Any], ignore_prefix: bool) -> None:
        logger.warning("(%s) %s", data.get("pid"), "\n".join(data["lines"]))

    with closing(handler), patch.object(logger, "handlers", [handler]), Private.PRINT.replaced(log):
        yield


def connect(address: str, import_path: list[str], **options: Any) -> None:
    """Calls `ray.init`, leaving the handlers of all signals as they are. `import_path` is the workers'."""
    import ray
    from ray.job_config import JobConfig

    class Fixed(list[str]):
        def extend(self, _: Any) -> None:
            """Ignores what Ray adds to the path: see `WORKERS_PATH`."""

    job = JobConfig()
    setattr(job, WORKERS_PATH, Fixed(os.path.abspath(entry) for entry in reversed(import_path)))

    with (
        Private.SET_SIGTERM_HANDLER.replaced(lambda handler: None),
        Private.NO_FAILURE_HANDLER.replaced(True),
        patch.object(faulthandler, "enable", lambda *args, **kwargs: None),
        # ray.shutdown ends this process on the spot if it finds that the raylet's process is gone.
        # So it is given a process id that is sure to be alive.
        ray_variables({"RAY_RAYLET_PID": str(os.getpid())}),
    ):
        ray.init(address, job_config=job, log_to_driver=False, **options)
