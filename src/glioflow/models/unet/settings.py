"""The U-Net's settings. The defaults are the `cpu` preset."""

from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from glioflow.models.base import ModelSettings

UNASSESSED_ET_OFFSET = 8
"""Added to the labels of a training patch without T1ce, whose enhancement is not in the loss."""


class UNetSettings(ModelSettings):
    architecture_fields = ("widths", "coarse_fraction")

    steps: int = Field(4000, ge=1, description="Training steps.")
    batch_size: int = Field(8, ge=1, description="Patches per training step.")
    learning_rate: float = Field(1.2e-2, gt=0, description="Peak learning rate.")
    widths: tuple[PositiveInt, ...] = Field(
        (16, 32, 64), min_length=2, max_length=6, description="Channels at 2, 4, 8… mm."
    )
    box: PositiveInt = Field(48, le=256, description="Edge length of a training patch, in mm.")
    coarse_fraction: float = Field(
        0.25,
        ge=0,
        le=0.75,
        description="Fraction of patches at 2 mm, which train the coarse pass. 0: no such pass.",
    )
    modality_dropout: float = Field(
        0.3, ge=0, lt=1, description="Fraction of patches that lack a modality. 0: all are needed."
    )

    @property
    def stride(self) -> int:
        return 2 ** len(self.widths)

    @model_validator(mode="after")
    def _validate_box_size(self) -> Self:
        if self.box % self.stride:
            raise ValueError(
                f"box must be a multiple of {self.stride} for widths={self.widths}, got {self.box}"
            )
        return self


_GPU = {"steps": 10000, "box": 64, "widths": (32, 64, 128)}
PRESETS: dict[str, dict[str, Any]] = {
    "demo": {"steps": 600, "batch_size": 4, "box": 32, "widths": (16, 24, 32), "augmentation": 0.2},
    "cpu": {},
    "gpu": _GPU,
    "paper": _GPU,
}
CAPACITY_TIERS: dict[str, list[dict[str, Any]]] = {
    "cpu": [{"widths": (16, 48, 96)}, {"widths": (24, 64, 128)}],
    "gpu": [{"widths": (32, 64, 128, 192)}, {"widths": (48, 96, 192, 256), "box": 96}],
}
