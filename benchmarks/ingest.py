"""Time ingestion with validation, and its peak memory, on synthetic 240×240×155 cases.

    python benchmarks/ingest.py [--cases 50 500] [--directory DIR]

Each size starts from an empty workspace and then receives five more cases. The steps run as
commands, so the times include starting Python and Great Expectations. Allow 25 MB of disk per case.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.data.settings import DataSettings
from glioflow.data.versioning.snapshot import snapshot_dataset
from glioflow.imaging.grid import Grid
from glioflow.imaging.phantoms import make_phantom, write_case
from glioflow.imaging.volume import Volume
from glioflow.storage.artifact_store import ArtifactStore

SHAPE = (240, 240, 155)
ADDED_CASE_COUNT = 5


@cache
def create_noise_volume() -> np.ndarray:
    return np.asfortranarray(np.random.default_rng(0).integers(0, 40, SHAPE, np.int16))


def enlarge_volume(volume: Volume, noisy: bool) -> Volume:
    """Upsample `volume` threefold, to a brain of about 1,600 ml with realistic file sizes."""
    large = volume.voxels.T.repeat(3, 2).repeat(3, 1).repeat(3, 0).T
    voxels = np.zeros(SHAPE, large.dtype, order="F")
    voxels[36:204, 18:222, 2:152] = large
    if noisy:
        voxels += create_noise_volume() * (voxels != 0)
    return replace(volume, voxels=voxels, grid=Grid(SHAPE, volume.grid.affine))


def write_full_size_case(index: int, directory: Path) -> None:
    case = make_phantom(index, shape=(56, 68, 50))
    scans = {name: enlarge_volume(scan, noisy=True) for name, scan in case.scans.items()}
    truth = replace(case.truth, volume=enlarge_volume(case.truth.volume, noisy=False))
    write_case(replace(case, scans=scans, truth=truth), directory)


def generate_cases(directory: Path, indices: range) -> None:
    subprocess.run([sys.executable, __file__, "--write", directory, *map(str, indices)], check=True)
    time.sleep(2)  # Every snapshot rereads files that were modified more recently.


def time_ingestion(label: str, count: int, data: Path, workspace: Path) -> None:
    common = ["--workspace", workspace, "--set", f"data.source={data}"]
    cases, cohort = workspace / "cases", workspace / "cohort"
    started, cpu, peak = time.perf_counter(), 0.0, 0
    for step in (["ingest", "--out", cases], ["validate", "--cases", cases, "--out", cohort]):
        process = subprocess.Popen([sys.executable, "-m", "glioflow", "step", *step, *common])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{step[0]} failed")
        cpu, peak = cpu + usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss)
    seconds = time.perf_counter() - started
    print(
        f"{label}: {seconds:.1f} s, {count / seconds:.2f} cases/s, {cpu:.1f} CPU s, "
        f"peak {peak >> 10} MiB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=[50, 100])
    parser.add_argument(
        "--directory", type=Path, help="Working directory. Default: a temporary one."
    )
    # Cases are made in another process, since a child's peak memory starts from its parent's.
    parser.add_argument("--write", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write:
        directory, *indices = arguments.write
        list(
            map_in_threads(lambda index: write_full_size_case(int(index), Path(directory)), indices)
        )
        return
    with tempfile.TemporaryDirectory(dir=arguments.directory) as temporary_directory:
        data, written = Path(temporary_directory, "data"), 0
        for count in sorted(arguments.cases):
            with tempfile.TemporaryDirectory(dir=temporary_directory) as workspace:
                generate_cases(data, range(written, count))
                count = max(count, written)
                time_ingestion(f"{count} new cases", count, data, Path(workspace))
                started = time.perf_counter()
                snapshot_dataset(
                    DataSettings(source=str(data)), ArtifactStore(Path(workspace, "state"))
                )
                print(f"  snapshot, nothing changed: {time.perf_counter() - started:.2f} s")
                generate_cases(data, range(count, written := count + ADDED_CASE_COUNT))
                time_ingestion(
                    f"  {ADDED_CASE_COUNT} more", ADDED_CASE_COUNT, data, Path(workspace)
                )


if __name__ == "__main__":
    main()
