"""Finds columns that give the action or the reward away. No policy will know them when it has to decide."""

import re
from collections.abc import Iterator

import numpy as np

from raybow.actors.sources.logs.log import Log
from raybow.offline.specs import observed_names

_ROWS, _LEAST_ROWS, _CORRELATION, _MOST_VALUES = 20_000, 30, 0.995, 256


def leak_warnings(log: Log) -> Iterator[str]:
    episodes = log.episodes.sample(_ROWS)
    at = episodes.rows()[:_ROWS]
    rows, later = log.open()[at], ~np.isin(at, episodes.starts)
    reward, parts = rows[:, log.columns.reward], log.parts(rows).T
    inputs = rows[:, log.columns.inputs].T
    for name, values in zip(observed_names(log.spec), inputs, strict=True):
        growth = np.diff(values, prepend=0)[later]
        if any(_repeats(values, part) for part in parts):
            given_away = "the action"
        elif _repeats(values, reward) or _in_step(growth, reward[later]):
            given_away = "the reward"
        elif re.search(r"(^|[\W_])next($|[\W_])", name, re.I) and any(
            _follows(values, x, later) for x in inputs
        ):
            given_away = "the next state"
        else:
            continue
        yield (
            f"The column {name!r} gives {given_away} of its own row away. If it is known only after the "
            "decision, the policy cannot use it and its estimate is void. Then name it in env.ignore."
        )


def _follows(values: np.ndarray, other: np.ndarray, later: np.ndarray) -> bool:
    """Whether they are those of the `other` column a row later. By itself, that may be a forecast."""
    return bool(np.ptp(values) and later.any() and (values[:-1] == other[1:])[later[1:]].all())


def _in_step(a: np.ndarray, b: np.ndarray) -> bool:
    return len(a) >= _LEAST_ROWS and bool(
        np.ptp(a) and np.ptp(b) and abs(np.corrcoef(a, b)[0, 1]) > _CORRELATION
    )


def _repeats(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether each tells the other, by a line or by a code."""
    (kinds_a, a_codes), (kinds_b, b_codes) = (np.unique(x, return_inverse=True) for x in (a, b))
    coded = 1 < len(kinds_a) == len(kinds_b) <= min(_MOST_VALUES, len(a) // 10)
    return _in_step(a, b) or (coded and len(np.unique(a_codes * len(kinds_b) + b_codes)) == len(kinds_a))
