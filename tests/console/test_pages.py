import re
import socket
import sys

import psutil
from playwright.sync_api import expect

from glioflow.data.splitting.cohort import CohortManifest
from glioflow.data.splitting.split import Split
from glioflow.orchestration.execution import launcher
from glioflow.orchestration.run_store import list_runs
from glioflow.orchestration.scheduling import schedule
from glioflow.promotion import actions
from glioflow.promotion.audit_log import read_audit_log
from glioflow.promotion.comparison import EvaluationCohort
from glioflow.promotion.settings import GateSettings
from glioflow.registry.catalog import list_champions
from glioflow.workspace import Workspace
from tests.support.consoles import (
    TOKEN,
    create_browser_client,
    get_when_ready,
    has_running_process,
    list_child_groups,
    run_console_command,
    serve_console_in_thread,
)
from tests.support.endpoints import encode_blank_files, encode_form_files, make_full_size_case
from tests.support.programs import GLIOFLOW, find_program, wait_until

PAGES = ("/", "/runs", "/runs/new", "/data", "/models", "/viewer", "/segment", "/schedule")
MODEL_PAGES = ("/models/unet", "/models/unet/1", "/models/unet/2")
_BLOCKED = ("tensorflow", "keras", "mlflow", "dvc", "kfp", "great_expectations", "pandas")
_SCRIPT = (
    f"import sys; sys.modules |= dict.fromkeys({_BLOCKED}); from glioflow.cli import main; main()"
)


def test_empty_workspace_links_to_first_run(tmp_path):
    with (
        serve_console_in_thread(Workspace.from_directory(tmp_path)) as address,
        create_browser_client(address) as client,
    ):
        responses = {path: client.get(path) for path in PAGES}
    for path, response in responses.items():
        assert response.is_success
        assert "not for diagnosis" in response.text
        assert 'href="/runs/new"' in response.text or path in ("/runs/new", "/schedule")


def test_pages_render_without_heavy_imports_and_offer_kubeflow_url(workspace):
    options = ("--console-only", "--on", "http://127.0.0.1:1/pipeline")
    with (
        run_console_command(workspace, *options, program=[sys.executable, "-c", _SCRIPT]) as (
            process,
            address,
        ),
        create_browser_client(address, TOKEN) as client,
    ):
        for path in (*PAGES, *MODEL_PAGES):
            assert get_when_ready(client, path).status_code == 200, path
        form = client.get("/runs/new").text
        assert 'value="kubeflow" checked' in form
        assert f'name="on" value="{options[2]}"' in form
        assert "runs no endpoint" in client.get("/").text
        children = psutil.Process(process.pid).children()
        assert not any("glioflow.console.mlflow_ui" in child.cmdline() for child in children)


def test_pages_fit_phone_viewport(page, console):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in (*PAGES, *MODEL_PAGES):
        get_when_ready(console.client, path)
        page.goto(console.address + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_killing_console_stops_mlflow_but_not_run(workspace):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        options = ("--endpoint-port", occupied_socket.getsockname()[1])
        with (
            run_console_command(workspace, *options) as (process, address),
            create_browser_client(address, TOKEN) as client,
        ):
            mlflow = list_child_groups(process)
            assert has_running_process(mlflow)
            assert "Serving version 1" in client.get("/").text
            client.post("/runs", data={"models": "unet"})
    (run,) = list_runs(workspace)
    try:
        wait_until(lambda: not has_running_process(mlflow))
        with (
            serve_console_in_thread(workspace) as address,
            create_browser_client(address) as client,
        ):
            assert "Cancel the run" in client.get(f"/runs/{run.id}").text
            assert f"locked by run {run.id}" in client.post(f"/runs/{run.id}/again").text
            assert "The run was cancelled." in client.post(f"/runs/{run.id}/cancel").text
        assert not run.is_alive
    finally:
        launcher.cancel_run(run)


def test_invalid_form_retains_input_and_failed_step_shows_error(
    page, console, workspace, browser_errors
):
    (empty := workspace.directory.parent / "nothing here").mkdir()
    page.goto(f"{console.address}/runs/new")
    page.get_by_label("Data", exact=True).fill(str(empty))
    for summary in ("All other settings", "general"):
        page.locator(f"summary:text-is('{summary}')").click()
    page.get_by_label("folds").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator("form [role=alert]")).to_contain_text("folds cannot be '1'")
    assert "status of 400" in browser_errors.pop()
    assert not list_runs(workspace)

    page.get_by_label("folds").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator("#step-plan.failed")).to_be_visible()
    expect(page.locator("#run > .notice.bad")).to_contain_text(str(empty))
    wait_until(lambda: not list_runs(workspace)[0].is_alive)
    before = page.url
    page.get_by_role("button", name="Run again").click()
    expect(page).not_to_have_url(before)
    again, first = list_runs(workspace)
    launcher.cancel_run(again)
    assert again.record.raw_settings == first.record.raw_settings


