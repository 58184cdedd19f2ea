"""Decides which command owns a run under a storage URI.

Stores have no locks, so the owner keeps renewing `owner.json`, and another command may take the run over
once that is old. The owner trusts no clock, since it may have been suspended: it reads the file again before
every change to the store.
"""

import contextlib
import json
import time

from raybow.common.errors import RunError, UsageError
from raybow.store.mirror import Mirror

SECONDS = 60.0
"""An owner that has been silent for this long counts as dead."""
_NAME = "owner.json"
_STRANGER = "a file that is no lease"


class Lease:
    def __init__(self, mirror: Mirror, location: str) -> None:
        self._mirror, self._location = mirror, location
        self.lost = False

    def is_held(self) -> bool:
        _, renewed = self._read()
        return time.time() - renewed < SECONDS

    def require_free_name(self) -> None:
        if self._read()[0] == _STRANGER:
            raise UsageError(
                f"A run in {self._location} needs the name {_NAME}, and the file there is not raybow's. "
                "Move it, or choose another --out."
            )

    def take(self) -> None:
        """Also tests that the store can replace a file, as every renewal and upload does."""
        self.require_free_name()
        previous, _ = self._read()
        self._mirror.create()
        now, cause = time.time(), ""
        try:
            self._mirror.write(_NAME, self._content(now - 1))
            self._mirror.cancel_writes_of(previous)
            if self._read()[0] != previous:
                self._mirror.write(_NAME, self._content(now), self.require)
        except FileNotFoundError:
            raise UsageError(
                f"Cannot use {self._location}: its bucket or top folder does not exist, and a run creates "
                "none. Check the name, or create it first."
            ) from None
        except OSError as error:
            if self._read()[0] is None:  # It takes no file at all.
                raise
            cause = f" ({error})"
        if self._read() != (self._mirror.writer, now):
            self._mirror.cancel_writes_of(self._mirror.writer)
            raise UsageError(
                f"Cannot use {self._location}: this store does not replace {_NAME} when a file is renamed to "
                f"that{cause}. Choose another --out, such as a local folder."
            )

    def require(self) -> None:
        """Raises once the lease is another's, or gone: a successor removes it when it ends."""
        if self.lost or self._read()[0] != self._mirror.writer:
            self.lost = True
            raise RunError(
                f"The run in {self._location} was taken over by another command, so this one writes "
                "nothing more there."
            )

    def renew(self) -> None:
        self._mirror.write(_NAME, self._content(time.time()), self.require)

    def release(self) -> None:
        with contextlib.suppress(Exception):  # Then the lease is another's, or runs out by itself.
            self.require()
            self._mirror.remove(_NAME)

    def _content(self, renewed: float) -> bytes:
        return json.dumps({"owner": self._mirror.writer, "renewed": renewed}).encode()

    def _read(self) -> tuple[str | None, float]:
        """The owner, if there is one, and the time of its last renewal."""
        content = self._mirror.read(_NAME)
        if content is None:
            return None, 0
        try:
            lease = json.loads(content)
            return str(lease["owner"]), float(lease["renewed"])
        except (ValueError, KeyError, TypeError):
            return _STRANGER, 0
