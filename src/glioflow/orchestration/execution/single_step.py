"""Runs a single step, for `glioflow step` and the stages of `dvc.yaml`."""

import importlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glioflow.config.schema import Settings
from glioflow.errors import InputError
from glioflow.steps import STEP_FUNCTIONS
from glioflow.storage import atomic
from glioflow.storage.lease import hold_lease
from glioflow.storage.permissions import create_restricted_directory

_MARKER_FILENAME = ".glioflow-step"


def run_step(
    name: str, raw_settings: Mapping[str, Any], inputs: Mapping[str, Any], output_directory: Path
) -> None:
    """Call the step `name` with `inputs`. Only a directory that a step wrote is overwritten."""
    if name not in STEP_FUNCTIONS:
        raise InputError(f"Unknown step {name}. Expected one of {', '.join(STEP_FUNCTIONS)}.")
    step = getattr(importlib.import_module(f"glioflow.steps.{name}"), STEP_FUNCTIONS[name])
    arguments = {key: value for key, value in inputs.items() if value is not None}
    parameters = inspect.signature(step).parameters
    for key in ("evaluation", "decision"):
        if key in arguments and f"{key}s" in parameters:
            arguments[f"{key}s"] = arguments.pop(key)
        elif key in arguments:
            arguments[key] = arguments[key][-1]
    _check_inputs(name, parameters, arguments)
    settings = _resolve_step_settings(raw_settings, arguments)
    if (
        output_directory.exists()
        and not (output_directory / _MARKER_FILENAME).exists()
        and (output_directory.is_file() or any(output_directory.iterdir()))
    ):
        raise InputError(
            f"{output_directory} contains files that no step wrote. Pass another --out."
        )
    input_paths = [
        item
        for value in arguments.values()
        for item in (value if isinstance(value, list) else [value])
        if isinstance(item, Path)
    ]
    if any(path.resolve().is_relative_to(output_directory.resolve()) for path in input_paths):
        raise InputError(f"{output_directory} contains an input of this step. Pass another --out.")
    with hold_lease(settings.state, f"`glioflow step {name}`", wait=True):
        create_restricted_directory(output_directory)
        # The marker is created first and never deleted, so that no kill can block the rerun.
        (marker := output_directory / _MARKER_FILENAME).touch()
        for path in set(output_directory.iterdir()) - {marker}:
            atomic.remove_path(path)
        step(settings, out=output_directory, **arguments)


def _check_inputs(
    name: str, parameters: Mapping[str, inspect.Parameter], arguments: Mapping[str, Any]
) -> None:
    def format_option(key: str) -> str:
        return f"--{key.removesuffix('s') if key in ('evaluations', 'decisions') else key}"

    required = [
        key for key, parameter in parameters.items() if parameter.default is parameter.empty
    ]
    if missing := [key for key in required if key not in (*arguments, "settings", "out")]:
        raise InputError(f"The step {name} needs {', '.join(map(format_option, missing))}.")
    if unused := [key for key in arguments if key not in parameters]:
        raise InputError(f"The step {name} takes no {', '.join(map(format_option, unused))}.")


def _resolve_step_settings(
    raw_settings: Mapping[str, Any], arguments: Mapping[str, Any]
) -> Settings:
    """Return the settings, with the preset that a pipeline run would select for the cohort."""
    from glioflow.data.splitting.cohort import Cohort
    from glioflow.steps.plan import resolve_preset

    if "model" in arguments:
        raw_settings = {**raw_settings, "models": [arguments["model"]]}
    settings = Settings.from_dict(raw_settings)
    if "cohort" not in arguments:
        return settings
    cohort = Cohort.from_directory(arguments["cohort"], settings.state)
    return resolve_preset(
        raw_settings, cohort.synthetic, data_version=cohort.version, case_count=len(cohort.cases)
    )
