"""Incremental import of the cases under a local path into the object store."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from glioflow.concurrency import map_in_threads
from glioflow.data.discovery import archives
from glioflow.data.discovery.case_files import CaseFiles, get_stored_suffix
from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.discovery.search import discover_dataset, search_source
from glioflow.data.discovery.unused_files import (
    UnusedFile,
    format_unused_files,
)
from glioflow.data.versioning.dataset_version import Blob, StoredCase, replace_paths
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.data.versioning.series_archive import SERIES_SUFFIX
from glioflow.data.versioning.source_files import (
    SourceFile,
    parse_phantom_flag,
    stat_image,
    stat_local_file,
    stat_series,
)
from glioflow.errors import InputError
from glioflow.imaging.case import MODALITIES
from glioflow.imaging.io.reader import MAX_FILE_BYTES
from glioflow.progress import log_message, track_progress
from glioflow.storage.code_version import CodeScope, get_code_version
from glioflow.storage.documents import (
    VersionedDocument,
    compute_content_hash,
    read_document,
    write_document,
)
from glioflow.storage.keys import SOURCE_INDEXES


class _SourceCache(VersionedDocument):
    """The result of the last import of a source."""

    blobs: dict[str, Blob] = {}
    """The stored blob of each file, by the hash of its change token."""
    change_token: str | None = Field(None, alias="stamp")
    cases: list[StoredCase] = []
    """The cases of a source that is imported as a unit, such as an archive."""
    unused_files: list[UnusedFile] = []


def import_as_unit(
    source: str,
    change_token: str | None,
    fetch_source: Callable[[Path], Path],
    edition: str | None,
    options: DiscoveryOptions,
    store: DvcObjectStore,
    allow_empty: bool = False,
) -> list[StoredCase]:
    """Import the path that `fetch_source` returns, unless `change_token` is unchanged."""
    cache = _read_source_cache(source, store)
    cache_token = compute_content_hash(
        change_token, edition, options.cache_key_parts, get_code_version(CodeScope.DISCOVERY)
    )
    blobs = (blob for case in cache.cases for blob in case.blobs.values())
    if (
        change_token
        and cache.change_token == cache_token
        and all(store.has_object(blob.md5) for blob in blobs)
        and all(
            case.files.pseudonym_key_id == options.pseudonyms.key_id
            for case in cache.cases
            if case.files.is_dicom
        )
    ):
        log_unused_files(cache.unused_files)
        return cache.cases
    with (
        archives.create_temporary_path(source) as temporary_directory,
        archives.open_source(fetch_source(temporary_directory)) as directory,
    ):
        cases, unused_files = import_files(
            directory,
            source,
            edition,
            options,
            store,
            stat_local_file,
            use_cache=False,
            allow_empty=allow_empty,
        )
    write_document(
        store.state,
        _get_cache_key(source),
        _SourceCache(change_token=cache_token, cases=cases, unused_files=unused_files),
    )
    return cases


def import_files(
    root: Path,
    source: str,
    edition: str | None,
    options: DiscoveryOptions,
    store: DvcObjectStore,
    stat_file: Callable[[Path], SourceFile],
    use_cache: bool,
    allow_empty: bool = False,
) -> tuple[list[StoredCase], list[UnusedFile]]:
    """Import the cases under the local path `root`. `source` is its name in messages."""
    dataset = (search_source if allow_empty else discover_dataset)(root, edition, source, options)
    log_unused_files(dataset.unused_files)
    dataset.require_patients()
    cases = dataset.cases
    cached_blobs = _read_source_cache(source, store).blobs if use_cache else {}
    files: dict[Path, SourceFile] = {}
    results: dict[Path, Blob | str] = {}
    series_paths = {
        series.paths[0]: series.paths
        for case in cases
        if case.study
        for series in case.study.scans.values()
    }
    for path in dict.fromkeys(path for case in cases for path in case.list_paths()):
        try:
            files[path] = file = (
                stat_series(series_paths[path], stat_file)
                if path in series_paths
                else stat_image(path, stat_file)
            )
        except OSError as error:
            results[path] = str(error.strerror)
            continue
        if file.size > MAX_FILE_BYTES:
            # Do not reword: this text is hashed into data versions and case keys.
            results[path] = f"It is over the limit of {MAX_FILE_BYTES >> 20} MiB"
        elif (
            blob := cached_blobs.get(compute_content_hash(file.change_token))
        ) and store.has_object(blob.md5):
            results[path] = blob

    def store_file(path: Path) -> Blob | str:
        try:
            content = files[path].read_content()
        except OSError as error:
            return str(error.strerror)
        except InputError as error:
            return str(error).rstrip(".")
        return Blob(
            md5=store.write_object(content),
            size=len(content),
            synthetic=parse_phantom_flag(content),
        )

    new_paths = [path for path in files if path not in results]
    for case in cases:
        if case.study and any(path not in results for path in case.list_paths()):
            log_message("\n".join(case.format_series_choice()))
    store.check_disk_space(sum(files[path].size for path in new_paths), f"a copy of {source}")
    new_results = track_progress(
        map_in_threads(store_file, new_paths), "Storing files", len(new_paths)
    )
    results.update(zip(new_paths, new_results, strict=True))
    blobs = {
        compute_content_hash(file.change_token): result
        for path, file in files.items()
        if file.change_token and isinstance(result := results[path], Blob)
    }
    if use_cache and blobs != cached_blobs:
        write_document(store.state, _get_cache_key(source), _SourceCache(blobs=blobs))
    if root.is_file():
        root, source = root.parent, source.rpartition("/")[0]
    return [_build_stored_case(case, results, root, source) for case in cases], dataset.unused_files


def log_unused_files(files: list[UnusedFile]) -> None:
    if files:
        log_message(format_unused_files(files))


def _build_stored_case(
    case: CaseFiles, results: dict[Path, Blob | str], root: Path, source: str
) -> StoredCase:
    """Return `case` with paths relative to the version. `results` has a blob or error per path."""
    roles = {path: name for name, path in case.scans.items()}
    stored_paths, blobs, origins = {}, {}, {}
    problems = list(case.problems)
    for path in case.list_paths():
        role = "scans" if case.channels and path in roles else roles.get(path, "seg")
        name = f"{case.id}/{role}{_select_suffix(case, path)}"
        if isinstance(blob := results[path], str):
            origin = name if case.is_dicom else path
            # Do not reword: this text is hashed into data versions and case keys.
            problems.append(f"{origin} cannot be opened: {blob}. Restore it, or correct its name.")
            continue
        stored_paths[str(path)], blobs[name] = name, blob
        if not case.is_dicom:
            origins[name] = str(path).replace(str(root), source, 1)

    def strip_root(problem: str) -> str:
        # Do not reword: this text is hashed into data versions and case keys.
        return problem.replace(f"{root}/", "").replace(str(root), "the data folder")

    updates = {
        "scans": {name: case.scans[name] for name in MODALITIES if name in case.scans},
        "problems": tuple(map(strip_root, problems)),
        "mask_problem": case.mask_problem and strip_root(case.mask_problem),
    }
    files = replace_paths(case.model_copy(update=updates), stored_paths)
    return StoredCase(files=files, blobs=blobs, origins=origins)


def _select_suffix(case: CaseFiles, path: Path) -> str:
    if case.is_dicom and path != case.mask:
        return SERIES_SUFFIX
    return ".dcm" if case.has_dicom_mask else get_stored_suffix(path)


def _read_source_cache(source: str, store: DvcObjectStore) -> _SourceCache:
    # An unreadable cache is not an error: it only causes the files to be hashed again.
    with suppress(InputError):
        return read_document(store.state, _get_cache_key(source), _SourceCache) or _SourceCache()
    return _SourceCache()


def _get_cache_key(source: str) -> str:
    return f"{SOURCE_INDEXES}/{compute_content_hash(source)}.json"
