import json
import re
import shutil
import signal

import httpx
import numpy as np
from playwright.sync_api import expect

from glioflow.imaging.io.reader import read_volume
from glioflow.imaging.phantoms import make_phantom, write_case
from glioflow.orchestration.scheduling import schedule
from glioflow.registry.registration import register_bundle
from glioflow.workspace import Workspace
from tests.support.bundles import make_bundle
from tests.support.consoles import (
    TOKEN,
    has_running_process,
    list_child_groups,
    run_console_command,
    wait_for_render,
)
from tests.support.endpoints import compute_expected_mask
from tests.support.programs import wait_until
from tests.support.small_models import PHANTOM_SHAPE, SMALL_OPTIONS

RUN_TIMEOUT_MS = 1_200_000


def test_console_train_promote_rollback_workflow(page, phantoms, empty_registry, tmp_path):
    workspace = Workspace.from_directory(tmp_path / "workspace")
    shutil.copy(empty_registry, workspace.directory / "mlflow.db")
    workspace.params_path.write_text("gate.min_patients: 3\ndata.test_share: 0.25")

    def click_link(name):
        return page.get_by_role("link", name=name, exact=True).first

    def click_button(name):
        page.get_by_role("button", name=name, exact=True).click()

    with run_console_command(workspace) as (process, address):
        children = list_child_groups(process)
        page.goto(f"{address}/?token={TOKEN}")
        click_link("Set up a first run").click()
        page.get_by_label("Data", exact=True).fill(str(phantoms))
        for name in ("slice-cnn", "patch-cnn"):
            page.get_by_role("checkbox", name=name).uncheck()
        for summary in ("All other settings", "unet", "evaluation"):
            page.locator(f"summary:text-is('{summary}')").click()
        for key, value in SMALL_OPTIONS["unet"].items():
            page.get_by_label(f"unet.{key}", exact=True).fill(json.dumps(value))
        page.get_by_label("evaluation.explain", exact=True).select_option("false")
        click_button("Start the run")

        expect(page.locator("h1")).to_contain_text("running")
        expect(page.locator("#step-train-unet.running, .node.failed")).to_be_visible(
            timeout=RUN_TIMEOUT_MS
        )
        expect(page.locator("h1")).not_to_contain_text("running", timeout=RUN_TIMEOUT_MS)
        assert "succeeded" in page.inner_text("h1"), page.inner_text("main")
        assert page.locator(".node.succeeded").count() == page.locator(".node").count() == 11
        assert page.locator(".charts circle").count() > 0
        click_link("Validation report").click()
        expect(page.locator("body")).to_contain_text("12 cases pass and 0 fail")
        page.go_back()
        click_link("Open the report").click()
        expect(page.locator("body")).to_contain_text("FLAIR threshold")
        assert page.locator("img").first.evaluate("image => image.decode().then(() => true)")

        bundles = [make_bundle(tmp_path / str(quality), quality) for quality in (0.4, 1.0)]
        for bundle in bundles:
            register_bundle(bundle, workspace.tracking, workspace.state)
        page.goto(f"{address}/models")
        click_link("unet/2").click()
        expect(page.get_by_text("It does not pass the gate")).to_be_visible()
        page.locator("#worst tbody a").first.click()
        wait_for_render(page)
        page.get_by_label("Model").select_option("unet/1")
        click_button("Show")
        expect(page.locator("#volumes tr").nth(2)).to_contain_text("unet/1")
        wait_for_render(page)
        with page.expect_response(re.compile("overlay=gradcam")) as explained:
            page.get_by_text("Grad-CAM", exact=True).click()
        assert explained.value.ok
        wait_for_render(page)

        page.goto(f"{address}/models/unet/2")
        page.get_by_label("Reason").fill("A drill")
        page.get_by_role("checkbox").check()
        click_button("Promote without the gate")
        expect(page.locator("#champion")).to_contain_text("unet/2")
        click_link("unet/3").click()
        page.get_by_label("Reason").fill("It sees every row")
        click_button("Promote unet/3")
        expect(page.locator("#champion")).to_contain_text("unet/3")
        click_link("Overview").click()
        expect(page.get_by_text("Serving version 3")).to_be_visible()
        endpoint = page.inner_text(".heading code")

        case = make_phantom(50, shape=PHANTOM_SHAPE)
        directory = write_case(case, tmp_path)
        click_link("Segment").click()
        for modality in case.scans:
            page.set_input_files(f"[name={modality}]", directory / f"{case.id}_{modality}.nii.gz")
        click_button("Segment")
        wait_for_render(page)
        with page.expect_download() as download:
            click_link("Download the mask").click()
        download.value.save_as(tmp_path / "mask.nii.gz")
        mask = read_volume(tmp_path / "mask.nii.gz").voxels
        assert mask.any()
        assert np.array_equal(mask, compute_expected_mask(bundles[1], case))

        page.goto(f"{address}/models/unet")
        page.get_by_label("Reason").fill("The drill is over")
        click_button("Roll back unet/3")
        expect(page.locator("#champion")).to_contain_text("unet/2")
        reasons = page.locator("blockquote").all_inner_texts()
        assert reasons == ["The drill is over", "It sees every row", "A drill"]
        with httpx.Client(trust_env=False, timeout=120, auth=("anyone", TOKEN)) as client:
            wait_until(lambda: client.get(f"{endpoint}/v2").json()["models"] == {"unet": "2"})
            mlflow = client.get(f"{address}/mlflow").headers["location"].partition("/?")[0]
            listed = client.get(f"{mlflow}/api/2.0/mlflow/registered-models/search").json()
        assert [model["name"] for model in listed["registered_models"]] == ["unet"]

        click_link("Schedule").click()
        page.get_by_label("When").fill("30 4 29 2 *")
        page.get_by_label("Time zone").fill("Europe/Berlin")
        click_button("Save the schedule")
        expect(page.locator("#firings dd")).to_have_text(["04:30"] * 3)
        click_button("Pause")
        expect(page.get_by_role("button", name="Resume")).to_be_visible()
        assert schedule.read_schedule(workspace).paused

        page.close()
        assert has_running_process(children)
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 0
        wait_until(lambda: not has_running_process(children), timeout_seconds=30)
