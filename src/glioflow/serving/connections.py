"""An HTTP protocol with the timeouts and the connection limit that uvicorn lacks."""

import asyncio
import json
import resource

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

CLIENT_TIMEOUT_SECONDS = 15.0
"""The time in which a client must send its headers, or transfer `_MIN_PROGRESS_BYTES` of a body."""
_MIN_PROGRESS_BYTES = 16 << 10
_CHECK_INTERVAL_SECONDS = 1.0
_MAX_CONNECTIONS = 512


def get_connection_limit() -> int:
    """Return one server's connection limit, which leaves most file descriptors for other uses."""
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if descriptor_limit == resource.RLIM_INFINITY:
        return _MAX_CONNECTIONS
    return min(_MAX_CONNECTIONS, descriptor_limit // 4)


class TimeoutProtocol(H11Protocol):
    """Closes stalled connections. At the connection limit, a new one replaces the most idle."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= get_connection_limit():
            candidates = (item for item in self.connections if isinstance(item, TimeoutProtocol))
            evicted = min(candidates, key=lambda item: (item._is_in_request, item._progress_time))
            self.connections.discard(evicted)
            evicted.transport.abort()
        super().connection_made(transport)
        self._record_progress()
        self._timer = self.loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        previous_state = self.conn.their_state
        super().data_received(data)
        self._received_bytes += len(data)
        if self.conn.their_state is not previous_state or (
            previous_state is h11.SEND_BODY and self._received_bytes >= _MIN_PROGRESS_BYTES
        ):
            self._record_progress()

    @property
    def _is_in_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def _is_waiting_for_request(self) -> bool:
        if self.conn.their_state is h11.IDLE:
            return self.timeout_keep_alive_task is None  # Else uvicorn's own timeout applies.
        is_body_deferred = self.flow.read_paused or (
            self._is_in_request and self.cycle.waiting_for_100_continue
        )
        return self.conn.their_state is h11.SEND_BODY and not is_body_deferred

    def _record_progress(self) -> None:
        self._progress_time, self._received_bytes = self.loop.time(), 0
        self._unsent_bytes = self.transport.get_write_buffer_size()

    def _check_timeout(self) -> None:
        self._timer = self.loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_timeout)
        unsent_bytes = self.transport.get_write_buffer_size()
        is_waiting = unsent_bytes or self._is_waiting_for_request
        if not is_waiting or unsent_bytes != self._unsent_bytes:
            self._record_progress()
        elif self.loop.time() - self._progress_time > CLIENT_TIMEOUT_SECONDS:
            if self.conn.our_state is h11.SEND_RESPONSE:
                self._send_timeout_response()
            self.transport.abort()

    def _send_timeout_response(self) -> None:
        message = f"The request body stalled for {CLIENT_TIMEOUT_SECONDS:g} s. Send it again."
        body = json.dumps({"error": message}).encode()
        self.transport.write(
            b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n"
            b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
