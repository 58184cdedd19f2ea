"""The names that a run owns. Whatever else shares its directory or its URI is someone else's."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

USED_EPISODES = "used_episodes.npz"
TOP_FILES = ("config.yaml", "status.json", "metrics.jsonl", "episode.npz", USED_EPISODES)
TOP_FOLDERS = ("checkpoints", "policies", "tensorboard", "logs")

# Unlike a date, as on a user's copy of a checkpoint, a checkpoint's number starts with a zero.
_NUMBER = r"0\d{7}"
_FILES = {
    "": "|".join(map(re.escape, TOP_FILES)),
    f"checkpoints/{_NUMBER}": r"manifest\.json|(learner|league|actor-\d+|replay-\d+)\.npz",
    "checkpoints/replay": rf"{_NUMBER}-\d{{6,}}-\d+\.npz",
    "policies": r"(best|latest)\.npz",
    "tensorboard": r"events\.out\.tfevents\.\d+\.raybow",
    "logs": r"run\.log|ray-driver\.log|undone-metrics\.jsonl",
}
"""A run's folders, and its files in each, as patterns. Only these are pruned, or copied to and from a URI."""


def is_own_folder(name: str) -> bool:
    return name in TOP_FOLDERS or any(re.fullmatch(folder, name) for folder in _FILES)


def is_own(name: str) -> bool:
    """Whether this path, relative to a run's directory, is that of a file of the run."""
    parent, _, file = name.rpartition("/")
    return any(re.fullmatch(folder, parent) and re.fullmatch(files, file) for folder, files in _FILES.items())


def own_files(entries: Callable[[str], Iterable[str]], folder: str = "") -> Iterator[str]:
    """Walks a run's own folders and no other. `entries` gives the names in one, and none if it is absent."""
    for entry in entries(folder):
        name = posixpath.join(folder, entry)
        if is_own(name):
            yield name
        elif is_own_folder(name):
            yield from own_files(entries, name)


def local_entries(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
