"""The bundle: a self-contained directory that holds a trained model."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import not_
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from glioflow.data.quality.drift import DriftReference
from glioflow.errors import GlioflowError
from glioflow.imaging.case import MODALITIES
from glioflow.imaging.normalization import ORIENTATION, PREPROCESSING_VERSION
from glioflow.storage.documents import VersionedDocument

if TYPE_CHECKING:
    from glioflow.data.splitting.assignment_log import CaseIdentity
    from glioflow.data.splitting.cohort import CohortCase

MANIFEST_FILENAME = "bundle.json"
ONNX_FILENAME = "model.onnx"
KERAS_FILENAME = "model.keras"
FOLD_ONNX_FILENAME = "fold-{}.onnx"


class Lineage(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The data, code and environment that produced a model."""

    key: str
    """The hash of the training cases, settings, seed and code. Equal keys mean equal models."""
    data_version: str
    split: str
    train_patients: list[str]
    validation_patients: list[str]
    case_keys: list[str]
    """The content keys of every case used in training or calibration."""
    scan_hashes: list[str] = Field([], exclude_if=not_)
    """In an exported bundle, the `CaseIdentity.scan_hash` of those cases, in place of their IDs."""
    seed: int
    code_version: str
    fold: int | None = None
    parent: str | None = None
    """The version that this model was fine-tuned from. Its patients and cases are included."""
    member_keys: list[str] = Field([], alias="members")
    """For a bundle with fold networks, the `key` of each member network."""
    libraries: dict[str, str] = {}
    backend: str = ""
    device: str = ""
    seconds: float = 0
    run_id: str | None = None

    def find_seen_cases(self, entries: Iterable[CohortCase]) -> list[CohortCase]:
        """Return the `entries` used in training or calibration, by patient ID or content key."""
        identifiers = {*self.train_patients, *self.validation_patients, *self.case_keys}
        return [
            entry for entry in entries if entry.patient in identifiers or entry.key in identifiers
        ]

    def without_patient_ids(self, identities: Iterable[CaseIdentity]) -> Lineage:
        """Replace the IDs by placeholders, and add the scan hashes of the cases in `identities`.

        IDs are not hashed: any hash that a recipient can check is reversible for IDs such as 001.
        """
        case_keys = set(self.case_keys)
        scan_hashes = {item.scan_hash for item in identities if item.key in case_keys}
        placeholders = {
            field: [f"<{self.key} {field} {index}>" for index in range(len(getattr(self, field)))]
            for field in ("train_patients", "validation_patients")
        }
        return self.model_copy(
            update=placeholders
            | {"scan_hashes": sorted(filter(None, scan_hashes.union(self.scan_hashes)))}
        )


class BundleManifest(VersionedDocument):
    """A model's inputs, outputs, settings and lineage, stored as `bundle.json`."""

    model: str
    regions: tuple[str, ...]
    synthetic: bool
    """True if the model was trained on phantoms; it then rejects real scans."""
    settings: dict[str, Any]
    postprocessing_parameters: dict[str, float] = Field(alias="fitted")
    """Thresholds and other parameters calibrated on the validation subset."""
    lineage: Lineage
    folds: tuple[int, ...] = ()
    """The cross-validation folds whose networks are in the bundle, for accurate mode."""
    history: list[dict[str, float]] = []
    """The learning curve: `step`, `loss` and, where it was measured, `validation_loss`."""
    drift: DriftReference | None = None
    """Summary statistics of the training cases, for drift detection."""
    gate_warning: str | None = Field(None, exclude_if=not_)
    """Set on export unless the version had become a champion, and logged on each load."""
    modalities: tuple[str, ...] = MODALITIES
    orientation: str = ORIENTATION
    spacing_mm: float = 1.0
    preprocessing_version: int = Field(PREPROCESSING_VERSION, alias="preparation")


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: BundleManifest

    @classmethod
    def from_directory(cls, path: Path) -> Bundle:
        if missing := [
            name for name in (MANIFEST_FILENAME, ONNX_FILENAME) if not (path / name).is_file()
        ]:
            raise GlioflowError(
                f"{path} is not a model bundle: it has no {missing[0]}. "
                "Write one with `glioflow models export`."
            )
        manifest = BundleManifest.from_file(path / MANIFEST_FILENAME)
        if manifest.preprocessing_version != PREPROCESSING_VERSION:
            raise GlioflowError(
                f"{path} requires preprocessing version {manifest.preprocessing_version}, but this "
                f"glioflow has {PREPROCESSING_VERSION}. Use the glioflow version that trained it, "
                "or retrain it."
            )
        return cls(path, manifest)

    def get_file_path(self, name: str) -> Path:
        if not (path := self.path / name).is_file():
            raise GlioflowError(f"{path} is missing. Export the model again.")
        return path
