"""A substitute for KServe's controller in Standard mode, which is not packaged."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

_NAME = "glioflow-predictor"
PREDICTOR_URL = f"http://{_NAME}.glioflow.svc.cluster.local"
_INFERENCE_SERVICE = (
    "/apis/serving.kserve.io/v1beta1/namespaces/glioflow/inferenceservices/glioflow"
)
_DEPLOYMENT = f"/apis/apps/v1/namespaces/glioflow/deployments/{_NAME}"
_SERVICE = f"/api/v1/namespaces/glioflow/services/{_NAME}"


def build_deployment(predictor):
    """The Deployment that runs the pod spec in an InferenceService's `spec.predictor`."""
    pod_spec = {key: value for key, value in predictor.items() if "Replicas" not in key}
    labels = pod_spec.pop("labels")
    template = {"metadata": {"labels": labels}, "spec": pod_spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": _NAME},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


@contextmanager
def run_kserve_controller(kubernetes):
    """Reconcile the InferenceService `glioflow` every second until the block ends."""
    stop_event = threading.Event()
    client = httpx.Client(
        base_url=kubernetes.url,
        headers={"Authorization": f"Bearer {kubernetes.token}"},
        verify=ssl.create_default_context(cafile=kubernetes.certificate),
        trust_env=False,
        timeout=120,
    )

    def reconcile_until_stopped():
        while not stop_event.wait(1):
            _reconcile_predictor(client)

    with client, ThreadPoolExecutor() as pool:
        _reconcile_predictor(client)
        future = pool.submit(reconcile_until_stopped)
        try:
            yield
        finally:
            stop_event.set()
        future.result()


def _reconcile_predictor(client):
    def apply_resource(path, resource):
        headers = {"Content-Type": "application/apply-patch+yaml"}
        params = {"fieldManager": "kserve"}
        response = client.patch(path, json=resource, headers=headers, params=params)
        assert response.is_success, response.text
        return response.json()

    inference_service = client.get(_INFERENCE_SERVICE).raise_for_status().json()
    predictor = inference_service["spec"]["predictor"]
    deployment = apply_resource(_DEPLOYMENT, build_deployment(predictor))
    port = {"port": 80, "targetPort": predictor["containers"][0]["ports"][0]["containerPort"]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": _NAME}}
    apply_resource(_SERVICE, service | {"spec": {"selector": predictor["labels"], "ports": [port]}})

    # As in KServe, the service stays Ready during a rollout for as long as an old pod is available.
    is_available = bool(deployment["status"].get("availableReplicas"))
    status = {
        "address": {"url": PREDICTOR_URL},
        "conditions": [{"type": "Ready", "status": str(is_available)}],
    }
    identity = {key: inference_service[key] for key in ("apiVersion", "kind")}
    apply_resource(f"{_INFERENCE_SERVICE}/status", identity | {"status": status})
