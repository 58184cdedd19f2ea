"""How many cores this process may use: those of its affinity, within its container's quota."""

import contextlib
import os
from pathlib import Path

# The files that hold the quota and its period, in either version of the control groups.
_QUOTAS = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)


def machine_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):  # With no limit, the quota is "max" or -1.
            quota, period = (int(word) for file in files for word in Path(file).read_text().split())
            if quota > 0:
                cores = min(cores, max(1, round(quota / period)))
    return cores
