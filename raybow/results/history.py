"""Reads what a run has recorded, as columns of numbers."""

import itertools
from array import array
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from raybow.common.errors import UsageError
from raybow.common.measures import MOST_KEYS
from raybow.common.messages import Snapshot
from raybow.common.redaction import masked
from raybow.settings.keys import Settings, flatten
from raybow.store.episode import read_episode
from raybow.store.locations import Location, for_reading

Columns = dict[str, np.ndarray]
"""NaN stands for a value that a row does not have."""

_COUNTS = ("seconds", "env_steps")
_TRAINING = (
    *("inserted", "sampled", "restarts", "train_return", "loss", "value", "weights_lag_updates"),
    *("steps_per_second", "updates_per_second"),
)
_EVALUATED = ("eval_return", "wins", "draws", "losses", "rating")
_ROWS_AT_ONCE = 2_000


class History(NamedTuple):
    location: str
    settings: Settings
    status: dict[str, Any]
    training: Columns
    evaluations: Columns
    episode: Snapshot | None
    measures: dict[str, np.ndarray]
    """The user's own measures, each as steps and means: from evaluations, or else from training."""


def read_history(location: Location) -> History:
    with for_reading(location) as run:
        status, settings = run.read_status(), masked(flatten(run.read_config().to_dict()))
        names = {False: (*_COUNTS, *_TRAINING), True: (*_COUNTS, *_EVALUATED, "policy_env_steps")}
        parts = {is_eval: [np.empty((0, len(columns)))] for is_eval, columns in names.items()}
        lines = run.metrics_lines()
        measured: dict[bool, dict[str, array]] = {False: {}, True: {}}
        try:
            while batch := list(itertools.islice(lines, _ROWS_AT_ONCE)):
                rows = list(map(from_json, batch))
                for is_eval, columns in names.items():
                    values = [[*map(r.get, columns)] for r in rows if (r["phase"] == "eval") is is_eval]
                    parts[is_eval].append(np.array(values, float).reshape(-1, len(columns)))
                for row in (row for row, line in zip(rows, batch, strict=True) if b'"info' in line):
                    _note_measures(row, measured[row["phase"] == "eval"])
        except (ValueError, TypeError, KeyError) as error:
            raise UsageError(
                f"metrics.jsonl in {run.location} has a line that is no report ({error}). Remove that line."
            ) from None
        training, evaluations = (
            dict(zip(names[is_eval], np.concatenate(parts[is_eval]).T, strict=True)) for is_eval in names
        )
        # An evaluation ends some steps after its weights were made.
        evaluations["env_steps"] = np.fmin(evaluations["env_steps"], evaluations.pop("policy_env_steps"))
        measures = {
            key: np.reshape(points, (-1, 2)).T for key, points in (measured[False] | measured[True]).items()
        }
        return History(
            masked(run.location), settings, status, training, evaluations, read_episode(run), measures
        )


def _note_measures(row: dict[str, Any], points: dict[str, array]) -> None:
    for key, mean in row.items():
        if key.startswith(("info/", "info_sum/")) and (key in points or len(points) < 2 * MOST_KEYS):
            points.setdefault(key, array("d")).extend((row.get("policy_env_steps", row["env_steps"]), mean))
