"""Has TensorFlow's public namespaces import each name at its first use, which saves about a second.

They are generated files of `from ... import ...` lines. Between them they import all of TensorFlow, with
TPU, Lite, the old Keras and SciPy, and a worker uses a third of those modules.
"""

import importlib.util  # TensorFlow uses it, and leaves its import to a module that is now skipped.
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_NAMESPACE = re.compile(r"tensorflow(\._api\..+)?")
# A namespace, or a symbol with the generator's note on where it is defined.
_EXPORT = re.compile(
    r"^from (tensorflow\._api\S*|\S+(?=.* # line: \d+$)) import (\w+)(?: as (\w+))?(?: # line: \d+)?$", re.M
)


class LazyApi:
    """For `sys.meta_path`, where it stays, since the namespaces too are imported at their first use."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if _NAMESPACE.fullmatch(name) else None
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        source, names = self.get_source(self.name) or "", vars(module)
        exports = {alias or name: (origin, name) for origin, name, alias in _EXPORT.findall(source)}

        def look_up(alias: str) -> Any:
            if alias not in exports:
                raise AttributeError(f"module {self.name!r} has no attribute {alias!r}")
            origin, name = exports[alias]
            if _NAMESPACE.fullmatch(origin):
                names[alias] = importlib.import_module(f"{origin}.{name}")
            else:
                names[alias] = getattr(importlib.import_module(origin), name)
            return names[alias]

        names.update(__getattr__=look_up, __dir__=lambda: [*names, *exports.keys() - names.keys()])
        exec(compile(_EXPORT.sub("", source), self.path, "exec"), names)
        if "__all__" in names:
            names["__all__"] += [alias for alias in exports if alias not in names["__all__"]]


def import_lazily() -> None:
    """Call before TensorFlow is imported, and only in a process of raybow's own."""
    if "tensorflow" not in sys.modules:
        sys.meta_path.insert(0, LazyApi)
