"""Estimates a policy's return from held-out episodes of a log, and says how far that can be trusted."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from raybow.actors.evaluation.departures import Watched
from raybow.actors.evaluation.episodes import Episodes
from raybow.actors.evaluation.statistics import ALPHA, Interval, confidence_interval
from raybow.actors.loop import EnvironmentLoop
from raybow.actors.policies import Policy
from raybow.actors.protocol import Figure
from raybow.actors.sources.lockstep import Lockstep
from raybow.actors.sources.logs.log import Log, LoggedEpisodes
from raybow.actors.sources.logs.playback import LoggedPolicy, Playback
from raybow.offline.model import REPLICATES, SIZE, Controller, Model

_LEAST_STEPS, _MOST_ROUNDS = 150_000, 50
_LEAST_VARIATION, _LEAST_SEEN = 0.03, 0.8
_UNKNOWN_LIMIT_FACTOR = 10

Verdict = Literal["gain", "loss", "unclear", "never varied", "unseen", "needs memory"]


@dataclass(frozen=True)
class Logged:
    """What the log's own episodes earned."""

    mean: float
    interval: Interval
    episodes: int


@dataclass(frozen=True)
class LogEstimate(Figure):
    """`mean` and `interval` are the estimate, and `episodes` the held-out ones that it rests on."""

    logged: Logged
    seen: float
    """The share of the policy's decisions whose like the log has seen."""
    variation: float
    """The share of the logged actions that the observation does not predict."""
    verdict: Verdict
    """Only `gain` claims that the policy is better than the logged controller."""
    horizon: int | None
    """The steps that `mean` is over, if the policy outlasts all logged episodes and no limit is known."""
    departures: dict[str, Any] | None
    """How often the policy would not have taken the logged action, and where."""


def estimate(
    log: Log,
    held_out: LoggedEpisodes,
    model: Model,
    episodes: Episodes,
    *,
    remembers: bool,
    rng: np.random.Generator,
) -> Generator[None, None, LogEstimate]:
    """`episodes` plays the policy in the `model`. It yields after each step."""
    model.use(held_out, averaged=False)
    control = yield from _play(model, episodes, Controller(model), _LEAST_STEPS // 2)
    returns = yield from _play(model, episodes, None, _LEAST_STEPS)
    mean, seen, outlasting = (
        float(returns.mean()),
        model.seen_steps / model.steps,
        model.outlasting / returns.size,
    )
    everything = log.episodes.returns
    logged = Logged(float(everything.mean()), confidence_interval(everything.tolist()), len(everything))
    luck = _margin(returns, len(held_out.starts))
    error = abs(control.mean() - held_out.returns.mean())
    margin = luck + error + (1 - seen) * stakes(np.append(everything, returns))
    low, high = mean - margin, mean + margin
    if beyond := outlasting * (_UNKNOWN_LIMIT_FACTOR - 1) * model.horizon * returns.sum() / model.steps:
        low, high = low + min(0, beyond), high + max(0, beyond)
    if remembers:
        low, high = min(low, everything.min()), max(high, everything.max())
    variation, (lowest, highest) = model.variation(), logged.interval or (-math.inf, math.inf)
    findings: dict[Verdict, Any] = {
        "needs memory": remembers,
        "loss": high < lowest,
        "never varied": variation < _LEAST_VARIATION,
        "unseen": seen < _LEAST_SEEN,
        "gain": low > highest,
        "unclear": True,
    }
    return LogEstimate(
        mean=mean,
        interval=(float(low), float(high)),
        episodes=len(held_out.starts),
        faults=[],
        cut_off=0,
        info={},
        info_sum={},
        logged=logged,
        seen=seen,
        variation=variation,
        verdict=next(verdict for verdict in findings if findings[verdict]),
        horizon=model.horizon if outlasting > 0.01 else None,
        departures=(yield from _departures(log, held_out, episodes.network, rng)),
    )


def stakes(returns: np.ndarray) -> float:
    """By how much decisions that the log has not seen may change a return."""
    return float(np.subtract(*np.quantile(returns, [0.99, 0.01])))


def _play(
    model: Model, episodes: Episodes, player: Policy | None, steps: int
) -> Generator[None, None, np.ndarray]:
    """Returns `[episodes, REPLICATES]`."""
    model.count_anew()
    rounds: list[list[float]] = []
    while model.steps < steps and len(rounds) < _MOST_ROUNDS:
        rounds.append((yield from episodes.play(SIZE, player)).returns)
    return np.reshape(rounds, (-1, REPLICATES))


def _margin(returns: np.ndarray, held_out: int) -> float:
    """For the luck of the held-out episodes, that of the fit, and that of the play in the model."""
    from scipy.special import stdtrit

    within = returns.var(axis=0, ddof=1).mean() / len(returns)
    between = max(returns.mean(axis=0).var(ddof=1) - within, returns.var() / held_out)
    return float(
        stdtrit(min(held_out, REPLICATES) - 1, 1 - ALPHA / 2) * math.sqrt(between + within / REPLICATES)
    )


def _departures(
    log: Log, held_out: LoggedEpisodes, network: Policy, rng: np.random.Generator
) -> Generator[None, None, dict[str, Any] | None]:
    playback = Playback(log, held_out, SIZE, rng)
    watched = Watched(LoggedPolicy(playback), network, log.spec)
    loop, active = EnvironmentLoop(Lockstep(playback), watched), np.arange(SIZE) < len(held_out.starts)
    while active.any():
        if (finished := loop.step(active)[1]) is not None:
            active[finished.rows] = False
        yield
    return watched.summary()
