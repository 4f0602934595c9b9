import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import expect

from glioflow.data.splitting.cohort import Cohort
from glioflow.data.splitting.split import Split
from glioflow.imaging.grid import reorient_array
from glioflow.imaging.phantoms import make_phantom
from tests.support.consoles import get_when_ready, wait_for_render
from tests.support.endpoints import CASE, FILES, encode_form_files

DROP = """async files => {
  const dropped = new DataTransfer();
  for (const [name, bytes] of files) dropped.items.add(new File([new Uint8Array(bytes)], name));
  const event = new DragEvent("drop", {dataTransfer: dropped, bubbles: true, cancelable: true});
  document.querySelector(".drop").dispatchEvent(event);
}"""


def capture_plane(page, plane):
    """Return a screenshot of `plane`."""
    wait_for_render(page)
    shot = page.locator(f"[data-plane={plane}] img").screenshot()
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int)


def find_coloured_pixels(picture):
    return np.ptp(picture, axis=2) > 60


def recognize_letter(patch):
    """Return L or R, whichever is closer to the glyph in `patch`."""

    def normalize_glyph(grey):
        ink = Image.fromarray(np.uint8(grey > 110) * 255)
        return np.asarray(ink.crop(ink.getbbox()).resize((12, 16)), float)

    def render_glyph(letter):
        canvas = Image.new("L", (60, 60))
        ImageDraw.Draw(canvas).text((5, 5), letter, 255, ImageFont.load_default(30))
        return normalize_glyph(np.asarray(canvas))

    return min(
        "LR",
        key=lambda item: np.abs(render_glyph(item) - normalize_glyph(patch.mean(axis=2))).sum(),
    )


def make_left_tumour_case():
    """In the affine's millimetres, x grows towards the patient's right."""
    for number in range(20):
        case = make_phantom(number, shape=(40, 48, 36))
        tumour, head = (
            np.argwhere(v).mean(0) for v in (case.truth.label_map, case.reference.voxels)
        )
        if (case.grid.affine[:3, :3] @ (tumour - head))[0] < -5:
            return case
    raise AssertionError


def test_left_tumour_is_shown_under_l_in_any_orientation(page, console):
    case, pictures = make_left_tumour_case(), []
    for orientation in ("RAS", "LPS"):
        grid = case.grid.to_orientation(orientation)
        scans = {
            name: replace(scan, voxels=reorient_array(scan.voxels, "LPS", orientation), grid=grid)
            for name, scan in case.scans.items()
        }
        files = encode_form_files(replace(case, scans=scans), "BraTS2021_00001_{}.nii.gz").values()
        page.goto(f"{console.address}/segment")
        page.get_by_label("Model").select_option("unet/2")
        page.evaluate(DROP, [[name, list(content)] for name, content in files])
        expect(page.locator(".slots input.chosen")).to_have_count(4)
        page.get_by_role("button", name="Segment").click()
        for plane in ("axial", "coronal"):
            pictures.append(picture := capture_plane(page, plane))
            middle = len(picture) // 2
            assert np.nonzero(find_coloured_pixels(picture))[1].mean() > 1.15 * middle
            band = picture[middle - 12 : middle + 12]
            assert (recognize_letter(band[:, 1:14]), recognize_letter(band[:, -14:-1])) == (
                "R",
                "L",
            )
    assert all(map(np.array_equal, pictures[:2], pictures[2:], strict=True))


def test_keyboard_wheel_and_clicks_navigate_slices(page, console):
    page.goto(f"{console.address}/viewer")
    axial = page.get_by_label("Axial", exact=True)
    first, start = capture_plane(page, "axial"), int(axial.input_value())
    page.keyboard.press("ArrowUp")
    expect(axial).to_have_value(str(start + 1))
    assert not np.array_equal(capture_plane(page, "axial"), first)
    page.hover("[data-plane=axial] img")
    page.mouse.wheel(0, 100)
    expect(axial).to_have_value(str(start))
    assert np.array_equal(capture_plane(page, "axial"), first)
    page.keyboard.press("2")
    assert not np.array_equal(capture_plane(page, "axial"), first)
    page.keyboard.press("o")
    assert not find_coloured_pixels(capture_plane(page, "axial")).any()
    page.keyboard.press("o")
    expect(page.get_by_label("Truth")).to_be_checked()

    rows, columns = np.nonzero(find_coloured_pixels(capture_plane(page, "coronal")))
    page.click("[data-plane=coronal] img", position={"x": 30, "y": 30})
    assert not find_coloured_pixels(capture_plane(page, "axial")).any()
    assert int(axial.input_value()) > start
    page.click("[data-plane=coronal] img", position={"x": columns.mean(), "y": rows.mean()})
    assert all(
        find_coloured_pixels(capture_plane(page, plane)).any() for plane in ("axial", "sagittal")
    )
    page.get_by_label("Opacity").fill("0")
    assert not find_coloured_pixels(capture_plane(page, "axial")).any()


def test_gradcam_failure_shows_error_and_hides_stale_image(page, console, browser_errors):
    page.goto(f"{console.address}/viewer")
    wait_for_render(page)
    page.get_by_text("Grad-CAM", exact=True).click()
    expect(page.locator(".stale")).to_have_count(3)
    expect(page.locator(".legend [role=status]")).to_contain_text("model.keras is missing")
    assert all("status of 400" in item for item in browser_errors)
    browser_errors.clear()


def test_displayed_volumes_match_masks(console, workspace):
    (entry,) = Cohort.load_current(workspace.state).select_cases(
        Split.load_current(workspace.state).test[:1]
    )
    row = (
        get_when_ready(console.client, "/viewer")
        .text.partition("<th>Truth</th>")[2]
        .split("</tr>")[0]
    )
    assert all(f">{volume:.1f} mL" in row for volume in entry.volumes_ml.values())


@pytest.mark.parametrize(
    ("files", "expected_text"),
    [
        ({name: FILES[name] for name in ("t1", "t2", "flair")}, "no T1ce scan"),
        (FILES | {"t2": ("t2.nii.gz", b"not a scan")}, "t2 (t2.nii.gz)"),
        (
            encode_form_files(
                replace(CASE, scans={k: replace(v, synthetic=False) for k, v in CASE.scans.items()})
            ),
            "trained on synthetic",
        ),
    ],
    ids=["missing", "broken", "real"],
)
def test_invalid_upload_returns_one_error(console, files, expected_text):
    response = console.client.post("/segment", files=files, data={"model": "unet/1"})
    assert (response.status_code, expected_text in response.text) == (400, True)


def test_only_recent_uploads_are_cached_and_none_is_written(console, workspace):
    before = set(workspace.directory.rglob("*"))
    sent = [console.client.post("/segment", files=FILES, data={"model": "unet/1"}) for _ in "1234"]
    assert [console.client.get(item.url).status_code for item in sent] == [404, 200, 200, 200]
    assert set(workspace.directory.rglob("*")) == before
