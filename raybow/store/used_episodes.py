"""Which of a log's episodes have shaped a run's policy, so that no estimate rests on them."""

from typing import NamedTuple

import numpy as np

from raybow.common.errors import UsageError
from raybow.common.messages import Snapshot
from raybow.store.files import FORMAT, Damaged, require_known_format, unpack, write_whole
from raybow.store.names import USED_EPISODES
from raybow.store.run_directory import RunDirectory


class Used(NamedTuple):
    checksums: np.ndarray = np.zeros(0, np.uint64)
    piece_rows: int | None = None
    """How the log's episodes were cut: 0 for not at all. Any other cut would have other checksums."""


def write_used(directory: RunDirectory, used: Used) -> None:
    values = {"format": FORMAT, "piece_rows": used.piece_rows}
    write_whole(directory.path / USED_EPISODES, Snapshot(values, {"checksums": used.checksums}))


def read_used(directory: RunDirectory) -> Used:
    if not directory.holds(USED_EPISODES):
        return Used()
    directory.fetch(USED_EPISODES)
    try:
        values, arrays = unpack((directory.path / USED_EPISODES).read_bytes())
    except Damaged as error:
        raise UsageError(
            f"{directory.location}/{USED_EPISODES} is damaged ({error}). Delete it, and `raybow resume` "
            "writes it again."
        ) from None
    require_known_format(values["format"], directory.location)
    return Used(arrays["checksums"], values["piece_rows"])
