"""Time every command, Python call and small endpoint, on phantoms and on the real cases in DATA.

    python benchmarks/commands.py DATA [--repeats 3]

Each dataset gets a new workspace with two briefly trained versions of `unet`. A command that
changes the workspace is timed once. `segment.py`, `serving.py` and `console.py` time the rest.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx
from segment import run_command, time_repeatedly
from serving import GLIOFLOW, find_free_port, is_url_ready, run_in_background

import glioflow
from glioflow.data.discovery.search import discover_cases

Rows = Iterator[tuple[str, str]]
SHORT_TRAINING = ("--model", "unet", "--set", "unet.steps=150")


def time_once(function: Callable[[], object]) -> str:
    started = time.perf_counter()
    function()
    return f"{time.perf_counter() - started:.2f} s"


def time_commands(data: Path, case: Path, work_directory: Path, repeats: int) -> Rows:
    def time_first_run(name: str, *arguments: object) -> tuple[str, str]:
        return f"`{name}`", time_once(partial(run_command, *arguments))

    def time_repeated_runs(*arguments: object, name: str = "") -> tuple[str, str]:
        return f"`{name or ' '.join(arguments)}`", time_repeatedly(
            partial(run_command, *arguments), repeats
        )

    yield time_first_run("data check", "data", "check", data)
    yield time_first_run("data add", "data", "add", data)
    yield time_first_run("run, 150 steps of unet", "run", *SHORT_TRAINING)
    run_command("run", *SHORT_TRAINING, "--set", "seed=1")
    yield time_repeated_runs("run", *SHORT_TRAINING, "--set", "seed=1", name="run, nothing new")
    for arguments in (
        "--help",
        "settings",
        "runs",
        "data versions",
        "models list",
        "schedule show",
    ):
        yield time_repeated_runs(*arguments.split())
    force = ("--force", "--reason", "A benchmark")
    run_command("models", "promote", "unet/1", *force)
    yield time_repeated_runs("models", "compare", "unet/2", name="models compare")
    yield time_first_run("models promote --force", "models", "promote", "unet/2", *force)
    yield time_first_run("models rollback", "models", "rollback", "unet")
    yield time_repeated_runs("models", "history", "unet", name="models history")
    yield time_first_run(
        "models export", "models", "export", "unet", "-o", work_directory / "bundle"
    )
    yield time_repeated_runs(
        "segment", case, "-o", work_directory / "one", name="segment, one case"
    )
    yield time_repeated_runs(
        "segment", case, "-o", work_directory / "one", "--accurate", name="segment --accurate"
    )
    yield time_first_run(
        "segment --explain", "segment", case, "-o", work_directory / "maps", "--explain"
    )
    yield time_first_run("segment, all cases", "segment", data, "-o", work_directory / "all")
    yield time_first_run("score, all cases", "score", work_directory / "all", data)
    yield time_first_run("schedule set", "schedule", "set", "0 2 29 2 *")
    for action in ("pause", "resume", "remove"):
        yield time_first_run(f"schedule {action}", "schedule", action)
    yield time_first_run(
        "data push, to a directory", "data", "push", "--remote", work_directory / "remote"
    )
    pull_options = ("--remote", work_directory / "remote", "--workspace", work_directory / "other")
    yield time_first_run("data pull", "data", "pull", *pull_options)
    yield time_first_run(
        "step ingest, nothing new", "step", "ingest", "-o", work_directory / "cases"
    )
    yield time_first_run("compile", "compile", "-o", work_directory / "compiled")
    yield time_first_run("gc", "gc")


def time_api_calls(case_directory: Path, work_directory: Path, repeats: int) -> Rows:
    case, segmenter = glioflow.load_case(case_directory), glioflow.Segmenter.load("unet")
    mask = segmenter.segment(case)
    for name, call in {
        "load_case": partial(glioflow.load_case, case_directory),
        "Segmenter.load": partial(glioflow.Segmenter.load, "unet"),
        "Segmenter.segment": partial(segmenter.segment, case),
        "Segmenter.explain": partial(segmenter.explain, case),
        "Mask.save": partial(mask.save, work_directory / "mask.nii.gz"),
        "glioflow.score": partial(glioflow.score, mask, case.truth),
    }.items():
        yield f"`{name}()`", time_repeatedly(call, repeats)


def time_endpoints(repeats: int) -> Rows:
    url, started = f"http://127.0.0.1:{(port := find_free_port())}", time.perf_counter()
    with (
        run_in_background(
            [*GLIOFLOW, "serve", "--port", port], lambda: is_url_ready(f"{url}/v2/health/ready")
        ),
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        yield "`serve`, until ready", f"{time.perf_counter() - started:.2f} s"
        paths = ("/v2", "/v2/health/live", "/v2/models/unet", "/v2/models/unet/ready", "/metrics")
        yield (
            "the five `GET` routes together",
            time_repeatedly(
                lambda: [client.get(path).raise_for_status() for path in paths], repeats
            ),
        )


def run_benchmarks(data: Path, work_directory: Path, repeats: int) -> dict[str, str]:
    os.environ["GLIOFLOW_WORKSPACE"] = str(work_directory / "workspace")
    case = discover_cases(data)[-1].scans["flair"].parent
    rows = (
        time_commands(data, case, work_directory, repeats),
        time_api_calls(case, work_directory, repeats),
        time_endpoints(repeats),
    )
    return {name: seconds for group in rows for name, seconds in group}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        phantoms = Path(temporary_directory, "phantoms")
        sample = time_once(partial(run_command, "data", "sample", phantoms))
        small = run_benchmarks(phantoms, Path(temporary_directory, "small"), arguments.repeats)
        large = run_benchmarks(
            arguments.data, Path(temporary_directory, "large"), arguments.repeats
        )
    print(f"| | 24 phantoms | {len(discover_cases(arguments.data))} real cases |\n|---|---|---|")
    print(f"| `data sample` | {sample} | |")
    for name in small:
        print(f"| {name} | {small[name]} | {large[name]} |")


if __name__ == "__main__":
    main()
