import io

import numpy as np
from playwright.sync_api import expect

from glioflow.imaging.dicom.segmentation import read_segmentation
from tests.support.consoles import HTML, wait_for_render
from tests.support.dicom import (
    PATIENT_NAME,
    assert_no_identifiers,
    encode_zip,
    make_random_volume,
    write_series,
    write_study,
)
from tests.support.endpoints import CASE, FILES


def test_a_zip_of_a_study_shows_its_series_and_offers_a_seg(page, console, workspace, tmp_path):
    write_study(tmp_path / "export", CASE.scans, enhanced=True, distractors=False)
    attributes = {"SeriesDescription": f"{HTML} {PATIENT_NAME}"}
    write_series(tmp_path / "export", make_random_volume(), attributes)
    (archive := tmp_path / f"{PATIENT_NAME}.zip").write_bytes(encode_zip(tmp_path / "export"))
    existing_paths = set(workspace.directory.rglob("*"))

    page.goto(f"{console.address}/segment")
    page.locator("[name=study]").set_input_files(archive)
    page.get_by_role("button", name="Segment").click()
    wait_for_render(page)
    expect(page.locator("#series")).to_contain_text(f'skipped series 1 "{HTML} ***^***"')
    assert page.locator(".qc").evaluate("image => image.decode().then(() => image.naturalWidth)")
    assert_no_identifiers(page.content())

    response = console.client.get(page.get_by_role("link", name="DICOM SEG").get_attribute("href"))
    assert_no_identifiers(str(response.headers))
    _, mask = read_segmentation(io.BytesIO(response.content), "SEG", CASE.scans)
    assert np.count_nonzero(mask.label_map)
    expect(page.locator("#volumes")).to_contain_text(f"{mask.volumes_ml()['wt']:.1f} mL")
    assert set(workspace.directory.rglob("*")) == existing_paths


def test_a_missing_modality_is_not_offered_and_its_region_is_not_assessed(console):
    files = {name: FILES[name] for name in ("t1", "t2", "flair")}
    data = {"model": "unet/2", "allow_missing": "true"}
    response = console.client.post("/segment", files=files, data=data)
    assert response.status_code == 200, response.text
    assert '<td class="number">not assessed</td>' in response.text
    assert ('value="t2"' in response.text, 'value="t1ce"' in response.text) == (True, False)
