"""Deploy, under the shipped account. No controller runs, so these tests play KServe's."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from glioflow.errors import GlioflowError
from glioflow.registry.catalog import list_champions
from tests.cluster.kserve_controller import build_deployment
from tests.support.programs import (
    GLIOFLOW,
    find_free_port,
    is_url_ready,
    run_in_background,
    wait_until,
)

OVERLAY = Path(__file__).parents[2] / "k8s/overlays/cpu"
SHIPPED = "registry.example.org/glioflow:0.1.0-serving"


class Controller:
    def __init__(self, kubernetes, servers):
        self.kubernetes, self.servers = kubernetes, servers
        self.kubeconfig = str(kubernetes.kubeconfig(kubernetes.token_of("glioflow-pipeline")))

    def get_predictor(self):
        service = self.kubernetes.get("isvc", "glioflow")
        return service and service["spec"]["predictor"]

    def get_image(self):
        return (predictor := self.get_predictor()) and predictor["containers"][0]["image"]

    def roll_out(self, image=None, stuck=False):
        """Create the Deployment. If it is stuck, an old pod stays beside a new one that is down."""
        predictor = self.get_predictor()
        predictor["containers"][0]["image"] = image or self.get_image()
        deployment = build_deployment(predictor)
        deployment_manifest = self.kubernetes.kubectl(
            "apply", "--server-side", "-f-", "-ojson", given=deployment
        )
        self.patch_status(
            "deployment/glioflow-predictor",
            observedGeneration=json.loads(deployment_manifest)["metadata"]["generation"],
            replicas=1 + stuck,
            **dict.fromkeys(("updatedReplicas", "readyReplicas", "availableReplicas"), 1),
        )

    def start_server(self):
        """Start the real server with the container's variables, and publish its URL."""
        [container], port = self.get_predictor()["containers"], find_free_port()
        env = os.environ | {item["name"]: item["value"] for item in container["env"]}
        url = f"http://127.0.0.1:{port}"
        probe = url + container["readinessProbe"]["httpGet"]["path"]
        server = run_in_background(
            [*GLIOFLOW, "serve", "--port", port], lambda: is_url_ready(probe), env=env
        )
        self.servers.enter_context(server)
        self.publish_url(url)
        return url

    def publish_url(self, url):
        ready = {"type": "Ready", "status": "True"}
        self.patch_status("isvc/glioflow", address={"url": url}, conditions=[ready])

    def patch_status(self, resource, **status):
        patch = json.dumps({"status": status})
        self.kubernetes.kubectl(
            "patch", resource, "--subresource=status", "--type=merge", "-p", patch
        )


@pytest.fixture
def controller(kubernetes, monkeypatch):
    monkeypatch.setenv("GLIOFLOW_TOKEN", "sesame")
    for name in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name, raising=False)
    with ExitStack() as servers:
        yield Controller(kubernetes, servers)
    kubernetes.kubectl("delete", "isvc/glioflow", "deploy/glioflow-predictor", "--ignore-not-found")
    kubernetes.kubectl("apply", "-k", OVERLAY)


def test_deploy_creates_service_follows_promotions_and_reverts_stuck_rollout(controller, run):
    def deploy(*names, image="lab/serving:1", **overrides):
        kserve = {"image": image, "kubeconfig": controller.kubeconfig, "ready_seconds": 120}
        return run.deploy_champions(*names, kserve=kserve | overrides)

    kubernetes = controller.kubernetes
    kubernetes.kubectl("delete", "isvc/glioflow")
    assert deploy().endpoint is None
    assert controller.get_predictor() is None

    run.force_promotion("v1", 0.9)
    with ThreadPoolExecutor() as pool:
        deploying = pool.submit(deploy, "v1")
        wait_until(lambda: controller.get_image() or (deploying.done() and deploying.result()))
        controller.roll_out()
        assert not deploying.done()
        url = controller.start_server()
        assert deploying.result().endpoint == url
    assert controller.get_image() == "lab/serving:1"

    patch = '{"spec": {"predictor": {"maxReplicas": 3}}}'
    kubernetes.kubectl("patch", "isvc/glioflow", "--type=merge", "-p", patch)
    customized = kubernetes.get("isvc/glioflow")
    run.force_promotion("v2", 0.95)
    [verification] = deploy("v2").verifications
    assert (verification.version, verification.differing_voxels) == (2, 0)
    assert kubernetes.get("isvc/glioflow") == customized

    # The old pod responds correctly throughout, and the service stays Ready.
    run.force_promotion("v3", 1)
    with pytest.raises(GlioflowError, match="has not updated its Deployment"):
        deploy(image="lab/serving:2", ready_seconds=0.1)
    controller.roll_out("lab/serving:2", stuck=True)
    with pytest.raises(GlioflowError, match=r"not all available.* unet/2 is the champion again"):
        deploy("v3", image="lab/serving:2", ready_seconds=0.1)
    assert list_champions(run.tracking) == {"unet": 2}
    assert controller.get_predictor() == customized["spec"]["predictor"]

    controller.roll_out("lab/serving:2")
    assert deploy(image="lab/serving:2", image_pull_secret="login").verifications[0].version == 2
    assert controller.get_predictor()["imagePullSecrets"] == [{"name": "login"}]
    assert (controller.get_image(), controller.get_predictor()["maxReplicas"]) == (
        "lab/serving:2",
        3,
    )


def test_service_failing_verification_is_reverted(controller, run):
    run.force_promotion("v1", 0.9)
    run.force_promotion("v2", 1)
    controller.publish_url(f"http://127.0.0.1:{find_free_port()}")
    kserve = {"image": "lab/serving:2", "kubeconfig": controller.kubeconfig, "ready_seconds": 120}
    with ThreadPoolExecutor() as pool:
        deploying = pool.submit(run.deploy_champions, "v2", kserve=kserve, deploy_seconds=0.1)
        wait_until(lambda: controller.get_image() == "lab/serving:2" or deploying.done())
        controller.roll_out()
        with pytest.raises(GlioflowError, match=r"refused.* unet/1 is the champion again"):
            deploying.result()
    assert controller.get_image() == SHIPPED


@pytest.mark.parametrize(
    ("identity", "cause"),
    [
        ("default", "HTTP 403.*needs the service account glioflow-pipeline"),
        ("nobody", "this is not a pod"),
        ("missing", "is not a valid kubeconfig"),
    ],
)
def test_champion_is_restored_without_deploy_permission(
    controller,
    run,
    identity,
    cause,
    monkeypatch,
):
    kubernetes = controller.kubernetes
    # The user's own kubeconfig would be allowed, and must not be picked up.
    monkeypatch.setenv("KUBECONFIG", controller.kubeconfig)
    kubeconfig = {
        "default": str(kubernetes.kubeconfig(kubernetes.token_of("default"))),
        "missing": str(run.directory / "missing"),
    }.get(identity)
    run.force_promotion("v1", 0.9)
    run.force_promotion("v2", 1)
    with pytest.raises(GlioflowError, match=cause):
        run.deploy_champions("v2", kserve={"image": "lab/serving:2", "kubeconfig": kubeconfig})
    assert list_champions(run.tracking) == {"unet": 1}
    assert controller.get_image() == SHIPPED
