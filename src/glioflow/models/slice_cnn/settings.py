"""The slice CNN's settings. The defaults are the `cpu` preset."""

from typing import Any

from pydantic import Field, PositiveInt

from glioflow.models.base import ModelSettings

SLICE_OFFSETS_MM = (-3, 3, 0)
"""Unless `printed`: the offset of each input channel's slice from the sample's slice."""


class SliceCNNSettings(ModelSettings):
    architecture_fields = ("widths", "printed")

    steps: int = Field(2000, ge=1, description="Training steps.")
    batch_size: int = Field(20, ge=1, description="Slices per training step.")
    learning_rate: float = Field(8e-3, gt=0, description="Peak learning rate.")
    printed: bool = Field(False, description="The paper's network, schedule and gradient map.")
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt, PositiveInt] = Field(
        (16, 32, 48, 64, 64), description="Channels of the five levels."
    )
    frame: PositiveInt = Field(
        176, multiple_of=16, le=320, description="Unless `printed`: training crop size, in mm."
    )


PRESETS: dict[str, dict[str, Any]] = {
    "demo": {
        "steps": 250,
        "widths": (8, 16, 16, 16, 16),
        "frame": 80,
        "learning_rate": 2e-2,
        "augmentation": 0.2,
    },
    "cpu": {},
    "gpu": {"steps": 15000, "batch_size": 40, "widths": (32, 64, 64, 128, 128)},
    "paper": {
        "printed": True,
        # The 70% of 1,100 images that the paper trains on, for its 45 epochs.
        "samples": 770,
        "steps": 45 * 770 // 20,
        "learning_rate": 1e-4,
        "widths": (512, 256, 128, 64, 32),
    },
}
