"""The number of cores that this process can keep busy, which sets every default worker count."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """Return the number of cores that this process may use.

    That is the least of its CPU affinity (`taskset`, Slurm) and its CPU quotas (`docker --cpus`,
    a Kubernetes limit). A quota of 2.5 cores counts as 3.
    """
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    else:
        allowed = os.cpu_count() or 1
    return min([allowed, *_quotas()])


def _quotas() -> Iterator[int]:
    """Yield the quota, in cores, of each cgroup that holds this process and has one."""
    for folder in _cgroup_folders():
        with suppress(OSError, ValueError):  # "max" and -1 both stand for no quota
            quota, period = map(int, _quota_and_period(folder))
            if quota > 0 and period > 0:
                yield -(-quota // period)


def _quota_and_period(folder: Path) -> list[str]:
    """Return the microseconds of CPU time that a cgroup gets, and in how long a period."""
    if (folder / "cpu.max").exists():  # cgroup v2
        return (folder / "cpu.max").read_text().split()
    return [(folder / name).read_text() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]


def _cgroup_folders() -> Iterator[Path]:
    """Yield the folders of this process's cgroups and of all their parents.

    A parent's quota binds its children. And a container may see its own cgroup at the top,
    although it is told the path that the cgroup has on the host.
    """
    try:
        lines = os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines()
    except OSError:  # not Linux
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            top = _CGROUPS / "cpu" if controllers else _CGROUPS
            own = Path(path.lstrip("/"))
            yield from (top / folder for folder in (own, *own.parents))
