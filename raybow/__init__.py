"""Distributed Rainbow on Ray, for any simulator with discrete actions."""

from typing import TYPE_CHECKING

from raybow.common.errors import RunError, UsageError
from raybow.common.exports import lazy_exports

if TYPE_CHECKING:
    from raybow.api import Run, load_policy, resume, train

__all__ = ["Run", "RunError", "UsageError", "load_policy", "resume", "train"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(("Run", "load_policy", "resume", "train"), "api"))
