import json
import shutil

import pytest
from typer.testing import CliRunner

from glioflow.cli import app
from glioflow.data.splitting.split import Split
from glioflow.data.versioning.snapshot import snapshot_dataset
from glioflow.errors import GlioflowError
from tests.support.cohorts import make_cohort, make_settings, write_patients


def run_data_command(directory, *arguments):
    command = ["data", *map(str, arguments), "--workspace", str(directory / "workspace")]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_versions(directory):
    return json.loads(run_data_command(directory, "versions", "--json"))


def test_sample_add_list_and_use(tmp_path):
    for seed in "01":
        command = ["data", "sample", str(tmp_path / seed), "--count", "2", "--seed", seed]
        assert CliRunner().invoke(app, command).exit_code == 0
        run_data_command(tmp_path, "add", tmp_path / seed)
    first, second = read_versions(tmp_path)
    assert [(item["cases"], item["current"]) for item in (first, second)] == [(2, False), (4, True)]
    assert second["id"] in (tmp_path / "workspace/data.dvc").read_text()

    run_data_command(tmp_path, "use", first["id"][:8])
    assert f"* {first['id'][:12]}" in run_data_command(tmp_path, "versions")
    assert first["id"] in (tmp_path / "workspace/data.dvc").read_text()


def test_add_reports_invalid_cases(tmp_path):
    directory = write_patients(tmp_path / "data", range(3))
    (directory / "P001/P001_seg.nii.gz").unlink()
    (directory / "P002/P002_seg.nii.gz").rename(directory / "P002/unet_seg.nii.gz")
    assert "2 of them will fail validation, first P001" in run_data_command(
        tmp_path, "add", directory
    )


@pytest.mark.parametrize("state_on_s3", [False, True])
def test_push_and_pull_preserve_hash_and_subsets(tmp_path, bucket, monkeypatch, state_on_s3):
    def select_workspace(name):
        if state_on_s3:
            monkeypatch.setenv("GLIOFLOW_STATE_URI", f"{bucket}/{name}")
        return tmp_path / name

    first_workspace = select_workspace("here")
    for numbers in (range(6), range(6, 9)):
        run_data_command(first_workspace, "add", write_patients(tmp_path / "data", numbers))
        make_cohort(make_settings(first_workspace))
    pushed, split = (
        read_versions(first_workspace),
        Split.load_current(make_settings(first_workspace).state),
    )
    run_data_command(first_workspace, "push", "--remote", f"{bucket}/remote")
    assert "Pushed 0 files" in run_data_command(
        first_workspace, "push", "--remote", f"{bucket}/remote"
    )
    shutil.rmtree(tmp_path / "data")

    second_workspace = select_workspace("there")
    run_data_command(second_workspace, "pull", "--remote", f"{bucket}/remote")
    settings = make_settings(second_workspace)
    assert read_versions(second_workspace) == pushed
    assert snapshot_dataset(settings.data, settings.state).hash == split.version
    assert len(settings.state.list_names("ledger/phantoms")) == 2
    make_cohort(settings)
    assert Split.load_current(settings.state) == split


@pytest.mark.parametrize("content", [None, b"rot"])
def test_pull_rejects_incomplete_remote(tmp_path, content):
    run_data_command(tmp_path, "add", write_patients(tmp_path / "data", [0]))
    run_data_command(tmp_path, "push", "--remote", tmp_path / "remote")
    deleted_path = next(
        p for p in (tmp_path / "remote/files").glob("md5/*/*") if p.suffix != ".dir"
    )
    deleted_path.unlink()
    if content:
        deleted_path.write_bytes(content)
        deleted_path.chmod(0o444)
    with pytest.raises(GlioflowError, match="was not copied completely"):
        run_data_command(tmp_path / "there", "pull", "--remote", tmp_path / "remote")
    assert read_versions(tmp_path / "there") == []


def test_remote_errors_are_reported(tmp_path, bucket, monkeypatch):
    run_data_command(tmp_path, "add", write_patients(tmp_path / "data", [0]))
    with pytest.raises(GlioflowError, match="No remote is set"):
        run_data_command(tmp_path, "push")
    with pytest.raises(GlioflowError, match="contains no data versions"):
        run_data_command(tmp_path, "pull", "--remote", bucket)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(GlioflowError, match="cannot be used"):
        run_data_command(tmp_path, "push", "--remote", bucket)
