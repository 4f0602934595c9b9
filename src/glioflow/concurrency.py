"""Parallel work on threads, which suffice because zlib, NumPy and ONNX Runtime release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from glioflow.cpu_limit import read_cpu_limit


def get_cpu_count() -> int:
    """Return the number of CPUs that this process's affinity and cgroup quota allow."""
    cpu_count = os.process_cpu_count() or 1
    return min(cpu_count, read_cpu_limit() or cpu_count)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None
) -> Iterator[R]:
    """Lazily map `function` over `items` in order, with a bounded number of buffered results."""
    workers = workers or min(get_cpu_count(), 8)
    with ThreadPoolExecutor(workers) as executor:
        yield from executor.map(function, items, buffersize=workers)
