"""A policy's figures in words, as the run, `status`, `eval` and the report give them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from raybow.progress import mishaps, number

Figure = Mapping[str, Any]
"""As under `final` in a status. Those of earlier releases lack `faults` and `cut_off`."""

_VERDICTS = {
    "gain": "The policy is better than the logged controller, if the log has all that the controller "
    "went by.",
    "loss": "The policy is worse than the logged controller.",
    "unclear": "The log cannot tell which of the two is better, so no gain is claimed.",
    "never varied": "The logged controller hardly ever varied, so the log cannot tell what other actions "
    "would "
    "earn, and no gain is claimed. Log some episodes in which it takes other actions now and then.",
    "unseen": "The log has seen too little of what the policy does. It cannot tell, so no gain is claimed.",
    "needs memory": "The log cannot tell what a policy with memory earns, so no gain is claimed.",
}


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


def estimate_in_words(figure: Figure) -> Iterator[str]:
    """Of a figure that comes from a log, and has `logged`."""
    logged, steps = figure["logged"], figure["horizon"]
    yield (
        f"By {figure['episodes']:,} held-out episodes of the log, the policy would earn about "
        f"{with_interval(figure['mean'], figure['interval'])}. The logged controller earned "
        f"{with_interval(logged['mean'], logged['interval'])}."
    )
    if steps:
        yield (
            f"The policy outlasts the longest logged episode. The estimate is for {steps:,} steps, and its "
            "interval allows for ten times as many. If there is a time limit, set eval.max_episode_steps "
            "to it."
        )
    departures = figure["departures"]
    differs = f" It departs from {departures['share']:.0%} of the logged actions." if departures else ""
    yield f"The log has seen the like of {figure['seen']:.1%} of the policy's decisions.{differs}"
    yield _VERDICTS[figure["verdict"]]


def last_words(final: Figure | None) -> Iterator[str]:
    if final is None:
        return
    if "logged" in final:
        yield from estimate_in_words(final)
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
