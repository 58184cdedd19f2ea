"""Imports the optional simulators, quickly and quietly."""

import importlib
import os
import sys
import threading
from types import ModuleType
from typing import Any

from raybow.common.utils.extras import import_extra

_LOCK = threading.Lock()


def import_ale() -> ModuleType:
    """Importing ale-py also registers its games with Gymnasium."""
    ale_py = import_extra("ale_py", "atari")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return ale_py


def import_control_suite() -> ModuleType:
    os.environ.setdefault("MUJOCO_GL", "disable")  # Or it looks for a screen, and warns.
    return import_extra("dm_control.suite", "control")


def import_minatar() -> ModuleType:
    """Imports MinAtar's Gymnasium module, leaving its plotting libraries until something is drawn.

    MinAtar imports Matplotlib and seaborn, and with them pandas and SciPy, which would cost every worker
    seconds at its start and memory for good.
    """
    with _LOCK:
        names = () if "minatar.gym" in sys.modules else ("matplotlib", "seaborn")
        deferred = {name: _Deferred(name) for name in names if name not in sys.modules}
        if "matplotlib" in deferred:
            for child in ("pyplot", "colors"):
                setattr(deferred["matplotlib"], child, _Deferred(f"matplotlib.{child}"))
        sys.modules.update(deferred)
        try:
            return import_extra("minatar.gym", "minatar")
        finally:
            for name in deferred:
                del sys.modules[name]


class _Deferred(ModuleType):
    """Stands in for a module, and imports the real one when it is first used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)
