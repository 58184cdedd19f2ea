"""How much memory this machine has, or the container that the process runs in."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import psutil

# The limit, the usage, and the prefix in memory.stat of the page cache, which the kernel can drop.
_CGROUPS = (
    ("/sys/fs/cgroup/memory.max", "memory.current", ""),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


class Memory(NamedTuple):
    total: int
    available: int


def machine_memory() -> Memory:
    total, available, *_ = psutil.virtual_memory()
    for name, usage, prefix in _CGROUPS:
        with contextlib.suppress(OSError, ValueError, KeyError):
            limit = int((path := Path(name)).read_text())
            total = min(total, limit)
            stats = dict(map(str.split, path.with_name("memory.stat").read_text().splitlines()))
            cache = int(stats[f"{prefix}inactive_file"]) + int(stats[f"{prefix}active_file"])
            available = min(available, limit - int(path.with_name(usage).read_text()) + cache)
    return Memory(total, available)


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
