"""The errors that raybow reports to users as a message, with no traceback of its own."""

import sys
import traceback
from pathlib import Path

from raybow.common.redaction import redacted

_PACKAGE = str(Path(__file__).parent.parent)


class RaybowError(Exception):
    """The message names the cause and, where there is one, the fix. It shows no secret."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class UsageError(RaybowError, ValueError):
    """Bad arguments, config or environment spec. The command line exits with status 2."""


class RunError(RaybowError, RuntimeError):
    """A run that had started cannot go on. The command line exits with status 1."""


def warn(message: str) -> None:
    print(f"Warning: {redacted(message)}", file=sys.stderr)


def user_traceback(error: BaseException) -> str:
    """Formats an error from a user's code, without the frames of raybow and of the import system."""
    report = traceback.TracebackException.from_exception(error)
    ours = (_PACKAGE + "/", "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return redacted("".join(report.format()).rstrip())
