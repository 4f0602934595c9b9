import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat
from PIL import Image
from pydicom import examples, uid
from pydicom.encaps import encapsulate, generate_frames

from glioflow.errors import InputError, LimitError
from glioflow.imaging.dicom.reader import read_series
from glioflow.imaging.dicom.selection import select_series
from glioflow.imaging.io.reader import read_volume
from tests.imaging.strategies import orientations
from tests.support.dicom import (
    SERIES_ATTRIBUTES,
    assert_no_identifiers,
    convert_to_enhanced,
    create_series,
    extract_real_series,
    make_random_volume,
)
from tests.support.programs import find_program

VOLUME = make_random_volume()
PYDICOM_FILES = examples.get_path("mr").parent
angles = st.floats(-0.6, 0.6)


def create_datasets(volume=VOLUME):
    return create_series(volume, SERIES_ATTRIBUTES["t2"])


def encode_datasets(datasets):
    streams = [io.BytesIO() for _ in datasets]
    for dataset, stream in zip(datasets, streams, strict=True):
        pydicom.dcmwrite(stream, dataset, enforce_file_format=True)
    return streams


def compress_with_gdcm(datasets, compressor, directory):
    for dataset in datasets:
        image = SimpleITK.GetImageFromArray(dataset.pixel_array)
        SimpleITK.WriteImage(image, directory / "slice.dcm", True, compressor=compressor)
        compressed = pydicom.dcmread(directory / "slice.dcm")
        dataset.file_meta.TransferSyntaxUID = compressed.file_meta.TransferSyntaxUID
        dataset["PixelData"] = compressed["PixelData"]


@given(orientations, st.tuples(angles, angles, angles), st.permutations(range(4)), st.booleans())
def test_geometry_round_trips_in_any_orientation_and_file_order(
    orientation, rotation, order, enhanced
):
    grid = make_random_volume((4, 4, 4)).grid.to_orientation(orientation)
    affine = from_matvec(euler2mat(*rotation), [-80.5, 12.25, 40]) @ grid.affine
    volume = make_random_volume((5, 3, 4), affine)
    datasets = create_datasets(volume)
    datasets = [datasets[index] for index in order]
    streams = encode_datasets([convert_to_enhanced(datasets)] if enhanced else datasets)
    assert np.array_equal(read_series(streams, "T2").reorient_to(volume).voxels, volume.voxels)


def test_each_slice_has_its_own_rescaling():
    datasets = create_datasets()
    datasets[2].RescaleSlope, datasets[2].RescaleIntercept = 0.5, -10
    expected = VOLUME.voxels.astype(float)
    expected[..., 2] = expected[..., 2] / 2 - 10
    assert np.array_equal(read_series(encode_datasets(datasets), "T2").voxels, expected)


@pytest.mark.parametrize(
    "suffix", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"]
)
def test_transfer_syntaxes_of_pydicoms_samples_decode_exactly(suffix):
    streams = []
    for index in range(2):
        dataset = pydicom.dcmread(PYDICOM_FILES / f"MR_small_{suffix}.dcm")
        dataset.ImagePositionPatient = [0, 0, index]
        dataset.save_as(stream := io.BytesIO())
        streams.append(stream)
    assert np.array_equal(read_series(streams, "T2").voxels[..., 1].T, examples.mr.pixel_array)


def test_lossless_jpeg_decodes_exactly_and_a_wrong_frame_size_is_rejected(tmp_path):
    datasets = create_datasets()
    compress_with_gdcm(datasets, "JPEG", tmp_path)
    assert datasets[0].file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    assert np.array_equal(read_series(encode_datasets(datasets), "T2").voxels, VOLUME.voxels)

    (frame,) = generate_frames(datasets[0].PixelData, number_of_frames=1)
    datasets[0].PixelData = encapsulate([frame.replace(b"\0\x09\0\x0b", b"\xff\0\xff\0", 1)])
    with pytest.raises(InputError, match="JPEG frame whose size differs"):
        read_series(encode_datasets(datasets), "T2")


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit])
def test_lossy_jpeg_decodes_to_the_encoded_image(syntax):
    pixels = np.add.outer(np.arange(9) * 5, np.arange(11) * 12).astype(np.uint8)
    Image.fromarray(pixels).save(frame := io.BytesIO(), "JPEG", quality=100)
    datasets = create_datasets()
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.update(
            {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0}
        )
        dataset.add_new("PixelData", "OB", encapsulate([frame.getvalue()]))
    voxels = read_series(encode_datasets(datasets), "T2").voxels
    np.testing.assert_allclose(voxels[..., 0].T, pixels, atol=2)


