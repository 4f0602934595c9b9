"""Settings of the promotion gate."""

from pydantic import Field

from glioflow.storage.documents import SettingsSection


class GateSettings(SettingsSection):
    confidence: float = Field(
        default=0.95,
        gt=0.5,
        lt=1,
        description="Level of the one-sided bound on the paired difference in mean Dice.",
    )
    min_patients: int = Field(
        default=5, ge=2, description="Minimum number of test patients for a promotion."
    )
    max_drop: float = Field(
        default=0.1,
        gt=0,
        le=1,
        description="Maximum decrease in mean Dice in any region or at any site.",
    )
    max_regression: float = Field(
        default=0.02,
        ge=0,
        le=1,
        description="Maximum decrease in mean Dice on earlier test patients that the data lacks.",
    )
    approval: bool = Field(
        default=False, description="Require approval with `glioflow models promote` after the gate."
    )
