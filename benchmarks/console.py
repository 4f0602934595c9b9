"""Time the console's responses in a synthetic workspace of 1,251 cases and 200 runs.

The cases and runs are written directly as records. Every case is the same full-size phantom, every
run has the event logs of three half-hour trainings, and the ten model versions have hand-set
weights.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import httpx

from glioflow.console.rendering import build_url
from glioflow.data.settings import DataSettings
from glioflow.data.splitting.cohort import CohortCase, CohortManifest
from glioflow.data.splitting.split import PatientAssignment, Split
from glioflow.data.versioning.dataset_version import DatasetVersion
from glioflow.data.versioning.snapshot import snapshot_dataset
from glioflow.imaging.phantoms import make_phantom, write_case
from glioflow.models import MODELS
from glioflow.orchestration.run_store import PipelineRun, RunRecord, RunSummary, StepRecord
from glioflow.orchestration.scheduling import schedule
from glioflow.progress import ProgressEvent
from glioflow.promotion.actions import force_promotion
from glioflow.registry.registration import register_bundle
from glioflow.storage.keys import CURRENT_COHORT, CURRENT_SPLIT, SPLITS
from glioflow.workspace import Workspace

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.bundles import make_bundle
from tests.support.consoles import TOKEN, create_browser_client, get_when_ready, run_console_command

CASE_COUNT, RUN_COUNT, VERSION_COUNT, REPEATS = 1251, 200, 10, 20
EVENT_COUNT = 3600


def add_cases(workspace: Workspace, temporary_directory: Path) -> Split:
    case, state = make_phantom(0, shape=(240, 240, 155)), workspace.state
    snapshot = snapshot_dataset(
        DataSettings(source=str(write_case(case, temporary_directory))), state
    )
    ids = [f"Phantom_{index:04}" for index in range(CASE_COUNT)]
    version = DatasetVersion.from_cases(
        [snapshot.cases[0].with_id(id) for id in ids], snapshot.store
    )
    version.set_current("phantoms")
    key, volumes = snapshot.cases[0].key, case.truth.volumes_ml()
    entries = [
        CohortCase(id=id, patient=id, key=key, scheme="brats2021", volumes_ml=volumes) for id in ids
    ]
    manifest = CohortManifest(version=version.hash, synthetic=True, cases=entries)
    subsets = ("test", "validation", "train", "train", "train")
    assignments = [
        PatientAssignment(patient=id, cases={id: key}, subset=subsets[n % 5])
        for n, id in enumerate(ids)
    ]
    split = Split(version=version.hash, assignments=assignments)
    manifest.save_for_version(state)
    state.write_bytes(CURRENT_COHORT, manifest.model_dump_json().encode())
    for name in (CURRENT_SPLIT, f"{SPLITS}/{version.hash}.json"):
        state.write_bytes(name, split.model_dump_json().encode())
    return split


def add_runs(workspace: Workspace, temporary_directory: Path) -> str:
    events = (
        ProgressEvent(
            "Training",
            n,
            EVENT_COUNT,
            1.0,
            dict.fromkeys(("loss", "validation_loss"), 1 / (1 + n // 100)),
        )
        for n in range(EVENT_COUNT)
    )
    (event_log := temporary_directory / "events").write_text(
        "".join(f"{json.dumps(asdict(e))}\n" for e in events)
    )
    jobs = [(step, None) for step in ("plan", "ingest", "validate", "split", "deploy", "report")]
    jobs += [
        (s, m) for m in MODELS for s in ("augment", "train", "evaluate", "register", "promote")
    ]
    completion = {"status": "succeeded", "started": time.time() - 5400, "ended": time.time()}
    summary = RunSummary(trained=list(MODELS), table="", decisions={}, report="")
    record = RunRecord(
        raw_settings=workspace.load_raw_settings(),
        started_by="schedule",
        conclusion=summary,
        **completion,
    )
    for index in range(RUN_COUNT):
        run = PipelineRun(workspace.directory / "runs" / f"20250101-{index:06}-0000")
        record.write_file(run.directory / "run.json")
        run.lock_path.touch()
        for step in (StepRecord(step=name, model=model, **completion) for name, model in jobs):
            step.write_file(run.get_step_path(step, "json"))
            if step.step == "train":
                os.link(event_log, run.get_step_path(step, "events"))
    return run.id


def time_request_ms(client: httpx.Client, path: str) -> float:
    started = time.perf_counter()
    client.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def print_timings(client: httpx.Client, split: Split, run: str) -> None:
    query = {"data": split.version, "case": split.test[0], "model": "unet/2", "against": "unet/1"}
    pages = ["/", "/runs", "/runs/new", f"/runs/{run}", "/data", "/models", "/models/unet"]
    pages += ["/models/unet/2", build_url("/viewer", **query), "/segment", "/schedule"]
    print("| request, in ms | first | ready after | median | slowest |\n|---|---|---|---|---|")
    for path in pages:
        started, first = time.perf_counter(), time_request_ms(client, path)
        get_when_ready(client, path)
        ready = 1000 * (time.perf_counter() - started)
        times = [time_request_ms(client, path) for _ in range(REPEATS)]
        timings = (first, ready, statistics.median(times), max(times))
        name = path.partition("?")[0].replace(run, "ID")
        print(f"| `{name}` | {' | '.join(f'{timing:.0f}' for timing in timings)} |", flush=True)
    for plane in ("axial", "coronal", "sagittal"):
        view = query | {"plane": plane, "overlay": "unet/2", "outline": "on"}
        first, *times = (
            time_request_ms(client, build_url("/viewer/slice", index=n, **view))
            for n in range(50, 150, 2)
        )
        print(
            f"| {plane} slice | {first:.0f} | | {statistics.median(times):.0f} | {max(times):.0f} |"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        temporary_directory, workspace = (
            Path(directory),
            Workspace.from_directory(Path(directory, "workspace")),
        )
        split, run = (
            add_cases(workspace, temporary_directory),
            add_runs(workspace, temporary_directory),
        )
        for index in range(VERSION_COUNT):
            bundle = make_bundle(
                temporary_directory / f"bundle-{index}", 1 - (index - 1) ** 2 / 100
            )
            register_bundle(bundle, workspace.tracking, workspace.state)
        force_promotion(workspace.tracking, "unet", 1, "A benchmark", workspace.state)
        schedule.set_schedule(workspace, "0 2 29 2 *")
        with (
            run_console_command(workspace, "--console-only") as (_, base_url),
            create_browser_client(base_url, TOKEN) as client,
        ):
            print_timings(client, split, run)


if __name__ == "__main__":
    main()
