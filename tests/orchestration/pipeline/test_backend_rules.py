import io
import tarfile

import pytest
import yaml

from glioflow.config.schema import flatten_settings
from glioflow.orchestration.pipeline.compiler import write_pipeline
from tests.support import backend_rules
from tests.support.backend_rules import ROOT, get_pod_configs, load_documents

EXPECTED_VIOLATIONS = {
    backend_rules.find_unknown_fields: 'no field named "policy"',
    backend_rules.find_uses_of_loop_lists: "score-shard reads pipelinechannel--shards",
    backend_rules.find_short_retry_deadlines: "train is killed after 600s",
    backend_rules.find_exit_tasks_using_final_status: "notify reads its input status",
    backend_rules.find_launcher_variables: "AWS_ACCESS_KEY_ID",
}
each_rule = pytest.mark.parametrize("find_violations", EXPECTED_VIOLATIONS)


@pytest.fixture(scope="module")
def full_pipeline(tmp_path_factory):
    """The pipeline compiled with every cluster setting that adds a field to it."""
    raw_settings = flatten_settings(
        yaml.safe_load((ROOT / "k8s/overlays/gpu/params.yaml").read_text())
    )
    path = tmp_path_factory.mktemp("compiled") / "glioflow.yaml"
    write_pipeline(raw_settings | {"cluster.image_pull_secret": "registry-login"}, path)
    return load_documents(path.read_text())


@each_rule
def test_pipeline_and_components_satisfy_rule(find_violations, full_pipeline):
    assert find_violations(*full_pipeline) == []
    paths = [ROOT / "pipelines/glioflow.yaml", *ROOT.glob("components/*.yaml")]
    assert len(paths) == 11
    for path in paths:
        assert find_violations(*load_documents(path.read_text())) == [], path


@each_rule
def test_rule_fails_on_noncompliant_commit(find_violations):
    documents = load_documents(backend_rules.read_noncompliant_pipeline())
    assert EXPECTED_VIOLATIONS[find_violations] in "\n".join(find_violations(*documents))


def test_manifests_allow_run_service_account():
    assert backend_rules.find_unusable_service_accounts(ROOT / "k8s") == []


def test_service_account_rule_fails_on_noncompliant_commit(tmp_path):
    archive = backend_rules.run_git("archive", backend_rules.NONCOMPLIANT_COMMIT, "k8s")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(tmp_path)
    assert backend_rules.find_unusable_service_accounts(tmp_path / "k8s") == [
        "glioflow-pipeline is not allowed",
        "default-editor cannot use glioflow-pipeline",
        "ml-pipeline-scheduledworkflow cannot use glioflow-pipeline",
    ]


def test_unknown_fields_are_found_in_containers_and_pod_configs():
    spec, platform = load_documents((ROOT / "pipelines/glioflow.yaml").read_text())
    spec["deploymentSpec"]["executors"]["exec-plan"]["container"]["unknownA"] = 1
    get_pod_configs(platform)["exec-plan"]["securityContext"]["unknownB"] = 1
    container_error, pod_error = backend_rules.find_unknown_fields(spec, platform)
    assert "unknownA" in container_error
    assert "unknownB" in pod_error


def test_image_pull_secret_reaches_all_tasks_and_deploy(full_pipeline):
    spec, platform = full_pipeline
    configs = get_pod_configs(platform)
    assert configs.keys() == spec["deploymentSpec"]["executors"].keys()
    for config in configs.values():
        assert [secret["secretName"] for secret in config["imagePullSecret"]] == ["registry-login"]
    settings = spec["root"]["inputDefinitions"]["parameters"]["settings"]["defaultValue"]
    assert yaml.safe_load(settings)["serving.kserve.image_pull_secret"] == "registry-login"
