"""A policy's figures in words, as the run, `status`, `eval` and the report give them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from raybow.progress import mishaps, number

Figure = Mapping[str, Any]
"""As under `final` in a status. Those of earlier releases lack `faults` and `cut_off`."""


def with_interval(mean: float, interval: Sequence[float] | None) -> str:
    if interval and interval[0] == interval[1]:
        return f"{number(mean)} (each time)"
    return number(mean) + (f" (95%: {number(interval[0])} to {number(interval[1])})" if interval else "")


def mishaps_of(figure: Figure) -> str:
    return mishaps(len(figure.get("faults", ())), figure.get("cut_off", 0), figure.get("episodes", 1))


def earnings(figure: Figure) -> str:
    return with_interval(figure["mean"], figure["interval"]) + mishaps_of(figure)


def outcome(figure: Figure) -> str:
    """The verdict on a figure that has a `baseline`, as a sentence."""
    baseline = figure["baseline"]
    low, high = baseline["difference_interval"] or (0, 0)
    sides = {"the policy": mishaps_of(figure), "the baseline": mishaps_of(baseline)}
    if unfinished := " and ".join(who + shares for who, shares in sides.items() if shares):
        lead = "is ahead" if low > 0 else "is behind" if high < 0 else "has no clear lead"
        return f"No verdict: {unfinished} left episodes unfinished. As far as they got, the policy {lead}."
    if low > 0 or high < 0:
        return f"The policy {'beats' if low > 0 else 'loses to'} the baseline."
    count = baseline.get("episodes", figure["episodes"])
    too_few = f" {count:,} episode(s) are too few to say which is better." if baseline["difference"] else ""
    return f"The policy cannot be told apart from the baseline.{too_few}"


def last_words(final: Figure | None) -> Iterator[str]:
    if final is None:
        return
    training, baseline = final["training_instances"], final["baseline"]
    earned = f"The best policy earns {earnings(final)} on {final['episodes']:,}"
    if training:
        yield f"{earned} held-out episodes, and {earnings(training)} on training's instances."
    else:
        yield f"{earned} fresh episodes."
    if baseline:
        count = baseline.get("episodes", final["episodes"])
        seeds = "the same seeds" if count == final["episodes"] else f"the first {count:,} of those seeds"
        seeds = seeds if baseline.get("paired", True) else f"{count:,} other episodes"
        difference = with_interval(baseline["difference"], baseline["difference_interval"])
        theirs = number(baseline["mean"]) + mishaps_of(baseline)
        yield f"{outcome(final)} The baseline earns {theirs} on {seeds}. The difference is {difference}."
