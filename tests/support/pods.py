"""Runs compiled YAML with kfp.local, each task in empty directories, as in a pod.

python -m tests.support.pods pipeline YAML ARTIFACTS
python -m tests.support.pods components DIRECTORY ARTIFACTS SETTINGS
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from kfp import components, dsl, local
from kfp.local import subprocess_task_handler

from glioflow.steps import STEPS
from tests.support.backend_rules import ROOT, get_pod_configs, load_documents
from tests.support.programs import run_in_background

_ARTIFACT_CLASSES = {"system.Dataset@0.0.1": dsl.Dataset, "system.Model@0.0.1": dsl.Model}


@contextmanager
def start_pipeline(pipeline_path, artifact_directory):
    """Yield the process of a run. Its output goes to `artifact_directory` plus `.log`."""
    command = [sys.executable, "-m", __name__, "pipeline", pipeline_path, artifact_directory]
    redirect = ["sh", "-c", 'exec "$@" >"$0" 2>&1', f"{artifact_directory}.log"]
    with run_in_background([*redirect, *command], lambda: True, cwd=ROOT) as process:
        yield process


def apply_secret(pipeline_path):
    """Treat this process's variables as the secret, and expose its keys as the YAML specifies.

    `AWS_*` then hold the launcher's credentials, which the state's S3 server rejects.
    """
    configs = get_pod_configs(load_documents(Path(pipeline_path).read_text())[1])
    (secret,) = configs["exec-plan"]["secretAsEnv"]
    assert all(config["secretAsEnv"] == [secret] for config in configs.values())
    variables = {
        mapping["envVar"]: os.environ.pop(mapping["secretKey"])
        for mapping in secret["keyToEnv"]
        if mapping["secretKey"] in os.environ
    }
    launcher_keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    os.environ |= dict.fromkeys(launcher_keys, "launcher") | variables


def run_as_pod(full_command, env_vars=None):
    with tempfile.TemporaryDirectory() as pod:
        pod_variables = dict.fromkeys(("HOME", "TMPDIR", "GLIOFLOW_WORKSPACE"), pod)
        return subprocess.call(
            full_command, cwd=pod, env=os.environ | (env_vars or {}) | pod_variables
        )


def run_component(component, artifacts, settings):
    """Run `component` on the inputs in `artifacts`, and move its outputs there."""

    @dsl.pipeline
    def single_component():
        inputs = {"settings": settings}
        for name, spec in component.component_spec.inputs.items():
            if name == "model":
                inputs[name] = "unet"
            elif name == "decisions":
                with dsl.ParallelFor([str(artifacts / "decision")]) as directory:
                    imported = dsl.importer(directory, dsl.Artifact).output
                inputs[name] = dsl.Collected(imported)
            elif spec.type.startswith("system."):
                artifact_class = _ARTIFACT_CLASSES.get(spec.type, dsl.Artifact)
                inputs[name] = dsl.importer(str(artifacts / name), artifact_class).output
        component(**inputs)

    with tempfile.TemporaryDirectory() as root:
        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=root)
        single_component()
        for output in filter(Path.is_dir, Path(root).glob(f"*/{component.name}/*")):
            shutil.move(output, artifacts)


def main(mode, source, artifacts, settings=None):
    subprocess_task_handler.run_local_subprocess = run_as_pod
    Path(artifacts).mkdir()
    if mode == "pipeline":
        apply_secret(source)
        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=artifacts)
        components.load_component_from_file(source)()
        return
    for step in STEPS:
        component = components.load_component_from_file(f"{source}/{step}.yaml")
        run_component(component, Path(artifacts), settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
