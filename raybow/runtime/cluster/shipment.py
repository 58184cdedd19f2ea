"""Brings the user's files to a node that cannot see them: each named file, and all that lies beside it."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pickle
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from raybow.common.errors import UsageError
from raybow.common.utils.memory import size_text
from raybow.settings.plan import Plan

MOST_BYTES, MOST_FILES = 100_000_000, 20_000
# A folder with one of these is a Python environment or a run directory.
_MARKS_OF_NO_SOURCE = ("pyvenv.cfg", "conda-meta", "metrics.jsonl")
_FIX = "Give the environment a folder of its own, or put it on every node and set cluster.ship_files=false."


class Shipment(NamedTuple):
    digest: str
    files: dict[str, tuple[bytes, int]]  # content and mode, by the path on the driver's node


def folders_of(plan: Plan) -> list[Path]:
    """The folders with the user's code. Installed packages are not among them."""
    references = [plan.architecture.torso, plan.maker.id, *plan.players.values()]
    targets = [Path(each.rpartition(":")[0]) for each in references if isinstance(each, str)]
    folders = [target.parent for target in targets if target.is_absolute()]
    if not isinstance(plan.maker.id, str):
        folders += _import_roots(plan.maker.id)
    if (spec := plan.maker.registration) is not None:
        wrappers = [wrapper.entry_point for wrapper in getattr(spec, "additional_wrappers", ())]
        for entry_point in filter(
            None, [spec.entry_point, getattr(spec, "vector_entry_point", None), *wrappers]
        ):
            folders += _import_roots(entry_point)
    return list(dict.fromkeys(Path(os.path.normpath(folder)) for folder in folders))


def pack(folders: list[Path]) -> Shipment:
    sizes: dict[Path, int] = {}
    total = 0
    for folder in folders:
        # A home folder holds private files, such as the key that `ray up` leaves.
        if Path.home().is_relative_to(folder):
            raise UsageError(f"All of {folder} would be sent to the other nodes. {_FIX}")
        for file in _source_files(folder):
            if file not in sizes:
                sizes[file] = file.stat().st_size
                total += sizes[file]
            if total > MOST_BYTES or len(sizes) > MOST_FILES:
                raise UsageError(
                    f"{folder} is too large to send to the other nodes: it holds over {MOST_FILES:,} files "
                    f"or {size_text(MOST_BYTES)}, the largest being {max(sizes, key=sizes.__getitem__)}. "
                    + _FIX
                )
    try:
        files = {str(file): (file.read_bytes(), file.stat().st_mode & 0o777) for file in sorted(sizes)}
    except OSError as error:
        raise UsageError(f"Cannot send {error.filename} to the other nodes: {error.strerror}.") from None
    return Shipment(hashlib.sha256(pickle.dumps(files)).hexdigest()[:16], files)


def unpack(shipment: Shipment, place: Path) -> Path:
    """Returns the folder that stands for the driver's `/`. The workers of a node share it."""
    root = place / f"raybow-{shipment.digest}"
    if not root.exists():
        partial = Path(tempfile.mkdtemp(dir=place))
        for name, (content, mode) in shipment.files.items():
            file = below(partial, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(mode)
        with contextlib.suppress(OSError):  # Another worker was quicker.
            partial.rename(root)
        shutil.rmtree(partial, ignore_errors=True)
    return root


def load_plan(pickled_plan: bytes, folders: list[Path], working_directory: Path, root: Path) -> Plan:
    """Makes this process see the user's files below `root` as the driver sees them, and loads the plan."""
    sys.path += [str(below(root, folder)) for folder in folders]
    shipped = any(working_directory.is_relative_to(folder) for folder in folders)
    with contextlib.suppress(OSError):
        os.chdir(below(root, working_directory) if shipped else working_directory)
    try:
        plan: Plan = pickle.loads(pickled_plan)
    except ImportError as error:
        raise UsageError(f"Loading the environment failed: {error}") from None

    def moved(reference: Any) -> Any:
        is_path = isinstance(reference, str) and reference.startswith("/")
        return str(below(root, reference)) if is_path and root != Path("/") else reference

    return plan._replace(
        maker=dataclasses.replace(plan.maker, id=moved(plan.maker.id)),
        players={key: moved(named) for key, named in plan.players.items()},
        architecture=plan.architecture.model_copy(update={"torso": moved(plan.architecture.torso)}),
    )


def below(root: Path, path: str | Path) -> Path:
    return root / os.path.relpath(path, "/")


def _source_files(folder: Path) -> Iterator[Path]:
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = [
            child
            for child in children
            if not child.startswith(".")
            and child != "__pycache__"
            and not any(os.path.exists(Path(parent, child, mark)) for mark in _MARKS_OF_NO_SOURCE)
        ]
        yield from (file for name in names if (file := Path(parent, name)).is_file() and name[0] != ".")


def _import_roots(factory: Any) -> list[Path]:
    """Where the module of a function, a class or a `module:name` is imported from, unless it is installed."""
    while isinstance(factory, functools.partial):
        factory = factory.func
    name = getattr(factory, "__module__", None) or "__main__"
    if isinstance(factory, str) and (name := factory.partition(":")[0]) not in sys.modules:
        return []
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None:  # A notebook, whose neighbours are those in its working directory.
        return [Path.cwd()]
    path = Path(file).absolute()
    if "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("stdlib")):
        return []
    return [path.parents[name.count(".") + (path.name == "__init__.py")]]
