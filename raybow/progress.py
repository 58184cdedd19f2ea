"""Shows how a run is going: a live display on a terminal, plain lines in a pipe."""

import contextlib
import sys
import time
from collections import deque
from datetime import timedelta
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from raybow.common.redaction import redacted

_LINE_SECONDS = 5.0
_RATE_WINDOW = 20  # statuses


class Progress:
    """Shows nothing. The two displays build on it."""

    def tell(self, message: str) -> None:
        """A message that stays on the screen."""

    def show(self, status: dict[str, Any]) -> None:
        """The latest status, about twice a second."""

    def close(self) -> None:
        """Gives the screen back."""


def open_progress(visible: bool) -> Progress:
    if not visible:
        return Progress()
    return _LiveDisplay() if sys.stdout.isatty() else _Lines()


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def mishaps(failed: int, cut_off: int, episodes: int) -> str:
    """To follow a figure: the shares of its episodes that did not come to their end, if there are any."""
    counts = {"failed": failed, "cut off": cut_off}
    shares = [f"{100 * count / episodes:.3g}% {fate}" for fate, count in counts.items() if count]
    return f" [{', '.join(shares)}]" if shares else ""


def eval_return(status: dict[str, Any]) -> str:
    return number(status.get("eval_return")) + status.get("eval_note", "")


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _printable(message: str) -> str:
    """Without secrets, and with escapes for the characters that the locale lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return redacted(message).encode(encoding, "backslashreplace").decode(encoding)


class _Figures:
    """The figures that both displays give, with rates over the last ten seconds or so."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int, int]] = deque(maxlen=_RATE_WINDOW)

    def of(self, status: dict[str, Any]) -> dict[str, str]:
        now = status["seconds"], status["env_steps"], status["updates"]
        if status["state"] == "starting":
            self._recent.clear()
        self._recent.append(now)
        seconds, steps, updates = (new - old for new, old in zip(now, self._recent[0], strict=True))
        left = max(0, status["steps"] - status["env_steps"]) * seconds / steps if steps else None
        return {
            "time": duration(status["seconds"]),
            "steps": f"{status['env_steps']:,}/{status['steps']:,}",
            "steps/s": f"{steps / seconds:,.0f}" if seconds else "-",
            "updates/s": f"{updates / seconds:,.1f}" if seconds else "-",
            "train return": number(status["train_return"]),
            "eval return": eval_return(status),
            **(
                {}
                if status.get("baseline_return") is None
                else {"baseline": number(status["baseline_return"])}
            ),
            **({} if status.get("rating") is None else {"rating": f"{status['rating']:.0f}"}),
            "time left": duration(left) if left is not None and status["state"] == "running" else "-",
        }


class _Lines(Progress):
    def __init__(self) -> None:
        self._figures = _Figures()
        self._shown_at = time.monotonic()

    def tell(self, message: str) -> None:
        with contextlib.suppress(OSError):  # A reader that has gone away must not end the run.
            print(_printable(message), flush=True)

    def show(self, status: dict[str, Any]) -> None:
        figures = self._figures.of(status)
        if time.monotonic() - self._shown_at >= _LINE_SECONDS and status["waiting"]:
            self._shown_at = time.monotonic()
            self.tell(
                "  ".join(f"{name} {value}" for name, value in figures.items()) + f"  ({status['waiting']})"
            )


class _LiveDisplay(Progress):
    def __init__(self) -> None:
        self._figures = _Figures()
        self._live = Live(console=Console(), auto_refresh=False)

    def tell(self, message: str) -> None:
        with contextlib.suppress(OSError):
            self._live.console.print(Text(_printable(message)), soft_wrap=True)

    def show(self, status: dict[str, Any]) -> None:
        figures = self._figures.of(status)
        table = Table(*figures, box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")
        table.add_row(*figures.values())
        bar = ProgressBar(total=status["steps"], completed=status["env_steps"], width=72)
        with contextlib.suppress(OSError):
            self._live.start()
            self._live.update(
                Group(Table.grid(), bar, Text(), table, Text(status["waiting"] or status["state"], "dim")),
                refresh=True,
            )

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()
