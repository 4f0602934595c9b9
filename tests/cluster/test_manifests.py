import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from glioflow import __version__
from glioflow.config.schema import Settings, flatten_settings
from glioflow.orchestration.pipeline.compiler import write_definitions
from glioflow.orchestration.pipeline.parameters import parse_arguments
from tests.support.programs import (
    GLIOFLOW,
    find_free_port,
    find_program,
    is_url_ready,
    run_in_background,
)

K8S = Path(__file__).parents[2] / "k8s"
OVERLAYS = pytest.mark.parametrize("overlay", ["cpu", "gpu"])


def render_overlay(overlay):
    command = [find_program("kubectl"), "kustomize", K8S / "overlays" / overlay]
    return list(yaml.safe_load_all(subprocess.check_output(command, env={"KUBECONFIG": "/none"})))


def list_pods(overlay):
    """The pod that each workload's controller would make, by its name label."""
    pods = {}
    for item in render_overlay(overlay):
        if item["kind"] == "InferenceService":
            spec = {k: v for k, v in item["spec"]["predictor"].items() if "Replicas" not in k}
            pod = {"metadata": {"labels": spec.pop("labels")}, "spec": spec}
        elif pod := item.get("spec", {}).get("template"):
            for claim in item["spec"].get("volumeClaimTemplates", []):
                name = claim["metadata"]["name"]
                volume = {"name": name, "persistentVolumeClaim": {"claimName": name}}
                pod["spec"]["volumes"].append(volume)
        else:
            continue
        name = pod["metadata"]["name"] = pod["metadata"]["labels"]["app.kubernetes.io/name"]
        pods[name] = {"apiVersion": "v1", "kind": "Pod"} | pod
    assert len(pods) == 5
    return pods


def read_params(overlay):
    return flatten_settings(
        yaml.safe_load((K8S / "overlays" / overlay / "params.yaml").read_text())
    )


@OVERLAYS
def test_an_overlay_applies_and_its_pods_pass_restricted_security(kubernetes, overlay):
    kubernetes.kubectl("apply", "--dry-run=server", "-k", K8S / "overlays" / overlay)
    pods = list(list_pods(overlay).values())
    create = ("create", "--dry-run=server", "--filename=-")
    kubernetes.kubectl(*create, given={"apiVersion": "v1", "kind": "List", "items": pods})
    del pods[0]["spec"]["securityContext"]["runAsNonRoot"]
    refused = kubernetes.run("kubectl", *create, input=json.dumps(pods[0]))
    assert 'violates PodSecurity "restricted' in refused.stderr


@OVERLAYS
def test_pods_have_probes_and_limits_and_the_images_that_runs_name(overlay):
    images = set()
    for pod in list_pods(overlay).values():
        [container] = pod["spec"]["containers"]
        assert {"readinessProbe", "livenessProbe"} <= container.keys()
        assert container["resources"]["limits"]["memory"]
        assert pod["spec"]["automountServiceAccountToken"] is False
        images.add(container["image"])
    image = Settings.from_dict(read_params(overlay)).cluster.image
    assert image.endswith(f":{__version__}")
    glioflow_labels = {image + kind for kind in ("", "-serving", "-mlflow", "-s3")}
    assert images == glioflow_labels | {"postgres:15"}


def test_the_console_starts_with_its_pods_arguments_and_answers_the_probe(tmp_path):
    [container] = list_pods("cpu")["glioflow-console"]["spec"]["containers"]
    shutil.copy(K8S / "overlays/cpu/params.yaml", tmp_path)
    port = find_free_port()
    # The later of two options counts, so every address is this machine's.
    local_options = [
        "--host=127.0.0.1",
        f"--port={port}",
        f"--on=http://127.0.0.1:{find_free_port()}",
    ]
    env = {
        "GLIOFLOW_WORKSPACE": str(tmp_path),
        "GLIOFLOW_STATE_URI": "state",
        "GLIOFLOW_TRACKING_URI": "sqlite:///mlflow.db",
        "GLIOFLOW_TOKEN": "sesame",
    }
    url = f"http://127.0.0.1:{port}"
    probe = url + container["readinessProbe"]["httpGet"]["path"]
    command = [*GLIOFLOW, *container["args"], *local_options]
    with run_in_background(command, lambda: is_url_ready(probe), env=os.environ | env):
        assert not is_url_ready(url)


def test_every_password_is_random_and_is_never_replaced(kubernetes):
    assert not any(item["kind"] == "Secret" for item in render_overlay("cpu"))
    kubernetes.kubectl("create", "namespace", "other")
    created = []
    for namespace in ("glioflow", "glioflow", "other"):
        kubernetes.run(K8S / "secrets.sh", namespace, check=True)
        matches = kubernetes.get("secrets", "--namespace", namespace)["items"]
        created.append({item["metadata"]["name"]: item["data"] for item in matches})
    assert created[0] == created[1]
    for name, key in [
        ("glioflow", "GLIOFLOW_TOKEN"),
        ("glioflow", "AWS_ACCESS_KEY_ID"),
        ("glioflow-postgres", "password"),
    ]:
        assert created[0][name][key] != created[2][name][key]
    for pod in list_pods("cpu").values():
        for variable in pod["spec"]["containers"][0]["env"]:
            if "valueFrom" not in variable:
                assert not any(word in variable["name"] for word in ("PASSWORD", "KEY", "TOKEN"))
            elif not (source := variable["valueFrom"]["secretKeyRef"]).get("optional"):
                assert created[0][source["name"]][source["key"]]


