import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from glioflow.errors import GlioflowError
from glioflow.inference.bundle import ONNX_FILENAME
from glioflow.promotion.actions import force_promotion, roll_back_champion
from glioflow.promotion.audit_log import Action, AuditLog
from glioflow.registry.fallback import FallbackManifest
from glioflow.registry.registration import register_bundle
from glioflow.serving.registry_watcher import RegistryModelRepository
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient
from tests.support.bundles import make_bundle
from tests.support.endpoints import (
    FILES,
    compute_expected_mask,
    decode_mask,
    get_served_version,
    open_server_client,
)
from tests.support.programs import wait_until


@pytest.fixture
def store(tmp_path):
    return ArtifactStore(tmp_path / "state")


@pytest.fixture
def masks(tracking, store, tmp_path):
    """The expected masks of two registered versions, by version. They differ."""
    bundles = {"1": make_bundle(tmp_path / "1", 0.7), "2": make_bundle(tmp_path / "2")}
    for bundle in bundles.values():
        register_bundle(bundle, tracking, store)
    masks = {version: compute_expected_mask(bundle) for version, bundle in bundles.items()}
    assert not np.array_equal(*masks.values())
    return masks


@pytest.fixture
def set_champion(tracking):
    """A function that sets or deletes the champion alias directly, as MLflow's UI does."""

    def set_alias(version):
        with tracking.open_client() as mlflow:
            if version is None:
                mlflow.delete_registered_model_alias("unet", "champion")
            else:
                mlflow.set_registered_model_alias("unet", "champion", version)

    return set_alias


def request_served_version(client, masks, **form):
    """Send the case, assert that the mask matches the reported version, and return that version."""
    response = client.post("/segment", files=FILES, data=form)
    assert np.array_equal(decode_mask(response).voxels, masks[response.headers["glioflow-version"]])
    return response.headers["glioflow-version"]


def test_requests_match_reported_version_during_twenty_swaps(tracking, store, masks, set_champion):
    set_champion("1")
    stop_event, served_versions = threading.Event(), []

    def send_requests():
        while not stop_event.is_set():
            served_versions.append(request_served_version(client, masks))
            time.sleep(0.02)

    with (
        open_server_client(RegistryModelRepository(tracking, store)) as client,
        ThreadPoolExecutor(4) as pool,
    ):
        futures = [pool.submit(send_requests) for _ in range(4)]
        try:
            for version in "21" * 10:
                set_champion(version)
                wait_until(
                    lambda expected=version: (
                        served_versions[-5:] == [expected] * 5
                        or any(future.done() for future in futures)
                    )
                )
        finally:
            stop_event.set()
        for future in futures:
            future.result()
    assert sum(np.array(served_versions[1:]) != np.array(served_versions[:-1])) >= 20


def test_manual_alias_update_is_served_and_recorded(tracking, store, masks, set_champion):
    with open_server_client(RegistryModelRepository(tracking, store)) as client:
        assert client.get("/v2/health/ready").status_code == 503
        assert "No model has a champion" in client.post("/segment", files=FILES).json()["error"]
        set_champion("2")
        wait_until(lambda: get_served_version(client) == "2")
        assert request_served_version(client, masks) == "2"
        with tracking.open_client() as mlflow:
            # `read_audit_log` would itself record the update.
            [entry] = wait_until(lambda: AuditLog._read_unreconciled(mlflow, "unet").entries)
        assert (entry.action, entry.after) == (Action.MANUAL_UPDATE, 2)


def test_non_champion_version_is_loaded_on_demand(tracking, store, masks, set_champion):
    set_champion("2")
    with open_server_client(RegistryModelRepository(tracking, store)) as client:
        assert request_served_version(client, masks, version="1") == "1"
        assert request_served_version(client, masks) == "2"
        for version in ("3", "0", "latest", "²"):
            assert client.get(f"/v2/models/unet/versions/{version}").status_code == 404


