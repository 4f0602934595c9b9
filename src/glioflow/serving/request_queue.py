"""The bounded request queue, which limits the number, size and upload time of requests."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from glioflow.errors import LimitError
from glioflow.serving.memory_budget import (
    MEMORY_BUDGET,
    create_busy_error,
    create_out_of_memory_error,
)
from glioflow.serving.settings import ServingSettings

_MAX_FULL_SIZE_BODIES = 3
_RESERVATION_STEP_BYTES = 4 << 20
"""The increment in which memory is reserved for a body without `Content-Length`."""


class RequestQueue:
    """Receives request bodies concurrently, in memory only, and runs their tasks serially."""

    def __init__(self, settings: ServingSettings) -> None:
        self._settings = settings
        self._max_body_bytes = settings.max_upload_mb << 20
        self._reserved_sizes: list[int] = []
        self._worker_lock = asyncio.Lock()
        # ONNX Runtime uses every core for one case, so a second worker would only add memory.
        self._worker = ThreadPoolExecutor(1)

    def __len__(self) -> int:
        return len(self._reserved_sizes)

    @asynccontextmanager
    async def reserve_slot(self, request: Request) -> AsyncIterator[AsyncGenerator[bytes]]:
        """Reserve a slot, and yield a body stream that enforces size, memory and time limits."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "Send the request without a Content-Encoding.")
        size = self._get_body_size(request)
        if size > self._max_body_bytes:
            raise self._create_size_error()
        if (
            len(self._reserved_sizes) >= self._settings.queue
            or sum(self._reserved_sizes) + size > _MAX_FULL_SIZE_BODIES * self._max_body_bytes
        ):
            raise create_busy_error()
        self._reserved_sizes.append(size)
        try:
            with MEMORY_BUDGET.track_body() as request.state.reservation:
                if "content-length" in request.headers:
                    MEMORY_BUDGET.extend_body(request.state.reservation, size)
                yield self._stream_body(request, size)
        except ClientDisconnect as error:
            raise HTTPException(400, "The client disconnected before the response.") from error
        except MemoryError:
            raise create_out_of_memory_error() from None
        finally:
            self._reserved_sizes.remove(size)

    async def read_body(self, request: Request, body: AsyncGenerator[bytes]) -> memoryview:
        """Read `body` into one buffer, preallocated if possible: huge pages beat growing one."""
        if "content-length" not in request.headers:
            buffer = bytearray()
            async for chunk in body:
                buffer += chunk
            return memoryview(buffer)
        content, offset = np.empty(self._get_body_size(request), np.uint8).data, 0
        async for chunk in body:
            content[offset : offset + len(chunk)] = chunk
            offset += len(chunk)
        return content[:offset]

    async def run_task[T](self, request: Request, task: Callable[[], T]) -> T:
        """Run `task` on the worker thread in FIFO order, unless the client has disconnected."""
        async with self._worker_lock:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await asyncio.get_running_loop().run_in_executor(
                self._worker, MEMORY_BUDGET.run_task, task, request.state.reservation
            )

    async def _stream_body(self, request: Request, max_bytes: int) -> AsyncGenerator[bytes]:
        timeout_seconds = self._settings.upload_seconds
        deadline = asyncio.get_running_loop().time() + timeout_seconds
        chunks, reservation = request.stream(), request.state.reservation
        while True:
            try:
                async with asyncio.timeout_at(deadline):
                    chunk = await anext(chunks, None)
            except TimeoutError as error:
                raise HTTPException(
                    408,
                    f"The upload timed out after {timeout_seconds:g} s (serving.upload_seconds).",
                ) from error
            if chunk is None:
                return
            if (received_bytes := reservation.received_bytes + len(chunk)) > max_bytes:
                raise self._create_size_error()
            while received_bytes > reservation.reserved_bytes:
                MEMORY_BUDGET.extend_body(reservation, _RESERVATION_STEP_BYTES)
            reservation.received_bytes = received_bytes
            yield chunk

    def _get_body_size(self, request: Request) -> int:
        return int(request.headers.get("content-length", self._max_body_bytes))

    def _create_size_error(self) -> LimitError:
        return LimitError(
            f"The request exceeds the limit of {self._settings.max_upload_mb} MiB. "
            "Send .nii.gz files, or raise serving.max_upload_mb."
        )
