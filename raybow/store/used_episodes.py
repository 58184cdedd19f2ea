"""Which of a log's episodes have shaped a run's policy, so that no estimate rests on them."""

import numpy as np

from raybow.common.errors import UsageError
from raybow.common.messages import Snapshot
from raybow.store.files import FORMAT, Damaged, require_known_format, unpack, write_whole
from raybow.store.names import USED_EPISODES
from raybow.store.run_directory import RunDirectory


def write_used(directory: RunDirectory, checksums: np.ndarray) -> None:
    write_whole(directory.path / USED_EPISODES, Snapshot({"format": FORMAT}, {"checksums": checksums}))


def read_used(directory: RunDirectory) -> np.ndarray:
    if not directory.holds(USED_EPISODES):
        return np.zeros(0, np.uint64)
    directory.fetch(USED_EPISODES)
    try:
        values, arrays = unpack((directory.path / USED_EPISODES).read_bytes())
    except Damaged as error:
        raise UsageError(
            f"{directory.location}/{USED_EPISODES} is damaged ({error}). Delete it, and `raybow resume` "
            "writes it again."
        ) from None
    require_known_format(values["format"], directory.location)
    return arrays["checksums"]
