"""A DICOMweb server, such as a PACS, as a source of studies and a destination for results."""

import hashlib
import io
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from glioflow.errors import GlioflowError, InputError, LimitError
from glioflow.storage.atomic import remove_path, stage_path

TOKEN_VARIABLE = "GLIOFLOW_DICOMWEB_TOKEN"
USERNAME_VARIABLE, PASSWORD_VARIABLE = "GLIOFLOW_DICOMWEB_USERNAME", "GLIOFLOW_DICOMWEB_PASSWORD"
MAX_STUDIES = 10_000
MAX_SERIES_FILES = 20_000
_TIMEOUT_SECONDS = (10, 120)
_STUDY_UID, _SERIES_UID, _MODALITY, _INSTANCE_COUNT = "0020000D", "0020000E", "00080060", "00201209"
_HINTS_BY_STATUS = {
    401: f"Set {TOKEN_VARIABLE}, or {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}.",
    403: "Use an account that has this permission.",
    404: "Pass the DICOMweb root, such as http://localhost:8042/dicom-web.",
}


def is_dicomweb_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


@dataclass(frozen=True, order=True)
class RemoteSeries:
    study_uid: str
    series_uid: str
    modality: str
    instance_count: int
    """0 if the server does not report it."""


@dataclass(frozen=True)
class DicomWebSource:
    """A server, and the query that selects studies on it."""

    root_url: str
    """Has no credentials and no identifier, so it can be displayed."""
    filters: dict[str, str] = field(repr=False)
    credentials: tuple[str, str] | None = field(repr=False)
    max_studies: int = MAX_STUDIES

    @classmethod
    def from_url(cls, url: str, max_studies: int = MAX_STUDIES) -> DicomWebSource:
        """Parse `ROOT`, `ROOT/studies/UID` or `ROOT/studies?PatientID=…`."""
        try:
            parts = urlsplit(url)
            if not is_dicomweb_url(url) or not parts.hostname or parts.port == 0:
                raise ValueError("no host")
            path = re.fullmatch(r"(.*?)(?:/studies(?:/([0-9.]+))?)?/*", parts.path)
            if not path or "/studies/" in path[1]:
                raise ValueError("not a study")
            # A server ignores an empty or unknown filter, and would return every study.
            filters = dict(parse_qsl(parts.query, keep_blank_values=True, strict_parsing=True))
            if not all(value and _is_attribute(key) for key, value in filters.items()):
                raise ValueError("not a filter")
        except ValueError:
            raise InputError(
                "The DICOMweb address is invalid. Expected http(s)://HOST/ROOT, optionally "
                "followed by /studies/UID, or by DICOM keywords with values, as in "
                "?StudyDate=20240101-20240131&PatientID=123."
            ) from None
        if path[2]:
            filters["StudyInstanceUID"] = path[2]
        credentials = None
        if parts.username:
            credentials = (unquote(parts.username), unquote(parts.password or ""))
        root_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path[1]}"
        return cls(root_url, filters, credentials, max_studies)

    def list_series(self) -> list[RemoteSeries]:
        """Return the series of the matching studies, sorted. This downloads no image."""
        with self._open_client("search") as client:
            return sorted(
                RemoteSeries(
                    study_uid,
                    _get_value(item, _SERIES_UID),
                    _get_value(item, _MODALITY),
                    int(_get_value(item, _INSTANCE_COUNT) or 0),
                )
                for study_uid in self._search_studies(client)
                for item in client.search_for_series(study_uid)
            )

    def retrieve_series(self, series: RemoteSeries, directory: Path) -> list[Path]:
        """Download `series` below `directory`, unless it is complete there. Names are hashes."""
        target = directory / _hash_uid(series.study_uid) / _hash_uid(series.series_uid)
        if not series.instance_count or len(list(target.glob("*"))) != series.instance_count:
            with stage_path(target) as staging_directory:
                staging_directory.mkdir()
                for count, (instance_uid, content) in enumerate(self._download_series(series), 1):
                    if count > MAX_SERIES_FILES:
                        raise LimitError(
                            f"A series on {self.root_url} has over {MAX_SERIES_FILES:,} files. "
                            "Export the study without it."
                        )
                    (staging_directory / f"{_hash_uid(instance_uid)}.dcm").write_bytes(content)
                remove_path(target)
        return sorted(target.iterdir())

    def retrieve_studies(self, directory: Path, labelled_only: bool = False) -> None:
        """Download the MR and SEG series of each study or, if `labelled_only`, each with a SEG."""
        for _, group in groupby(self.list_series(), lambda series: series.study_uid):
            study = [series for series in group if series.modality in ("MR", "SEG")]
            if not labelled_only or any(series.modality == "SEG" for series in study):
                for series in study:
                    self.retrieve_series(series, directory)

    def store_instances(self, contents: Iterable[bytes]) -> None:
        """Upload DICOM files. Raise `GlioflowError` unless the server stores them all."""
        from glioflow.imaging.dicom.datasets import read_dataset

        datasets = [
            read_dataset(io.BytesIO(item), "A result", has_pixels=True) for item in contents
        ]
        with self._open_client("upload") as client:
            failures = client.store_instances(datasets).get("FailedSOPSequence")
        if failures:
            raise GlioflowError(
                f"{self.root_url} rejected {len(failures)} of {len(datasets)} files. Check that it "
                "accepts SEG and RTSTRUCT objects."
            )

    def _search_studies(self, client: Any) -> set[str]:
        study_uids: set[str] = set()
        # A server may truncate a page, or ignore the offset.
        while True:
            page = client.search_for_studies(search_filters=self.filters, offset=len(study_uids))
            if not (new_uids := {_get_value(item, _STUDY_UID) for item in page} - study_uids):
                return study_uids
            study_uids |= new_uids
            if len(study_uids) > self.max_studies:
                raise LimitError(
                    f"Over {self.max_studies:,} studies match on {self.root_url}. Add a filter, as "
                    "in ?StudyDate=20240101-20240131."
                )

    def _download_series(self, series: RemoteSeries) -> Iterator[tuple[str, bytes]]:
        with self._open_client("download") as client:
            # "*" asks for the stored transfer syntax, so that the server need not transcode.
            media_types = (("application/dicom", "*"),)
            for dataset in client.iter_series(series.study_uid, series.series_uid, media_types):
                dataset.save_as(file := io.BytesIO())
                yield dataset.SOPInstanceUID, file.getvalue()

    @contextmanager
    def _open_client(self, operation: str) -> Iterator[Any]:
        """Yield a client. Its errors quote the URL, with identifiers, so they are replaced."""
        import requests
        from dicomweb_client import DICOMwebClient

        import glioflow.imaging.dicom.datasets  # noqa: F401 (silences pydicom)

        logging.getLogger("dicomweb_client").setLevel(logging.CRITICAL)
        with requests.Session() as session:
            if self.credentials:
                session.auth = self.credentials
            elif token := os.environ.get(TOKEN_VARIABLE):
                session.headers["Authorization"] = f"Bearer {token}"
            elif username := os.environ.get(USERNAME_VARIABLE):
                session.auth = (username, os.environ.get(PASSWORD_VARIABLE, ""))
            try:
                client = DICOMwebClient(
                    self.root_url, session, permissive_uid=True, timeout=_TIMEOUT_SECONDS
                )
                client.set_http_retry_params(max_attempts=3, wait_exponential_multiplier=250)
                yield client
            except GlioflowError:
                raise
            except Exception as error:
                raise GlioflowError(
                    f"The DICOMweb {operation} at {self.root_url} failed: {_explain_error(error)}"
                ) from None


def _explain_error(error: Exception) -> str:
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return f"HTTP {status}. {_HINTS_BY_STATUS.get(status, "See the server's log.")}"
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted. Set REQUESTS_CA_BUNDLE to your site's CA file."
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server is unreachable or timed out. Check the host and the port."
    return f"the response is invalid ({type(error).__name__}). {_HINTS_BY_STATUS[404]}"


def _is_attribute(key: str) -> bool:
    from pydicom.datadict import tag_for_keyword

    return bool(re.fullmatch(r"[0-9A-Fa-f]{8}", key) or tag_for_keyword(key))


def _get_value(item: dict[str, Any], tag: str) -> str:
    """Return the first value of an attribute in DICOM JSON, or an empty string."""
    return str((item.get(tag, {}).get("Value") or [""])[0])


def _hash_uid(uid: str) -> str:
    return hashlib.sha256(uid.encode()).hexdigest()[:20]
