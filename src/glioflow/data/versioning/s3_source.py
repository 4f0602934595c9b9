"""Incremental import of an S3 prefix, or of an archive or a CSV on S3."""

import os
import re
from functools import partial
from pathlib import Path

from glioflow.concurrency import map_in_threads
from glioflow.data.discovery import archives
from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.discovery.tables import csv_table
from glioflow.data.discovery.unused_files import (
    is_image_or_archive,
)
from glioflow.data.versioning.dataset_version import StoredCase
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.data.versioning.source_files import (
    SourceFile,
)
from glioflow.data.versioning.source_import import import_as_unit, import_files
from glioflow.errors import InputError
from glioflow.imaging.dicom.detection import is_dicom_file
from glioflow.imaging.io.reader import MAX_FILE_BYTES
from glioflow.progress import track_progress
from glioflow.storage.disk_space import require_free_space
from glioflow.storage.documents import (
    compute_content_hash,
)
from glioflow.storage.s3 import Bucket, S3Object

_DICOM_NAME = re.compile(r"[^.]+|.+\.(?:dcm|dicom|ima|\d+)", re.I | re.S)
"""No suffix, a DICOM suffix, or the last component of a UID."""


def import_s3(
    uri: str, edition: str | None, options: DiscoveryOptions, store: DvcObjectStore
) -> list[StoredCase]:
    bucket_name, _, key = uri.removeprefix("s3://").partition("/")
    bucket = Bucket(bucket_name)
    is_table = key.lower().endswith(csv_table.SUFFIXES)
    objects = bucket.list_objects(key.rpartition("/")[0] if is_table else key)
    exact_match = next((s3_object for s3_object in objects if s3_object.key == key), None)
    if not objects or (is_table and not exact_match):
        raise InputError(f"{uri} is empty. Pass the prefix that contains the cases.")

    def download_object(s3_object: S3Object, directory: Path) -> Path:
        bucket.download_file(s3_object.key, directory / Path(s3_object.key).name)
        return directory / Path(s3_object.key).name

    def read_object(s3_object: S3Object) -> bytes:
        with archives.create_temporary_path(uri) as directory:
            return download_object(s3_object, directory).read_bytes()

    if exact_match and key.lower().endswith(archives.SUFFIXES):
        return import_as_unit(
            uri,
            exact_match.change_token,
            partial(download_object, exact_match),
            edition,
            options,
            store,
        )

    def is_dicom_object(s3_object: S3Object) -> bool:
        if not (
            0 < s3_object.size <= MAX_FILE_BYTES and _DICOM_NAME.fullmatch(Path(s3_object.key).name)
        ):
            return False
        with archives.create_temporary_path(uri) as directory:
            return is_dicom_file(download_object(s3_object, directory))

    def download_prefix(directory: Path) -> Path:
        def download_file(s3_object: S3Object) -> None:
            download_object(s3_object, (directory / s3_object.key).parent)

        # An empty object may be a directory marker.
        files = [s3_object for s3_object in objects if s3_object.size]
        require_free_space(directory, sum(file.size for file in files), f"a copy of {uri}")
        for _ in track_progress(map_in_threads(download_file, files, 8), "Downloading", len(files)):
            pass
        return directory / key

    for s3_object in objects:
        if ".." in s3_object.key.split("/") or s3_object.key.startswith("/"):
            raise InputError(
                f"s3://{bucket_name}/{s3_object.key} is a path outside its prefix. Rename it."
            )
    # DICOM discovery reads the header of every file.
    if not is_table and any(map(is_dicom_object, objects)):
        change_token = compute_content_hash([(item.key, item.change_token) for item in objects])
        return import_as_unit(uri, change_token, download_prefix, edition, options, store)

    # Otherwise discovery reads only file names and tables, so each scan gets a placeholder.
    with archives.create_temporary_path("s3:/") as temporary_directory:
        files = {}
        for s3_object in objects:
            path = temporary_directory / bucket_name / s3_object.key
            is_metadata = path.name.lower().endswith((*csv_table.SUFFIXES, "dataset.json"))
            if is_metadata and s3_object.size <= csv_table.MAX_TABLE_BYTES:
                download_object(s3_object, path.parent)
            # Any other empty object may be a directory marker.
            elif s3_object.size or is_image_or_archive(path.name):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            files[path] = SourceFile(
                s3_object.size,
                f"{s3_object.key} {s3_object.change_token}",
                partial(read_object, s3_object),
            )

        def stat_file(path: Path) -> SourceFile:
            if (file := files.get(Path(os.path.normpath(path)))) is None:
                # Do not reword: this text is hashed into data versions and case keys.
                raise FileNotFoundError(0, "No such object beside the table")
            return file

        return import_files(
            temporary_directory / bucket_name / key,
            uri,
            edition,
            options,
            store,
            stat_file,
            use_cache=True,
        )[0]
