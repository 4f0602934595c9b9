"""The rules of KFP's backend that kfp.local does not enforce, as checks on a compiled pipeline.

Each `find_*` function returns a list of violations. Most take the YAML's two documents.
"""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest
import yaml
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from tests.support.programs import find_program

ROOT = Path(__file__).parents[2]
NONCOMPLIANT_COMMIT = "75b794b"
"""The release that breaks every rule, which shows that each check can fail."""
OLDEST_KFP_VERSION = "2.16.1"
_LONGEST_TRAINING_SECONDS = 7 * 24 * 3600
_RUN_ID_PLACEHOLDER = "{{$.pipeline_job_uuid}}"

# Runs in a subprocess, since these modules conflict with the installed KFP's in one process.
_DUMP_DESCRIPTORS = """
import pathlib, runpy, sys
from google.protobuf.descriptor_pb2 import FileDescriptorSet

files = {}
def add_file(descriptor):
    for dependency in descriptor.dependencies:
        add_file(dependency)
    files[descriptor.name] = descriptor

for name in ("pipeline_spec/pipeline_spec", "kubernetes/kubernetes_executor_config"):
    path = pathlib.Path(sys.argv[1], "kfp", name + "_pb2.py")
    add_file(runpy.run_path(str(path))["DESCRIPTOR"])
descriptors = FileDescriptorSet()
for descriptor in files.values():
    descriptor.CopyToProto(descriptors.file.add())
sys.stdout.buffer.write(descriptors.SerializeToString())
"""


def run_git(*arguments):
    """Return git's output. Without the history, as in a shallow clone, skip except in CI."""
    result = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, check=False)
    if result.returncode:
        report = pytest.fail if os.environ.get("GLIOFLOW_TEST_ALL") else pytest.skip
        report(f"needs commit {NONCOMPLIANT_COMMIT}: {result.stderr.decode()}")
    return result.stdout


def read_noncompliant_pipeline():
    return run_git("show", f"{NONCOMPLIANT_COMMIT}:pipelines/glioflow.yaml")


def load_documents(text):
    """Return the pipeline spec and the platform spec, which a component's YAML lacks."""
    spec, platform, *_ = *yaml.load_all(text, yaml.CSafeLoader), {}
    return spec, platform


def get_pod_configs(platform):
    kubernetes = platform.get("platforms", {}).get("kubernetes", {})
    return kubernetes.get("deploymentSpec", {}).get("executors", {})


def list_tasks(spec):
    components = (spec["root"], *spec["components"].values())
    return [task for item in components for task in item.get("dag", {}).get("tasks", {}).values()]


@cache
def load_oldest_kfp_descriptors():
    """Return a pool with the protobuf descriptors of that release's packages on PyPI."""
    packages = [f"{name}=={OLDEST_KFP_VERSION}" for name in ("kfp-pipeline-spec", "kfp-kubernetes")]
    with tempfile.TemporaryDirectory() as directory:
        install = [find_program("uv"), "pip", "install", "--no-deps", f"--target={directory}"]
        subprocess.run([*install, f"--python={sys.executable}", *packages], check=True)
        # A regular package shadows the installed kfp, whose descriptors would be imported.
        Path(directory, "kfp/__init__.py").touch()
        dump = [sys.executable, "-c", _DUMP_DESCRIPTORS, directory]
        serialized = subprocess.check_output(dump, cwd=directory)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(serialized).file:
        pool.Add(file)
    return pool


def find_unknown_fields(spec, platform):
    """The API server, and the driver for the nested structs, reject any unknown field."""
    pool = load_oldest_kfp_descriptors()
    messages = [
        ("ml_pipelines.PipelineSpec", spec),
        ("ml_pipelines.PipelineDeploymentConfig", spec["deploymentSpec"]),
        ("ml_pipelines.PlatformSpec", platform),
        *(
            ("kfp_kubernetes.KubernetesExecutorConfig", config)
            for config in get_pod_configs(platform).values()
        ),
    ]
    violations = []
    for name, document in messages:
        message = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))()
        try:
            json_format.ParseDict(document, message, descriptor_pool=pool)
        except json_format.ParseError as error:
            violations.append(str(error))
    return violations


