"""How much memory a call may use."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

_OWN_GROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def _container_limit() -> int:
    """Under Docker, Kubernetes or Slurm a process may use less than the machine has."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    own = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    files = [
        _CGROUPS / folder / group / name
        for folder, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes"))
        for path in own
        for group in (path, *path.parents)
    ]
    limits = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return min((int(limit) for limit in limits if limit != "max"), default=sys.maxsize)


@cache
def memory_budget(device: Any) -> int:
    """Bytes that the problems in progress may use beside the design."""
    import psutil

    stats = device.memory_stats()
    if stats:
        return stats["bytes_limit"] // 4
    return min(psutil.virtual_memory().total, _container_limit()) // 4


def free_memory(device: Any) -> int:
    """Bytes that a run on files may use, if it is given no budget."""
    import psutil

    if device.platform != "cpu":
        return memory_budget(device)
    return min(psutil.virtual_memory().available, _container_limit()) * 3 // 4
