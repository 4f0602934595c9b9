"""Slow, direct reference implementations of the BraTS metrics."""

import warnings

import numpy as np
import surface_distance
from scipy import ndimage


def compute_hd95(predicted, truth, spacing, percent=95):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        distances = surface_distance.compute_surface_distances(truth, predicted, spacing)
    return surface_distance.compute_robust_hausdorff(distances, percent)


def compute_dice(predicted, truth):
    return surface_distance.compute_dice_coefficient(truth, predicted)


def compute_lesionwise_metrics(predicted, truth, spacing):
    connectivity_26, connectivity_18 = np.ones((3, 3, 3)), ndimage.generate_binary_structure(3, 2)
    components, component_count = ndimage.label(predicted, connectivity_26)
    dilated_lesions, lesion_count = ndimage.label(
        ndimage.binary_dilation(truth, connectivity_18, 3), connectivity_26
    )
    false_positives, scores = set(range(1, component_count + 1)), []
    for label in range(1, lesion_count + 1):
        lesion = truth & (dilated_lesions == label)
        overlapping_labels = set(
            components[ndimage.binary_dilation(lesion, connectivity_18, 3)].tolist()
        ) - {0}
        false_positives -= overlapping_labels
        match = np.isin(components, list(overlapping_labels))
        if lesion.sum() * np.prod(spacing) > 50:
            distance = compute_hd95(match, lesion, spacing) if overlapping_labels else 374
            scores.append((compute_dice(match, lesion), distance))
    scores += [(0, 374)] * len(false_positives)
    return tuple(np.mean(scores, axis=0)) if scores else (1, 0)
