"""A folder of runs that differ only in their seed. `seeds.json` lists them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from raybow.common.errors import UsageError
from raybow.store.files import write_whole
from raybow.store.locations import Location, for_reading, is_uri

MOST_SEEDS = 256
_LIST = "seeds.json"


def member(folder: Location, seed: int) -> str:
    return f"{os.fspath(folder).rstrip('/')}/seed-{seed}"


def write_seeds(folder: Location, seeds: Sequence[int]) -> None:
    content = json.dumps({"seeds": list(seeds)}).encode()
    if is_uri(folder):
        import fsspec

        files, root = fsspec.core.url_to_fs(folder)
        files.pipe_file(f"{root.rstrip('/')}/{_LIST}", content)
    else:
        write_whole(Path(folder).expanduser() / _LIST, content)


def members(folder: Location) -> dict[int, str]:
    """The runs by their seeds, or none if this is no such folder."""
    with for_reading(folder) as directory:
        if directory.holds(directory.config.name) or not directory.holds(_LIST):
            return {}
        directory.fetch(_LIST)
        try:
            seeds = json.loads((directory.path / _LIST).read_bytes())["seeds"]
            return {int(seed): member(directory.location, int(seed)) for seed in seeds[:MOST_SEEDS]}
        except (OSError, ValueError, KeyError, TypeError):
            raise UsageError(
                f"{directory.location}/{_LIST} lists no seeds. Name one of the runs there."
            ) from None


def require_no_seeds(folder: Location) -> None:
    with for_reading(folder) as directory:
        if directory.holds(_LIST):
            raise UsageError(
                f"{directory.location} already has a {_LIST}. Choose another --out, or continue those runs "
                "with `raybow resume`."
            )
