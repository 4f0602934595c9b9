"""Runs a compiled pipeline with each task as a pod. KFP's backend is not packaged.

kfp.local replaces KFP's driver and Argo, and a shared volume replaces the launcher's artifact
transfers. Everything else in a pod comes from the task's executor spec and platform spec.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import yaml
from kfp import components, local
from kfp.local import subprocess_task_handler
from kfp.local.status import Status

from tests.cluster.api_server import Kubernetes

TASK_LABEL = "glioflow-test/task"
_SUPPORTED_PLATFORM_FIELDS = {"podMetadata", "secretAsEnv", "securityContext", "imagePullSecret"}


def run_pipeline(node, pipeline_path, service_account):
    """Run the pipeline with its default parameters, and return the directory of its artifacts."""
    artifact_directory = node.create_volume("artifacts", "1Gi")
    artifact_directory.chmod(0o777)
    spec = {
        "volumeName": "artifacts",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "artifacts"}}
    node.kubernetes.kubectl("apply", "--filename=-", given=claim | {"spec": spec})

    handler = partial(_PodTaskHandler, node.kubernetes, pipeline_path, service_account)
    with patch.object(subprocess_task_handler, "SubprocessTaskHandler", handler):
        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(artifact_directory))
        components.load_component_from_file(str(pipeline_path))()
    return artifact_directory


@dataclass(frozen=True)
class _PodTaskHandler:
    kubernetes: Kubernetes
    pipeline_path: Path
    service_account: str
    # kfp.local passes the remaining fields.
    image: str
    full_command: list[str]
    pipeline_root: str
    runner: local.SubprocessRunner
    env_vars: dict[str, str]

    def run(self):
        kubectl = self.kubernetes.kubectl
        name = kubectl("create", "--filename=-", "--output=name", given=self._build_pod()).strip()
        wait = ("wait", name, "--for=jsonpath={.status.containerStatuses[0].state.terminated}")
        kubectl(*wait, "--timeout=20m")
        print(kubectl("logs", name))
        [container] = json.loads(kubectl("get", name, "-ojson"))["status"]["containerStatuses"]
        termination = container["state"]["terminated"]
        print(f"{name}: {termination['reason']}")
        if termination["exitCode"]:
            return Status.FAILURE
        # The pod keeps its phase and its CPU request until the kubelet has stopped its sandbox.
        kubectl("wait", name, "--for=jsonpath={.status.phase}=Succeeded", "--timeout=5m")
        return Status.SUCCESS

    def _build_pod(self):
        function_name = self.full_command[self.full_command.index("--function_to_execute") + 1]
        task_name = function_name.replace("_", "-")
        pipeline, platforms = yaml.load_all(self.pipeline_path.read_text(), yaml.CSafeLoader)
        executor = pipeline["deploymentSpec"]["executors"][f"exec-{task_name}"]["container"]
        platform_executors = platforms["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        platform = platform_executors[f"exec-{task_name}"]
        assert platform.keys() <= _SUPPORTED_PLATFORM_FIELDS

        variables = [{"name": name, "value": value} for name, value in self.env_vars.items()]
        for secret in platform["secretAsEnv"]:
            for mapping in secret["keyToEnv"]:
                reference = {"name": secret["secretName"], "key": mapping["secretKey"]}
                source = {"secretKeyRef": reference | {"optional": secret.get("optional", False)}}
                variables.append({"name": mapping["envVar"], "valueFrom": source})
        resources = executor["resources"]
        container = {
            "name": "main",
            "image": self.image,
            # The kubelet expands `$(NAME)` and reduces `$$` to `$`, as it does for KFP's pods.
            "command": self.full_command,
            "env": variables,
            "resources": {
                "requests": {
                    "cpu": resources["resourceCpuRequest"],
                    "memory": resources["resourceMemoryRequest"],
                },
                "limits": {"memory": resources["resourceMemoryLimit"]},
            },
            # KFP's compiler adds the first three to every task's container.
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
                **platform["securityContext"],
            },
            "volumeMounts": [{"name": "artifacts", "mountPath": self.pipeline_root}],
        }
        labels = platform["podMetadata"]["labels"] | {TASK_LABEL: task_name}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"generateName": f"{task_name}-", "labels": labels},
            "spec": {
                "restartPolicy": "Never",
                "serviceAccountName": self.service_account,
                "imagePullSecrets": [
                    {"name": secret["secretName"]} for secret in platform.get("imagePullSecret", [])
                ],
                "containers": [container],
                "volumes": [
                    {"name": "artifacts", "persistentVolumeClaim": {"claimName": "artifacts"}}
                ],
            },
        }
