"""The `data.*` settings: data sources and split fractions."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from glioflow.imaging.dicom import web
from glioflow.redaction import redact_url
from glioflow.storage.documents import SettingsSection


class DataSettings(SettingsSection):
    source: str | None = Field(
        None,
        description="A directory, archive, CSV, s3:// prefix, DICOMweb address or data version. "
        "Empty: the current version, or phantoms if there is none.",
    )
    test: str | None = Field(
        None, description="A source of test patients. If set, data.test_share is ignored."
    )
    edition: str | None = Field(
        None, description="The BraTS edition, if the file names are ambiguous."
    )
    skip_invalid: bool = Field(False, description="Exclude invalid cases instead of failing.")
    allow_missing: bool = Field(False, description="Accept cases that lack a modality.")
    raw: bool = Field(
        False, description="Register and skull-strip the source's image files. DICOM always is."
    )
    series: list[str] = Field(
        [], description="Choices among DICOM series, each as MODALITY=NUMBER, UID or PATTERN."
    )
    mask_modality: Literal["t1", "t1ce", "t2", "flair"] | None = Field(
        None,
        description="The scan that raw cases' mask files were drawn on. Empty: the one whose grid "
        "the mask has.",
    )
    validation_share: float = Field(
        0.17, gt=0, lt=1, description="Fraction of patients for model selection and thresholds."
    )
    test_share: float = Field(
        0.2, gt=0, lt=1, description="Fraction of patients to score, unless data.test is set."
    )
    holdout_share: float = Field(
        0.0, ge=0, lt=1, description="Fraction of patients excluded from training and the gate."
    )
    remote: str | None = Field(
        None, description="A directory or s3:// prefix to push to and pull from."
    )

    @property
    def series_choices(self) -> dict[str, tuple[str, ...]]:
        if not self.series:
            return {}
        from glioflow.imaging.dicom.selection import parse_series_choices  # It imports pydicom.

        return parse_series_choices(self.series)

    @field_validator("series", mode="before")
    @classmethod
    def _wrap_single_choice(cls, choices: object) -> object:
        return [choices] if isinstance(choices, str) else choices or []

    @field_validator("source", "test")
    @classmethod
    def _reject_credentials(cls, source: str | None) -> str | None:
        if source and web.is_dicomweb_url(source) and redact_url(source) != source:
            raise ValueError(
                "a source is stored with each run, so it must not contain credentials. Set "
                f"{web.TOKEN_VARIABLE}, or {web.USERNAME_VARIABLE} and {web.PASSWORD_VARIABLE}"
            )
        return source

    @model_validator(mode="after")
    def _validate_fractions(self) -> Self:
        if self.validation_share + self.test_share + self.holdout_share > 0.9:
            raise ValueError(
                "validation_share + test_share + holdout_share must be at most 0.9, to leave 0.1 "
                "for training"
            )
        return self
