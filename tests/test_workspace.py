import pytest

from glioflow.config.parsing import parse_assignments
from glioflow.errors import InputError
from glioflow.workspace import Workspace
from tests.support.programs import run_glioflow


@pytest.fixture
def workspace(tmp_path):
    return Workspace.from_directory(tmp_path / "what? 100%41")


def test_workspace_location_precedence(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GLIOFLOW_WORKSPACE", str(tmp_path / "variable"))
    assert Workspace.from_directory(tmp_path / "option").params_path.exists()
    assert Workspace.from_directory().directory == tmp_path / "variable"
    monkeypatch.delenv("GLIOFLOW_WORKSPACE")
    assert Workspace.from_directory().directory == tmp_path / ".glioflow"
    with pytest.raises(InputError, match="cannot be the workspace"):
        Workspace.from_directory(tmp_path / "option" / "params.yaml")


def test_new_workspace_has_local_state_registry_and_auto_preset(workspace):
    settings = workspace.load_settings()
    assert settings.preset == "auto"
    assert settings.state.directory == workspace.state.directory == workspace.directory / "state"
    assert settings.tracking.sqlite_path == workspace.directory / "mlflow.db"


def test_settings_precedence(workspace):
    workspace.params_path.write_bytes(
        b"\xef\xbb\xbfpreset: gpu\r\nseed: 4\r\ngate:\r\n"
        b"unet:\r\n  steps: 5\r\n  learning_rate: 1e-4"
    )
    assignments = ["seed=6", "unet.widths=[8, 16]", "data.edition=2020", "data.test="]
    settings = workspace.load_settings("demo", parse_assignments(assignments))
    assert (settings.preset, settings.seed, settings.data.edition) == ("demo", 6, "2020")
    assert (settings.unet.steps, settings.unet.learning_rate) == (5, 1e-4)
    assert (settings.unet.widths, settings.data.test) == ((8, 16), None)
    assert (
        settings.unet.box
        == workspace.load_settings("demo").unet.box
        != workspace.load_settings().unet.box
    )


def test_relative_paths_resolve_against_their_origin(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace.params_path.write_text("state_uri: ../kept\ndata: {test: held/out}")
    settings = workspace.load_settings(None, {"data.source": "scans"})
    assert (settings.data.source, settings.state_uri) == (f"{tmp_path}/scans", f"{tmp_path}/kept")
    assert settings.data.test == f"{workspace.directory}/held/out"
    for source in ("0123abcd", "s3://scans/all", ""):
        assert workspace.load_settings(None, {"data.source": source}).data.source == source


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "params.yaml, line 2, is not valid YAML: found duplicate key"),
        ("data:\n\ttest: x", "params.yaml, line 2, is not valid YAML"),
        ("- seed", "params.yaml must be a YAML mapping"),
        ("sede: 1", "params.yaml: There is no setting sede"),
        ("seed: " + "[" * 2000, "nested too deeply"),
        ("#" * 200_000, "too long for settings"),
    ],
    ids=range(6),
)
def test_invalid_params_error_names_file(workspace, text, message):
    workspace.params_path.write_text(text)
    with pytest.raises(InputError, match=message):
        workspace.load_settings()


def test_settings_command_output_is_valid_params(workspace):
    output = run_glioflow("settings", "--preset", "demo", "--workspace", workspace.directory).stdout
    expected = workspace.load_settings("demo")
    workspace.params_path.write_text(output)
    assert workspace.load_settings() == expected
