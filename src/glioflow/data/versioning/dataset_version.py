"""A data version: one DVC directory with each case's files and the `cases.json` manifest."""

import io
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from glioflow.data.discovery.case_files import CaseFiles, FileReader
from glioflow.data.versioning.aligned_cases import AlignedCaseCache
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.data.versioning.pointer import format_pointer
from glioflow.data.versioning.series_archive import SERIES_SUFFIX, decode_series
from glioflow.errors import InputError
from glioflow.imaging.case import Case
from glioflow.imaging.io.reader import decode_channels
from glioflow.imaging.volume import Volume
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import (
    VersionedDocument,
    compute_content_hash,
    read_documents,
    write_document,
)
from glioflow.storage.keys import CURRENT_POINTER, VERSIONS

MANIFEST_FILENAME = "cases.json"


class Blob(BaseModel, frozen=True):
    """A file in the object store."""

    md5: str
    size: int
    synthetic: bool | None
    """Whether the image header marks a phantom. None if the file has no image header."""


class StoredCase(BaseModel, frozen=True):
    files: CaseFiles
    """Paths are relative to the version, such as `BraTS2021_00002/flair.nii.gz`."""
    blobs: dict[str, Blob]
    test: bool = False
    """True if the case came from `data.test`."""
    origins: dict[str, str] = {}
    """The source path of each file, for error messages. Excluded from the version hash.

    A DICOM study has none, because its paths can contain the patient's name.
    """

    @property
    def id(self) -> str:
        return self.files.id

    @property
    def key(self) -> str:
        content = {Path(path).name: blob.md5 for path, blob in self.blobs.items()}
        return compute_content_hash(content, self.files.cache_key_parts)

    @property
    def synthetic(self) -> bool | None:
        """Whether the scan headers mark a phantom, as in `Case`. The mask is ignored."""
        flags = {self.blobs[str(path)].synthetic for path in self.files.scans.values()} - {None}
        return any(flags) if flags else None

    def with_id(self, case_id: str) -> StoredCase:
        new_paths = {path: f"{case_id}/{Path(path).name}" for path in self.blobs}
        return StoredCase(
            files=replace_paths(self.files, new_paths).model_copy(update={"id": case_id}),
            blobs={new_paths[path]: blob for path, blob in self.blobs.items()},
            test=self.test,
            origins={new_paths[path]: origin for path, origin in self.origins.items()},
        )

    def read_bytes(self, store: DvcObjectStore, path: Path | str) -> bytes:
        return store.read_object(self.blobs[str(path)].md5, str(path))

    def read_channels(self, store: DvcObjectStore, path: Path | str) -> list[Volume]:
        """Decode the stored file at `path` in the version. Errors name its origin, if known."""
        name = str(path)
        content = self.read_bytes(store, path)
        if name.endswith(SERIES_SUFFIX):
            return [decode_series(content, name)]
        return decode_channels(io.BytesIO(content), self.origins.get(name, name))

    def load_case(self, store: DvcObjectStore, labelled: bool = True) -> Case:
        """Load the case. A raw one is preprocessed once, with its mask, and then cached."""
        reader = FileReader(partial(self.read_channels, store), partial(self.read_bytes, store))
        if not self.files.raw:
            return self.files.load_case(labelled, reader)
        align_case = partial(self.files.load_aligned_case, reader=reader)
        case = AlignedCaseCache(store.state, self.key).load_case(self.id, align_case)
        return case if labelled else case.without_labels()


def replace_paths(files: CaseFiles, new_paths: dict[str, str]) -> CaseFiles:
    """Return `files` with paths mapped through `new_paths`. Drop files that it does not map."""
    scans = {
        name: Path(new_paths[str(path)])
        for name, path in files.scans.items()
        if str(path) in new_paths
    }
    mask = new_paths.get(str(files.mask))
    return files.model_copy(
        update={"scans": scans, "mask": Path(mask) if mask else None, "study": None}
    )


class DatasetManifest(VersionedDocument):
    cases: list[StoredCase]


class DatasetVersionInfo(VersionedDocument):
    """One row of `glioflow data versions`."""

    id: str
    created: datetime
    source: str
    cases: int
    size: int
    synthetic: bool


@dataclass(frozen=True)
class DatasetVersion:
    hash: str
    """DVC's hash of the directory. It depends only on file contents and case metadata."""
    cases: list[StoredCase]
    store: DvcObjectStore

    @classmethod
    def from_cases(cls, cases: list[StoredCase], store: DvcObjectStore) -> DatasetVersion:
        """Create the version of `cases`, whose files are already in `store`."""
        cases = sorted(cases, key=lambda case: case.id)
        phantom_ids = [case.id for case in cases if case.synthetic]
        real_ids = [case.id for case in cases if case.synthetic is False]
        if phantom_ids and real_ids:
            raise InputError(
                f"{phantom_ids[0]} is a phantom and {real_ids[0]} is real, but a data version "
                f"cannot mix the two. Remove the phantoms ({len(phantom_ids)} of {len(cases)} "
                "cases)."
            )
        tree = {
            **_get_file_hashes(cases),
            MANIFEST_FILENAME: store.write_object(_serialize_manifest(cases)),
        }
        return cls(store.write_tree(tree), cases, store)

    @classmethod
    def from_hash(cls, version_hash: str, state: ArtifactStore) -> DatasetVersion:
        store = DvcObjectStore(state)
        tree = store.read_tree(version_hash)
        name = f"{MANIFEST_FILENAME} of data version {version_hash}"
        cases = DatasetManifest.from_json(
            store.read_object(tree.pop(MANIFEST_FILENAME, version_hash), name), name
        ).cases
        if tree != _get_file_hashes(cases):
            raise InputError(
                f"Data version {version_hash} does not match the files that its "
                f"{MANIFEST_FILENAME} lists. Restore data.dvc, and add new or corrected cases with "
                "`glioflow data add`."
            )
        return cls(version_hash, cases, store)

    @property
    def synthetic(self) -> bool:
        return any(case.synthetic for case in self.cases)

    def load_case(self, case_id: str) -> Case:
        return {case.id: case for case in self.cases}[case_id].load_case(self.store)

    def set_current(self, source: str | None) -> None:
        """Record this version and make it the default for runs without `data.source`."""
        state = self.store.state
        sizes = [blob.size for case in self.cases for blob in case.blobs.values()]
        sizes.append(len(_serialize_manifest(self.cases)))
        if not state.has_key(key := f"{VERSIONS}/{self.hash}.json"):
            info = DatasetVersionInfo(
                id=self.hash,
                created=datetime.now(UTC),
                source=source or ("phantoms" if self.synthetic else "data.dvc"),
                cases=len(self.cases),
                size=sum(sizes),
                synthetic=self.synthetic,
            )
            write_document(state, key, info, indent=1)
        state.write_bytes(
            CURRENT_POINTER, format_pointer(self.hash, sum(sizes), len(sizes)).encode()
        )


def list_dataset_versions(state: ArtifactStore) -> list[DatasetVersionInfo]:
    """Return every recorded version, oldest first."""
    return sorted(
        read_documents(state, VERSIONS, DatasetVersionInfo), key=lambda info: info.created
    )


def _get_file_hashes(cases: list[StoredCase]) -> dict[str, str]:
    return {path: blob.md5 for case in cases for path, blob in case.blobs.items()}


def _serialize_manifest(cases: list[StoredCase]) -> bytes:
    excluded_fields = {"cases": {"__all__": {"origins"}}}
    return DatasetManifest(cases=cases).model_dump_json(exclude=excluded_fields).encode()
