"""The `evaluation` settings section."""

from pydantic import Field

from glioflow.storage.documents import SettingsSection


class EvaluationSettings(SettingsSection):
    explain: bool = Field(True, description="Compute and score Grad-CAM heatmaps.")
    explained_patients: int = Field(
        12, ge=1, description="Maximum number of test patients with a stored heatmap."
    )
