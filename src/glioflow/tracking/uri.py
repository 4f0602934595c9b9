"""Parsing of tracking URIs, which name a SQLite file or an MLflow server."""

from pathlib import Path
from urllib.parse import unquote

from glioflow.errors import GlioflowError, InputError
from glioflow.redaction import redact_credentials, redact_url


class RegistryUnreachableError(GlioflowError):
    """The registry cannot be read. The failure may be transient."""

    @classmethod
    def from_uri(cls, tracking_uri: str, cause: object) -> RegistryUnreachableError:
        return cls(
            redact_credentials(
                f"The registry at {redact_url(tracking_uri)} is unreachable ({cause}). "
                "Check that MLflow is running, and check tracking_uri and its credentials."
            )
        )


def get_sqlite_path(tracking_uri: str) -> Path | None:
    """Return the absolute path of the SQLite file, or None if `tracking_uri` is a server URL."""
    if tracking_uri.startswith(("http://", "https://")):
        return None
    if tracking_uri.startswith("sqlite:///"):
        return Path(unquote(tracking_uri.removeprefix("sqlite:///").partition("?")[0])).absolute()
    raise InputError(
        f"Unsupported tracking_uri {redact_url(tracking_uri)}. "
        "Expected sqlite:///FILE or the http(s) URL of an MLflow server."
    )
