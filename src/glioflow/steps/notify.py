"""Notifies a webhook of a failed run."""

import os

from glioflow.errors import GlioflowError
from glioflow.redaction import redact_credentials


def notify_failure(webhook: str | None, message: str) -> None:
    """POST `message` to `webhook` or `$GLIOFLOW_WEBHOOK`. Chat services show the field `text`."""
    if not (url := webhook or os.environ.get("GLIOFLOW_WEBHOOK")):
        return
    import httpx

    message = redact_credentials(message)
    # Chat services read <...> as a mention or a link, and the message holds users' file names.
    escaped = message.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = {"status": "failed", "message": message, "text": f"A glioflow run failed. {escaped}"}
    try:
        response = httpx.post(url, json=body, timeout=10)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # The URL is often a secret, and httpx's messages may quote it.
        raise GlioflowError(f"POST to `webhook` failed: {type(error).__name__}.") from None
    if not response.is_success:
        raise GlioflowError(
            f"POST to `webhook` failed: expected HTTP 2xx, got {response.status_code}."
        )
