import asyncio
import select
import socket
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest
from starlette.responses import Response

from tests.support.consoles import serve_in_thread
from tests.support.endpoints import open_server_client, run_limited_server
from tests.support.programs import wait_until

POST_HEAD = (
    b"POST /v2/models/unet/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n"
)
PREFIXES = {"idle": b"", "headers": b"GET /v2 HTTP/1.1\r\nX-Slow: ", "body": POST_HEAD}


@pytest.fixture
def _short_timeout(monkeypatch):
    monkeypatch.setattr("glioflow.serving.connections.CLIENT_TIMEOUT_SECONDS", 1)


def connect_to(url):
    return socket.create_connection((httpx.URL(url).host, httpx.URL(url).port), 30)


@pytest.mark.usefixtures("_short_timeout")
@pytest.mark.parametrize("stage", PREFIXES)
def test_slow_connection_is_closed(repository, stage):
    def send_byte_unless_closed():
        if select.select([connection], [], [], 0)[0]:
            return True
        with suppress(ConnectionError):
            connection.sendall(b"a" * (stage != "idle"))
        return False

    with open_server_client(repository) as client, connect_to(client.base_url) as connection:
        connection.sendall(PREFIXES[stage])
        wait_until(send_byte_unless_closed, 30)
        with suppress(ConnectionResetError):
            assert connection.recv(12) == (b"HTTP/1.1 408" if stage == "body" else b"")
        wait_until(lambda: "glioflow_queue 0.0" in client.get("/metrics").text)


@pytest.mark.usefixtures("_short_timeout")
def test_unread_response_times_out_but_slow_handler_does_not():
    async def respond_slowly(scope, receive, send):
        await asyncio.sleep(3)
        await Response(bytes(32 << 20))(scope, receive, send)

    with serve_in_thread(respond_slowly) as url, connect_to(url) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 200"
        server_address = connection.getpeername()
        wait_until(
            lambda: (
                not any(
                    (item.laddr, item.raddr) == (server_address, connection.getsockname())
                    for item in psutil.Process().net_connections()
                )
            ),
            30,
        )


@pytest.mark.parametrize("stage", PREFIXES)
def test_health_probe_succeeds_with_more_connections_than_file_descriptors(bundle, stage):
    with run_limited_server(bundle, "--nofile=256") as (_, client), ExitStack() as connections:
        for _ in range(300):
            connections.enter_context(connect_to(client.base_url)).sendall(PREFIXES[stage])
        assert httpx.get(
            client.base_url.join("/v2/health/live"), trust_env=False, timeout=10
        ).is_success
