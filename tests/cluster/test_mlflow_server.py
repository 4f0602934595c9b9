import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit


def test_server_keeps_connection_open_beyond_uvicorns_default_timeout(server_uri):
    # Unlike httpx, HTTPConnection does not reconnect when the server has closed the socket.
    with closing(HTTPConnection(urlsplit(server_uri).netloc, timeout=120)) as connection:
        for idle_seconds in (0, 7):
            time.sleep(idle_seconds)
            connection.request("GET", "/health")
            assert connection.getresponse().read() == b"OK"
