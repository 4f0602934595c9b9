"""A DICOM series as one stored object: an uncompressed zip of its files, without their names."""

import io
import zipfile
from collections.abc import Iterable

from glioflow.imaging.volume import Volume

SERIES_SUFFIX = ".dcm.zip"


def pack_series(contents: Iterable[bytes]) -> bytes:
    """Return an archive that depends only on the set of `contents`."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for index, content in enumerate(sorted(contents)):
            archive.writestr(zipfile.ZipInfo(f"{index:05}.dcm"), content)
    return file.getvalue()


def decode_series(content: bytes, name: str) -> Volume:
    """Decode the result of `pack_series`. Errors identify it by `name`."""
    from glioflow.imaging.dicom.reader import read_series

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return read_series([io.BytesIO(archive.read(item)) for item in archive.infolist()], name)
