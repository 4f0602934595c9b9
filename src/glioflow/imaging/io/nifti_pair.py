"""Conversion of a `.hdr`/`.img` pair to the single-file NIfTI format."""

import io
import re
from pathlib import Path

import nibabel
from isal import igzip

from glioflow.errors import InputError
from glioflow.imaging.io.decoding import read_file_signature, translate_decode_errors

_PAIR_PATTERN = re.compile(r"(.+\.)(img|hdr)(\.gz)?", re.I | re.S)
_EXTENSION_FLAG = bytes(4)


def get_pair_paths(path: Path) -> tuple[Path, Path] | None:
    """Return the header and image paths if `path` is either file of a pair, else None."""
    if not (match := _PAIR_PATTERN.fullmatch(path.name)):
        return None
    header_path, image_path = (
        path.with_name(
            f"{match[1]}{ending.upper() if match[2].isupper() else ending}{match[3] or ''}"
        )
        for ending in ("hdr", "img")
    )
    # FSL and gzip can compress the image alone.
    if match[3] and not header_path.exists():
        header_path = header_path.with_suffix("")
    return header_path, image_path


def join_pair(header_content: bytes, image_content: bytes, name: str) -> bytes:
    """Return a NIfTI file with the pair's header and voxels, gzipped if `image_content` is."""
    stream = io.BytesIO(header_content)
    is_header_gzipped = read_file_signature(stream, name).startswith(b"\x1f\x8b")
    with translate_decode_errors(name):
        block = (igzip.open(stream) if is_header_gzipped else stream).read(1024)
        for header_class in (nibabel.Nifti1Header, nibabel.Nifti2Header):
            if header_class.may_contain_header(block):
                header = header_class(block[: header_class.sizeof_hdr], check=False)
                break
        else:
            raise InputError(
                f"{name} is not a NIfTI .hdr/.img pair. If it is Analyze 7.5, which does not "
                "record left and right, convert it to NIfTI and check its orientation."
            )
        header["magic"] = header.single_magic
        header["vox_offset"] += header.single_vox_offset
    prefix = header.binaryblock + _EXTENSION_FLAG
    # Concatenated gzip members decompress as one stream.
    is_gzipped = name.lower().endswith(".gz")
    return (igzip.compress(prefix, mtime=0) if is_gzipped else prefix) + image_content
