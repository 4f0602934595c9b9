"""S3 access and its one configuration. The endpoint and credentials come from the environment."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

from glioflow.errors import GlioflowError

CONNECT_TIMEOUT_SECONDS = 10
_MAX_ATTEMPTS = 4
_PAGE_SIZE = 1000
_NOT_FOUND_CODES = {"404", "NoSuchKey"}
_CONFLICT_CODES = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}


@dataclass(frozen=True)
class S3Object:
    key: str
    size: int
    etag: str
    modified_at: datetime

    @property
    def change_token(self) -> str:
        """A value that changes whenever the object's content does."""
        return f"{self.etag} {self.modified_at}"


@dataclass(frozen=True)
class Bucket:
    name: str

    def list_objects(self, path: str) -> list[S3Object]:
        """Return the object whose key is `path`, and every object under `path/`."""
        directory = f"{path}/" if path else ""
        return [
            S3Object(key, item["Size"], item["ETag"], item["LastModified"])
            for page in self._list_pages(path)
            for item in page.get("Contents", [])
            if not (key := item["Key"]).endswith("/") and (key == path or key.startswith(directory))
        ]

    def has_object(self, key: str) -> bool:
        with self._translate_errors(key, ignored_codes=_NOT_FOUND_CODES):
            self._client.head_object(Bucket=self.name, Key=key)
            return True
        return False

    def read_object(self, key: str) -> tuple[bytes, str] | None:
        """Return the object's content and ETag, or None if `key` does not exist."""
        with self._translate_errors(key, ignored_codes=_NOT_FOUND_CODES):
            response = self._client.get_object(Bucket=self.name, Key=key)
            return response["Body"].read(), response["ETag"]
        return None

    def write_object(self, key: str, content: bytes) -> None:
        with self._translate_errors(key):
            self._client.put_object(Bucket=self.name, Key=key, Body=content)

    def replace_object(self, key: str, content: bytes, expected_etag: str | None) -> bool:
        """Write `key` only if its ETag is `expected_etag`, or if it is absent when that is None.

        Return False if the condition did not hold.
        """
        condition = {"IfMatch": expected_etag} if expected_etag else {"IfNoneMatch": "*"}
        with self._translate_errors(key, ignored_codes=_CONFLICT_CODES):
            self._client.put_object(Bucket=self.name, Key=key, Body=content, **condition)
            return True
        return False

    def upload_file(self, source: Path, key: str) -> None:
        with self._translate_errors(key):
            self._client.upload_file(str(source), self.name, key)

    def download_file(self, key: str, target: Path) -> None:
        """Download `key`. boto3's transfer manager also retries an interrupted response body."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._translate_errors(key):
            self._client.download_file(self.name, key, str(target))

    def delete_objects(self, keys: Sequence[str]) -> None:
        for batch in batched(keys, _PAGE_SIZE, strict=False):
            with self._translate_errors(batch[0]):
                request = {"Objects": [{"Key": key} for key in batch]}
                response = self._client.delete_objects(Bucket=self.name, Delete=request)
            for error in response.get("Errors", []):
                raise GlioflowError(
                    f"s3://{self.name}/{error['Key']} cannot be deleted: {error['Code']}. "
                    "Check the AWS credentials' permissions."
                )

    def _list_pages(self, prefix: str) -> Iterator[dict[str, Any]]:
        with self._translate_errors(prefix):
            yield from self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self.name,
                Prefix=prefix,
                PaginationConfig={"PageSize": _PAGE_SIZE},
            )

    @contextmanager
    def _translate_errors(self, key: str, ignored_codes: set[str] | None = None) -> Iterator[None]:
        from botocore.exceptions import ClientError

        with translate_s3_errors(f"s3://{self.name}/{key}"):
            try:
                yield
            except ClientError as error:
                if error.response["Error"].get("Code") not in (ignored_codes or ()):
                    raise

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        config = Config(
            retries={"mode": "standard", "total_max_attempts": _MAX_ATTEMPTS},
            connect_timeout=CONNECT_TIMEOUT_SECONDS,
        )
        return boto3.Session().client("s3", config=config)


@contextmanager
def translate_s3_errors(uri: str) -> Iterator[None]:
    """Raise boto3's errors as a GlioflowError that names `uri`."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise GlioflowError(
            f"{uri} cannot be reached: {str(error).rstrip('.')}. Check the address, "
            "AWS_ENDPOINT_URL and the AWS credentials."
        ) from error
