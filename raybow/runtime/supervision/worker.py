"""What the driver knows of one worker."""

from dataclasses import dataclass, field
from typing import Any, Generic

from raybow.common.remote import Remote, RoleT
from raybow.runtime.clock import Clock
from raybow.runtime.roles import WorkerId

PATIENCE_SECONDS = 10.0
# A worker that has done this many orders is in no crash loop.
_PROVING_ORDERS = 20


@dataclass(eq=False)
class Worker(Generic[RoleT]):
    """One incarnation. A replacement is a new `Worker`."""

    id: WorkerId
    clock: Clock
    failures: list[str]  # of earlier incarnations, cleared once this one has got work done
    remote: Remote[RoleT] = field(init=False)  # once it is placed
    heard_at: float = field(init=False)
    placed: bool = False
    ready: bool = False
    restoring: bool = False  # Meanwhile the checkpointer watches it for hangs, and not the supervisor.
    gone: bool = False
    calls: int = 0  # that it has not answered yet
    orders_done: int = 0
    slowest_beat_seconds: float = 0.0
    facts: dict[str, Any] = field(default_factory=dict)  # shown in the status

    def __post_init__(self) -> None:
        self.heard_at = self.clock.now()

    def __str__(self) -> str:
        role, number, _ = self.id
        if role in ("actor", "replay"):
            return f"{role} {number}"
        return "the inference worker" if role == "inference" else f"the {role}"

    def count_order(self) -> None:
        self.orders_done += 1
        if self.orders_done >= _PROVING_ORDERS:
            self.failures = []

    @property
    def on_trial(self) -> bool:
        """A replacement that is still starting gets further tries: its server may be restarting too."""
        return bool(self.failures) and not self.ready

    @property
    def waited(self) -> float:
        """Seconds since its last answer or heartbeat or, if it has no room yet, since it was wanted."""
        return self.clock.now() - self.heard_at

    @property
    def silent_seconds(self) -> float:
        return self.waited if self.calls else 0.0

    @property
    def worth_waiting_for(self) -> bool:
        """At the end of a run, a silent worker is given up early, unless its steps are known to be slow."""
        return not self.gone and self.waited < max(PATIENCE_SECONDS, 2 * self.slowest_beat_seconds)
