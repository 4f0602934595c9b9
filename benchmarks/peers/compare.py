"""Time the `unet` champion beside nnU-Net and MONAI's SegResNet, from four files to a mask on disk.

    python benchmarks/peers/compare.py CASES [--cases 3] [--env DIR] [--workspace DIR]

The peers are installed from PyPI into a separate environment. Their weights are untrained, so
this compares time and memory, and says nothing of accuracy. Each system runs in a process of its
own, with no test-time flips, and first segments one warm-up case.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from glioflow.data.discovery.search import discover_cases
from glioflow.imaging.case import MODALITIES

PEERS_DIRECTORY = Path(__file__).parent
PEERS = ("segresnet-cropped", "segresnet", "nnunet")


def install_peers(env: Path) -> Path:
    python = env / "bin/python"
    if not python.exists():
        venv.create(env, with_pip=True)
    requirements = PEERS_DIRECTORY / "requirements.txt"
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
    return python


def time_system(python: Path, system: str, cases: list[list[str]]) -> dict:
    with tempfile.TemporaryDirectory() as output_directory:
        command = [
            python,
            PEERS_DIRECTORY / "systems.py",
            system,
            json.dumps(cases),
            output_directory,
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(output_directory, "result.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--cases", type=int, default=3)
    parser.add_argument("--env", type=Path, default=PEERS_DIRECTORY / ".venv")
    parser.add_argument("--workspace")
    arguments = parser.parse_args()
    if arguments.workspace:
        os.environ["GLIOFLOW_WORKSPACE"] = arguments.workspace
    case_files = discover_cases(arguments.directory)[: arguments.cases + 1]
    cases = [[str(files.scans[name].absolute()) for name in MODALITIES] for files in case_files]

    pythons = {"glioflow": Path(sys.executable)} | dict.fromkeys(
        PEERS, install_peers(arguments.env)
    )
    glioflow_seconds = None
    for system, python in pythons.items():
        result = time_system(python, system, cases)
        seconds = result["seconds"]
        median = statistics.median(seconds)
        glioflow_seconds = glioflow_seconds or median
        print(
            f"{system} ({result['description']}): {median:.2f} s ({min(seconds):.2f} to "
            f"{max(seconds):.2f}), {median / glioflow_seconds:.0f} times glioflow, "
            f"peak {result['peak_mib']} MiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
