"""The patch CNN's settings. The defaults are the `cpu` preset."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from glioflow.models.base import ModelSettings

PATCH_SIZE = 31


class PatchCNNSettings(ModelSettings):
    architecture_fields = ("widths", "printed", "denoise", "classes")

    steps: int = Field(6000, ge=1, description="Training steps.")
    batch_size: int = Field(32, ge=1, description="Tiles per step, or patches if `printed`.")
    learning_rate: float = Field(8e-3, gt=0, description="Peak learning rate.")
    printed: bool = Field(
        False, description="The paper's method: padded layers, pure patches, per-patch z-scores."
    )
    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = Field(
        (24, 48, 96), description="Channels of the first block, the second and the dense layers."
    )
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout after each pool and dense layer.")
    denoise: bool = Field(False, description="Non-local means on each axial slice.")
    classes: Literal[4, 5] | None = Field(
        None, description="Default: 5 if all training masks label non-enhancing core separately."
    )
    grid: PositiveInt = Field(4, description="If `printed`: patch spacing at inference, in mm.")


PRESETS: dict[str, dict[str, Any]] = {
    "demo": {
        "steps": 250,
        "batch_size": 8,
        "widths": (8, 16, 32),
        "learning_rate": 2e-2,
        "augmentation": 0.2,
    },
    "cpu": {},
    "gpu": {"steps": 20000, "batch_size": 64, "widths": (32, 64, 128)},
    "paper": {
        "printed": True,
        "samples": 125_000,
        "steps": 12 * 125_000 // 128,
        "batch_size": 128,
        "learning_rate": 3e-3,
        "widths": (64, 128, 256),
        "dropout": 0.1,
        "denoise": True,
    },
}
