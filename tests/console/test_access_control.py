import os
import re
import subprocess
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil
import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route

from glioflow.console.rendering import build_url
from glioflow.data.splitting.cohort import Cohort, CohortManifest
from glioflow.data.splitting.split import Split
from glioflow.data.versioning.dataset_version import DatasetVersion
from glioflow.orchestration.run_store import RunRecord, RunSummary, StepRecord, find_run
from glioflow.orchestration.scheduling import schedule
from glioflow.registry.catalog import list_champions
from tests.support.bundles import make_bundle
from tests.support.consoles import (
    HTML,
    create_browser_client,
    get_when_ready,
    serve_console_in_thread,
    serve_in_thread,
    wait_for_render,
)
from tests.support.endpoints import FILES
from tests.support.programs import GLIOFLOW, run_glioflow

SCHEDULE = {"cron": "0 2 29 2 *", "models": "unet"}


def write_run(workspace, step, **fields):
    directory = workspace.directory / "runs" / "20240101-000000-0000"
    RunRecord(started_by="command", **fields).write_file(directory / "run.json")
    run = find_run(workspace, directory.name)
    run.lock_path.touch()
    step.write_file(run.get_step_path(step, "json"))
    return run


def write_version_with_case_id(name, state):
    """Discovery would make the name harmless, but a version can also come from a remote."""
    cohort = Cohort.load_current(state)
    old, entry = DatasetVersion.from_hash(cohort.version, state), cohort.cases[0]
    new = DatasetVersion.from_cases(
        [c.with_id(name) for c in old.cases if c.id == entry.id], old.store
    )
    new.set_current(name)
    old.set_current(None)
    entries = [entry.model_copy(update={"id": name, "site": name})]
    CohortManifest(version=new.hash, synthetic=True, cases=entries).save_for_version(state)
    return new.hash


def test_html_in_names_reasons_and_logs_is_escaped(page, console, workspace):
    step = StepRecord(step="plan", status="failed", message=f"step {HTML}")
    run = write_run(workspace, step, status="failed", message=HTML, choices={"data.source": HTML})
    run.get_step_path(step, "log").write_text(HTML)
    schedule.set_schedule(workspace, SCHEDULE["cron"], {"data.source": HTML})
    data = write_version_with_case_id(HTML, workspace.state)
    viewer = build_url("/viewer", data=data, case=HTML)
    paths = ["/", "/data", build_url("/data", version=data, search=HTML), "/models/unet"]
    paths += ["/runs", f"/runs/{run.id}"]
    for path in [*paths, viewer]:
        page.goto(console.address + path)
        expect(page.locator("main")).to_contain_text(HTML)
        if path == viewer:
            wait_for_render(page)
        assert page.locator("[onerror], img[src=x]").count() == 0
    page.goto(f"{console.address}/schedule")
    assert page.get_by_label("Data", exact=True).input_value().endswith(HTML)
    missing = console.client.get(f"/models/{quote(HTML)}")
    assert (missing.status_code, "<img src=x" in missing.text) == (404, False)


def test_paths_outside_workspace_are_rejected(console, workspace, tmp_path):
    outside = tmp_path / "outside"
    bundle, split = make_bundle(outside / "bundle"), Split.load_current(workspace.state)
    (outside / "report.html").write_text("private")
    (outside / "x.json").write_bytes(workspace.state.read_bytes(f"verdicts/{split.version}.json"))
    run = write_run(
        workspace,
        StepRecord(step="validate", output_directory=outside),
        choices={},
        conclusion=RunSummary(trained=[], table="", decisions={}, report=f"{outside}/report.html"),
    )
    case, up = split.test[0], "../../../outside/x"
    for path in (
        f"/runs/{run.id}/report",
        f"/runs/{run.id}/validation",
        "/runs/%2E%2E/report",
        "/static/%2E%2E/app.py",
        build_url("/data", version=up),
        build_url("/viewer", data=up, case=case),
        build_url("/viewer", data=split.version, case=up),
        build_url("/viewer", data=split.version, case=case, model=bundle),
        build_url("/viewer/slice", data=up, case=case, plane="axial", index=0),
    ):
        assert get_when_ready(console.client, path).status_code == 404, path
    assert (
        console.client.post("/segment", files=FILES, data={"model": str(bundle)}).status_code == 404
    )
    console.client.post("/schedule", data=SCHEDULE | {"state_uri": str(outside)})
    assert schedule.read_schedule(workspace).overrides == {"models": ["unet"]}


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"], ids=["site", "port"])
def test_cross_origin_form_is_rejected(page, console, workspace, browser_errors, host):
    fields = "".join(f'<input name="{key}" value="{value}">' for key, value in SCHEDULE.items())
    form = f'<form method="post" action="{console.address}/schedule">{fields}<button>Go</button>'
    other = Starlette(routes=[Route("/{any:path}", lambda _: HTMLResponse(form))])
    with serve_in_thread(other) as address:
        page.goto(address.replace("127.0.0.1", host))
        with page.expect_response(f"{console.address}/schedule") as response:
            page.click("button")
    assert (response.value.status, schedule.read_schedule(workspace)) == (403, None)
    page.close()
    browser_errors[:] = [item for item in browser_errors if "status of 403" not in item]
    assert console.client.post("/schedule", data=SCHEDULE).is_success
    assert schedule.read_schedule(workspace)


