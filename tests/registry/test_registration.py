import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from glioflow.errors import GlioflowError, InputError
from glioflow.imaging.phantoms import make_phantom
from glioflow.inference.segmenter import Segmenter
from glioflow.promotion.export import export_version
from glioflow.registry import catalog
from glioflow.registry.registration import read_model_card, register_bundle
from glioflow.registry.resolution import resolve_model
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient
from glioflow.tracking.runs import get_run_url, log_to_run, start_run
from tests.support.bundles import make_bundle


@pytest.mark.filterwarnings("ignore:.*An input example")  # Filters are not thread-safe.
def test_register_bundle_links_training_run_and_creates_one_version_concurrently(
    any_registry, tmp_path
):
    with start_run(any_registry.tracking, "unet", {"steps": 5}) as run:
        run.log_metrics({"loss": 0.5}, 3)
    log_to_run(any_registry.tracking, run.id, {"dice": 0.9}, [Path(__file__)])
    bundle = make_bundle(tmp_path / "bundle", run_id=run.id, seed=7, data_version="abc")
    with ThreadPoolExecutor(3) as pool:
        registrations = list(
            pool.map(
                lambda _: register_bundle(bundle, any_registry.tracking, any_registry.store),
                range(3),
            )
        )
    assert {registration.version for registration in registrations} == {1}
    assert sum(registration.is_new for registration in registrations) == 1
    (version,) = catalog.list_versions(any_registry.tracking)
    assert (version.run_id, version.tags["seed"], version.synthetic) == (run.id, "7", True)
    assert "Data version `abc`" in read_model_card(any_registry.tracking, "unet", 1)
    with any_registry.tracking.open_client() as client:
        stored_run = client.get_run(run.id)
        files = {file.path for file in client.list_artifacts(run.id, f"model-{version.digest[:8]}")}
    assert stored_run.info.status == "FINISHED"
    assert stored_run.data.metrics == {"loss": 0.5, "dice": 0.9}
    assert any(file.endswith("MLmodel") for file in files)
    assert not any(file.endswith(("uv.lock", "pyproject.toml")) for file in files)
    url = f"{any_registry.tracking.uri}/#/experiments/{stored_run.info.experiment_id}/runs/{run.id}"
    assert get_run_url(any_registry.tracking, run.id) == (
        None if any_registry.tracking.sqlite_path else url
    )


def test_register_bundle_rejects_foreign_model_with_same_name(registry):
    with registry.tracking.open_client() as client:
        client.create_registered_model("unet")
    with pytest.raises(GlioflowError, match="not created by glioflow"):
        registry.add_version()


def test_registry_works_after_workspace_move(registry, tmp_path):
    registry.force_version(registry.add_version())
    moved = (tmp_path / "workspace").rename(tmp_path / "it's moved")
    shutil.rmtree(moved / "state")
    tracking = TrackingClient(f"sqlite:///{moved}/mlflow.db")
    assert resolve_model("unet", tracking, ArtifactStore(moved / "state")).version == 1
    register_bundle(make_bundle(tmp_path / "next"), tracking, ArtifactStore(moved / "state"))
    assert not (tmp_path / "workspace").exists()


def test_export_version_works_without_registry_and_does_not_overwrite(registry, tmp_path):
    registry.force_version(registry.add_version())
    output_directory = tmp_path / "exported"
    export_version("unet", output_directory, registry.tracking, registry.store)
    with pytest.raises(InputError, match="already exists"):
        export_version("unet", output_directory, registry.tracking, registry.store)
    shutil.rmtree(tmp_path / "workspace")
    bundle = resolve_model(str(output_directory), registry.tracking, registry.store).bundle_path
    assert Segmenter.from_directory(bundle).segment(make_phantom(0)).label_map.any()
    assert "Trained on phantoms" in (output_directory / "card.md").read_text()
