"""Time each champion from four scans to a mask file: cold with the CLI, and warm in Python.

python benchmarks/segment.py CASE_DIRECTORY [--workspace DIR] [--repeats 7]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import glioflow


def time_repeatedly(function: Callable[[], object], repeats: int) -> str:
    """Format the median and range of `repeats` calls, after one call that warms the caches."""
    function()
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def run_command(*arguments: object) -> None:
    command_line = [sys.executable, "-m", "glioflow", *map(str, arguments)]
    subprocess.run(command_line, check=True, capture_output=True)


def segment_in_process(segmenter: glioflow.Segmenter, case: Path, output_directory: Path) -> None:
    segmenter.segment(glioflow.load_case(case)).save(output_directory / "mask.nii.gz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--workspace")
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.workspace:
        os.environ["GLIOFLOW_WORKSPACE"] = arguments.workspace
    case, repeats = arguments.case, arguments.repeats

    with tempfile.TemporaryDirectory() as output_directory:
        for model in ("unet", "slice-cnn", "patch-cnn"):
            cold = partial(run_command, "segment", case, "-o", output_directory, "--model", model)
            warm = partial(
                segment_in_process, glioflow.Segmenter.load(model), case, Path(output_directory)
            )
            print(
                f"{model}: cold {time_repeatedly(cold, repeats)}, "
                f"warm {time_repeatedly(warm, repeats)}"
            )


if __name__ == "__main__":
    main()
