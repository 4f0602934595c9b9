from pathlib import Path

import pytest
import yaml

from glioflow.orchestration.pipeline.compiler import write_definitions
from glioflow.workspace import Workspace
from tests.support.programs import run_glioflow

ROOT = Path(__file__).parents[3]


def load_specs(directory):
    text = (directory / "pipelines/glioflow.yaml").read_text()
    spec, platform = yaml.load_all(text, yaml.CSafeLoader)
    return spec, platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]


def list_container_tasks(spec):
    graphs = [item["dag"] for item in (spec["root"], *spec["components"].values()) if "dag" in item]
    return [
        task
        for graph in graphs
        for task in graph["tasks"].values()
        if "executorLabel" in spec["components"][task["componentRef"]["name"]]
    ]


@pytest.fixture(scope="module")
def default_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("compiled")
    write_definitions(Workspace.from_directory(directory / "new").load_raw_settings(), directory)
    return directory


def test_committed_yaml_is_current(default_output):
    compiled, committed = (
        {path.relative_to(root): path.read_text() for path in root.glob("[pc]*s/*.yaml")}
        for root in (default_output, ROOT)
    )
    assert len(compiled) == 11
    assert compiled == committed, (
        "Run `glioflow compile --workspace NEW_DIRECTORY` in the checkout."
    )


def test_pipeline_parameters_have_descriptions_and_defaults(default_output):
    parameters = load_specs(default_output)[0]["root"]["inputDefinitions"]["parameters"]
    assert len(parameters) == 7
    assert all(item["description"] and "defaultValue" in item for item in parameters.values())


def test_default_pipeline_has_no_gpu_and_no_caching(default_output):
    spec, pods = load_specs(default_output)
    for executor in spec["deploymentSpec"]["executors"].values():
        resources = executor["container"]["resources"]
        assert resources["resourceMemoryRequest"]
        assert "accelerator" not in resources
    assert not any("tolerations" in pod for pod in pods.values())
    assert not any(task["cachingOptions"] for task in list_container_tasks(spec))
    retried = {
        task["taskInfo"]["name"] for task in list_container_tasks(spec) if "retryPolicy" in task
    }
    assert "train" in retried
    assert not retried & {"validate", "deploy"}


def test_compile_applies_image_secret_uris_and_gpus(tmp_path):
    result = run_glioflow(
        *("compile", "-o", tmp_path, "--image", "lab/glioflow:7", "--secret", "keys", "--gpus", 2),
        *("--state-uri", "s3://lab/state", "--tracking-uri", "http://tracking:5000"),
        *("--s3-endpoint", "http://s3:9000", "--endpoint", "http://predictor"),
    )
    assert result.returncode == 0, result.stderr
    spec, pods = load_specs(tmp_path)
    parameters = spec["root"]["inputDefinitions"]["parameters"]
    assert parameters["state_uri"]["defaultValue"] == "s3://lab/state"
    assert parameters["tracking_uri"]["defaultValue"] == "http://tracking:5000"
    assert "http://predictor" in parameters["settings"]["defaultValue"]
    executors = spec["deploymentSpec"]["executors"]
    assert set(executors) == set(pods)
    assert any(name.startswith("exec-train") for name in executors)
    for name, executor in executors.items():
        container, is_training = executor["container"], name.startswith("exec-train")
        assert container["image"] == "lab/glioflow:7" + "-gpu" * is_training
        assert container["env"] == [
            {"name": "GLIOFLOW_AWS_ENDPOINT_URL", "value": "http://s3:9000"}
        ]
        gpus = container["resources"].get("accelerator", {}).get("resourceCount")
        assert (gpus, "tolerations" in pods[name]) == (
            ("2", True) if is_training else (None, False)
        )
        assert [secret["secretName"] for secret in pods[name]["secretAsEnv"]] == ["keys"]


def test_compile_omits_webhook(workspace, tmp_path, capsys):
    workspace.params_path.write_text("webhook: https://chat.example.org/hunter2")
    paths = write_definitions(workspace.load_raw_settings(), tmp_path)
    assert not any("hunter2" in path.read_text() for path in paths)
    assert "GLIOFLOW_WEBHOOK" in capsys.readouterr().err
