"""Admission control by memory: each stage of a request reserves its peak before it allocates."""

import re
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from glioflow.errors import GlioflowError, LimitError
from glioflow.memory_limit import read_memory_limits

_MARGIN_BYTES = 48 << 20
"""Never reserved: it covers threads, connection buffers and a model reload."""
_MAX_QUEUED_FRACTION = 1 / 8
# How ONNX Runtime, ITK, the dynamic loader and `threading` report a failed allocation.
_ALLOCATION_FAILURE = re.compile(
    r"bad_alloc|Failed to allocate|failed to map segment|can't start new thread"
)
_SIZE_HINT = "Crop the scans or save them as int16, or give the server more memory."


@dataclass(eq=False)
class BodyReservation:
    reserved_bytes: int = 0
    received_bytes: int = 0


class MemoryBudget:
    """Divides the process's free memory between request bodies and one running task."""

    def __init__(self) -> None:
        self._bodies: list[BodyReservation] = []
        self._lock, self._task_lock = threading.Lock(), threading.Lock()
        self._task_body: BodyReservation | None = None
        self._spare_bytes: float = float("inf")
        """The memory that the running task leaves free at its peak."""

    @contextmanager
    def track_body(self) -> Iterator[BodyReservation]:
        with self._lock:
            self._bodies.append(body := BodyReservation())
        try:
            yield body
        finally:
            with self._lock:
                self._bodies.remove(body)

    def extend_body(self, body: BodyReservation, byte_count: int) -> None:
        """Reserve `byte_count` more bytes for `body`, or raise HTTP 413 or 429."""
        with self._lock:
            free_bytes = self._read_free_bytes()
            sizes = [item.reserved_bytes + byte_count * (item is body) for item in self._bodies]
            # Bodies that wait must leave most of the memory to the request that runs.
            queued_limit = max(0, free_bytes + sum(sizes)) * _MAX_QUEUED_FRACTION
            if sum(sizes) - max(sizes) > queued_limit or (
                self._task_body and byte_count > min(free_bytes, self._spare_bytes)
            ):
                raise create_busy_error()
            self._require_bytes(byte_count, free_bytes, body, "Receiving the request")
            body.reserved_bytes += byte_count
            self._spare_bytes -= byte_count

    def run_task[T](self, task: Callable[[], T], body: BodyReservation) -> T:
        """Run `task`, which may call `reserve_memory`, after any other server's task."""
        with self._task_lock:
            self._task_body = body
            try:
                return task()
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # Frees the scans for the next task.
                if isinstance(error, MemoryError) or (
                    not isinstance(error, GlioflowError) and _ALLOCATION_FAILURE.search(str(error))
                ):
                    raise create_out_of_memory_error() from None
                raise
            finally:
                with self._lock:
                    self._task_body, self._spare_bytes = None, float("inf")

    def reserve_memory(self, byte_count: int, purpose: str, library_bytes: int = 0) -> None:
        """Reserve the running task's next stage, or raise HTTP 413 or 429.

        `byte_count` is the stage's peak above what the task already holds. `library_bytes` is the
        size of any shared library that the stage loads.
        """
        with self._lock:
            free_bytes = self._read_free_bytes(library_bytes)
            self._require_bytes(byte_count, free_bytes, self._task_body, purpose)
            if self._task_body:
                self._spare_bytes = free_bytes - byte_count

    def _read_free_bytes(self, library_bytes: int = 0) -> float:
        pending_bytes = sum(body.reserved_bytes - body.received_bytes for body in self._bodies)
        free_sizes = (
            limit.free_bytes - library_bytes * limit.counts_mapped_files
            for limit in read_memory_limits()
        )
        return min(free_sizes, default=float("inf")) - pending_bytes - _MARGIN_BYTES

    def _require_bytes(
        self, byte_count: int, free_bytes: float, body: BodyReservation | None, purpose: str
    ) -> None:
        if byte_count <= free_bytes:
            return
        # A preallocated buffer counts twice until it is filled: as used and as pending.
        free_bytes += sum(
            2 * item.reserved_bytes - item.received_bytes
            for item in self._bodies
            if item is not body
        )
        if byte_count <= free_bytes:
            raise create_busy_error()
        raise LimitError(
            f"{purpose} needs about {byte_count >> 20:,} MiB of memory, but the server has "
            f"{max(0, int(free_bytes)) >> 20:,} MiB free. {_SIZE_HINT}"
        )


def create_busy_error() -> HTTPException:
    return HTTPException(429, "The queue is full. Try again shortly.", {"Retry-After": "1"})


def create_out_of_memory_error() -> LimitError:
    return LimitError(f"The server ran out of memory. {_SIZE_HINT}")


MEMORY_BUDGET = MemoryBudget()
"""One for the process, because the console and its endpoint share their memory."""
