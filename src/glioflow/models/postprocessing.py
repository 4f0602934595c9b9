"""Post-processing of thresholded regions into a label map."""

import cc3d
import numpy as np

from glioflow.imaging.grid import find_bounding_box
from glioflow.imaging.labels import Tissue

_MIN_EVIDENCE_MM3 = 100


def remove_small_components(
    tumour: np.ndarray, min_fraction: float, margin: np.ndarray | None = None
) -> np.ndarray:
    """Keep the components of `tumour` with at least `min_fraction` of the largest one's weight.

    A voxel's weight is 1, or the square of its `margin` over the threshold if that is given, so
    that a large low-confidence component does not displace a small high-confidence one.
    """
    retained = np.zeros(tumour.shape, bool)
    if box := find_bounding_box(tumour):
        components = cc3d.connected_components(tumour[box], connectivity=6)
        voxel_weights = None if margin is None else margin[box][components > 0] ** 2
        component_weights = np.bincount(components[components > 0], voxel_weights)
        retained[box] = (
            (component_weights >= min_fraction * component_weights.max()) & (component_weights > 0)
        )[components]
    return retained


def remove_specks(region: np.ndarray, min_volume_mm3: float) -> np.ndarray:
    """Remove the components of `region` under `min_volume_mm3`.

    A region of at least that volume in total keeps its largest component.
    """
    retained = np.zeros(region.shape, bool)
    if np.count_nonzero(region) >= min_volume_mm3 and (box := find_bounding_box(region)):
        components = cc3d.connected_components(region[box])
        volumes = np.bincount(components[components > 0])
        retained[box] = (volumes >= np.clip(min_volume_mm3, 1, volumes.max()))[components]
    return retained


def describe_uncertain_enhancement(
    label_map: np.ndarray, scores: np.ndarray, possible_score: float, confident_score: float
) -> tuple[str, ...]:
    """Return a warning if the ET `scores` leave open whether the tumour enhances at all."""
    if not (box := find_bounding_box(label_map)):
        return ()
    label_map, scores = label_map[box], scores[box]
    if (enhancing := label_map == np.uint8(Tissue.ENHANCING)).any():
        if np.count_nonzero(scores[enhancing] > confident_score) >= _MIN_EVIDENCE_MM3:
            return ()
        return (
            f"ET is uncertain: under {_MIN_EVIDENCE_MM3 / 1000} ml of it has a high probability, "
            "so it may be vessels or artefacts. Check the T1ce scan.",
        )
    possible_mm3 = np.count_nonzero(scores[label_map != 0] > possible_score)
    if possible_mm3 < _MIN_EVIDENCE_MM3:
        return ()
    return (
        f"ET is uncertain: the mask has none, but {possible_mm3 / 1000:.1f} ml may enhance "
        "faintly. Check the T1ce scan.",
    )


def regions_to_label_map(
    whole_tumour: np.ndarray, core: np.ndarray, enhancing: np.ndarray
) -> np.ndarray:
    """Return the label map of three region masks, each intersected with its enclosing region."""
    label_map = whole_tumour * np.uint8(Tissue.OEDEMA)
    label_map[whole_tumour & core] = Tissue.NECROSIS
    label_map[whole_tumour & core & enhancing] = Tissue.ENHANCING
    return label_map
