import shutil
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from glioflow.promotion.actions import force_promotion
from glioflow.registry.registration import register_bundle
from glioflow.workspace import Workspace
from tests.support.bundles import make_bundle
from tests.support.cohorts import make_cohort, write_patient, write_patients
from tests.support.consoles import HTML, create_browser_client, serve_console_in_thread
from tests.support.programs import find_program

CHROMIUM_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
TIMEOUT_MS = 180_000


# Not session-scoped: Playwright's event loop would interfere with other packages' tests.
@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def browser_errors():
    """Errors logged by the browser. A test that expects one removes it."""
    return []


@pytest.fixture
def page(browser, browser_errors, request):
    """A page on which an error, a dialog or a request beyond loopback fails the test."""
    if "console" in request.fixturenames:
        # The server must stop after the page, which may still be polling it.
        request.getfixturevalue("console")
    hosts = set()
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on(
            "request",
            lambda request: hosts.add(urlsplit(request.url.removeprefix("blob:")).hostname),
        )
        context.on(
            "console",
            lambda message: message.type == "error" and browser_errors.append(message.text),
        )
        context.on("weberror", lambda event: browser_errors.append(str(event.error)))
        context.on(
            "dialog", lambda dialog: (browser_errors.append(dialog.message), dialog.dismiss())
        )
        yield context.new_page()
    assert browser_errors == []
    assert hosts <= {"127.0.0.1", "localhost"}


@pytest.fixture(scope="session")
def _workspace_template(empty_registry, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stock")
    template = Workspace.from_directory(directory / "workspace")
    shutil.copy(empty_registry, template.directory / "mlflow.db")
    template.params_path.write_text(
        "gate.min_patients: 3\ndata: {skip_invalid: true, test_share: 0.34}"
    )
    data = write_patients(directory / "data", range(9))
    next(write_patient(data, 9, f"bad {HTML}").glob("*_flair.nii.gz")).unlink()
    make_cohort(template.load_settings("demo", {"data.source": str(data)}), directory / "steps")
    for quality in (0.5, 1.0, 0.2):
        register_bundle(
            make_bundle(directory / f"{quality}", quality), template.tracking, template.state
        )
    force_promotion(template.tracking, "unet", 1, HTML, template.state)
    return template.directory


@pytest.fixture
def workspace(_workspace_template, tmp_path):
    """Nine accepted cases and one that fails; the champion unet/1, a better 2 and a worse 3."""
    return Workspace.from_directory(shutil.copytree(_workspace_template, tmp_path / "workspace"))


@pytest.fixture
def console(workspace):
    with serve_console_in_thread(workspace) as address, create_browser_client(address) as client:
        yield SimpleNamespace(address=address, client=client)
