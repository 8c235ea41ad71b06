"""How much of the machine this process may use."""

import contextlib
import math
import os
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that affinity allows, or fewer where a container has a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([cores or 1, *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> list[float]:
    """The limits of this process's control groups and of all above them, versions 1 and 2."""
    groups = [""]
    with contextlib.suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
        groups += [line.split(":", 2)[-1].lstrip("/") for line in lines]
    quotas = []
    for folder in {folder for group in groups for folder in (Path(group), *Path(group).parents)}:
        for mount, names in ("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                files = (root / "sys/fs/cgroup" / mount / folder / name for name in names)
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                quotas += [quota / period] * (quota > 0)
    return quotas
