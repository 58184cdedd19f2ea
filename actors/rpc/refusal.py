"""The server's way to answer a request with one of the protocol's errors."""

import contextlib
import logging
from collections.abc import Iterator

from raybow.common.errors import user_traceback

_log = logging.getLogger(__name__)


class Refusal(Exception):
    """Becomes an error response with a `google.rpc.Code`. The stream stays open."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


@contextlib.contextmanager
def guarded(code: int, what: str) -> Iterator[None]:
    """Runs the environment's own code. The client gets its error, and only the log its traceback."""
    try:
        yield
    except (Exception, SystemExit) as error:
        _log.error("%s failed:\n%s", what, user_traceback(error))
        raise Refusal(code, f"{what} failed: {type(error).__name__}: {error}") from None