@pytest.mark.parametrize(
    ("action", "allowed"),
    [
        ("patch inferenceservices/glioflow", "yes"),
        ("create inferenceservices/other", "no"),
        ("delete inferenceservices/glioflow", "no"),
        ("patch inferenceservices/glioflow --namespace default", "no"),
        ("get secrets/glioflow-postgres", "no"),
        ("patch deployments/glioflow-predictor", "no"),
        ("create pods", "no"),
    ],
)
def test_pipeline_account_has_least_privilege(kubernetes, action, allowed):
    account = "--as=system:serviceaccount:glioflow:glioflow-pipeline"
    response = kubernetes.run("kubectl", "auth", "can-i", account, *action.split())
    assert response.stdout.strip() == allowed


@pytest.mark.parametrize(
    ("caller", "account", "allowed"),
    [
        ("glioflow:default-editor", "glioflow-pipeline", "yes"),
        ("kubeflow:ml-pipeline-scheduledworkflow", "glioflow-pipeline", "yes"),
        ("kubeflow:ml-pipeline-scheduledworkflow", "default", "no"),
        ("other:default-editor", "glioflow-pipeline", "no"),
    ],
)
def test_only_kfp_callers_may_use_the_pipeline_account(kubernetes, caller, account, allowed):
    user = f"--as=system:serviceaccount:{caller}"
    result = kubernetes.run("kubectl", "auth", "can-i", user, "use", f"serviceaccounts/{account}")
    assert result.stdout.strip() == allowed


def test_the_api_server_patch_sets_the_allowed_accounts_and_keeps_other_variables():
    other_variable = {"name": "MULTIUSER", "value": "true"}
    source = {"configMapKeyRef": {"name": "config", "key": "accounts"}}
    variables = [{"name": "ALLOWEDSERVICEACCOUNTS", "valueFrom": source}, other_variable]
    pod_spec = {"containers": [{"name": "ml-pipeline-api-server", "env": variables}]}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "ml-pipeline"},
    }
    output = subprocess.check_output(
        [
            find_program("kubectl"),
            "patch",
            "--local",
            "-f-",
            "-ojson",
            "--patch-file=kfp-api-server.yaml",
        ],
        input=json.dumps(deployment | {"spec": {"template": {"spec": pod_spec}}}).encode(),
        cwd=K8S,
        env={"KUBECONFIG": "/none"},
    )
    [container] = json.loads(output)["spec"]["template"]["spec"]["containers"]
    account = read_params("cpu")["cluster.service_account"]
    assert container["env"] == [
        {"name": "ALLOWEDSERVICEACCOUNTS", "value": account},
        other_variable,
    ]


def test_the_private_registry_component_gives_every_pod_the_pull_secret(tmp_path):
    for directory in ("k8s", "src/glioflow/deployment/manifest"):
        shutil.copytree(K8S.parent / directory, tmp_path / directory)
    overlay = tmp_path / "k8s/overlays/cpu"
    with (overlay / "kustomization.yaml").open("a") as kustomization:
        kustomization.write("components: [../../private-registry]\n")
    for pod in list_pods(overlay).values():
        assert pod["spec"]["imagePullSecrets"] == [{"name": "glioflow-registry"}]


def test_network_policies_admit_only_expected_clients():
    pods = list_pods("cpu").items()
    labels = {name.removeprefix("glioflow-"): pod["metadata"]["labels"] for name, pod in pods}
    labels |= {"task": {"app.kubernetes.io/part-of": "glioflow"}, "stranger": {}}
    policies = [item["spec"] for item in render_overlay("cpu") if item["kind"] == "NetworkPolicy"]

    def is_selected(selector, pod):
        candidates = selector.get("matchExpressions", [])
        return selector.get("matchLabels", {}).items() <= labels[pod].items() and all(
            labels[pod].get(item["key"]) in item["values"] for item in candidates
        )

    def list_clients(server, port):
        return {
            client
            for policy in policies
            if is_selected(policy["podSelector"], server)
            for rule in policy.get("ingress", [])
            if {"port": port} in rule["ports"]
            for client in labels
            if any(is_selected(peer["podSelector"], client) for peer in rule["from"])
        }

    assert list_clients("postgres", 5432) == {"mlflow"}
    assert list_clients("mlflow", 5000) == list_clients("s3", 9000) == labels.keys() - {"stranger"}
    assert "task" in list_clients("predictor", 8080)
    [closed] = [item for item in policies if item.get("policyTypes") == ["Ingress"]]
    assert {pod for pod in labels if not is_selected(closed["podSelector"], pod)} == {"stranger"}


@OVERLAYS
def test_the_pipeline_applies_as_kfps_own_resources(kubernetes, overlay, tmp_path):
    write_definitions(read_params(overlay), tmp_path, resources=True)
    resources = f"--filename={tmp_path}/pipelines/resources.yaml"
    kubernetes.kubectl("apply", "--server-side", resources)
    pipeline, version = (item["spec"] for item in kubernetes.get(resources)["items"])
    assert version["pipelineName"] == pipeline["displayName"] == "glioflow"

    form = version["pipelineSpec"]["root"]["inputDefinitions"]["parameters"]
    kserve = Settings.from_dict(
        parse_arguments(form["settings"]["defaultValue"], {})
    ).serving.kserve
    assert (
        kserve.image == list_pods(overlay)["glioflow-predictor"]["spec"]["containers"][0]["image"]
    )
    executors = version["pipelineSpec"]["deploymentSpec"]["executors"].values()
    assert any("accelerator" in item["container"]["resources"] for item in executors) == (
        overlay == "gpu"
    )
    pods = version["platformSpec"]["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    assert len(pods) == len(executors)
    for pod in pods.values():
        assert pod["podMetadata"]["labels"] == {"app.kubernetes.io/part-of": "glioflow"}
        assert pod["securityContext"]["runAsNonRoot"]
