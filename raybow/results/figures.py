"""A policy's last figures in words: as the run, `status`, `eval` and the report give them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from raybow.progress import number


def with_interval(mean: float, interval: Sequence[float] | None) -> str:
    if interval and interval[0] == interval[1]:
        return f"{number(mean)} (each time)"
    return number(mean) + (f" (95%: {number(interval[0])} to {number(interval[1])})" if interval else "")


def outcome(baseline: Mapping[str, Any]) -> str:
    low, high = baseline["difference_interval"] or (0, 0)
    words = "beats" if low > 0 else "loses to" if high < 0 else "cannot be told apart from"
    return f"The policy {words} the baseline"


def last_words(final: Mapping[str, Any] | None) -> Iterator[str]:
    """From the `final` of a status."""
    if final is None:
        return
    training, baseline = final["training_instances"], final["baseline"]
    earned = (
        f"The best policy earns {with_interval(final['mean'], final['interval'])} on {final['episodes']:,}"
    )
    if training:
        seen = with_interval(training["mean"], training["interval"])
        yield f"{earned} held-out episodes, and {seen} on training's instances."
    else:
        yield f"{earned} fresh episodes."
    if baseline:
        yield (
            f"{outcome(baseline)}, which earns {number(baseline['mean'])} on the same seeds. The difference "
            f"is {with_interval(baseline['difference'], baseline['difference_interval'])}."
        )
