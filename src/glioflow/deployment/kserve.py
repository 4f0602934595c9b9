"""Deployment to KServe: apply the InferenceService, wait for its rollout, restore it on failure."""

import copy
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from glioflow.errors import GlioflowError
from glioflow.progress import log_message
from glioflow.serving.settings import KServeSettings

INFERENCE_SERVICE_MANIFEST = Path(__file__).with_name("manifest") / "inferenceservice.yaml"
_POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_SERVICE_PATH = "/apis/serving.kserve.io/v1beta1/namespaces/{}/inferenceservices/glioflow"
_DEPLOYMENT_PATH = "/apis/apps/v1/namespaces/{}/deployments/glioflow-predictor"
_POLL_INTERVAL_SECONDS = 0.5

Resource = dict[str, Any]


class DeploymentError(GlioflowError):
    """The InferenceService could not be applied, or did not become ready."""


class _TransientApiError(DeploymentError):
    """A Kubernetes API failure that may be transient."""


@contextmanager
def apply_inference_service(
    settings: KServeSettings, tracking_uri: str, state_uri: str
) -> Iterator[str]:
    """Apply the InferenceService and yield its URL once it is ready.

    On a `GlioflowError`, including one from the `with` block, restore its previous spec.
    """
    from ruamel.yaml import YAML

    api = _KubernetesApi.from_kubeconfig(settings.kubeconfig)
    # Start from the live resource, to preserve an overlay's fields such as replicas or limits.
    previous_service = api.get_resource(_SERVICE_PATH)
    service = (
        copy.deepcopy(previous_service)
        if previous_service
        else YAML(typ="safe", pure=True).load(INFERENCE_SERVICE_MANIFEST)
    )
    variables = {
        "GLIOFLOW_TRACKING_URI": tracking_uri,
        "GLIOFLOW_STATE_URI": state_uri,
        "AWS_ENDPOINT_URL": os.environ.get("AWS_ENDPOINT_URL"),
    }
    _configure_container(_get_container(service), settings, variables)
    if settings.image_pull_secret:
        pull_secrets = service["spec"]["predictor"].setdefault("imagePullSecrets", [])
        if (reference := {"name": settings.image_pull_secret}) not in pull_secrets:
            pull_secrets.append(reference)
    if service != previous_service:
        api.apply_service(service)
    try:
        yield _wait_until_ready(api, _get_container(service), settings.ready_seconds)
    except GlioflowError:
        if previous_service and service != previous_service:
            try:
                api.apply_service(previous_service)
                log_message("Restored the previous spec of the InferenceService.")
            except DeploymentError as error:
                log_message(f"The InferenceService was not restored: {error}")
        raise


def _get_container(service: Resource) -> Resource:
    if not (containers := service["spec"]["predictor"].get("containers")):
        raise DeploymentError(
            "The existing InferenceService glioflow has no spec.predictor.containers, "
            "so glioflow did not create it. Delete or rename it."
        )
    return containers[0]


def _configure_container(
    container: Resource, settings: KServeSettings, variables: Mapping[str, str | None]
) -> None:
    container["image"] = settings.image
    container["envFrom"] = [
        {"secretRef": {"name": settings.secret}},
        *container.get("envFrom", [])[1:],
    ]
    # Preserve the order of the variables: any change to the spec restarts the pods.
    env = {variable["name"]: variable for variable in container.get("env", [])}
    env |= {name: {"name": name, "value": value} for name, value in variables.items()}
    container["env"] = [variable for name, variable in env.items() if variables.get(name, True)]


def _wait_until_ready(api: _KubernetesApi, container: Resource, timeout_seconds: float) -> str:
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            status = (api.get_resource(_SERVICE_PATH) or {}).get("status", {})
            pending_reason = _get_unready_reason(status) or _get_rollout_pending_reason(
                api.get_resource(_DEPLOYMENT_PATH), container
            )
        except _TransientApiError as error:
            pending_reason = str(error)
        if not pending_reason:
            return status["address"]["url"]
        if time.monotonic() >= deadline:
            raise DeploymentError(
                f"The InferenceService was not ready after {timeout_seconds:g} s: "
                f"{pending_reason.rstrip('.')}. See `kubectl describe pods -n {api.namespace} "
                "-l app.kubernetes.io/name=glioflow-predictor`."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)


