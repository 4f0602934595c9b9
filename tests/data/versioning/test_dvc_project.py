import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from typer.testing import CliRunner

from glioflow.cli import app
from glioflow.data.splitting.split import Split
from glioflow.data.versioning.dvc_project import (
    get_current_version,
    render_project_files,
    sync_pointer,
)
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.data.versioning.pointer import CHECKOUT_DIRECTORY, DataPointer
from glioflow.data.versioning.remote import DvcRemote
from glioflow.data.versioning.snapshot import resolve_dataset_version, snapshot_dataset
from glioflow.errors import InputError
from glioflow.evaluation.aggregation import Scores
from glioflow.models import MODELS
from glioflow.steps.ingest import ingest_cases
from glioflow.steps.validate import validate_cases
from glioflow.workspace import Workspace
from tests.support.cohorts import make_cohort, make_settings, write_patients
from tests.support.programs import find_program

ROOT = Path(__file__).parents[3]
PROJECT_FILES = render_project_files(list(MODELS), is_git_repository=True)
SMALL_PARAMS = """
models: [unet]
data: {}
unet: {steps: 2, widths: [8, 16], box: 16}
evaluation: {explain: false}
"""


@pytest.fixture
def run_command(tmp_path):
    """Return a function that runs a git or DVC command in a directory and returns its stdout."""
    find_program("git")
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DVC_SITE_CACHE_DIR": str(tmp_path / "dvc-site"),
        **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{role}_EMAIL": "test@example.org" for role in ("AUTHOR", "COMMITTER")},
    }

    def run_in_directory(directory, command):
        process = subprocess.run(
            command.split(), cwd=directory, env=os.environ | env, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run_in_directory


def add_version(tmp_path, indices):
    settings = make_settings(tmp_path, write_patients(tmp_path / "scans", indices))
    version = snapshot_dataset(settings.data, settings.state)
    version.set_current(None)
    sync_pointer(tmp_path / "workspace", settings.state)
    return version.hash


def test_repository_dvc_yaml_matches_template():
    assert (ROOT / "dvc.yaml").read_text() == PROJECT_FILES["dvc.yaml"]


def test_workspace_gitignore_hides_only_workspace_files(tmp_path, run_command):
    run_command(tmp_path, "git init -q")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    for name in ("new", "mine"):
        Workspace.from_directory(tmp_path / name).state.write_bytes("anything", b"")
    assert run_command(tmp_path, "git status --short -uall") == "?? mine/notes.txt\n"


def test_existing_gitignore_is_extended_to_ignore_state(tmp_path, run_command):
    run_command(tmp_path, "git init -q")
    (tmp_path / ".gitignore").write_text("*.pyc")
    (tmp_path / "mine.pyc").touch()
    Workspace.from_directory(tmp_path).state.write_bytes("scan", b"")
    untracked = run_command(tmp_path, "git status --short -uall")
    assert [name in untracked for name in ("data.dvc", "scan", "mine.pyc")] == [True, False, False]


def test_sync_pointer_restores_version_from_data_dvc(tmp_path):
    first, workspace = add_version(tmp_path, [0]), Workspace.from_directory(tmp_path / "workspace")
    committed = (workspace.directory / "data.dvc").read_bytes()
    assert add_version(tmp_path, [1]) == get_current_version(workspace.state) != first
    (workspace.directory / "data.dvc").write_bytes(committed)
    sync_pointer(workspace.directory, workspace.state)
    assert get_current_version(workspace.state) == first


def test_dvc_push_and_pull_reproduce_version_hash(tmp_path, run_command):
    version, source_workspace = add_version(tmp_path, [0, 1]), tmp_path / "workspace"
    target_workspace = Workspace.from_directory(tmp_path / "target").directory
    run_command(source_workspace, f"dvc remote add -d shared {tmp_path / 'remote'}")
    run_command(source_workspace, "dvc push data.dvc")
    for name in ("data.dvc", ".dvc/config"):
        shutil.copyfile(source_workspace / name, target_workspace / name)
    run_command(target_workspace, "dvc pull data.dvc")
    scan = (target_workspace / CHECKOUT_DIRECTORY / "P001/flair.nii.gz").read_bytes()
    assert scan == (tmp_path / "scans/P001/P001_flair.nii.gz").read_bytes()
    shutil.copytree(target_workspace / CHECKOUT_DIRECTORY, target_workspace / "copy")
    run_command(target_workspace, "dvc add copy")
    assert version in (target_workspace / "copy.dvc").read_text()

    run_command(source_workspace, "dvc checkout data.dvc")
    add_version(tmp_path, [2])
    assert not (source_workspace / CHECKOUT_DIRECTORY).exists()


def split_patients(tmp_path, indices):
    """Split the patients with `glioflow step split`, as `dvc repro` does, and return the split."""
    settings, stages = make_settings(tmp_path), tmp_path / "workspace/stages"
    if indices:
        add_version(tmp_path, indices)
    ingest_cases(settings, stages / "cases")
    validate_cases(settings, stages / "cases", stages / "cohort")
    arguments = ["--cohort", stages / "cohort", "--out", stages / "split"]
    arguments += ["--workspace", tmp_path / "workspace"]
    CliRunner().invoke(app, ["step", "split", *map(str, arguments)], catch_exceptions=False)
    return Split.from_file(stages / "split/split.json")


def clone_project(source_workspace, parent):
    workspace = Workspace.from_directory(parent / "workspace")
    for name in ("data.dvc", ".dvc/config"):
        shutil.copyfile(source_workspace / name, workspace.directory / name)
    return workspace


def test_dvc_pull_brings_split_assignments(tmp_path, run_command):
    source_workspace = tmp_path / "workspace"
    split_patients(tmp_path, range(6))
    expected = split_patients(tmp_path, range(6, 12))
    assert split_patients(tmp_path / "without-log", range(12)) != expected
    run_command(source_workspace, f"dvc remote add -d shared {tmp_path / 'remote'}")
    run_command(source_workspace, "dvc push data.dvc")

    target = clone_project(source_workspace, tmp_path / "target")
    run_command(target.directory, "dvc pull data.dvc")
    sync_pointer(target.directory, target.state)
    assert split_patients(tmp_path / "target", []) == expected
    assert (target.directory / "data.dvc").read_text() == (
        source_workspace / "data.dvc"
    ).read_text()

    partial = clone_project(source_workspace, tmp_path / "partial")
    run_command(partial.directory, f"dvc pull {CHECKOUT_DIRECTORY}")
    with pytest.raises(InputError, match="split assignments that were not fetched"):
        sync_pointer(partial.directory, partial.state)
    CliRunner().invoke(
        app, ["data", "pull", "--workspace", str(partial.directory)], catch_exceptions=False
    )
    assert split_patients(tmp_path / "partial", []) == expected


@pytest.mark.parametrize("is_released_workspace", [False, True])
def test_dvc_gc_keeps_unpushed_versions(tmp_path, run_command, is_released_workspace):
    first_hash, directory = add_version(tmp_path, [0]), tmp_path / "workspace"
    shutil.rmtree(tmp_path / "scans")
    add_version(tmp_path, [1])
    if is_released_workspace:
        shutil.rmtree(directory / "state/retained")
    state = Workspace.from_directory(directory).state
    run_command(directory, "dvc gc --workspace --force")
    assert not list(state.directory.glob(f"dvc/**/{first_hash[2:]}.dir"))

    case = resolve_dataset_version(first_hash[:8], None, state).load_case("P000")
    assert case.truth.label_map.any()
    with DvcRemote.open_remote(str(tmp_path / "remote"), directory) as remote:
        assert remote.push_versions(state) == 14


def test_opening_released_workspace_adds_assignments_to_data_dvc(tmp_path):
    add_version(tmp_path, range(6))
    make_cohort(make_settings(tmp_path))
    directory = tmp_path / "workspace"
    shutil.rmtree(directory / "state/retained")
    assert DataPointer.from_workspace(directory).assignments_hash is None
    state = Workspace.from_directory(directory).state
    tree = DvcObjectStore(state).read_tree(DataPointer.from_workspace(directory).assignments_hash)
    assert list(tree) == list(state.list_files("ledger/phantoms"))


def test_snapshot_imports_directory_from_dvc_add(tmp_path, run_command):
    settings = make_settings(tmp_path)
    scans = write_patients(tmp_path / "workspace/data", [0, 1])
    run_command(scans.parent, "dvc add data")
    sync_pointer(scans.parent, settings.state)
    assert [case.id for case in snapshot_dataset(settings.data, settings.state).cases] == [
        "P000",
        "P001",
    ]


def test_dvc_repro_scores_fresh_clone_then_skips_stages(tmp_path, run_command, tracking_uri):
    clone = tmp_path / "workspace"
    (clone / ".dvc").mkdir()
    for name in (*PROJECT_FILES, ".gitignore"):
        shutil.copyfile(ROOT / name, clone / name)
    (clone / "params.yaml").write_text(SMALL_PARAMS)
    for command in ("git init -q", "git add .", "git commit -qm start"):
        run_command(clone, command)

    run_command(clone, "dvc repro")
    metrics = json.loads((clone / "stages/unet/evaluation/metrics.json").read_text())
    scores = Scores.from_file(clone / "stages/unet/evaluation/scores.json")
    assert metrics["unet"]["dice_wt"] == pytest.approx(
        fmean(case.dice["wt"] for case in scores.cases)
    )
    assert scores.baseline.mean.dice["wt"] > 0.8
    assert run_command(clone, "git status --short") == "?? dvc.lock\n"
    assert run_command(clone, "dvc repro").count("didn't change, skipping") == 7

    run_command(clone, "dvc plots show")
    assert '"dice_wt"' in (clone / "dvc_plots/index.html").read_text()
    assert "unet.dice_wt" in run_command(clone, "dvc metrics show")
    add_version(tmp_path, range(6))
    assert "ingest" in json.loads(run_command(clone, "dvc status --json"))
