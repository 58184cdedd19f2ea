"""Loads a user's class or function from `path/to/file.py:name` or `package.module:name`.

A user's file imports its neighbours as a script would. Putting its folder first on `sys.path` cannot do
that in a process that we share with it: a neighbour `queue.py` would lose to the module that is already
loaded, and a neighbour `tree.py` would break TensorFlow. So the user's modules get an `__import__` of their
own, which looks in their folder first, and a neighbour whose name is taken is loaded under a private one.

Only those modules see it, through their own `__builtins__`: the process's `__import__` stays as it is.
A finder on `sys.meta_path` could not do this alone, since none is asked for a module that is loaded.
"""

import builtins
import difflib
import functools
import importlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from raybow.common.errors import UsageError, user_traceback

# What follows the colon is a Python name, or a Gymnasium id that the module registers.
_REFERENCE = re.compile(r"(?P<target>.+):(?P<name>[^\W\d][\w.]*|[\w./-]+-v\d+|[\w.-]+/[\w.-]+)")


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
    with _LOCK:  # It fails with a KeyError if two threads call it at once.
        importlib.invalidate_caches()
    path = Path(target).expanduser().absolute()
    if target.endswith(".py"):
        if not path.is_file():
            files = [file.name for file in path.parent.glob("*.py")]
            raise UsageError(f"There is no file {path}.{did_you_mean(path.name, files)}")
        name = _folder(path.parent.resolve()).adopt_file(path.name)
    elif not _is_module_name(path.name):
        raise UsageError(f"{target!r} is neither a .py file nor the name of a module.")
    elif _neighbour(path.parent, path.name.partition(".")[0]):
        name = _folder(path.parent.resolve()).resolve(path.name)
    else:
        name = path.name
    try:
        # Unlike `import_module`, this leaves no frame of its own in the user's traceback.
        __import__(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(
                f"There is no module {path.name!r}, neither installed nor in {path.parent}."
            ) from None
        raise UsageError(f"Loading {target} failed:\n{user_traceback(error)}") from None
    return sys.modules[name]


def forget_edited_modules() -> None:
    """After an edit, this process must not go on with the old code while new workers load the new."""
    loaded = {
        name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] in _FINDER.owned
    }
    loaders = [getattr(module, "__loader__", None) for module in loaded.values()]
    if any(isinstance(loader, _Loader) and loader.edited() for loader in loaders):
        for name in loaded:
            del sys.modules[name]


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


def _installed(name: str, without: Path) -> ModuleSpec | None:
    """What a process that knows nothing of one folder would import."""
    path = [entry for entry in sys.path if Path(entry).resolve() != without.resolve()]
    finders = (finder for finder in sys.meta_path if finder is not _FINDER)
    specs = (finder.find_spec(name, path if finder is PathFinder else None) for finder in finders)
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


class _Folder:
    """The modules of one folder, and the names under which this process knows them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._names: dict[str, str] = {}
        self.builtins = {**vars(builtins), "__import__": self._import}
        # Last, where it hides nothing. It serves imports by string, such as a Gymnasium entry point.
        sys.path.append(str(path))

    def adopt_file(self, filename: str) -> str:
        stem = filename.removesuffix(".py")
        spec = importlib.util.spec_from_file_location(stem, self._path / filename)
        assert spec is not None
        if "." not in stem and _same_place(spec, _neighbour(self._path, stem)):
            return self.resolve(stem)
        # No import statement leads to this file, as when a package beside it has the same name.
        with _LOCK:
            if filename not in self._names:
                self._names[filename] = _FINDER.own(self._private(stem), spec, self)
        return self._names[filename]

    def resolve(self, module: str) -> str:
        """The name to import in place of `module`."""
        top, dot, rest = module.partition(".")
        if top not in self._names:
            with _LOCK:
                self._names[top] = self._names.get(top) or self._adopt(top)
        return self._names[top] + dot + rest

    def _adopt(self, name: str) -> str:
        spec = _neighbour(self._path, name)
        if spec is None:
            return name
        if name in sys.modules:
            if _same_place(spec, getattr(sys.modules[name], "__spec__", None)):
                return name
        elif _same_place(spec, importlib.util.find_spec(name)):
            return _FINDER.own(name, spec, self)
        return _FINDER.own(self._private(name), spec, self)

    def _private(self, name: str) -> str:
        return f"_user{len(_FINDER.owned)}_{name.replace('.', '_')}"

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        return builtins.__import__(name if level else self.resolve(name), globals, locals, fromlist, level)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, folder: _Folder) -> None:
        super().__init__(name, path)
        self._folder = folder
        self._stamp = self.path_stats(path)

    def edited(self) -> bool:
        return os.path.exists(self.path) and self.path_stats(self.path) != self._stamp

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._folder.builtins
        super().exec_module(module)


class _Finder:
    """Finds users' modules and their submodules, and gives each its folder's `__import__`."""

    def __init__(self) -> None:
        self.owned: dict[str, tuple[ModuleSpec, _Folder]] = {}

    def own(self, name: str, spec: ModuleSpec, folder: _Folder) -> str:
        if not self.owned:
            sys.meta_path.insert(0, self)
        self.owned[name] = spec, folder
        return name

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top not in self.owned:
            return None
        top_spec, folder = self.owned[top]
        found = top_spec if name == top else PathFinder.find_spec(name, path)
        if found is None:
            return None
        loader = found.loader
        if isinstance(loader, SourceFileLoader):
            loader = _Loader(name, loader.path, folder)
        spec = ModuleSpec(name, loader, origin=found.origin)
        spec.submodule_search_locations = found.submodule_search_locations
        spec.has_location = found.has_location
        return spec


_LOCK = threading.RLock()  # environments may be built on several threads at once
_FINDER = _Finder()
_cached_folder = functools.cache(_Folder)


def _folder(path: Path) -> _Folder:
    with _LOCK:
        return _cached_folder(path)