def test_corrupt_champion_keeps_previous_version_across_restart(
    tracking, store, masks, set_champion, tmp_path
):
    (make_bundle(tmp_path / "3") / ONNX_FILENAME).write_bytes(b"not a network")
    register_bundle(tmp_path / "3", tracking, store)
    set_champion("1")
    for _ in ("running", "restarted"):
        with open_server_client(RegistryModelRepository(tracking, store)) as client:
            set_champion("3")
            failure = wait_until(lambda: client.get("/v2/models/unet").json()["broken_champion"])
            assert "is damaged" in failure["cause"]
            assert request_served_version(client, masks) == "1"
            metrics = client.get("/metrics").text
            assert 'glioflow_broken_champion{model="unet",version="3"} 1.0' in metrics


@pytest.mark.parametrize("store_backend", ["disk", "s3"])
def test_server_serves_and_restarts_during_registry_outage(
    tracking, store, masks, set_champion, store_backend, request
):
    uri = request.getfixturevalue("bucket") if store_backend == "s3" else store.uri
    database = tracking.sqlite_path
    set_champion("1")
    with open_server_client(RegistryModelRepository(tracking, ArtifactStore(uri))) as client:
        backup = database.rename(database.with_suffix(".backup"))
        wait_until(lambda: "glioflow_registry_down 1.0" in client.get("/metrics").text)
        assert request_served_version(client, masks) == "1"
    ArtifactStore(uri).delete_artifact("bundles")
    with open_server_client(RegistryModelRepository(tracking, ArtifactStore(uri))) as client:
        assert request_served_version(client, masks) == "1"
        assert client.post("/segment", files=FILES, data={"version": "2"}).status_code == 503
        backup.rename(database)
        set_champion("2")
        wait_until(lambda: get_served_version(client) == "2")
        assert request_served_version(client, masks) == "2"
    assert len(ArtifactStore(uri).list_names("serving/bundles")) == 1


def test_server_starts_without_registry_and_store_then_loads_the_fallback(
    tracking, store, masks, set_champion, monkeypatch
):
    def raise_unreachable(*arguments):
        raise GlioflowError("The store cannot be reached.")

    set_champion("1")
    RegistryModelRepository(tracking, store).refresh_models()
    monkeypatch.setattr(FallbackManifest, "load_current", raise_unreachable)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unreachable = TrackingClient(f"http://127.0.0.1:{closed.getsockname()[1]}")
        with open_server_client(RegistryModelRepository(unreachable, store)) as client:
            assert client.post("/segment", files=FILES).status_code == 503
            monkeypatch.undo()
            wait_until(lambda: get_served_version(client) == "1")
            assert request_served_version(client, masks) == "1"


def test_removed_champion_is_unloaded_with_its_fallback(tracking, store, masks, set_champion):
    set_champion("1")
    with open_server_client(RegistryModelRepository(tracking, store)) as client:
        assert request_served_version(client, masks) == "1"
        set_champion(None)
        wait_until(lambda: get_served_version(client) is None)
        assert client.post("/segment", files=FILES, data={"version": "1"}).status_code == 503
    assert store.list_names("serving/bundles") == []


def test_unwritable_store_does_not_stop_serving(tracking, store, masks, set_champion, capsys):
    set_champion("1")
    store.write_bytes("serving", b"not a directory")
    with open_server_client(RegistryModelRepository(tracking, store)) as client:
        assert request_served_version(client, masks) == "1"
    assert "a restart will need the registry" in capsys.readouterr().err


@pytest.mark.parametrize("action", ["rollback", "forced promotion", "interrupted rollback"])
def test_withdrawn_version_is_not_the_fallback(tracking, store, masks, action, monkeypatch):
    for version in (1, 2):
        force_promotion(tracking, "unet", version, "a test", store)
    RegistryModelRepository(tracking, store).refresh_models()
    if action == "rollback":
        roll_back_champion(tracking, "unet", "a test", store)
    elif action == "forced promotion":
        force_promotion(tracking, "unet", 1, "a test", store)
    else:
        append_entry = AuditLog.append_entry

        def append_and_interrupt(audit_log, entry):
            append_entry(audit_log, entry)
            raise KeyboardInterrupt

        monkeypatch.setattr(AuditLog, "append_entry", append_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            roll_back_champion(tracking, "unet", "a test", store)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        unreachable = TrackingClient(f"http://127.0.0.1:{closed.getsockname()[1]}")
        with open_server_client(RegistryModelRepository(unreachable, store)) as client:
            if action == "interrupted rollback":
                assert client.post("/segment", files=FILES).status_code == 503
            else:
                assert request_served_version(client, masks) == "1"