def test_deflated_files_decode_up_to_a_limit():
    datasets = create_datasets()
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert np.array_equal(read_series(encode_datasets(datasets), "T2").voxels, VOLUME.voxels)
    datasets[0].PixelData = bytes(65 << 20)
    with pytest.raises(LimitError, match="inflates to over 64 MiB"):
        read_series(encode_datasets(datasets), "T2")


def test_declared_size_is_checked_before_decoding():
    datasets = create_datasets()
    for dataset in datasets:
        dataset.Rows = dataset.Columns = 60_000
    with pytest.raises(LimitError, match="60000×60000×8 voxels"):
        read_series(encode_datasets(datasets), "T2")


@pytest.mark.parametrize(
    ("indices", "expected"),
    [
        ([0, 1, 2, 4, 5], "1 of its 6 slices is missing, after slice 3 (a gap of 6 mm, expected 3"),
        ([0, 3, 4, 6], "3 of its 7 slices are missing, the first after slice 1"),
        ([0, 1, 2, 0, 1, 2], "it is 4D: 3 slices × 2 volumes"),
        ([0, 1, 2, 2], "4 images at 3 positions"),
        ([0], "a single slice"),
    ],
)
def test_incomplete_and_4d_series_are_named(indices, expected):
    datasets = create_datasets()
    with pytest.raises(InputError) as error:
        read_series(encode_datasets([datasets[index] for index in indices]), "T2")
    assert expected in str(error.value)


@pytest.mark.parametrize(
    ("keyword", "value", "expected"),
    [
        ("ImageOrientationPatient", [0, 1, 0, 0, 0, 1], "different orientations"),
        ("ImagePositionPatient", [4, 0, 9], "not evenly spaced"),
        ("ImagePositionPatient", None, "without a position"),
        ("PixelSpacing", [1, 1], "different sizes"),
        ("SamplesPerPixel", 3, "a colour image"),
        ("PixelData", b"\0\0", "truncated or damaged"),
    ],
)
def test_an_inconsistent_slice_is_rejected(keyword, value, expected):
    datasets = create_datasets()
    setattr(datasets[3], keyword, value)
    with pytest.raises(InputError, match=expected):
        read_series(encode_datasets(datasets), "T2")


@given(st.integers(0, 1200), st.binary(max_size=8), st.booleans())
def test_a_corrupt_file_gives_a_volume_or_an_error_without_identifiers(offset, patch, is_truncated):
    intact, damaged = encode_datasets(create_datasets(make_random_volume((5, 3, 2))))
    content = damaged.getvalue()
    tail = b"" if is_truncated else content[offset + len(patch) :]
    try:
        volume = read_series([intact, io.BytesIO(content[:offset] + patch + tail)], "T2")
    except InputError as error:
        assert_no_identifiers(str(error))
    else:
        assert volume.voxels.shape == volume.grid.shape


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("siemens-classic-t1ce", "T1      series 2"),
        ("uih-classic-sagittal", "T1      series 2"),
        ("siemens-enhanced-phantom", ": diffusion"),
        ("canon-enhanced-dwi", ": diffusion, and it is 4D: 40 slices × 13 volumes"),
        ("philips-enhanced-asl", ": perfusion, and it is 4D: 14 slices × 16 volumes"),
    ],
)
def test_real_series_match_dcm2niix_or_are_skipped(shared_directory, tmp_path, name, expected):
    study = extract_real_series(shared_directory / "data/dicom" / name, tmp_path / "dicom")
    (line,) = select_series(study).format_lines()
    assert expected in line
    if "4D" in expected:
        with pytest.raises(InputError, match="it is 4D"):
            read_series(study.series[0].paths, name)
        return
    program = find_program("dcm2niix", Path(sys.executable).parent)
    arguments = ["-g", "i", "-b", "n", "-f", "reference", "-o", tmp_path, tmp_path / "dicom"]
    subprocess.run([program, *arguments], check=True, capture_output=True)
    reference, volume = (
        read_volume(tmp_path / "reference.nii"),
        read_series(study.series[0].paths, name),
    )
    affine = volume.grid.to_orientation(reference.grid.orientation).affine
    np.testing.assert_allclose(affine, reference.grid.affine, atol=1e-3)
    assert np.array_equal(volume.reorient_to(reference).voxels, reference.voxels)
