"""A preview image of a model's training samples."""

from pathlib import Path

import numpy as np
from PIL import Image

from glioflow.training.sampler import Sampler

_ROW_COUNT, _COLUMN_COUNT, _TILE_PIXELS, _GAP_PIXELS = 3, 7, 112, 4


def write_sample_preview(sampler: Sampler, path: Path) -> None:
    """Write a FLAIR montage to `path`. Each row is one location: unaugmented, then augmented."""
    rng, cell_size = np.random.default_rng(sampler.seed), _TILE_PIXELS + _GAP_PIXELS
    montage = Image.new(
        "L", (_COLUMN_COUNT * cell_size - _GAP_PIXELS, _ROW_COUNT * cell_size - _GAP_PIXELS), 255
    )
    for row in range(_ROW_COUNT):
        case, location = sampler.draw_location(rng)
        for column in range(_COLUMN_COUNT):
            image = sampler.model.extract_sample(case, location, rng if column else None)[0][
                ..., -1
            ]
            plane = image[len(image) // 2] if image.ndim == 3 else image
            grey = np.interp(plane, (-3, 4), (0, 255)).astype(np.uint8)
            montage.paste(
                Image.fromarray(grey).resize((_TILE_PIXELS, _TILE_PIXELS)),
                (column * cell_size, row * cell_size),
            )
    montage.save(path)
