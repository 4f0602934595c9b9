"""Seeded synthetic heads with nested tumour regions, for running without a dataset."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.grid import Grid
from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.labels import SCHEMES, Tissue
from glioflow.imaging.mask import Mask
from glioflow.imaging.volume import Volume

DEFAULT_SHAPE = (64, 76, 56)
DEFAULT_COUNT = 24

# Intensity in T1, T1ce, T2 and FLAIR, relative to white matter.
_WHITE_MATTER = (1.0, 1.0, 1.0, 1.0)
_GREY_MATTER = (0.75, 0.8, 1.35, 1.2)
_CEREBROSPINAL_FLUID = (0.3, 0.32, 2.6, 0.35)
_TUMOUR = {
    Tissue.OEDEMA: (0.8, 0.82, 1.85, 1.8),
    Tissue.ENHANCING: (0.75, 1.9, 1.6, 1.6),
    Tissue.NECROSIS: (0.5, 0.5, 2.3, 1.4),
}


def make_phantom(number: int, seed: int = 0, shape: tuple[int, int, int] = DEFAULT_SHAPE) -> Case:
    """Return a labelled case in LPS at 1 mm. The head fills the same fraction of any `shape`."""
    rng = np.random.default_rng([seed, number])
    axes = np.ix_(*(np.linspace(-1, 1, n, dtype=np.float32) for n in shape))

    def compute_ellipsoid_distance(centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
        axis_parameters = zip(axes, centre.tolist(), radii.tolist(), strict=True)
        x, y, z = (
            ((axis - axis_centre) / semi_axis) ** 2
            for axis, axis_centre, semi_axis in axis_parameters
        )
        return np.sqrt(x + y + z)

    def sample_smooth_noise(frequency: float) -> np.ndarray:
        """Return a smooth random field with a standard deviation of about 1."""
        frequencies, phases = rng.normal(0, frequency, (8, 3, 1)), rng.uniform(0, 7, (8, 3, 1))
        waves = [
            np.sin(frequencies[:, i] * axes[i].ravel() + phases[:, i]).astype(np.float32)
            for i in range(3)
        ]
        return np.einsum("wx,wy,wz->xyz", *waves, optimize=True)

    head = compute_ellipsoid_distance(
        np.zeros(3), rng.uniform(0.78, 0.92, 3)
    ) + 0.02 * sample_smooth_noise(3)
    image = np.zeros((*shape, len(MODALITIES)), np.float32)
    image[head < 1] = _WHITE_MATTER
    image[(head < 1) & (head + 0.12 * sample_smooth_noise(12) > 0.8)] = _GREY_MATTER
    for lateral_offset in (-0.13, 0.13):
        ventricle = compute_ellipsoid_distance(
            np.array([lateral_offset, 0, 0.05]), rng.uniform(0.8, 1.3, 3) * (0.09, 0.33, 0.16)
        )
        image[ventricle < 1] = _CEREBROSPINAL_FLUID

    centre = rng.uniform((0.2, -0.35, -0.3), (0.42, 0.35, 0.3))
    centre[0] *= rng.choice((-1, 1))
    lesion = compute_ellipsoid_distance(centre, rng.uniform(0.27, 0.42, 3))
    label_map = np.zeros(shape, np.uint8)
    relative_radii = (1.0, rng.uniform(0.6, 0.72), rng.uniform(0.3, 0.42))
    for (tissue, intensities), relative_radius in zip(_TUMOUR.items(), relative_radii, strict=True):
        tissue_mask = (
            lesion + 0.12 * relative_radius * sample_smooth_noise(7) < relative_radius
        ) & (head < 0.97)
        label_map[tissue_mask] = tissue
        image[tissue_mask] = np.multiply(intensities, rng.uniform(0.92, 1.08, len(MODALITIES)))

    name = f"Phantom_{seed}_{number:04}" if seed else f"Phantom_{number:04}"
    grid = Grid(shape, np.diag([-1.0, -1.0, 1.0, 1.0]))
    scans = {}
    for channel, modality in enumerate(MODALITIES):
        signal = image[..., channel] * (1 + 0.04 * sample_smooth_noise(1.5))
        signal += 0.08 * rng.standard_normal(shape, np.float32)
        voxels = (signal * rng.uniform(300, 900)).clip(1).astype(np.int16) * (head < 1)
        scans[modality] = Volume(voxels, grid, f"{name}_{modality}", synthetic=True)
    truth = Volume(label_map, grid, f"{name}_seg", synthetic=True)
    return Case(name, scans, SCHEMES["brats2021"], Mask(truth, SCHEMES["brats2021"]))


def write_case(case: Case, parent: Path) -> Path:
    """Write `case` to `parent/<id>/` with BraTS 2021 names and labels; return that directory."""
    case_directory = parent / case.id
    for modality, scan in case.scans.items():
        write_volume(scan, case_directory / f"{case.id}_{modality}.nii.gz")
    if case.truth is not None:
        mask = replace(case.truth.to_volume("brats2021"), labels=None)
        write_volume(mask, case_directory / f"{case.id}_seg.nii.gz")
    return case_directory


def write_phantoms(
    parent: Path,
    count: int = DEFAULT_COUNT,
    seed: int = 0,
    shape: tuple[int, int, int] = DEFAULT_SHAPE,
) -> list[Path]:
    """Write `count` phantoms and return their directories. Equal arguments give equal bytes."""
    return list(
        map_in_threads(lambda n: write_case(make_phantom(n, seed, shape), parent), range(count))
    )
