import httpx
import pytest

from glioflow.errors import GlioflowError
from glioflow.steps.notify import notify_failure
from tests.support.programs import find_free_port


def test_notify_escapes_chat_mentions(monkeypatch):
    payloads = []
    monkeypatch.setattr(
        httpx, "post", lambda _, json, **__: payloads.append(json) or httpx.Response(200)
    )
    notify_failure("http://127.0.0.1/hook", "<!channel>.nii.gz is damaged.")
    assert payloads[0]["message"] == "<!channel>.nii.gz is damaged."
    assert "<" not in payloads[0]["text"]


def test_notify_reads_url_from_environment_and_omits_it_from_errors(monkeypatch):
    monkeypatch.setenv("GLIOFLOW_WEBHOOK", f"http://127.0.0.1:{find_free_port()}/secret")
    with pytest.raises(GlioflowError, match=r"^POST to `webhook` failed: ConnectError\.$"):
        notify_failure(None, "It failed.")
