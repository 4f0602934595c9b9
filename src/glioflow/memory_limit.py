"""The memory that this process can still allocate, under its cgroup and its resource limits."""

import ctypes
import os
import resource
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from glioflow.cpu_limit import list_cgroups

_CONSTRAINED_BYTES = 3 << 30
_CGROUP_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
"""For cgroup v2 and v1: the limit's file, the usage's file, and the key prefix in `memory.stat`."""
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


@dataclass(frozen=True)
class MemoryLimit:
    limit_bytes: int
    used_bytes: int
    counts_mapped_files: bool = False
    """True for the address space limit, which counts shared libraries in full."""

    @property
    def free_bytes(self) -> int:
        return self.limit_bytes - self.used_bytes


def read_memory_limits(process_directory: Path = Path("/proc/self")) -> list[MemoryLimit]:
    """Return the machine's memory, and each limit on this process, with their current usage."""
    limits = []
    with suppress(OSError):  # Only Linux has /proc.
        machine = _read_counters(process_directory.parent / "meminfo")
        total_kib = machine["MemTotal"]
        limits.append(MemoryLimit(total_kib << 10, (total_kib - machine["MemAvailable"]) << 10))
        for kind, key in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            if (limit_bytes := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                used_bytes = _read_counters(process_directory / "status")[key] << 10
                limits.append(MemoryLimit(limit_bytes, used_bytes, kind == resource.RLIMIT_AS))
        limits += _read_cgroup_limits(process_directory)
    return limits


@cache
def is_memory_constrained() -> bool:
    """Return True if memory is so limited that releasing it promptly is worth some speed."""
    return any(limit.limit_bytes < _CONSTRAINED_BYTES for limit in read_memory_limits())


def reduce_memory_overhead() -> None:
    """If memory is constrained, shrink per-thread reservations. Call before importing NumPy."""
    if not is_memory_constrained():
        return
    # For each thread, OpenBLAS reserves 32 MiB, glibc a 64 MiB arena, and the stack 8 MiB.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    threading.stack_size(1 << 20)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 256 << 10)  # Larger blocks are unmapped as soon as freed.


def _read_cgroup_limits(process_directory: Path) -> Iterator[MemoryLimit]:
    for directory in list_cgroups(process_directory, "memory"):
        for limit_filename, usage_filename, prefix in _CGROUP_FILES:
            with suppress(OSError, ValueError):  # The file is absent, or the limit is `max`.
                limit_bytes = int((directory / limit_filename).read_text())
                usage_bytes = int((directory / usage_filename).read_text())
                # The kernel reclaims the page cache before it kills a process.
                counters = _read_counters(directory / "memory.stat")
                cache_bytes = sum(
                    counters.get(prefix + key, 0) for key in ("active_file", "inactive_file")
                )
                yield MemoryLimit(limit_bytes, usage_bytes - cache_bytes)


def _read_counters(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}
