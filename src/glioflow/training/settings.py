"""Hardware settings for training. They are not part of a model's cache key."""

from typing import Literal

from pydantic import Field

from glioflow.storage.documents import SettingsSection


class TrainingSettings(SettingsSection):
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="Training device. `auto` uses the GPUs if the machine has any."
    )
    mixed_precision: bool = Field(
        True, description="Compute in 16 bits on a GPU, or on a CPU that has bfloat16."
    )
    checkpoint_seconds: float = Field(60, ge=0, description="Minimum checkpoint interval.")
