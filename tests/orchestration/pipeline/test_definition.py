"""The compiled YAML, run as on a cluster: only S3 and MLflow persist between tasks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import boto3
import pytest

from glioflow.orchestration.pipeline.compiler import write_definitions
from glioflow.orchestration.pipeline.parameters import encode_json
from glioflow.promotion import actions
from glioflow.promotion.audit_log import read_audit_log
from glioflow.registry import catalog
from glioflow.registry.registration import register_bundle
from glioflow.serving.registry_watcher import RegistryModelRepository
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.keys import LEASE_KEY, OUTCOMES
from glioflow.storage.lease import hold_lease
from glioflow.tracking.client import TrackingClient
from tests.support.bundles import make_bundle
from tests.support.endpoints import FILES, get_served_version, open_server_client
from tests.support.pods import start_pipeline
from tests.support.programs import wait_until

ROOT = Path(__file__).parents[3]
TINY = {"unet.widths": [4, 4], "unet.box": 16, "unet.steps": 3, "evaluation.explain": False}


def run_in_pods(*arguments):
    command = [sys.executable, "-m", "tests.support.pods", *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )


def read_task_outputs(artifacts, task):
    """Return the output artifacts of each execution of `task`, by name."""
    outputs = [
        json.loads(p.read_text()) for p in artifacts.glob(f"**/{task}*/executor_output.json")
    ]
    return [
        {name: item["artifacts"][0] for name, item in output.get("artifacts", {}).items()}
        for output in outputs
    ]


@pytest.mark.parametrize("folds", [0, pytest.param(2, marks=pytest.mark.heavy)])
def test_compiled_pipeline_handles_new_unchanged_and_corrupt_data(
    folds, bucket, server_uri, phantoms, webhook, tmp_path, monkeypatch
):
    monkeypatch.setenv("GLIOFLOW_WEBHOOK", webhook.url)  # As the pods' secret would.
    s3, state = boto3.Session().client("s3"), ArtifactStore(f"{bucket}/state")
    keys = []
    for scan in sorted(phantoms.glob("*/*")):
        keys.append(f"scans/{scan.relative_to(phantoms)}")
        s3.upload_file(str(scan), bucket.removeprefix("s3://"), keys[-1])
    tracking = TrackingClient(server_uri)
    register_bundle(make_bundle(tmp_path / "champion"), tracking, state)
    actions.force_promotion(tracking, "unet", 1, "The champion before the schedule began.", state)
    yaml, artifacts = tmp_path / "pipelines/glioflow.yaml", tmp_path / "artifacts"

    def run_pipeline():
        shutil.rmtree(artifacts, ignore_errors=True)
        return run_in_pods("pipeline", yaml, artifacts)

    def list_version_names():
        return [str(version) for version in catalog.list_versions(tracking)]

    with open_server_client(RegistryModelRepository(tracking, state)) as client:
        raw_settings = TINY | {
            "data.source": f"{bucket}/scans",
            "models": ["unet"],
            "state_uri": state.uri,
            "tracking_uri": server_uri,
            "serving.endpoint": str(client.base_url),
        }
        parallel_settings = {"folds": folds, "shards": 2, "cluster.retries": 0}
        write_definitions(raw_settings | parallel_settings, tmp_path)

        # The second run starts while the first has the lease, so it waits and finds nothing new.
        second_artifacts = tmp_path / "second"
        with start_pipeline(yaml, artifacts) as first:
            wait_until(lambda: state.has_key(LEASE_KEY) or first.poll() is not None)
            with start_pipeline(yaml, second_artifacts) as second:
                first.wait()
                second.wait()
        first_log = artifacts.with_suffix(".log").read_text()
        second_log = second_artifacts.with_suffix(".log").read_text()
        assert first.returncode == 0, first_log[-6000:]
        assert list_version_names() == ["unet/1", "unet/2"]
        assert "unet/2 has mean Dice" in read_audit_log(tracking, "unet")[-1].message
        assert "serves unet/1" in first_log
        assert "12 synthetic cases, 0 read now" in first_log  # The shards had read them all.
        assert len(state.list_names("trained")) == 1 + folds
        assert len(read_task_outputs(artifacts, "score-shard")) == 2 * (1 + folds)
        evaluations = read_task_outputs(artifacts, "evaluate")
        assert len(evaluations) == 1 + folds
        for item in evaluations:
            scores = json.loads(Path(item["evaluation"]["uri"], "scores.json").read_text())
            assert (
                item["metrics"]["metadata"]["synthetic_dice_wt"]
                == scores["overall"]["mean"]["dice"]["wt"]
            )
            assert item["roc"]["metadata"]["confidenceMetrics"]
            assert item["confusion"]["metadata"]["confusionMatrix"]["rows"]
            assert "<html" in Path(item["report"]["uri"]).read_text()
        assert (
            server_uri
            in Path(read_task_outputs(artifacts, "train")[0]["mlflow"]["uri"]).read_text()
        )
        table = Path(read_task_outputs(artifacts, "report")[0]["summary"]["uri"]).read_text()
        assert ("Cross-validation" in table) == bool(folds)

        assert second.returncode == 0, second_log[-6000:]
        assert "is locked by KFP run" in second_log
        assert "Nothing is new" in second_log
        assert {task.name for task in second_artifacts.glob("*/*")} == {"plan", "notify"}
        summary = Path(read_task_outputs(second_artifacts, "plan")[0]["summary"]["uri"])
        assert "FLAIR threshold" in summary.read_text()
        with hold_lease(state, "the test"):  # Raises unless both runs have released the lease.
            assert state.list_names(OUTCOMES) == []

        settings = encode_json(raw_settings | {"preset": "demo", "folds": folds})
        component_result = run_in_pods(
            "components", tmp_path / "components", tmp_path / "alone", settings
        )
        assert component_result.returncode == 0, component_result.stdout[-6000:]
        deployment = json.loads((tmp_path / "alone/deployment/deployment.json").read_text())
        assert [result["version"] for result in deployment["proofs"]] == [1]
        assert not webhook.posts

        s3.put_object(Bucket=bucket.removeprefix("s3://"), Key=keys[0], Body=b"not a scan")
        third = run_pipeline()
        assert third.returncode != 0
        (post,) = webhook.posts
        assert Path(keys[0]).name in post["message"]
        assert list_version_names() == ["unet/1", "unet/2"]
        assert len(state.list_names("trained")) == 1 + folds
        assert get_served_version(client) == "1"
        assert client.post("/segment", files=FILES).status_code == 200
