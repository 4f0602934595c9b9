"""Time a simulated DICOM study to its SEG, against dcm2niix, deepbet and SimpleITK in a chain.

uv venv PEER && uv pip install --no-config --python PEER deepbet 'torch==2.13.*' simpleitk dcm2niix
python benchmarks/raw_speed.py CASE_DIRECTORY PEER/bin/python [--model unet] [--repeats 2]

deepbet needs `torch.jit.load`, which PyTorch 2.16 lacks. The chain only preprocesses: it neither
chooses the series, nor segments, nor writes a SEG. Each run is a new process on two cores.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.wall_seconds:.1f} s, {self.cpu_seconds:.1f} CPU-s, {self.peak_gb:.2f} GB"


def measure_command(*arguments: object) -> Usage:
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, arguments)), stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - started
        if status:
            output.seek(0)
            sys.exit(output.read().decode())
    return Usage(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def write_simulated_study(case_directory: Path, study_directory: Path) -> list[str]:
    """Write the study, and return `MODALITY=SERIES_NUMBER` for each of its scans."""
    import glioflow
    from tests.support.dicom import SERIES_ATTRIBUTES, write_study
    from tests.support.raw_scans import simulate_raw_study

    scans = simulate_raw_study(glioflow.load_case(case_directory)).scans
    write_study(study_directory, scans)
    return [f"{modality}={SERIES_ATTRIBUTES[modality]['SeriesNumber']}" for modality in scans]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("peer_python", type=Path)
    parser.add_argument("--model", default="unet")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    with tempfile.TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        study = directory / "study"
        # A child's peak memory starts from its parent's, so this process must stay small.
        with ProcessPoolExecutor(1) as executor:
            series = executor.submit(write_simulated_study, arguments.case, study).result()
        segment = [sys.executable, "-m", "glioflow", "segment", study, "--model", arguments.model]
        chain = [arguments.peer_python, Path(__file__).with_name("raw_peer.py"), study]
        glioflow_seconds, chain_seconds = [], []
        for index in range(arguments.repeats):
            usage = measure_command(*segment, "-o", directory / f"glioflow-{index}")
            if not any((directory / f"glioflow-{index}").glob("*.seg.dcm")):
                sys.exit("glioflow wrote no SEG.")
            chain_usage = measure_command(*chain, directory / f"chain-{index}", *series)
            print(f"glioflow: {usage}    chain: {chain_usage}", flush=True)
            glioflow_seconds.append(usage.wall_seconds)
            chain_seconds.append(chain_usage.wall_seconds)
    print(f"Speed-up between the fastest runs: {min(chain_seconds) / min(glioflow_seconds):.1f}")


if __name__ == "__main__":
    main()
