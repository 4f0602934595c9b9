"""Verification that an endpoint serves a given model version and returns the expected mask."""

import io
import time
from dataclasses import dataclass

import httpx
import numpy as np

from glioflow.errors import GlioflowError
from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.io.nifti import decode_nifti, encode_nifti
from glioflow.imaging.io.reader import require_single_volume
from glioflow.imaging.mask import Mask
from glioflow.serving.app import MODEL_HEADER, VERSION_HEADER

# Floating-point rounding differs between CPUs, and can change a few boundary voxels.
_MAX_MISMATCH_FRACTION = 0.005
_RETRY_INTERVAL_SECONDS = 0.5
_RETRYABLE_STATUS_CODES = (404, 429, 502, 503, 504)


class VerificationError(GlioflowError):
    """The endpoint's response does not match the expected version or mask."""


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str | None
    timeout_seconds: float
    """The time allowed for the server to start and to load a new champion."""

    def verify_version(self, name: str, version: int, case: Case, expected: Mask) -> int:
        """POST `case` to `/segment`, and count the voxels that differ from `expected`."""
        files = {
            field: (f"{field}.nii.gz", encode_nifti(scan)) for field, scan in case.scans.items()
        }
        content = self._request_mask(name, str(version), files, expected.scheme.name)
        mask = require_single_volume(decode_nifti(io.BytesIO(content), "The returned mask"))
        if not mask.grid.is_aligned_with(case.grid):
            raise VerificationError(f"the returned mask is not on the grid of {case.id}.")
        expected_voxels = expected.to_volume().voxels
        mismatch_count = int(np.count_nonzero(mask.voxels != expected_voxels))
        if mismatch_count > _MAX_MISMATCH_FRACTION * np.count_nonzero(expected_voxels):
            raise VerificationError(f"the mask of {case.id} is wrong in {mismatch_count:,} voxels.")
        return mismatch_count

    def _request_mask(
        self, name: str, version: str, files: dict[str, tuple[str, bytes]], labels: str
    ) -> bytes:
        """Return the mask from `name`/`version`, retrying transient failures until the timeout."""
        deadline = time.monotonic() + self.timeout_seconds
        with httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.token}"} if self.token else None,
            timeout=httpx.Timeout(300, connect=5),
            # Otherwise HTTP_PROXY would receive scans that are addressed to localhost.
            trust_env=self.url.startswith("https://"),
        ) as client:
            while True:
                try:
                    _require_served_version(client, name, version)
                    form = {"model": name, "labels": labels}
                    if len(files) < len(MODALITIES):
                        form["allow_missing"] = "true"
                    response = _require_success(client.post("/segment", files=files, data=form))
                    actual = [response.headers.get(key) for key in (MODEL_HEADER, VERSION_HEADER)]
                    if actual == [name, version]:
                        return response.content
                    raise _RetryableError(f"the response came from {actual[0]}/{actual[1]}")
                except (httpx.HTTPError, _RetryableError) as error:
                    if time.monotonic() >= deadline:
                        raise VerificationError(
                            f"{str(error).rstrip('.') or 'it timed out'}."
                        ) from error
                    time.sleep(_RETRY_INTERVAL_SECONDS)


def _require_served_version(client: httpx.Client, name: str, version: str) -> None:
    try:
        metadata = _require_success(client.get(f"/v2/models/{name}")).json()
        served_versions, failure = metadata["versions"], metadata.get("broken_champion")
    except (ValueError, KeyError, TypeError) as error:
        raise VerificationError("it is not a glioflow server.") from error
    if failure and failure["version"] == version:
        raise VerificationError(f"it cannot load that version: {failure['cause']}")
    if served_versions != [version]:
        raise _RetryableError(f"it still serves version {', '.join(served_versions)}")


class _RetryableError(Exception):
    """A response that may become the expected one on a retry."""


def _require_success(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    error_type = (
        _RetryableError if response.status_code in _RETRYABLE_STATUS_CODES else VerificationError
    )
    raise error_type(f"expected HTTP 2xx, got {response.status_code} {response.text[:400]}")
