"""The register step: add a trained model to the registry as a new version."""

from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.evaluation.aggregation import Scores
from glioflow.progress import log_message
from glioflow.registry.registration import REGISTRATION_FILENAME, Registration, register_bundle


def register_model(settings: Settings, bundle: Path, evaluation: Path, out: Path) -> Registration:
    """Register a model with its card and lineage, unless it is registered already."""
    scores = Scores.from_file(evaluation / "scores.json")
    registration = register_bundle(bundle, settings.tracking, settings.state, scores)
    registration.write_file(out / REGISTRATION_FILENAME)
    version = f"{registration.name}/{registration.version}"
    log_message(
        f"Registered {version}." if registration.is_new else f"{version} is registered already."
    )
    return registration
