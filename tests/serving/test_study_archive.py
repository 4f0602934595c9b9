import io
import json
import zipfile

import numpy as np
import pydicom
import pytest

from glioflow.imaging.dicom.segmentation import read_segmentation
from glioflow.imaging.io.nifti import decode_nifti
from glioflow.memory_limit import MemoryLimit
from glioflow.serving import memory_budget, study_archive
from tests.support.dicom import (
    PATIENT_NAME,
    assert_no_identifiers,
    encode_zip,
    make_random_volume,
    write_study,
)
from tests.support.endpoints import (
    CASE,
    FILES,
    build_json_request,
    compute_expected_mask,
    decode_mask,
)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    write_study(directory / PATIENT_NAME, CASE.scans, enhanced=True)
    (directory / PATIENT_NAME / "damaged").write_bytes(bytes(128) + b"DICM")
    return encode_zip(directory)


def post_study(client, content, **fields):
    response = client.post(
        "/segment", files={"study": (f"{PATIENT_NAME}.zip", content)}, data=fields
    )
    assert_no_identifiers(str(response.headers))
    if response.is_error:
        assert_no_identifiers(response.text)
    return response


def create_zip(entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_a_study_gives_a_seg_and_reports_its_series(client, bundle, archive, caplog):
    response = post_study(client, archive)
    assert response.headers["content-type"] == "application/dicom", response.text
    _, mask = read_segmentation(io.BytesIO(response.content), "SEG", CASE.scans)
    assert np.array_equal(mask.label_map, compute_expected_mask(bundle))
    assert pydicom.dcmread(io.BytesIO(response.content)).ManufacturerModelName == "unet/7"
    assert json.loads(response.headers["glioflow-series"])["t1ce"].startswith("series 7 ")
    assert response.headers["glioflow-grid"] == "t1ce"
    assert "Skipped 1 of the zip's" in json.loads(response.headers["glioflow-warnings"])[0]
    assert_no_identifiers(caplog.text + client.get("/metrics").text)


def test_the_zip_format_has_every_output_and_identifiers_only_in_dicom(client, bundle, archive):
    outputs = zipfile.ZipFile(io.BytesIO(post_study(client, archive, format="zip").content))
    assert outputs.namelist() == ["mask.nii.gz", "qc.png", "mask.seg.dcm", "mask.rtstruct.dcm"]
    (mask,) = decode_nifti(io.BytesIO(outputs.read("mask.nii.gz")), "mask")
    assert np.array_equal(mask.reorient_to(CASE.reference).voxels, compute_expected_mask(bundle))
    assert_no_identifiers(outputs.read("mask.nii.gz"))
    assert_no_identifiers(outputs.read("qc.png"))


def test_raw_nifti_has_a_qc_image_but_no_seg(client):
    response = client.post("/segment", files=FILES, data={"raw": "true", "format": "qc"})
    assert response.content.startswith(b"\x89PNG")
    response = client.post("/segment", files=FILES, data={"raw": "true", "format": "seg"})
    assert "expected nifti or qc or zip" in response.json()["error"]
    response = client.post("/segment", files=FILES, data={"raw": "yes"})
    assert "Expected true or false" in response.json()["error"]


def test_a_missing_t1ce_needs_the_parameter_and_reports_null(client, archive):
    response = post_study(client, archive, series="t1ce=none")
    assert response.status_code == 400
    assert "no T1ce series. Choose one with series=t1ce=NUMBER, or send allow_" in response.text
    files = {field: file for field, file in FILES.items() if field != "t1ce"}
    for response in (
        post_study(
            client, archive, series=["t1ce=none", "t2=3"], allow_missing="1", format="nifti"
        ),
        client.post("/segment", files=files, data={"allow_missing": "true"}),
    ):
        volumes_ml = json.loads(response.headers["glioflow-volumes-ml"])
        assert volumes_ml["wt"] == np.count_nonzero(decode_mask(response).voxels) / 1000 > 0
        assert volumes_ml["et"] is None

    request = build_json_request(allow_missing=True)
    request["inputs"] = [item for item in request["inputs"] if item["name"] != "t1ce"]
    body = client.post("/v2/models/unet/infer", json=request).json()
    assert body["outputs"][1]["data"] == [volumes_ml["wt"], volumes_ml["tc"], None]
    assert body["parameters"]["et_ml"] is None


def test_invalid_archives_are_rejected(client, archive, tmp_path, monkeypatch):
    for patient_id in ("ZZA", "ZZB"):
        write_study(
            tmp_path, {"t2": make_random_volume()}, patient_id=patient_id, distractors=False
        )
    monkeypatch.setattr(study_archive, "MAX_STUDY_FILES", 100)
    monkeypatch.setattr(study_archive, "MIN_EXTRACTION_LIMIT_BYTES", 1 << 20)
    nested_items = bytes(128) + b"DICM" + b"\xfe\xff\0\xe0\0\0\0\0" * 60_000
    for content, status, expected in (
        (archive[:-100], 400, "not a complete zip"),
        (encode_zip(tmp_path), 400, "contains 2 MR studies"),
        (create_zip({"../inner.zip": archive}), 400, "contains 0 MR studies"),
        (create_zip({"image": b"DICM"}, zipfile.ZIP_BZIP2), 400, "not deflated"),
        (create_zip({"image": nested_items}), 400, "over 50,000 sequence items"),
        (create_zip(dict.fromkeys(map(str, range(101)), b"")), 413, "over 100 entries"),
        (create_zip({"image": bytes(2 << 20)}), 413, "expands to over 1 MiB"),
    ):
        response = post_study(client, content)
        assert (response.status_code, expected in response.text) == (status, True), response.text


def test_preprocessing_is_refused_without_the_memory_for_it(client, archive, monkeypatch):
    limit = MemoryLimit(400 << 20, 0)
    monkeypatch.setattr(memory_budget, "read_memory_limits", lambda: [limit])
    response = post_study(client, archive)
    assert response.status_code == 413
    assert "Registering and skull-stripping the scans needs about" in response.text