def test_dns_rebinding_is_rejected(console, workspace):
    name = console.address.replace("http://127.0.0.1", "rebound.example")
    headers = {"Host": name, "Origin": f"http://{name}", "Sec-Fetch-Site": "same-origin"}
    forced = {"force": "on", "reason": "why not"}
    assert console.client.get("/data", headers=headers).status_code == 403
    response = console.client.post("/models/unet/3/promote", data=forced, headers=headers)
    assert (response.status_code, list_champions(workspace.tracking)) == (403, {"unet": 1})
    assert "frame-ancestors 'none'" in console.client.get("/").headers["content-security-policy"]


def test_non_loopback_host_requires_token(workspace):
    env = {name: value for name, value in os.environ.items() if name != "GLIOFLOW_TOKEN"}
    result = run_glioflow("ui", "--host", "0.0.0.0", "--workspace", workspace.directory, env=env)
    assert (result.returncode, "a token is required" in result.stderr) == (1, True)


def test_browser_authenticates_with_token(browser, workspace):
    with (
        serve_console_in_thread(workspace, token="sesame") as address,
        create_browser_client(address) as client,
    ):
        for path in ("/", "/viewer/slice", "/static/console.js"):
            assert (
                client.get(path).status_code == client.get(path, auth=("a", "b")).status_code == 401
            )
        assert client.post("/schedule", data=SCHEDULE).status_code == 401
        assert client.get("/healthz").is_success
        with browser.new_context(
            http_credentials={"username": "a", "password": "sesame"}
        ) as signed:
            page = signed.new_page()
            assert page.goto(f"{address}/schedule").ok
            page.get_by_label("When").fill(SCHEDULE["cron"])
            page.get_by_role("button", name="Save the schedule").click()
            expect(page.locator("#firings")).to_be_visible()


@pytest.fixture
def default_console(workspace):
    """`glioflow ui` with no configured token: its process, and its printed links by name."""
    env = {name: value for name, value in os.environ.items() if name != "GLIOFLOW_TOKEN"}
    options = ["--port=0", "--endpoint-port=0", f"--workspace={workspace.directory}"]
    with subprocess.Popen(
        [*GLIOFLOW, "ui", *options], env=env, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            links = {}
            while (line := process.stderr.readline()) and not line.startswith("Ctrl-C"):
                links |= re.findall(r"^(\w+) +(http\S+)", line)
            yield psutil.Process(process.pid), links
        finally:
            process.terminate()


def test_console_and_mlflow_require_generated_token(default_console, workspace, browser):
    process, links = default_console
    console, _, token = links["Console"].partition("/?token=")
    mlflow = links["MLflow"].partition("/?token=")[0]
    alias_url = f"{mlflow}/api/2.0/mlflow/registered-models/alias"
    alias = {"name": "unet", "alias": "champion", "version": "3"}
    with httpx.Client(trust_env=False, timeout=180) as client:
        for url in (f"{console}/data", f"{console}/mlflow", f"{console}/?token=x", mlflow):
            assert client.get(url).status_code == 401, url
        assert client.post(alias_url, json=alias).status_code == 401
        assert client.post(f"{links['Endpoint']}/segment", files=FILES).is_success
        client.get(links["MLflow"])
        assert client.get(alias_url, params=alias).is_success
        other_port = {"Origin": "http://127.0.0.1:1"}
        assert client.get(alias_url, params=alias, headers=other_port).status_code == 403
        assert client.post(alias_url, json=alias, headers=other_port).status_code == 403
    assert list_champions(workspace.tracking) == {"unet": 1}

    processes = [process, *process.children(recursive=True)]
    listeners = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {c.laddr.port for c in listeners} == {httpx.URL(url).port for url in links.values()}
    assert not any(token in str((p.cmdline(), p.environ())) for p in processes)
    files = filter(Path.is_file, workspace.directory.rglob("*"))
    assert not any(token.encode() in file.read_bytes() for file in files)

    with browser.new_context() as context:
        context.set_default_timeout(180_000)
        page = context.new_page()
        page.goto(links["Console"])
        assert page.url == f"{console}/"
        expect(page.get_by_text("Serving version 1")).to_be_visible()
        page.goto(f"{console}/models/unet")
        assert token not in page.content()
        page.get_by_role("link", name="Cards in MLflow").click()
        expect(page.get_by_role("link", name="Version 3")).to_be_visible()
        assert page.url == f"{mlflow}/#/models/unet"
        cookies = {c["name"]: (c["httpOnly"], c["sameSite"]) for c in context.cookies()}
    assert cookies == {
        f"glioflow-{httpx.URL(url).port}": (True, "Lax") for url in (console, mlflow)
    }
