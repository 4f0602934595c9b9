import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from glioflow.data.discovery.search import load_case
from glioflow.imaging.case import Case
from glioflow.imaging.grid import Grid, reorient_array
from glioflow.imaging.io.nifti import encode_nifti
from glioflow.inference.segmenter import Segmenter
from tests.support.endpoints import (
    CASE,
    FILES,
    compute_expected_mask,
    decode_mask,
    encode_form_files,
)

FLAIR = CASE.scans["flair"]


def test_segment_returns_mask_version_and_volumes(client, bundle):
    response = client.post("/segment", files=FILES)
    mask = decode_mask(response)
    assert set(np.unique(mask.voxels)) >= {0, 2, 4}
    assert np.array_equal(mask.voxels, compute_expected_mask(bundle))
    assert (response.headers["glioflow-model"], response.headers["glioflow-version"]) == (
        "unet",
        "7",
    )
    assert json.loads(response.headers["glioflow-volumes-ml"]) == {
        "wt": np.count_nonzero(mask.voxels) / 1000,
        "tc": np.isin(mask.voxels, (1, 4)).sum() / 1000,
        "et": (mask.voxels == 4).sum() / 1000,
    }


def test_segment_returns_mask_on_input_grid(client, bundle):
    grid = CASE.grid.to_orientation("SAR")
    scans = {
        name: replace(scan, voxels=reorient_array(scan.voxels, "LPS", "SAR"), grid=grid)
        for name, scan in CASE.scans.items()
    }
    mask = decode_mask(
        client.post(
            "/segment", files=encode_form_files(Case.from_scans("reoriented", scans, CASE.scheme))
        )
    )
    assert np.array_equal(mask.grid.affine, grid.affine)
    assert np.array_equal(reorient_array(mask.voxels, "SAR", "LPS"), compute_expected_mask(bundle))


@pytest.mark.parametrize(
    ("prefix", "suffixes", "scheme"),
    [
        ("BraTS2021_00001_", ("t1", "t1ce", "t2", "flair"), "brats2021"),
        ("BraTS-GLI-00001-000-", ("t1n", "t1c", "t2w", "t2f"), "brats2023"),
        ("BraTS-GLI-00001-100-", ("t1n", "t1c", "t2w", "t2f"), "brats2024"),
        ("BraTS-SSA-00001-000_", ("t1", "t1ce", "t2", "flair"), "brats2021"),
        ("", ("t1n", "t1c", "t2w", "t2f"), "brats2023"),
        ("", ("t1", "t1ce", "t2", "flair"), "brats2021"),
    ],
)
def test_segment_response_matches_local_segmentation(
    client, bundle, tmp_path, prefix, suffixes, scheme
):
    files = {
        field: (f"{prefix}{suffix}.nii.gz", content)
        for suffix, (field, (_, content)) in zip(suffixes, FILES.items(), strict=True)
    }
    for name, content in files.values():
        (tmp_path / name).write_bytes(content)
    local_mask = Segmenter.from_directory(bundle).segment(load_case(tmp_path))
    response = client.post("/segment", files=files)
    assert response.headers["glioflow-labels"] == scheme
    assert response.content == encode_nifti(local_mask.to_volume())


def test_label_scheme_has_default_and_labels_field_overrides_it(client, bundle):
    files = {field: ("blob", content) for field, (_, content) in FILES.items()}
    assert decode_mask(client.post("/segment", files=files)).labels == "brats2021"
    mask = decode_mask(client.post("/segment", files=files, data={"labels": "decathlon"}))
    assert np.array_equal(mask.voxels, compute_expected_mask(bundle, labels="decathlon"))


def _replace_flair(content=None, **changes):
    return FILES | {"flair": ("flair.nii.gz", content or encode_nifti(replace(FLAIR, **changes)))}


def _build_header_with_extent(extent):
    header = bytearray(encode_nifti(FLAIR, gzipped=False)[:352])
    header[42:48] = np.full(3, extent, "<i2").tobytes()
    return gzip.compress(header)


_REAL_CASE = replace(
    CASE, scans={name: replace(scan, synthetic=False) for name, scan in CASE.scans.items()}
)
_BAD_UPLOADS = {
    "missing": (
        {field: file for field, file in FILES.items() if field != "t2"},
        {},
        400,
        "no T2 scan",
    ),
    "empty": (FILES | {"t1": ("t1.nii.gz", b"")}, {}, 400, "t1 (t1.nii.gz) is empty"),
    "web page": (_replace_flair(b"<html>Sign in</html>"), {}, 400, "a web page"),
    "truncated": (_replace_flair(FILES["flair"][1][:5000]), {}, 400, "truncated or damaged"),
    "not nifti": (_replace_flair(bytes(1000)), {}, 400, "not a NIfTI file"),
    "huge": (_replace_flair(_build_header_with_extent(30000)), {}, 413, "over the limit"),
    "other grid": (
        _replace_flair(grid=Grid(FLAIR.grid.shape, np.eye(4))),
        {},
        400,
        "different grids",
    ),
    "blank": (_replace_flair(voxels=0 * FLAIR.voxels), {}, 400, "FLAIR"),
    "infinite": (
        _replace_flair(voxels=np.where(FLAIR.voxels, FLAIR.voxels, np.inf)),
        {},
        400,
        "FLAIR",
    ),
    "copied": (_replace_flair(FILES["t2"][1]), {}, 400, "same"),
    "swapped": (FILES | {"t1": FILES["t2"], "t2": FILES["t1"]}, {}, 400, "named as a t2"),
    "twice": ([*FILES.items(), ("t1", FILES["t1"])], {}, 400, "'t1' twice"),
    "unknown field": (FILES, {"lables": "brats2023"}, 400, "'lables'"),
    "path": (
        {field: file for field, file in FILES.items() if field != "t1"},
        {"t1": "t1.nii"},
        400,
        "text field",
    ),
    "labels": (FILES, {"labels": "brats1999"}, 400, "not a label scheme"),
    "model": (FILES, {"model": "vnet"}, 404, "Expected unet"),
    "version": (FILES, {"version": "6"}, 404, "version 7 only"),
    "real scan": (encode_form_files(_REAL_CASE), {}, 400, "trained on synthetic"),
    "no form": (None, {"t1": "x"}, 415, "multipart/form-data"),
}


@pytest.mark.parametrize("scenario", _BAD_UPLOADS)
def test_invalid_upload_returns_4xx_with_cause(client, scenario):
    files, data, status, cause = _BAD_UPLOADS[scenario]
    response = client.post("/segment", files=files, data=data)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_malformed_form_is_rejected(client):
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    response = client.post("/segment", content=b"--x\r\n\x00 nonsense", headers=headers)
    assert response.status_code == 400
    assert response.json()["error"].startswith("Cannot parse the form")
