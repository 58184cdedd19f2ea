"""What the policy expected along one episode of the latest evaluation, kept for the report."""

from raybow.common.messages import Arrays, Snapshot
from raybow.store.files import FORMAT, Damaged, require_known_format, unpack, write_whole
from raybow.store.run_directory import RunDirectory

_NAME = "episode.npz"


def write_episode(directory: RunDirectory, updates: int, episode: Arrays) -> None:
    content = Snapshot({"format": FORMAT, "updates": updates}, episode)
    write_whole(directory.path / _NAME, content, durable=False)


def read_episode(directory: RunDirectory) -> Snapshot | None:
    directory.fetch(_NAME)
    try:
        episode = unpack((directory.path / _NAME).read_bytes())
    except (FileNotFoundError, Damaged):
        return None
    require_known_format(episode.values["format"], directory.location)
    return episode
