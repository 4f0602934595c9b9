"""k8s/ on a real node, with the images that the Dockerfiles build."""

import base64
import json
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import boto3
import httpx
import numpy as np
import pytest
import yaml

from glioflow import __version__
from glioflow.config.schema import flatten_settings
from glioflow.orchestration.pipeline.compiler import write_definitions
from glioflow.promotion import actions
from glioflow.promotion.audit_log import read_audit_log
from glioflow.registry import catalog
from glioflow.registry.registration import register_bundle
from glioflow.registry.resolution import resolve_model
from glioflow.serving.app import VERSION_HEADER
from glioflow.steps import STEPS
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient
from tests.cluster.images import PAUSE_IMAGE, POSTGRES_IMAGE, build_image, save_image
from tests.cluster.kserve_controller import PREDICTOR_URL, run_kserve_controller
from tests.cluster.node import run_node
from tests.cluster.task_pods import TASK_LABEL, run_pipeline
from tests.support.bundles import make_bundle
from tests.support.endpoints import FILES, compute_expected_mask, decode_mask
from tests.support.programs import wait_until

pytestmark = pytest.mark.heavy

ROOT = Path(__file__).parents[2]
REGISTRY = "registry.example.org"
BASE_IMAGES = {"pause": PAUSE_IMAGE, "postgres": POSTGRES_IMAGE}
IMAGE_KINDS = ["pipeline", "mlflow", "serving", "s3", *BASE_IMAGES]
TIMEOUT_SECONDS = 600
WORKLOADS = {
    "s3": "statefulset/glioflow-s3",
    "postgres": "statefulset/glioflow-postgres",
    "mlflow": "deployment/glioflow-mlflow",
    "console": "statefulset/glioflow-console",
    "predictor": "deployment/glioflow-predictor",
}
TINY_UNET = {"unet.widths": [4, 4], "unet.box": 16, "unet.steps": 3, "evaluation.explain": False}


@pytest.fixture(scope="module")
def empty_node(tmp_path_factory):
    """A node that has the images, under the names that the overlay gives them."""
    directory = tmp_path_factory.mktemp("node")

    def build_archive(kind):
        tag = BASE_IMAGES.get(kind) or build_image(kind)
        save_image(tag, directory / f"{kind}.tar")
        return tag

    def import_archive(node, kind, tag):
        node.run_ctr("images", "import", directory / f"{kind}.tar")
        (directory / f"{kind}.tar").unlink()
        if kind not in BASE_IMAGES:
            node.run_ctr("images", "tag", f"docker.io/library/{tag}", f"{REGISTRY}/{tag}")

    # Before the node starts: a build needs the host's network.
    with ThreadPoolExecutor() as pool:
        tags = list(pool.map(build_archive, IMAGE_KINDS))
    with run_node(directory, PAUSE_IMAGE) as node:
        with ThreadPoolExecutor() as pool:
            list(pool.map(partial(import_archive, node), IMAGE_KINDS, tags))
        yield node


@pytest.fixture(scope="module")
def node(empty_node):
    """The node after the installation steps of docs/kubeflow.md, and with a first champion."""
    node, kubernetes = empty_node, empty_node.kubernetes
    crd = ROOT.parent / "shared/specs/kserve-inferenceservice-crd.yaml"
    if not crd.exists():
        crd = Path(__file__).parent / "node_config/inferenceservice-crd.yaml"
    kubernetes.kubectl("apply", "--server-side", f"--filename={crd}")
    wait_until(lambda: kubernetes.run("kubectl", "get", "isvc").returncode == 0)

    kubernetes.kubectl("apply", "--kustomize", Path(__file__).with_name("node_overlay"))
    kubernetes.run(ROOT / "k8s/secrets.sh", "glioflow", check=True)
    for workload in kubernetes.get("statefulsets")["items"]:
        for claim in workload["spec"]["volumeClaimTemplates"]:
            name = f"{workload['metadata']['name']}-{claim['metadata']['name']}"
            node.create_volume(name, claim["spec"]["resources"]["requests"]["storage"])

    with run_kserve_controller(kubernetes):
        for name in ("s3", "postgres", "mlflow", "console"):
            wait_for_rollout(node, name)
        promote_bundle(node, quality=1)
        wait_for_rollout(node, "predictor")
        yield node


def get_pod(node, name):
    """The one pod of the workload `name` that is not terminating."""
    pods = node.kubernetes.get("pods", f"--selector=app.kubernetes.io/name=glioflow-{name}")
    [pod] = [pod for pod in pods["items"] if "deletionTimestamp" not in pod["metadata"]]
    return pod


