"""Detection of duplicate cases and grouping of cases into patients, by name and by content."""

import base64
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.grid import reorient_array

SIGNATURE_VERSION = 2
"""The version of `compute_signature`. Signatures of different versions are not comparable."""
DUPLICATE_THRESHOLD = 0.9
"""The minimum similarity of duplicate cases. Distinct real patients reached 0.41."""
SAME_PATIENT_THRESHOLD = 0.7
"""The minimum similarity of two cases of one patient, such as a re-registration or a rescan."""

_CELLS_PER_AXIS = 16
_SIGNATURE_SHAPE = (len(MODALITIES), _CELLS_PER_AXIS // 2, _CELLS_PER_AXIS, _CELLS_PER_AXIS)
_GRID_RADIUS = 1.6
"""The half-width of the cell grid, in standard deviations of the brain voxels' positions."""
_SAMPLES_PER_AXIS = 100
_BATCH_SIZE = 256


def compute_signature(case: Case) -> str:
    """Return a coarse map of each scan's left-right asymmetry, as 11 kB of base64.

    Anatomy common to all brains is symmetric and cancels out. The map is normalised to the brain's
    centre, extent and intensity range, so it is invariant to orientation, spacing, cropping, data
    type, intensity scale and mild lossy compression. The map of a missing modality is 0.
    """
    slices = tuple(
        slice(None, None, max(1, round(size / _SAMPLES_PER_AXIS))) for size in case.grid.shape
    )
    subsampled = (
        np.nan_to_num(scan.voxels[slices].astype(np.float32), posinf=0, neginf=0)
        for scan in case.scans.values()
    )
    scans = [reorient_array(scan, case.grid.orientation, "LPS") for scan in subsampled]
    brain_mask = np.logical_or.reduce([scan != 0 for scan in scans]).astype(np.float32)
    maps = np.zeros(_SIGNATURE_SHAPE)
    if brain_mask.any():
        narrow_means, _ = _compute_local_means(scans, brain_mask, sigma=0.5)
        wide_means, brain_fraction = _compute_local_means(scans, brain_mask, sigma=1.0)
        contrast, inside = narrow_means - wide_means, brain_fraction > 0.6
        asymmetry = (contrast - contrast[:, ::-1]) * (inside & inside[::-1])
        maps[[MODALITIES.index(name) for name in case.scans]] = asymmetry[:, : _CELLS_PER_AXIS // 2]
    # The square root keeps a tumour's few large values from dominating the cortical folds.
    maps = np.sign(maps) * np.sqrt(np.abs(maps))
    maps /= np.abs(maps).max(axis=(1, 2, 3), keepdims=True).clip(1e-12)
    return base64.b64encode(np.rint(127 * maps).astype(np.int8).tobytes()).decode()


def compute_similarities(
    signatures: Mapping[str, str], threshold: float
) -> dict[tuple[str, str], float]:
    """Return the correlation of each (earlier, later) pair of IDs that is at least `threshold`.

    A pair is compared on the modalities that both cases have.
    """
    case_ids, encoded = list(signatures), list(signatures.values())
    similarities = {}
    for later_start in range(0, len(case_ids), _BATCH_SIZE):
        later = _decode_signatures(encoded[later_start : later_start + _BATCH_SIZE])
        # A duplicate without its header reads as RAS instead of LPS. A left-right flip only negates
        # the map, so only the anterior-posterior flip needs a second view.
        views = np.stack([later, later[:, :, :, ::-1]]).reshape(2 * len(later), -1)
        for earlier_start in range(0, later_start + 1, _BATCH_SIZE):
            earlier = _decode_signatures(encoded[earlier_start : earlier_start + _BATCH_SIZE])
            correlations = np.abs(views @ earlier.reshape(len(earlier), -1).T)
            correlations = correlations.reshape(2, len(later), -1).max(axis=0)
            correlations /= _compute_shared_norms(later, earlier)
            for row, column in np.argwhere(correlations >= threshold):
                if earlier_start + column < later_start + row:
                    similarities[case_ids[earlier_start + column], case_ids[later_start + row]] = (
                        float(correlations[row, column])
                    )
    return similarities


def format_duplicate_error(duplicate_id: str, original_id: str) -> str:
    return (
        f"{duplicate_id}: the same scans as {original_id}. Remove one of the two, or pass "
        "--skip-invalid to exclude the duplicate."
    )


def group_patients(
    names: Mapping[str, Sequence[str]], pairs: Iterable[tuple[str, str]] = ()
) -> dict[str, str]:
    """Return the patient of each case ID in `names`.

    Patients are the connected components of the IDs that have a name in common or are in `pairs`.
    Each takes the first name of its first ID.
    """
    # Deferred: SciPy is slow to import, and most importers of this module never group patients.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    indices = {case_id: index for index, case_id in enumerate(names)}
    first_id_by_name: dict[str, str] = {}
    name_pairs = [
        (first_id_by_name.setdefault(name.casefold(), case_id), case_id)
        for case_id in names
        for name in names[case_id]
    ]
    edges = np.array(
        [(indices[first], indices[second]) for first, second in (*name_pairs, *pairs)], int
    )
    graph = coo_array((np.ones(len(edges)), edges.reshape(-1, 2).T), shape=(len(names),) * 2)
    labels = connected_components(graph, directed=False)[1]
    patient_names: dict[int, str] = {}
    return {
        case_id: patient_names.setdefault(labels[indices[case_id]], names[case_id][0])
        for case_id in names
    }


def _compute_local_means(
    scans: list[np.ndarray], brain_mask: np.ndarray, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each scan's Gaussian-weighted mean per cell, and each cell's brain fraction."""
    weights = [
        _compute_axis_weights(brain_mask.sum(axis=other_axes), sigma)
        for other_axes in ((1, 2), (0, 2), (0, 1))
    ]
    brain_fraction, *sums = (
        np.einsum("xyz,ax,by,cz->abc", volume, *weights, optimize=True)
        for volume in (brain_mask, *scans)
    )
    return np.stack(sums) / brain_fraction.clip(1e-6), brain_fraction


def _compute_axis_weights(profile: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian weight of each slice in each cell along one axis, as [cell, slice]."""
    positions = np.arange(len(profile))
    centre = np.average(positions, weights=profile)
    extent = max(np.average((positions - centre) ** 2, weights=profile) ** 0.5, 1)
    cell_centres, cell_spacing = np.linspace(
        -_GRID_RADIUS, _GRID_RADIUS, _CELLS_PER_AXIS, retstep=True
    )
    distance = ((positions - centre) / extent - cell_centres[:, None]) / (cell_spacing * sigma)
    # Truncate the tails to keep slow denormal numbers out of the products.
    weights = np.exp(-0.5 * distance**2) * (np.abs(distance) < 6)
    return (weights / weights.sum(axis=1, keepdims=True).clip(1e-12)).astype(np.float32)


def _compute_shared_norms(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the product of the norms of each two maps, over the modalities that both have."""
    first_energies, second_energies = ((maps**2).sum(axis=(2, 3, 4)) for maps in (first, second))
    energies = (first_energies @ (second_energies > 0).T) * (
        (first_energies > 0) @ second_energies.T
    )
    return np.sqrt(energies).clip(1e-6)


def _decode_signatures(signatures: list[str]) -> np.ndarray:
    """Decode `signatures` into maps of unit norm."""
    quantized = np.frombuffer(b"".join(map(base64.b64decode, signatures)), np.int8)
    maps = quantized.reshape(len(signatures), -1).astype(np.float32)
    maps /= np.linalg.norm(maps, axis=1, keepdims=True).clip(1)
    return maps.reshape(-1, *_SIGNATURE_SHAPE)
