import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from glioflow.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace.from_directory(tmp_path / "workspace")


@pytest.fixture
def webhook():
    """A server at `url` that records the request bodies in `posts`."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/hook", posts=posts)
        server.shutdown()
