"""Patient directories, and the cohort and split that the real pipeline steps make from them."""

import tempfile
from dataclasses import replace
from pathlib import Path

from glioflow.imaging.io.nifti import write_volume
from glioflow.imaging.io.reader import read_volume
from glioflow.imaging.phantoms import make_phantom, write_case
from glioflow.steps.ingest import ingest_cases
from glioflow.steps.split import split_cohort
from glioflow.steps.validate import validate_cases
from glioflow.workspace import Workspace


def make_cohort(settings, directory=None):
    """Return the cohort and split directories, created by default next to a local state."""
    if directory is None:
        parent = (
            settings.state.directory
            if settings.state.is_remote
            else settings.state.directory.parent
        )
        parent.mkdir(parents=True, exist_ok=True)
        directory = Path(tempfile.mkdtemp(prefix="steps-", dir=parent))
    ingest_cases(settings, directory / "cases")
    validate_cases(settings, directory / "cases", directory / "cohort")
    split_cohort(settings, directory / "cohort", directory / "split")
    return directory / "cohort", directory / "split"


def make_settings(directory, source=None, **data_settings):
    """Return the settings of the workspace `directory / "workspace"`, with `data_settings`."""
    overrides = {
        f"data.{key}": value for key, value in {"source": source, **data_settings}.items() if value
    }
    return Workspace.from_directory(directory / "workspace").load_settings("demo", overrides)


def write_patient(parent, index, name=None):
    """Write a small phantom whose content depends on `index`, and return its directory."""
    case = make_phantom(index, seed=7, shape=(32, 40, 28))
    return write_case(replace(case, id=name or f"P{index:03}"), parent)


def write_real_patient(parent, index, name=None):
    """Write a patient like `write_patient`, but without the synthetic flag in the headers."""
    directory = write_patient(parent, index, name)
    for path in directory.iterdir():
        write_volume(replace(read_volume(path), synthetic=False), path)
    return directory


def write_patients(parent, indices):
    for index in indices:
        write_patient(parent, index)
    return parent
