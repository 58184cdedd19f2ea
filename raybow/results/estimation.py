"""Estimates a stored policy from a log, in this process."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from raybow.actors.evaluation.evaluator import to_the_end
from raybow.actors.sources.logs.log import Split
from raybow.common.config import LOG
from raybow.common.errors import UsageError, warn
from raybow.offline.leaks import leak_warnings
from raybow.offline.reading import bound, episodes_in, read_table
from raybow.results.loading import Which, build_network
from raybow.settings.keys import flatten, to_config
from raybow.settings.resolve import override
from raybow.store.locations import Location, for_reading
from raybow.store.policies import read_policy
from raybow.store.used_episodes import read_used

if TYPE_CHECKING:
    from raybow.offline.estimate import LogEstimate

_CHANGEABLE = ("data.columns", "env.ignore", "env.mask", "eval.max_episode_steps")


def estimate(
    directory: Location,
    data: Location | None = None,
    *,
    checkpoint: Which = "best",
    seed: int = 0,
    torso: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "LogEstimate":
    """Estimates a run's policy from those episodes of a log that the run has not used.

    Args:
        directory: The run directory.
        data: The log. By default the run's own.
        checkpoint: `best` is the version with the highest evaluation.
        seed: The same seed gives the same estimate.
        torso: As for `load_policy`.
        overrides: New values for `data.columns`, `env.ignore`, `env.mask` and `eval.max_episode_steps`.

    Raises:
        UsageError: If there is no policy, or the log does not fit it or has too few unused episodes.
    """
    with for_reading(directory) as run:
        stored, trained, used = read_policy(run, checkpoint), run.read_config(), read_used(run)
    given, spec = flatten(overrides or {}), stored.architecture.spec
    if wrong := next((key for key in given if not key.startswith(_CHANGEABLE)), None):
        raise UsageError(f"{wrong} has no bearing on an estimate. Set only {', '.join(_CHANGEABLE)}.")
    if spec.game or spec.sets or (path := data or trained.data.path) is None:
        raise UsageError("An estimate needs a log, and a policy of one agent without sets.")
    settings = override(flatten(trained.to_dict()), given | {"data.path": os.fspath(path), "env.id": LOG})
    config = to_config(settings)
    table = read_table(config)
    episodes, _ = episodes_in(table, spec, used.piece_rows)
    fresh = ~np.isin(episodes.checksums, used.checksums)
    if (fresh & episodes.informative).sum() < 2:
        raise UsageError(
            f"The policy has learnt from the episodes of {table.source}, so they cannot judge it. Give "
            "others."
        )
    # A log that is mostly new has to give the model's networks its rows too.
    fitted_on = episodes if fresh.mean() > 0.5 else episodes.only(~fresh)
    log = bound(table, spec, episodes, Split(fitted_on, episodes.only(fresh), episodes.only(fresh)), config)
    for message in (*table.notes, *leak_warnings(log)):
        warn(message.removeprefix("Warning: "))
    network = build_network(stored, torso)
    from raybow.common.tensorflow.calls import on_the_cpu
    from raybow.offline.evaluator import LogEvaluator

    with on_the_cpu():
        return to_the_end(LogEvaluator(config, log, network, seed).estimate())
