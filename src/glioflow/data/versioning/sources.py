"""Import of each kind of source into the object store."""

from pathlib import Path

from glioflow.data.discovery import archives
from glioflow.data.discovery.filenames import make_absolute
from glioflow.data.discovery.options import DiscoveryOptions
from glioflow.data.versioning.dataset_version import StoredCase
from glioflow.data.versioning.dicomweb_source import import_dicomweb
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.data.versioning.s3_source import import_s3
from glioflow.data.versioning.source_files import stat_local_file
from glioflow.data.versioning.source_import import import_as_unit, import_files
from glioflow.errors import InputError
from glioflow.imaging.dicom.web import is_dicomweb_url
from glioflow.imaging.phantoms import write_phantoms
from glioflow.storage.code_version import CodeScope, get_code_version


def import_source(
    source: str, edition: str | None, options: DiscoveryOptions, store: DvcObjectStore
) -> list[StoredCase]:
    """Store the new or changed files of `source`, and return all its cases."""
    if source.startswith("s3://"):
        return import_s3(source.rstrip("/"), edition, options, store)
    if is_dicomweb_url(source):
        return import_dicomweb(source, edition, options, store)
    if not Path(source).exists():
        raise InputError(
            f"{source} does not exist. Pass a directory, an archive, a CSV, an s3:// prefix, a "
            "DICOMweb address, or one of `glioflow data versions`."
        )
    path = make_absolute(Path(source))
    if archives.is_archive(path):
        return import_as_unit(
            str(path), stat_local_file(path).change_token, lambda _: path, edition, options, store
        )
    return import_files(path, str(path), edition, options, store, stat_local_file, use_cache=True)[
        0
    ]


def import_phantoms(store: DvcObjectStore) -> list[StoredCase]:
    code_version = get_code_version(CodeScope.DISCOVERY)
    return import_as_unit(
        "phantoms",
        code_version,
        lambda directory: write_phantoms(directory)[0].parent,
        None,
        DiscoveryOptions(),
        store,
    )


def import_dvc_tree(tree_hash: str, edition: str | None, store: DvcObjectStore) -> list[StoredCase]:
    """Return the cases in a directory that was stored by `dvc add`, which has no manifest."""

    def check_out_tree(directory: Path) -> Path:
        for name, md5 in store.read_tree(tree_hash).items():
            (directory / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / "data" / name).write_bytes(store.read_object(md5, name))
        return directory / "data"

    return import_as_unit(tree_hash, tree_hash, check_out_tree, edition, DiscoveryOptions(), store)
