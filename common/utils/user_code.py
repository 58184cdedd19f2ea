"""Loads a user's class or function from `path/to/file.py:name` or `package.module:name`.

While a file loads, its folder is first on `sys.path`, so it imports its neighbours as a script would.
Afterwards the folder is last, so that a neighbour `tree.py` cannot break a later import of TensorFlow.
"""

import difflib
import importlib
import importlib.util
import os
import re
import sys
import threading
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from raybow.common.errors import UsageError, user_traceback

# What follows the colon is a Python name, or a Gymnasium id that the module registers.
_REFERENCE = re.compile(r"(?P<target>.+):(?P<name>[^\W\d][\w.]*|[\w./-]+-v\d+|[\w.-]+/[\w.-]+)")

_LOCK = threading.RLock()  # Environments may be built on several threads at once.
_loaded: dict[Path, ModuleType] = {}  # by the target that named them
_folders: list[str] = []  # that have been added to `sys.path`, the latest first
_names: dict[str, float] = {}  # the top-level modules from users' folders, and when each folder was read


def load_object(reference: str) -> Any:
    """Raises `UsageError` if there is no such file, module or name, or if the user's code fails."""
    target, _, name = reference.rpartition(":")
    if not target or not name:
        raise UsageError(f"{reference!r} names no object. Write path/to/file.py:name or package.module:name.")
    found: Any = load_module(target)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [known for known in dir(found) if not known.startswith("_")]
            raise UsageError(f"{target} has no {name!r}.{did_you_mean(part, public)}")
        found = getattr(found, part)
    return found


def load_module(target: str) -> ModuleType:
    """Imports `path/to/file.py`, `package.module`, or `folder/package.module`, once per process."""
    path = Path(target).expanduser().absolute()
    if target.endswith(".py") and not path.is_file():
        files = [file.name for file in path.parent.glob("*.py")]
        raise UsageError(f"There is no file {path}.{did_you_mean(path.name, files)}")
    if not target.endswith(".py") and not _is_module_name(path.name):
        raise UsageError(f"{target!r} is neither a .py file nor the name of a module.")
    with _LOCK:
        try:
            if path not in _loaded:
                _loaded[path] = _import(path)
            return _loaded[path]
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{path.name}.".startswith(f"{error.name}."):
                raise UsageError(
                    f"There is no module {path.name!r}, neither installed nor in {path.parent}."
                ) from None
            raise UsageError(f"Loading {target} failed:\n{user_traceback(error)}") from None


def forget_edited_modules() -> None:
    """After an edit, this process must not go on with the old code while new workers load the new."""
    with _LOCK:
        for name, module in _modules_under(_names).items():
            file = getattr(module, "__file__", None) or ""
            if os.path.exists(file) and os.path.getctime(file) > _names[name.partition(".")[0]]:
                _unload(_names)
                return _loaded.clear()


def absolute_reference(reference: str) -> str:
    """The same reference in a form that loads from any working directory. Other strings pass unchanged.

    A module that only the current directory provides becomes `/that/directory/package.module:name`.
    """
    if not (match := _REFERENCE.fullmatch(reference)):
        return reference
    target, name = match.groups()
    if target.endswith(".py"):
        return f"{Path(target).expanduser().absolute()}:{name}"
    path = Path(target).expanduser().absolute()
    if not _is_module_name(path.name):
        return reference
    top = path.name.partition(".")[0]
    local = _neighbour(path.parent, top)
    if local is None or _same_place(local, _installed(top, without=path.parent)):
        return reference
    return f"{path}:{name}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known name is near."""
    by_lowercase = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""


def _is_module_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _import(path: Path) -> ModuleType:
    importlib.invalidate_caches()
    name = path.name.removesuffix(".py")
    if path.suffix != ".py" and not _neighbour(path.parent, name.partition(".")[0]):
        __import__(name)  # Unlike `import_module`, this leaves no frame of its own in the user's traceback.
        return sys.modules[name]
    private = f"_user{len(_names)}"
    spec = importlib.util.spec_from_file_location(private, path)
    with _first_on_the_path(path, private) as taken:
        if spec is None or (name not in taken and _same_place(spec, _neighbour(path.parent, name))):
            __import__(name)
            return sys.modules[name]
        # The file's name is taken, or no import statement can spell it.
        module = sys.modules[private] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)  # type: ignore[union-attr]
        return module


@contextmanager
def _first_on_the_path(target: Path, private: str) -> Iterator[set[str]]:
    """Gives the names in its folder that other modules have. Its own are then kept below `private`."""
    folder = target.parent.resolve()
    names = {
        name
        for name in {entry.partition(".")[0] for entry in os.listdir(folder)}
        if name
        and (spec := _neighbour(folder, name))
        and not _same_place(spec, getattr(sys.modules.get(name), "__spec__", None))
    }
    if _unload(names & _names.keys()):  # They came from another of the user's folders, which gives way.
        _loaded.clear()
    taken = {name for name in names if name in sys.modules or _installed(name, without=folder)}
    _names.update(dict.fromkeys([private, *(names - taken)], time.time()))
    # A simulator in `queue.py` must not get in the way of the libraries that it imports.
    shadowing = taken - {"__main__", target.suffix == ".py" and target.stem}
    hidden = _unload(shadowing)
    sys.path.insert(0, str(folder))
    try:
        yield taken
    finally:
        sys.path.remove(str(folder))
        sys.modules.update(
            {f"{private}.{name}": module for name, module in _unload(shadowing).items()} | hidden
        )
        if str(folder) in _folders or str(folder) not in sys.path:
            _folders[:] = dict.fromkeys([str(folder), *_folders])
            sys.path[:] = [entry for entry in sys.path if entry not in _folders] + _folders


def _modules_under(names: Container[str]) -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] in names}


def _unload(names: Container[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _modules_under(names)}


def _installed(name: str, without: Path) -> ModuleSpec | None:
    """What a process would import that knows neither this folder nor the other users' folders."""
    path = [
        entry for entry in sys.path if entry not in _folders and Path(entry).resolve() != without.resolve()
    ]
    specs = (finder.find_spec(name, path if finder is PathFinder else None) for finder in sys.meta_path)
    return next(filter(None, specs), None)


def _neighbour(folder: Path, name: str) -> ModuleSpec | None:
    """The module of that name in the folder, if a script in the folder would get it."""
    spec = None if name in sys.builtin_module_names else PathFinder.find_spec(name, [str(folder)])
    if spec is None or spec.origin is not None:
        return spec
    # A plain directory, which may hold only data, counts only where no real module has its name.
    installed = _installed(name, without=folder)
    if installed is not None and installed.origin is not None:
        return None
    spec.submodule_search_locations = [str(folder / name)]
    return spec


def _place(spec: ModuleSpec) -> list[Path]:
    return [
        Path(p).resolve() for p in ([spec.origin] if spec.origin else spec.submodule_search_locations or [])
    ]


def _same_place(one: ModuleSpec, other: ModuleSpec | None) -> bool:
    return other is not None and _place(one) == _place(other)
