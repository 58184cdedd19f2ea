"""Finds columns that give the action or the reward away. No policy will know them when it has to decide."""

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
    for name, values in zip(observed_names(log.spec), rows[:, log.columns.inputs].T, strict=True):
        growth = np.diff(values, prepend=0)[later]
        if any(_repeats(values, part) for part in parts):
            given_away = "the action"
        elif _repeats(values, reward) or _in_step(growth, reward[later]):
            given_away = "the reward"
        else:
            continue
        yield (
            f"The column {name!r} gives {given_away} of its own row away. If it is known only after the "
            "decision, the policy cannot use it and its estimate is void. Then name it in env.ignore."
        )


def _in_step(a: np.ndarray, b: np.ndarray) -> bool:
    return len(a) >= _LEAST_ROWS and bool(
        np.ptp(a) and np.ptp(b) and abs(np.corrcoef(a, b)[0, 1]) > _CORRELATION
    )


def _repeats(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether each tells the other, by a line or by a code."""
    (kinds_a, a_codes), (kinds_b, b_codes) = (np.unique(x, return_inverse=True) for x in (a, b))
    coded = 1 < len(kinds_a) == len(kinds_b) <= min(_MOST_VALUES, len(a) // 10)
    return _in_step(a, b) or (coded and len(np.unique(a_codes * len(kinds_b) + b_codes)) == len(kinds_a))
