"""The CPU quota of this process's cgroup, which CPU affinity does not reflect."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# OpenBLAS and MKL fall back on OMP_NUM_THREADS. NPROC sizes XLA's pool, and ITK is SimpleITK.
_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "NPROC",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)


@cache
def read_cpu_limit(process_directory: Path = Path("/proc/self")) -> int | None:
    """Return the lowest quota of the process's cgroup and its ancestors, rounded up."""
    try:
        quotas = [_read_quota(directory) for directory in list_cgroups(process_directory, "cpu")]
    except OSError:  # Only Linux has /proc/self/cgroup.
        return None
    return min((math.ceil(quota) for quota in quotas if quota), default=None)


def limit_native_threads() -> None:
    """Default the thread counts that native libraries read on load to the cgroup's CPU limit."""
    cpu_limit = read_cpu_limit()
    if cpu_limit and cpu_limit < (os.process_cpu_count() or 1):
        for variable in _THREAD_COUNT_VARIABLES:
            os.environ.setdefault(variable, str(cpu_limit))


def list_cgroups(process_directory: Path, controller: str) -> Iterator[Path]:
    """Yield the directories of the process's `controller` cgroups and their mounted ancestors."""
    cgroup_by_filesystem = {}
    for line in os.fsdecode((process_directory / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_by_filesystem["cgroup2"] = Path(path)
        elif controller in controllers.split(","):
            cgroup_by_filesystem["cgroup"] = Path(path)
    for line in os.fsdecode((process_directory / "mountinfo").read_bytes()).splitlines():
        mount, _, filesystem = line.partition(" - ")
        # A container may mount a subtree of the hierarchy, whose path is mount_root.
        mount_root, mount_point = mount.split()[3:5]
        cgroup = cgroup_by_filesystem.get(filesystem.split()[0])
        if cgroup and cgroup.is_relative_to(mount_root):
            relative_path = cgroup.relative_to(mount_root)
            yield from (mount_point / path for path in (relative_path, *relative_path.parents))


def _read_quota(cgroup_directory: Path) -> float | None:
    """Return the quota in CPUs, or None if it is unlimited or the cgroup has no CPU controller."""
    for filenames in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            content = " ".join((cgroup_directory / name).read_text() for name in filenames)
        except OSError:
            continue
        quota, period = content.split()
        return None if quota in ("max", "-1") else int(quota) / int(period)
    return None
