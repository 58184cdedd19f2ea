"""Reads a Minari data set, with Minari."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import tree

from raybow.common.config import Config
from raybow.common.errors import UsageError
from raybow.common.specs import nests
from raybow.common.specs.action_masks import MASK
from raybow.common.utils.extras import import_extra
from raybow.offline.table import Table, names_of

_METADATA = "metadata.json"


def find_data_set(name: str) -> Path | None:
    """The folder with its metadata, from a path or from the id of a set that has been downloaded."""
    root, path = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")), Path(name).expanduser()
    folders = [path / "data", path, *[path.parent] * (path.suffix == ".hdf5")]
    folders += [] if path.exists() else [root.expanduser() / name / "data"]
    return next((folder.absolute() for folder in folders if os.path.isfile(folder / _METADATA)), None)


def read_data_set(folder: Path, config: Config) -> Table:
    minari, table = import_extra("minari", "minari"), Table(folder.parent.name)
    try:
        for number, episode in enumerate(minari.MinariDataset(folder).iterate_episodes()):
            if rows := len(episode.rewards):
                _append(table, number, rows, episode, config)
    except (ValueError, KeyError, OSError, ImportError) as error:
        raise UsageError(f"Cannot read the Minari data set {folder.parent}: {error}") from None
    return table


def _append(table: Table, number: int, rows: int, episode: Any, config: Config) -> None:
    def arrays(nest: Any, name: str) -> list[tuple[str, nests.Path, np.ndarray]]:
        leaves = tree.flatten_with_path_up_to(_containers(nest), nest)
        found = [(nests.dotted(path) or name, path, np.asarray(x)[:rows]) for path, x in leaves]
        return [each for each in found if each[0] not in config.env.ignore and each[2].dtype.kind in "biuf"]

    seen = arrays(episode.observations, "observation")
    masks = [each for each in seen if MASK in each[1]] or arrays((episode.infos or {}).get(MASK, {}), MASK)
    groups = [
        (table.action, arrays(episode.actions, "action")),
        (table.mask, masks),
        (table.observation, [each for each in seen if MASK not in each[1]]),
    ]
    for role, group in [] if table.rows else groups:
        for name, path, x in group:
            table.add(role, name, path, x.shape[1:])
    fixed = table.rows + 1 + np.arange(rows), np.full(rows, number), episode.rewards
    free = (x.reshape(rows, -1) for _, group in groups for *_, x in group)
    block = np.column_stack([*fixed, episode.terminations, episode.truncations, *free])
    if not np.isfinite(block).all():
        step, column = np.argwhere(~np.isfinite(block))[0]
        names = ["", "", "reward", "", "", *names_of(table.action + table.mask + table.observation)]
        raise UsageError(
            f"Step {step} of episode {episode.id} of {table.source} has {block[step, column]} in "
            f"{names[column]!r}."
        )
    table.append(block)


def _containers(nest: Any) -> Any:
    """Its dicts and tuples. A list holds the texts of an episode's steps."""
    if isinstance(nest, dict):
        return {key: _containers(child) for key, child in nest.items()}
    return tuple(map(_containers, nest)) if isinstance(nest, tuple) else None