def wait_for_rollout(node, name):
    command = ("kubectl", "rollout", "status", WORKLOADS[name], f"--timeout={TIMEOUT_SECONDS}s")
    if node.kubernetes.run(*command).returncode:
        selector = f"--selector=app.kubernetes.io/name=glioflow-{name}"
        description = node.kubernetes.run("kubectl", "describe", "pods", selector).stdout
        logs = node.kubernetes.run("kubectl", "logs", "--tail=50", selector).stdout
        pytest.fail(f"{WORKLOADS[name]} is not Ready:\n{description}\n{logs}")


def read_secret(node, key):
    return base64.b64decode(node.kubernetes.get("secret/glioflow")["data"][key]).decode()


def get_service_url(node, name):
    """The Service's cluster IP and port, which kube-proxy routes to a Ready pod."""
    spec = node.kubernetes.get(f"service/{name}")["spec"]
    return f"http://{spec['clusterIP']}:{spec['ports'][0]['port']}"


def create_http_client(node, url):
    headers = {"Authorization": f"Bearer {read_secret(node, 'GLIOFLOW_TOKEN')}"}
    # A new connection for each request, so that each one depends on the Service's endpoints.
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(base_url=url, headers=headers, limits=limits, trust_env=False, timeout=120)


def create_s3_client(node):
    return boto3.Session().client(
        "s3",
        endpoint_url=get_service_url(node, "glioflow-s3"),
        aws_access_key_id=read_secret(node, "AWS_ACCESS_KEY_ID"),
        aws_secret_access_key=read_secret(node, "AWS_SECRET_ACCESS_KEY"),
        region_name=read_secret(node, "AWS_DEFAULT_REGION"),
    )


@contextmanager
def connect_to_mlflow(node):
    with node.forward_port("service/mlflow", 5000) as url:
        yield TrackingClient(url)


def create_empty_state(node):
    """A local state, so that bundles pass through MLflow and not through a shared cache."""
    return ArtifactStore(str(node.directory / "states" / secrets.token_hex(4)))


def promote_bundle(node, quality):
    """Make a new bundle the champion, and return its version and its path."""
    bundle = make_bundle(node.directory / "bundles" / secrets.token_hex(4), quality)
    state = create_empty_state(node)
    with connect_to_mlflow(node) as tracking:
        version = register_bundle(bundle, tracking, state).version
        actions.force_promotion(tracking, "unet", version, "A test of the node.", state)
    return version, bundle


@contextmanager
def send_requests(node):
    """Post a case to the predictor's Service in a loop, and yield the growing list of responses.

    The block starts after the first response, and fails if any request fails.
    """
    responses, stop_event = [], threading.Event()

    def post_until_stopped(client):
        while not stop_event.wait(0.2):
            response = client.post("/segment", files=FILES)
            assert response.status_code == 200, response.text
            responses.append(response)

    url = get_service_url(node, "glioflow-predictor")
    with create_http_client(node, url) as client, ThreadPoolExecutor() as pool:
        future = pool.submit(post_until_stopped, client)
        try:
            wait_until(lambda: responses or future.done())
            yield responses
        finally:
            stop_event.set()
            future.result()


def wait_for_version(responses, version):
    wait_until(lambda: responses[-1].headers[VERSION_HEADER] == str(version), TIMEOUT_SECONDS)


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_service_is_ready_without_privileges_or_restarts(node, name):
    pod = get_pod(node, name)
    [container] = pod["status"]["containerStatuses"]
    assert (container["ready"], container["restartCount"]) == (True, 0)

    def read_file(path):
        return node.kubernetes.kubectl("exec", pod["metadata"]["name"], "--", "cat", path)

    process = dict(line.split(":\t", 1) for line in read_file("/proc/1/status").splitlines())
    assert "0" not in process["Uid"].split()
    assert (int(process["CapBnd"], 16), process["NoNewPrivs"], process["Seccomp"]) == (0, "1", "2")
    mounts = {line.split()[1]: line.split()[3] for line in read_file("/proc/1/mounts").splitlines()}
    assert mounts["/"].startswith("ro,")
    assert not any("serviceaccount" in mount_point for mount_point in mounts)


def test_the_console_shows_the_registry_through_a_forwarded_port(node):
    with (
        node.forward_port("service/glioflow-console", 8050) as url,
        create_http_client(node, url) as client,
    ):
        assert httpx.get(url, trust_env=False).status_code == 401
        for path in ("/", "/data", "/runs", "/runs/new", "/models"):
            assert client.get(path).status_code == 200, path
        assert "A test of the node." in client.get("/models/unet").text