def find_uses_of_loop_lists(spec, platform):
    """The driver deletes the list that a ParallelFor iterates over from each iteration's inputs."""
    violations = []
    for loop in list_tasks(spec):
        if list_name := loop.get("parameterIterator", {}).get("items", {}).get("inputParameter"):
            body = spec["components"][loop["componentRef"]["name"]]["dag"]["tasks"]
            violations += [
                f"{task_name} reads {list_name}"
                for task_name, task in body.items()
                for source in task.get("inputs", {}).get("parameters", {}).values()
                if source.get("componentInputParameter") == list_name
            ]
    return violations


def find_short_retry_deadlines(spec, platform):
    """backoffMaxDuration is Argo's deadline for all attempts, from the start of the first."""
    return [
        f"{task['taskInfo']['name']} is killed after {deadline}"
        for task in list_tasks(spec)
        if "retryPolicy" in task
        and float((deadline := task["retryPolicy"].get("backoffMaxDuration", "3600s"))[:-1])
        < _LONGEST_TRAINING_SECONDS
    ]


def find_exit_tasks_using_final_status(spec, platform):
    """The final status is RUNNING after a kill, so an exit task needs its run's own marker."""
    violations = []
    for task in list_tasks(spec):
        if task.get("triggerPolicy", {}).get("strategy") != "ALL_UPSTREAM_TASKS_COMPLETED":
            continue
        name, inputs = task["taskInfo"]["name"], task["inputs"]["parameters"]
        if {"runtimeValue": {"constant": _RUN_ID_PLACEHOLDER}} not in inputs.values():
            violations.append(f"{name} does not get the run's id")
        label = spec["components"][task["componentRef"]["name"]]["executorLabel"]
        source = spec["deploymentSpec"]["executors"][label]["container"]["command"][-1]
        violations += [
            f"{name} reads its input {input_name}"
            for input_name, value in inputs.items()
            if "taskFinalStatus" in value and f"{input_name}." in source
        ]
    return violations


def find_unusable_service_accounts(k8s_directory):
    """A run's account must be in ALLOWEDSERVICEACCOUNTS, and its creator needs `use` on it."""
    documents = [
        document
        for path in k8s_directory.rglob("*.yaml")
        for document in yaml.safe_load_all(path.read_text())
        if isinstance(document, dict)
    ]

    def select_kind(kind):
        return [document for document in documents if document.get("kind") == kind]

    allowed_accounts = {
        account.strip()
        for deployment in select_kind("Deployment")
        if deployment["metadata"]["name"] == "ml-pipeline"
        for container in deployment["spec"]["template"]["spec"]["containers"]
        for variable in container["env"]
        if variable["name"] == "ALLOWEDSERVICEACCOUNTS"
        for account in variable["value"].split(",")
    }
    grants = {
        (subject["name"], account)
        for role in select_kind("Role")
        for rule in role["rules"]
        if "use" in rule["verbs"] and "serviceaccounts" in rule["resources"]
        for account in rule["resourceNames"]
        for binding in select_kind("RoleBinding")
        if binding["roleRef"]["name"] == role["metadata"]["name"]
        for subject in binding["subjects"]
    }
    accounts = {item["cluster"]["service_account"] for item in documents if "cluster" in item}
    assert accounts, f"{k8s_directory} has no params.yaml with cluster.service_account"
    return [f"{account} is not allowed" for account in accounts - allowed_accounts] + [
        f"{caller} cannot use {account}"
        for account in accounts
        for caller in ("default-editor", "ml-pipeline-scheduledworkflow")
        if (caller, account) not in grants
    ]


def find_launcher_variables(spec, platform):
    """The launcher shares the task's environment and configures KFP's own store from AWS_*."""
    names = [
        variable["name"]
        for executor in spec["deploymentSpec"]["executors"].values()
        for variable in executor["container"].get("env", [])
    ]
    names += [
        mapping["envVar"]
        for config in get_pod_configs(platform).values()
        for secret in config.get("secretAsEnv", [])
        for mapping in secret["keyToEnv"]
    ]
    return sorted({name for name in names if name.startswith("AWS_")})
