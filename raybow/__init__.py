"""Distributed Rainbow on Ray, for your own simulator."""

from typing import TYPE_CHECKING

from raybow.common.errors import RunError, UsageError
from raybow.common.utils.exports import lazy_exports

if TYPE_CHECKING:
    from raybow.actors.calls.listening import listen
    from raybow.actors.sources.envs.own_loop import TimeLimit, from_loop
    from raybow.api import Run, resume, train
    from raybow.common.policy import Policy
    from raybow.results.estimation import estimate
    from raybow.results.evaluation import Score, evaluate
    from raybow.results.exporting import Export, export
    from raybow.results.loading import load_policy
    from raybow.results.reporting import report

__all__ = [
    "Export",
    "Policy",
    "Run",
    "RunError",
    "Score",
    "TimeLimit",
    "UsageError",
    "estimate",
    "evaluate",
    "export",
    "from_loop",
    "listen",
    "load_policy",
    "report",
    "resume",
    "train",
]
__getattr__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(("Run", "resume", "train"), "api"),
        **dict.fromkeys(("Score", "evaluate"), "results.evaluation"),
        **dict.fromkeys(("Export", "export"), "results.exporting"),
        **dict.fromkeys(("TimeLimit", "from_loop"), "actors.sources.envs.own_loop"),
        "estimate": "results.estimation",
        "listen": "actors.calls.listening",
        "Policy": "common.policy",
        "load_policy": "results.loading",
        "report": "results.reporting",
    },
)