def test_the_predictor_follows_a_promotion_with_no_failed_request(node):
    pod_id = get_pod(node, "predictor")["metadata"]["uid"]
    with send_requests(node) as responses:
        version, bundle = promote_bundle(node, quality=0.8)
        wait_for_version(responses, version)
    assert not np.array_equal(decode_mask(responses[0]).voxels, compute_expected_mask(bundle))
    assert np.array_equal(decode_mask(responses[-1]).voxels, compute_expected_mask(bundle))
    assert get_pod(node, "predictor")["metadata"]["uid"] == pod_id


def test_every_task_runs_as_a_pod_and_deploy_rolls_out_a_new_image(node, phantoms, tmp_path):
    s3 = create_s3_client(node)
    for scan in phantoms.glob("*/*"):
        s3.upload_file(str(scan), "glioflow", f"scans/{scan.relative_to(phantoms)}")
    serving_image = f"{REGISTRY}/glioflow:{__version__}-serving"
    new_image = f"{serving_image}-next"
    node.run_ctr("images", "tag", "--force", serving_image, new_image)
    choices = flatten_settings(yaml.safe_load((ROOT / "k8s/overlays/cpu/params.yaml").read_text()))
    choices |= TINY_UNET | {"data.source": "s3://glioflow/scans", "models": ["unet"]}
    choices |= {"cluster.serving_image": new_image, "cluster.retries": 0}
    choices |= {"cluster.cpus": 1, "cluster.memory": "3Gi"}
    pipeline_path, *_ = write_definitions(choices, tmp_path)
    champion, _ = promote_bundle(node, quality=1)

    artifacts = run_pipeline(node, pipeline_path, choices["cluster.service_account"])

    pods = node.kubernetes.get("pods", f"--selector={TASK_LABEL}")["items"]
    phases = {pod["metadata"]["labels"][TASK_LABEL]: pod["status"]["phase"] for pod in pods}
    # Aligned data needs no preprocessing task.
    tasks = {"plan", *STEPS, "report", "notify"} - {"preprocess"}
    assert phases == dict.fromkeys(tasks, "Succeeded")
    with connect_to_mlflow(node) as tracking:
        assert f"unet/{champion + 1} has mean Dice" in read_audit_log(tracking, "unet")[-1].message
    [deployment_path] = artifacts.glob("**/deployment.json")
    deployment = json.loads(deployment_path.read_text())
    assert deployment["endpoint"] == PREDICTOR_URL
    assert [proof["version"] for proof in deployment["proofs"]] == [champion]
    assert get_pod(node, "predictor")["spec"]["containers"][0]["image"] == new_image


def test_a_rollout_of_the_predictor_fails_no_request(node):
    old_pod = f"pod/{get_pod(node, 'predictor')['metadata']['name']}"
    with send_requests(node) as responses:
        node.kubernetes.kubectl("rollout", "restart", WORKLOADS["predictor"])
        node.kubernetes.kubectl("wait", old_pod, "--for=delete", f"--timeout={TIMEOUT_SECONDS}s")
        response_count = len(responses)
        wait_until(lambda: len(responses) > response_count)


@pytest.mark.parametrize("name", ["mlflow", "postgres", "s3"])
def test_deleting_a_pod_loses_no_data_and_fails_no_prediction(node, name):
    def read_registry():
        with connect_to_mlflow(node) as tracking:
            bundle = resolve_model("unet", tracking, create_empty_state(node)).bundle_path
            files = {path.name: path.read_bytes() for path in bundle.iterdir()}
            return catalog.list_versions(tracking), read_audit_log(tracking, "unet"), files

    s3, content = create_s3_client(node), secrets.token_bytes(2**20)
    old_pod = get_pod(node, name)["metadata"]
    with send_requests(node) as responses:
        version, _ = promote_bundle(node, quality=0.9)
        wait_for_version(responses, version)
        expected_registry = read_registry()
        s3.put_object(Bucket="glioflow", Key=f"before-deleting-{name}", Body=content)

        node.kubernetes.kubectl("delete", "pod", old_pod["name"])
        wait_until(lambda: is_replaced(node, name, old_pod["uid"]), TIMEOUT_SECONDS)

        stored = s3.get_object(Bucket="glioflow", Key=f"before-deleting-{name}")
        assert stored["Body"].read() == content
        assert read_registry() == expected_registry
        version, _ = promote_bundle(node, quality=1)
        wait_for_version(responses, version)


def is_replaced(node, name, pod_id):
    """Whether the Service of the workload `name` has a Ready pod other than `pod_id`."""
    service = "mlflow" if name == "mlflow" else f"glioflow-{name}"
    slices = node.kubernetes.get(
        "endpointslices", f"--selector=kubernetes.io/service-name={service}"
    )
    return any(
        endpoint["conditions"]["ready"] and endpoint["targetRef"]["uid"] != pod_id
        for endpoint_slice in slices["items"]
        for endpoint in endpoint_slice["endpoints"] or []
    )