def _get_unready_reason(status: Resource) -> str | None:
    """Return why the InferenceService is not ready, or None if it is."""
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    if (ready := conditions.get("Ready")) is None:
        return "KServe's controller has not reported on it"
    if ready["status"] != "True":
        return ready.get("message") or ready.get("reason") or "KServe reports no reason"
    return None if status.get("address", {}).get("url") else "it has no address"


def _get_rollout_pending_reason(deployment: Resource | None, expected: Resource) -> str | None:
    """Return why the rollout of container `expected` is incomplete, or None if it is complete.

    KServe reports Ready while old pods still serve, so only the Deployment shows a rollout.
    """
    if deployment is None:
        return "it has no Deployment, which KServe creates only in Standard mode"
    if not any(
        _is_container_current(container, expected)
        for container in deployment["spec"]["template"]["spec"]["containers"]
    ):
        return "KServe has not updated its Deployment"
    status = deployment.get("status", {})
    replica_counts = {
        status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")
    }
    is_observed = status.get("observedGeneration") == deployment["metadata"]["generation"]
    if is_observed and len(replica_counts) == 1 and 0 not in replica_counts:
        return None
    return f"its pods of {expected['image']} are not all available"


def _is_container_current(container: Resource, expected: Resource) -> bool:
    """Compare only image, `envFrom` and literal variables: KServe and Kubernetes add others."""
    literal_variables = [variable for variable in expected["env"] if "value" in variable]
    has_same_sources = all(container.get(key) == expected[key] for key in ("image", "envFrom"))
    return has_same_sources and all(
        variable in container.get("env", []) for variable in literal_variables
    )


@dataclass(frozen=True)
class _KubernetesApi:
    client: Any
    namespace: str

    @classmethod
    def from_kubeconfig(cls, kubeconfig: str | None) -> Self:
        """Use `kubeconfig`, or else the pod's service account.

        The user's default kubeconfig is never used: it could point at any cluster.
        """
        from kubernetes import client, config

        configuration = client.Configuration()
        try:
            if kubeconfig:
                config.load_kube_config(
                    kubeconfig, client_configuration=configuration, persist_config=False
                )
                context = config.list_kube_config_contexts(kubeconfig)[1]["context"]
                namespace = context.get("namespace", "default")
            else:
                config.load_incluster_config(configuration)
                namespace = _POD_NAMESPACE_FILE.read_text().strip()
        # The loader does not wrap the errors of its YAML parser, or of a malformed document.
        except Exception as error:
            cause = f"{kubeconfig} is not a valid kubeconfig" if kubeconfig else "this is not a pod"
            raise DeploymentError(
                f"serving.kserve.image enables KServe, but {cause} "
                f"({str(error).splitlines()[0].rstrip('.')}). "
                "Run with --on, or set serving.kserve.kubeconfig."
            ) from error
        return cls(client.ApiClient(configuration), namespace)

    def get_resource(self, path: str) -> Resource | None:
        return self._send_request("GET", path)

    def apply_service(self, service: Resource) -> None:
        body = {key: service[key] for key in ("apiVersion", "kind", "spec")}
        body["metadata"] = {
            key: value
            for key, value in service["metadata"].items()
            if key in ("name", "labels", "annotations")
        }
        self._send_request(
            "PATCH",
            _SERVICE_PATH,
            query_params=[("fieldManager", "glioflow"), ("force", "true")],
            header_params={"Content-Type": "application/apply-patch+yaml"},
            body=body,
        )

    def _send_request(self, method: str, path: str, **options: Any) -> Resource | None:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        try:
            return self.client.call_api(
                path.format(self.namespace),
                method,
                auth_settings=["BearerToken"],
                response_type="object",
                _return_http_data_only=True,
                _request_timeout=30,
                **options,
            )
        except HTTPError as error:
            raise _TransientApiError(
                f"The Kubernetes API at {self.client.configuration.host} is unreachable, "
                "or its TLS certificate is invalid."
            ) from error
        except ApiException as error:
            if (method, error.status) == ("GET", 404):
                return None
            body = str(error.body or error.reason)
            cause = json.loads(body).get("message", body) if body.startswith("{") else body
            error_type = (
                _TransientApiError
                if error.status == 429 or error.status >= 500
                else DeploymentError
            )
            raise error_type(
                f"Kubernetes returned HTTP {error.status}: {cause.strip().rstrip('.')[:400]}. "
                "KServe must be installed, and the run needs the service account glioflow-pipeline."
            ) from error
