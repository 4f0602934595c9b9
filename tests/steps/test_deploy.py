import shutil

import httpx
import numpy as np
import pytest

from glioflow.config.schema import Settings
from glioflow.errors import GlioflowError
from glioflow.promotion.actions import DECISION_FILENAME, force_promotion
from glioflow.promotion.audit_log import Action, read_audit_log
from glioflow.registry.catalog import list_champions
from glioflow.registry.fallback import FallbackManifest
from glioflow.registry.registration import REGISTRATION_FILENAME, register_bundle
from glioflow.serving.model_repository import LoadedModel, ModelRepository
from glioflow.serving.registry_watcher import RegistryModelRepository
from glioflow.steps.deploy import DEPLOYMENT_FILENAME, Deployment, deploy_champions
from glioflow.steps.promote import promote_model
from tests.support.bundles import make_bundle
from tests.support.cohorts import make_cohort
from tests.support.endpoints import (
    FILES,
    compute_expected_mask,
    decode_mask,
    get_served_version,
    open_server_client,
)
from tests.support.programs import (
    GLIOFLOW,
    find_free_port,
    is_url_ready,
    run_glioflow,
    run_in_background,
    wait_until,
)


@pytest.fixture(scope="module")
def prepared(phantoms, tmp_path_factory):
    state = tmp_path_factory.mktemp("prepared") / "state"
    raw_settings = {"state_uri": str(state), "data.source": str(phantoms), "data.test_share": 0.5}
    return state, make_cohort(Settings.from_dict(raw_settings))


class DeploymentScenario:
    """The last steps of a run, on bundles with hand-set weights."""

    def __init__(self, directory, tracking, cohort_inputs):
        self.directory, self.tracking, self.cohort_inputs = directory, tracking, cohort_inputs
        self.state = self.create_settings().state

    def create_settings(self, **serving):
        state = str(self.directory / "workspace" / "state")
        return Settings.from_dict(
            {"state_uri": state, "tracking_uri": self.tracking.uri, "serving": serving}
        )

    def register_version(self, name, quality):
        bundle = make_bundle(self.directory / name, quality)
        registration = register_bundle(bundle, self.tracking, self.state)
        registration.write_file(self.directory / f"{name}-steps" / REGISTRATION_FILENAME)
        return registration.version

    def force_promotion(self, name, quality):
        decision = force_promotion(
            self.tracking, "unet", self.register_version(name, quality), "a test", self.state
        )
        decision.write_file(self.directory / f"{name}-steps" / DECISION_FILENAME)

    def apply_gate(self, name):
        steps = self.directory / f"{name}-steps"
        return promote_model(self.create_settings(), steps, *self.cohort_inputs, steps)

    def deploy_champions(self, *names, **serving):
        decisions = [self.directory / f"{name}-steps" for name in names]
        return deploy_champions(
            self.create_settings(**serving), decisions, *self.cohort_inputs, self.directory / "out"
        )


@pytest.fixture
def run(prepared, tracking, tmp_path):
    shutil.copytree(prepared[0], tmp_path / "workspace" / "state")
    return DeploymentScenario(tmp_path, tracking, prepared[1])


def test_deploy_verifies_champion_on_temporary_server(run):
    assert run.deploy_champions().verifications == []
    run.force_promotion("v1", 1)
    run.deploy_champions("v1")
    [result] = Deployment.from_file(run.directory / "out" / DEPLOYMENT_FILENAME).verifications
    assert (result.name, result.version, result.differing_voxels) == ("unet", 1, 0)


def test_deploy_rolls_back_champion_that_fails_to_load(run, monkeypatch):
    run.force_promotion("v1", 0.9)
    run.force_promotion("v2", 1)
    load = LoadedModel.from_bundle

    def load_or_fail(bundle, name, version):
        if version == 2:
            raise MemoryError("out of memory")
        return load(bundle, name, version)

    monkeypatch.setattr(LoadedModel, "from_bundle", load_or_fail)
    with pytest.raises(GlioflowError, match=r"out of memory.* unet/1 is the champion again"):
        run.deploy_champions("v2")
    assert list_champions(run.tracking) == {"unet": 1}
    assert FallbackManifest.load_current(run.state).models["unet"].version == 1
    assert "out of memory" in read_audit_log(run.tracking, "unet")[-1].reason
    assert not (run.directory / "out" / DEPLOYMENT_FILENAME).exists()


@pytest.mark.parametrize(
    ("reported_version", "cause"), [(1, "still serves version 1"), (2, "is wrong in")]
)
def test_deploy_fails_if_endpoint_serves_stale_version_or_weights(run, reported_version, cause):
    run.force_promotion("v1", 0.9)
    run.force_promotion("v2", 1)
    stale = ModelRepository(LoadedModel.from_bundle(run.directory / "v1", version=reported_version))
    with open_server_client(stale) as client, pytest.raises(GlioflowError, match=cause):
        run.deploy_champions("v2", endpoint=str(client.base_url), deploy_seconds=0.1)
    assert list_champions(run.tracking) == {"unet": 1}


def test_deploy_rolls_back_only_promotions_of_current_run(run, monkeypatch):
    run.force_promotion("v1", 1)
    with open_server_client(
        RegistryModelRepository(run.tracking, run.state), token="sesame"
    ) as client:
        live = {"endpoint": str(client.base_url)}
        monkeypatch.setenv("GLIOFLOW_TOKEN", "sesame")
        assert run.deploy_champions("v1", **live).verifications[0].version == 1
        monkeypatch.delenv("GLIOFLOW_TOKEN")
        with pytest.raises(GlioflowError, match="Missing or invalid token"):
            run.deploy_champions(**live)
        assert list_champions(run.tracking) == {"unet": 1}
        with pytest.raises(GlioflowError, match="unet has no champion"):
            run.deploy_champions("v1", **live)
        assert list_champions(run.tracking) == {}


def test_running_server_follows_promotion_rejection_and_rollback(run):
    port, workspace = find_free_port(), ["--workspace", run.directory / "workspace"]
    url = f"http://127.0.0.1:{port}"

    def assert_serves(name, version):
        response = client.post("/segment", files=FILES)
        assert response.headers["glioflow-version"] == version
        assert np.array_equal(
            decode_mask(response).voxels, compute_expected_mask(run.directory / name)
        )

    with (
        run_in_background(
            [*GLIOFLOW, "serve", "--port", port, *workspace],
            lambda: is_url_ready(f"{url}/v2/health/live"),
        ),
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):
        run.register_version("v1", 0.95)
        assert run.apply_gate("v1").action == Action.PROMOTED
        run.deploy_champions("v1", endpoint=url)
        assert_serves("v1", "1")

        run.register_version("v2", 0.4)
        assert run.apply_gate("v2").action == Action.REFUSED
        run.deploy_champions("v2", endpoint=url)
        assert_serves("v1", "1")

        run.register_version("v3", 1)
        assert run.apply_gate("v3").action == Action.PROMOTED
        run.deploy_champions("v3", endpoint=url)
        assert_serves("v3", "3")

        assert run_glioflow("models", "rollback", "unet", *workspace).returncode == 0
        wait_until(lambda: get_served_version(client) == "1", timeout_seconds=10)
        assert_serves("v1", "1")
