import gzip
import io
import shutil
import subprocess
import sys
import tarfile
import zipfile

import nibabel
import numpy as np
import pytest

from glioflow.data.discovery import archives
from glioflow.data.discovery.archives import extract_archive
from glioflow.data.discovery.search import load_case
from glioflow.errors import InputError, LimitError
from tests.support.downloads import (
    UNPREFIXED_SUFFIXES,
    is_equal_to_phantom,
    make_arrays,
    write_case_files,
)

MIB = 1 << 20


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(path, "w") as archive:
            for name, content in members.items():
                archive.addfile(make_tar_info(name, len(content)), io.BytesIO(content))
    return path


def make_tar_info(name, size=0, entry_type=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, entry_type
    return info


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_load_case_reads_each_archive_format(tmp_path, archive_format):
    write_case_files(tmp_path / "download" / "HGG" / "case")
    assert is_equal_to_phantom(
        load_case(shutil.make_archive(tmp_path / "all", archive_format, tmp_path / "download"))
    )


def test_load_case_uses_archive_name_for_id_and_errors(tmp_path):
    t1, *_ = write_case_files(tmp_path / "files", make_arrays()[:4], UNPREFIXED_SUFFIXES, prefix="")
    assert load_case(shutil.make_archive(tmp_path / "p7", "gztar", t1.parent)).id == "p7"
    t1.write_text("<html>")
    with pytest.raises(InputError, match=r"p7\.zip/t1\.nii\.gz is a web page"):
        load_case(shutil.make_archive(tmp_path / "p7", "zip", t1.parent))


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize(
    "member_name", ["../escaped", "a/../../escaped", "..\\escaped", "{}/escaped"]
)
def test_extract_archive_rejects_path_traversal_without_output(tmp_path, name, member_name):
    archive = write_archive(tmp_path / name, {"fine": b"1", member_name.format(tmp_path): b"2"})
    with pytest.raises(InputError, match="outside the output directory"):
        extract_archive(archive, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [archive]


@pytest.mark.parametrize("entry_type", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_extract_archive_rejects_links_and_devices(tmp_path, entry_type):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(make_tar_info("link", entry_type=entry_type))
    with pytest.raises(InputError, match="a link or device"):
        extract_archive(tmp_path / "a.tar", tmp_path / "out")


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize("byte_count", [0, 100, 1024, 1600])
def test_extract_archive_rejects_truncated_archive(tmp_path, name, byte_count):
    archive = write_archive(
        tmp_path / name, {f"file{index}": bytes(range(256)) * 2 for index in range(9)}
    )
    archive.write_bytes(archive.read_bytes()[:byte_count])
    with pytest.raises(InputError, match="cannot be extracted"):
        extract_archive(archive, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_extract_archive_limits_depth_and_entry_count(tmp_path, monkeypatch):
    with pytest.raises(LimitError, match="nests directories"):
        extract_archive(
            write_archive(tmp_path / "deep.zip", {"a/" * 40 + "b": b""}), tmp_path / "out"
        )
    monkeypatch.setattr(archives, "MAX_FILES", 2)
    with pytest.raises(LimitError, match="over 2 entries"):
        extract_archive(
            write_archive(tmp_path / "many.tar", dict.fromkeys("abc", b"")), tmp_path / "out"
        )


def compress_zeros(mebibytes):
    """Concatenate gzip members, so that gigabytes of zeros cost one small compression."""
    return gzip.compress(bytes(MIB)) * mebibytes


def write_oversized_tar(path, entry_type):
    header = make_tar_info("zeros", 2048 * MIB, entry_type).tobuf(tarfile.GNU_FORMAT)
    path.write_bytes(gzip.compress(header) + compress_zeros(2049))
    return path


def write_oversized_zip(path):
    """Write a zip whose 1,000 entries all reference one file's compressed bytes."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(4 * MIB))
        archive.filelist *= 1000
    return path


def write_oversized_case(directory, shape):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_sform(np.eye(4))
    write_case_files(directory)[0].write_bytes(
        gzip.compress(header.binaryblock) + compress_zeros(2048)
    )
    return directory


MEMORY_LIMITED_SCRIPT = """
import resource, sys
from pathlib import Path
from glioflow.data.quality.dataset_check import check_dataset
from glioflow.errors import InputError

resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        print(check_dataset(Path(path)).cases[0].problems)
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux's RLIMIT_DATA")
def test_check_dataset_rejects_oversized_input_under_memory_limit(tmp_path):
    expected_errors = {
        write_oversized_tar(tmp_path / "file.tar.gz", tarfile.REGTYPE): "expands to over 256 MiB",
        write_oversized_tar(
            tmp_path / "name.tgz", tarfile.GNUTYPE_LONGNAME
        ): "tar header exceeds the size limit",
        write_oversized_zip(tmp_path / "shared.zip"): "expands to over 256 MiB",
        write_oversized_case(tmp_path / "huge", (30000, 30000, 30000)): "over the limit",
        write_oversized_case(tmp_path / "endless", (32, 36, 28)): "of data follows",
        write_archive(tmp_path / "escape.zip", {"../escaped": b""}): "outside the output directory",
    }
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *expected_errors],
        env={"OPENBLAS_NUM_THREADS": "1", "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    for line, expected_error in zip(
        process.stdout.splitlines(), expected_errors.values(), strict=True
    ):
        assert expected_error in line
