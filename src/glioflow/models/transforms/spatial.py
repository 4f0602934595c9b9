"""Spatial transforms: affine patch extraction, padding and cropping."""

from collections.abc import Sequence

import numpy as np

from glioflow.imaging.normalization import PreprocessedCase, unpack_voxels


def draw_affine_matrix(rng: np.random.Generator, degrees: float, zoom: float) -> np.ndarray:
    """Return a random 3×3 matrix of flips, an axial rotation and anisotropic scaling."""
    angle = np.radians(rng.uniform(-degrees, degrees))
    cos, sin = np.cos(angle), np.sin(angle)
    scale = zoom ** (rng.uniform(-1, 1) + rng.uniform(-0.3, 0.3, 3))
    return np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) * rng.choice((-1, 1), 3) * scale


class PatchExtractor:
    """Extracts a patch of `shape` around `centre` by nearest neighbour, zero-padded.

    The image and the label map are read with the same indices, so they stay aligned. `affine` must
    not mix the first axis with the other two; `draw_affine_matrix` satisfies this.
    """

    def __init__(
        self,
        case: PreprocessedCase,
        centre: Sequence[float] | np.ndarray,
        shape: Sequence[int],
        affine: np.ndarray | None = None,
    ) -> None:
        affine = np.eye(3) if affine is None else affine
        dz, dy, dx = (np.arange(n) - n // 2 for n in shape)
        depth, height, width = case.shape
        z = np.rint(centre[0] + affine[0, 0] * dz).astype(np.intp)
        y, x = (np.rint(centre[i] + affine[i, 1] * dy[:, None] + affine[i, 2] * dx) for i in (1, 2))
        self._case, self._slice_indices = case, z.clip(0, depth - 1)
        self._is_slice_outside = (z < 0) | (z >= depth)
        self._is_pixel_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        self._pixel_indices = ((y * width + x) * self._is_pixel_inside).astype(np.intp)

    def extract_image(self) -> np.ndarray:
        return unpack_voxels(self._extract_patch(self._case.packed))

    def extract_label_map(self) -> np.ndarray:
        assert self._case.label_map is not None
        return self._extract_patch(self._case.label_map)

    def _extract_patch(self, voxels: np.ndarray) -> np.ndarray:
        first, last = self._slice_indices.min(), self._slice_indices.max()
        slab = voxels[first : last + 1].reshape(last + 1 - first, -1)
        # Every index is in range; "wrap" is the mode that checks this fastest.
        patch = slab.take(self._pixel_indices, 1, mode="wrap")[self._slice_indices - first]
        patch[self._is_slice_outside] = 0
        if not self._is_pixel_inside.all():
            patch *= self._is_pixel_inside.astype(patch.dtype)
        return patch


def pad_to_multiples(voxels: np.ndarray, multiples: Sequence[int]) -> np.ndarray:
    """Zero-pad the end of each leading axis of `voxels` to its entry of `multiples`."""
    pad_widths = [(0, -n % m) for n, m in zip(voxels.shape, multiples, strict=False)]
    return np.pad(voxels, pad_widths + [(0, 0)] * (voxels.ndim - len(pad_widths)))


def crop_to_shape(voxels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Crop the end of each leading axis of `voxels` to `shape`, undoing `pad_to_multiples`."""
    return voxels[tuple(map(slice, shape))]
