from contextlib import suppress

import nibabel
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glioflow.errors import InputError
from glioflow.imaging.io.reader import read_channels, read_volume
from tests.imaging.io.samples import (
    NIFTI,
    OBLIQUE,
    VOXELS,
    write_file,
    write_metaimage,
)


def test_4d_file_reads_as_channels_but_not_as_one_volume(tmp_path):
    stack = np.stack([VOXELS, VOXELS + 1], axis=-1)
    nibabel.save(nibabel.Nifti1Image(stack, OBLIQUE), tmp_path / "scan.nii")
    assert np.array_equal(read_channels(tmp_path / "scan.nii")[1].voxels, VOXELS + 1)
    with pytest.raises(InputError, match="contains 2 volumes"):
        read_volume(tmp_path / "scan.nii")


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@settings(max_examples=150)
@example(changes={287: 127})  # A signalling NaN in the affine.
@given(changes=st.dictionaries(st.integers(0, 351), st.integers(0, 255), min_size=1, max_size=12))
def test_fuzzed_header_yields_volume_or_input_error(tmp_path_factory, changes):
    directory = tmp_path_factory.getbasetemp()
    valid_files = {"fuzz.nii": NIFTI, "fuzz.mha": write_metaimage(directory).read_bytes()}
    for name, content in valid_files.items():
        damaged = bytes(changes.get(offset, byte) for offset, byte in enumerate(content))
        with suppress(InputError):
            volume = read_volume(write_file(damaged, directory / name))
            assert volume.voxels.shape == volume.grid.shape
            assert len(volume.grid.orientation) == 3
