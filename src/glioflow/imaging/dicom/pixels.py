"""Decoding of a DICOM file's stored pixel values, in any supported transfer syntax."""

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import pixel_array

from glioflow.errors import InputError
from glioflow.imaging.dicom.datasets import get_frame_count

# pydicom's decoders for these are under the GPL or have no wheel. SimpleITK bundles GDCM's.
_GDCM_SYNTAXES = (
    *uid.JPEGLSTransferSyntaxes,
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
)
_PYDICOM_SYNTAXES = (
    *uid.UncompressedTransferSyntaxes,
    uid.RLELossless,
    uid.JPEGBaseline8Bit,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
)
_START_OF_FRAME_MARKERS = b"\xc0\xc1\xc3\xf7"
_PIXEL_KEYWORDS = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "BitsAllocated", "BitsStored"),
    *("HighBit", "PixelRepresentation", "PixelData"),
)


def decode_pixels(dataset: Dataset, name: str) -> np.ndarray:
    """Return the stored values, before rescaling, with the axes frame, row and column."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if dataset.get("SamplesPerPixel", 1) != 1:
        raise InputError(f"{name} is a colour image, not a scan. Choose another series.")
    if syntax in _GDCM_SYNTAXES:
        _validate_jpeg_sizes(dataset, name)
        pixels = _decode_with_gdcm(dataset)
    elif syntax in _PYDICOM_SYNTAXES:
        pixels = pixel_array(dataset)
    else:
        syntax_name = syntax.name if syntax in uid.AllTransferSyntaxes else "a private one"
        raise InputError(
            f"{name} has an unsupported transfer syntax: {syntax_name}. Export it uncompressed, "
            "or as JPEG, JPEG-LS, JPEG 2000 or RLE."
        )
    return pixels.reshape(get_frame_count(dataset), dataset.Rows, dataset.Columns)


def _validate_jpeg_sizes(dataset: Dataset, name: str) -> None:
    """Check each frame's own header: GDCM allocates that size, and aborts on some mismatches."""
    expected = struct.pack(">HHB", dataset.Rows, dataset.Columns, 1)
    for frame in generate_frames(dataset.PixelData, number_of_frames=get_frame_count(dataset)):
        offset = 2  # After the start-of-image marker.
        while frame[offset + 1] not in _START_OF_FRAME_MARKERS:
            offset += 2 + int.from_bytes(frame[offset + 2 : offset + 4])
        if frame[offset + 5 : offset + 10] != expected:
            raise InputError(
                f"{name} has a JPEG frame whose size differs from its header. Export it again."
            )


def _decode_with_gdcm(dataset: Dataset) -> np.ndarray:
    import SimpleITK

    # GDCM reads only files. The copy has no identifier, and no rescaling for GDCM to apply.
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    image.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    image.SOPInstanceUID = uid.generate_uid()
    image.PhotometricInterpretation = "MONOCHROME2"
    for keyword in _PIXEL_KEYWORDS:
        if keyword in dataset:
            image.add(dataset[keyword])
    with _create_temporary_file() as path:
        image.save_as(path, enforce_file_format=True)
        return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path, imageIO="GDCMImageIO"))


@contextmanager
def _create_temporary_file() -> Iterator[str]:
    """Yield a file's path. On Linux it is in memory, because uploads must not reach the disk."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("dicom"), "wb") as memory_file:
            yield f"/proc/self/fd/{memory_file.fileno()}"
    else:
        with tempfile.NamedTemporaryFile() as file:
            yield file.name
