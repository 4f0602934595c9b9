import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import glioflow
from glioflow.storage import code_version
from glioflow.storage.code_version import CodeScope, get_code_version
from tests.support.programs import GLIOFLOW

PRINT_VERSIONS = """
from glioflow.storage.code_version import CodeScope, get_code_version
print(*(get_code_version(CodeScope[name]) for name in ("CASE", "MODEL", "EVALUATION")))
"""


@pytest.fixture
def package_copy(tmp_path):
    source = Path(glioflow.__file__).parent
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "src/glioflow", ignore=ignored)


def run_with_package(package_directory, *command):
    environment = os.environ | {"PYTHONPATH": str(package_directory.parent)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result


def edit_comments_and_docstrings(package_directory):
    for path in package_directory.rglob("*.py"):
        path.write_text("# A comment.\n" + path.read_text().replace('"""', '"""Edited. ', 1))


def edit_label_decoding(package_directory):
    path = package_directory / "imaging/labels.py"
    assert "np.rint(" in path.read_text()
    path.write_text(path.read_text().replace("np.rint(", "np.floor("))


def test_only_behavioral_edits_change_code_versions(package_copy):
    def read_versions():
        return run_with_package(package_copy, sys.executable, "-c", PRINT_VERSIONS).stdout.split()

    original_versions = read_versions()
    edit_comments_and_docstrings(package_copy)
    assert read_versions() == original_versions
    edit_label_decoding(package_copy)
    assert len({*read_versions(), *original_versions}) == 6


@pytest.mark.parametrize("module", ["preprocessing/registration.py", "imaging/dicom/pixels.py"])
def test_raw_preprocessing_edit_changes_every_dependent_version(package_copy, monkeypatch, module):
    scopes = [scope for scope in CodeScope if scope is not CodeScope.DISCOVERY]
    original_versions = set(map(get_code_version, scopes))
    monkeypatch.setattr(code_version, "_PACKAGE_DIRECTORY", package_copy)
    with (package_copy / module).open("a") as file:
        file.write("EDITED = True\n")

    assert original_versions.isdisjoint(map(get_code_version.__wrapped__, scopes))


def test_pattern_without_matches_raises(monkeypatch, tmp_path):
    monkeypatch.setattr(code_version, "_PACKAGE_DIRECTORY", tmp_path)
    with pytest.raises(FileNotFoundError, match="matches nothing"):
        get_code_version.__wrapped__(CodeScope.MODEL)


def test_label_edit_retrains_and_comment_edit_does_not(package_copy, phantoms, tmp_path):
    command = [*GLIOFLOW, "run", phantoms, "--model", "slice-cnn", "--workspace", tmp_path / "work"]
    command += ["--set", "slice-cnn.steps=2", "--set", "evaluation.explain=false"]

    def count_trained_models():
        run_with_package(package_copy, *command)
        return len(list((tmp_path / "work/state/trained").iterdir()))

    assert count_trained_models() == 1
    edit_comments_and_docstrings(package_copy)
    assert count_trained_models() == 1
    edit_label_decoding(package_copy)
    assert count_trained_models() == 2
