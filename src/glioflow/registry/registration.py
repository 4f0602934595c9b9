"""Registration of bundles as MLflow model versions, and their export."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from glioflow.errors import GlioflowError
from glioflow.evaluation.aggregation import Scores
from glioflow.inference.bundle import Bundle, BundleManifest
from glioflow.registry import catalog
from glioflow.registry.catalog import AUDIT_LOG_TAG, ModelVersion
from glioflow.registry.model_card import MODEL_CARD_FILENAME, render_model_card
from glioflow.registry.pyfunc import save_model
from glioflow.registry.resolution import compute_bundle_digest
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import VersionedDocument
from glioflow.storage.keys import BUNDLES
from glioflow.tracking.client import TrackingClient, suppress_mlflow_error
from glioflow.tracking.runs import create_run, is_run_active

if TYPE_CHECKING:
    from mlflow import MlflowClient

REGISTRATION_FILENAME = "version.json"
AUDIT_LOG_EXPERIMENT = "glioflow-history"


class Registration(VersionedDocument):
    """The model version of a registered bundle, and whether this registration created it."""

    name: str
    version: int
    is_new: bool = Field(alias="new")


def register_bundle(
    path: Path, tracking: TrackingClient, store: ArtifactStore, scores: Scores | None = None
) -> Registration:
    """Register the bundle at `path`, unless a version with the same lineage key exists."""
    bundle = Bundle.from_directory(path)
    manifest, name = bundle.manifest, bundle.manifest.model
    if existing := _find_version_by_lineage(tracking, manifest):
        return Registration(name=name, version=existing.version, is_new=False)
    digest = compute_bundle_digest(path)
    with tracking.open_client() as client, tempfile.TemporaryDirectory() as temporary_directory:
        _create_model(client, name)
        run_id = manifest.lineage.run_id
        if run_id is None or not is_run_active(client, run_id):
            run_id = create_run(client, name, {})
            client.set_terminated(run_id)
        model_directory, card = (
            Path(temporary_directory) / f"model-{digest[:8]}",
            render_model_card(manifest, scores),
        )
        save_model(bundle, model_directory)
        (model_directory / MODEL_CARD_FILENAME).write_text(card, encoding="utf-8")
        client.log_artifacts(run_id, str(model_directory), model_directory.name)
        store.upload_artifact(f"{BUNDLES}/{digest}", path)
        source = f"{client.get_run(run_id).info.artifact_uri}/{model_directory.name}"
        tags = _build_version_tags(manifest, scores) | {"digest": digest}
        new_version = int(
            client.create_model_version(name, source, run_id, tags, None, card).version
        )
        oldest = _find_version_by_lineage(tracking, manifest)
        if oldest and oldest.version != new_version:
            # A concurrent process registered the same lineage first.
            client.delete_model_version(name, str(new_version))
            return Registration(name=name, version=oldest.version, is_new=False)
    return Registration(name=name, version=new_version, is_new=True)


def read_model_card(tracking: TrackingClient, name: str, version: int) -> str:
    """Return the model card of `version` as Markdown."""
    with tracking.open_client() as client:
        return client.get_model_version(name, str(version)).description or ""


def _find_version_by_lineage(
    tracking: TrackingClient, manifest: BundleManifest
) -> ModelVersion | None:
    versions = catalog.list_versions(tracking, manifest.model)
    return next(
        (version for version in versions if version.tags.get("lineage") == manifest.lineage.key),
        None,
    )


def _create_model(client: MlflowClient, name: str) -> None:
    """Create registered model `name` and its audit log run, unless the model exists.

    The tag is written in the same transaction as the model, so a model has exactly one audit log.
    """
    with suppress_mlflow_error("RESOURCE_DOES_NOT_EXIST"):
        if AUDIT_LOG_TAG in client.get_registered_model(name).tags:
            return
        raise GlioflowError(
            f"Registered model {name} exists but was not created by glioflow. "
            "Rename it in MLflow, or use another tracking_uri."
        )
    run_id = create_run(client, name, {}, AUDIT_LOG_EXPERIMENT)
    client.set_terminated(run_id)
    with suppress_mlflow_error("RESOURCE_ALREADY_EXISTS"):
        client.create_registered_model(name, {AUDIT_LOG_TAG: run_id})
        return
    client.delete_run(run_id)


def _build_version_tags(manifest: BundleManifest, scores: Scores | None) -> dict[str, str]:
    lineage = manifest.lineage
    dice = scores.mean.dice if scores else {}
    return {
        "lineage": lineage.key,
        **({"members": " ".join(lineage.member_keys)} if lineage.member_keys else {}),
        "data_version": lineage.data_version,
        "split": lineage.split,
        "seed": str(lineage.seed),
        "code_version": lineage.code_version,
        "synthetic": str(manifest.synthetic).lower(),
        **{f"dice_{region}": f"{value:.6f}" for region, value in dice.items()},
    }
