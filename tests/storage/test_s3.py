import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from glioflow.storage.s3 import Bucket

LISTING = b"""<ListBucketResult><Contents><Key>data/a</Key><Size>3</Size><ETag>"e"</ETag>
<LastModified>2024-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>"""


def test_list_objects_retries_after_503(monkeypatch):
    responses = [(503, b"<Error><Code>SlowDown</Code></Error>"), (200, LISTING)]

    class ThrottlingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = responses.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), ThrottlingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        try:
            assert [item.key for item in Bucket("bucket").list_objects("data")] == ["data/a"]
        finally:
            server.shutdown()
    assert not responses