def test_data_page_shows_validation_result_and_subset(console, workspace):
    split = Split.load_current(workspace.state)
    tested = console.client.get("/data?group=test").text
    assert tested.count('href="/viewer?') == len(split.test) == 3
    assert re.search(r"failed <b>1</b>", tested)
    assert "no FLAIR" in console.client.get("/data?group=failed").text
    assert len(CohortManifest.load_for_version(split.version, workspace.state).cases) == 9


def test_promotion_enforces_gate_and_approves_pending_version(console, workspace):
    tracking, post = workspace.tracking, console.client.post
    gate = GateSettings(min_patients=3, approval=True)
    actions.promote_version(
        tracking, "unet", 2, EvaluationCohort.load_current(workspace.state), gate
    )
    assert "awaits your approval" in console.client.get("/").text
    assert "Approve unet/2" in get_when_ready(console.client, "/models/unet/2").text
    assert "Give a reason" in post("/models/unet/2/promote", data={"reason": " "}).text
    assert post("/models/unet/2/promote", data={"reason": "x" * 20_000}).status_code == 400
    assert post("/models/unet/3/promote", data={"reason": "a hunch"}).status_code == 409
    assert list_champions(tracking) == {"unet": 1}
    assert "awaits" not in post("/models/unet/2/promote", data={"reason": "seen"}).text
    assert (list_champions(tracking), read_audit_log(tracking, "unet")[-1].reason) == (
        {"unet": 2},
        "seen",
    )


def test_repeated_rollback_request_is_rejected(console, workspace):
    for version in (2, 3):
        actions.force_promotion(workspace.tracking, "unet", version, "a test", workspace.state)
    clicks = [console.client.post("/models/unet/3/rollback", data={"reason": "a"}) for _ in "12"]
    assert [click.status_code for click in clicks] == [200, 409]
    assert list_champions(workspace.tracking) == {"unet": 2}


def test_schedule_update_retains_protected_settings(console, workspace):
    hook = "http://127.0.0.1:1/secret"
    schedule.set_schedule(workspace, "0 2 29 2 *", {"webhook": hook, "seed": 4})
    text = console.client.get("/schedule").text
    assert (hook in text, 'name="seed" value="4"' in text) == (False, True)
    assert (
        "has 2 fields"
        in console.client.post("/schedule", data={"cron": "0 2", "models": "unet"}).text
    )
    console.client.post("/schedule", data={"cron": "0 3 29 2 *", "models": "unet"})
    assert schedule.read_schedule(workspace).overrides == {"models": ["unet"], "webhook": hook}
    console.client.post("/schedule/remove")
    assert schedule.read_schedule(workspace) is None


def test_overview_renders_when_registry_is_unreachable(console, workspace):
    (workspace.directory / "mlflow.db").write_text("not a database")
    assert "cannot be read" in (response := console.client.get("/")).text
    assert (response.status_code, console.client.get("/models").status_code) == (200, 503)


def test_uploads_are_admitted_by_memory_limit(workspace):
    program = [find_program("prlimit"), f"--as={1 << 30}", *GLIOFLOW]
    files, form = encode_form_files(make_full_size_case()), {"model": "unet/1"}
    with (
        run_console_command(workspace, "--console-only", program=program) as (_, address),
        create_browser_client(address, TOKEN) as client,
    ):
        client.headers["Accept"] = "application/json"
        response = client.post("/segment", files=encode_blank_files(), data=form)
        assert (response.status_code, "needs about" in response.json()["error"]) == (413, True)
        for _ in range(2):
            assert "Download the mask" in client.post("/segment", files=files, data=form).text
