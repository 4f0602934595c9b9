from dataclasses import replace

import numpy as np
import pytest

from glioflow.imaging.grid import Grid, reorient_array
from glioflow.imaging.labels import SCHEMES, Tissue
from glioflow.imaging.mask import Mask
from glioflow.imaging.rendering import PLANES, SliceRenderer
from glioflow.imaging.volume import Volume


def make_scan_and_mask(orientation):
    """Return a 60 mm cube of 3 mm slices, and a 12 mm right anterior superior tumour mask."""
    grid = Grid((60, 60, 20), np.diag([1.0, 1.0, 3.0, 1.0]))
    label_map = np.zeros(grid.shape, np.uint8)
    label_map[44:56, 44:56, 15:19] = Tissue.OEDEMA
    scan, tumour = (
        Volume(reorient_array(voxels, "RAS", orientation), grid.to_orientation(orientation))
        for voxels in (np.full(grid.shape, 100), label_map)
    )
    return scan, Mask(tumour, SCHEMES["brats2021"])


@pytest.mark.parametrize("orientation", ["RAS", "LPS", "SLA"])
@pytest.mark.parametrize(("plane", "left"), list(zip(PLANES, "RRA", strict=True)))
def test_render_slice_uses_radiological_convention_and_square_pixels(orientation, plane, left):
    scan, mask = make_scan_and_mask(orientation)
    image = np.asarray(
        SliceRenderer.from_scan(scan).render_slice(
            plane, plane.find_largest_tumour_slice(mask), 132, mask
        ),
        int,
    )
    rows, columns = np.nonzero(image[..., 2] > image[..., 0])
    assert plane.left == left
    assert columns.max() < 66
    assert rows.max() < 66
    assert np.ptp(rows) == np.ptp(columns) == 23


def test_heatmap_and_outline_align_with_tumour():
    scan, mask = make_scan_and_mask("RAS")
    heatmap = scan.with_voxels(mask.get_region_mask("wt").astype(np.float32))
    renderer, plane = replace(SliceRenderer.from_scan(scan), window=(0, 200)), PLANES[1]

    def find_changed_pixels(**overlays):
        empty_overlay = {"heatmap": heatmap.with_voxels(heatmap.voxels * 0)}
        images = [
            renderer.render_slice(plane, plane.find_largest_tumour_slice(mask), 132, **options)
            for options in (overlays, empty_overlay)
        ]
        return np.not_equal(*images).any(axis=2)

    tumour = find_changed_pixels(mask=mask)
    assert find_changed_pixels(heatmap=heatmap)[tumour].all()
    assert find_changed_pixels(heatmap=heatmap).sum() < 1.5 * tumour.sum()
    assert (
        find_changed_pixels(outline=mask)[tumour].sum()
        == find_changed_pixels(outline=mask).sum()
        == 4 * 23
    )


def test_synthetic_scan_is_annotated():
    scan, _ = make_scan_and_mask("LPS")
    real, phantom = (
        SliceRenderer.from_scan(replace(scan, synthetic=is_synthetic)).render_slice(PLANES[0], 3)
        for is_synthetic in (False, True)
    )
    assert real != phantom
