"""Train `unet` and MONAI's SegResNet for equal times on the same patients, and score both.

    python benchmarks/peers/accuracy.py TRAIN TEST [OTHER_TEST ...] --out DIR
        [--unet STEPS ...] [--minutes 30] [--env DIR]

`unet` goes through `glioflow run` once for each number of steps, and its time includes loading and
calibration. SegResNet gets that run's training patients, and its time is that of its steps alone.
The masks must have the labels 1, 2 and 4. Models already in DIR are not retrained.
"""

import argparse
from pathlib import Path

from accuracy_benchmark import AccuracyBenchmark
from compare import PEERS_DIRECTORY, install_peers

import glioflow
from glioflow.data.splitting.split import Split
from glioflow.registry.catalog import list_versions
from glioflow.workspace import Workspace


def train_and_score_unet(steps: int, benchmark: AccuracyBenchmark, workspace: Workspace) -> None:
    options = {"test": benchmark.test_directories[0], "models": "unet", "preset": "cpu"}
    overrides = {"unet.steps": steps, "training.device": "cpu"}
    glioflow.run(
        benchmark.train_directory, overrides=overrides, workspace=workspace.directory, **options
    )
    references = (
        f"unet/{entry.version}" for entry in reversed(list_versions(workspace.tracking, "unet"))
    )
    bundles = (glioflow.Segmenter.load(name, workspace.directory).bundle for name in references)
    bundle = next(bundle for bundle in bundles if bundle.manifest.settings["steps"] == steps)
    for accurate in (False, True):
        benchmark.score_bundle(f"unet-{steps}", bundle, accurate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("tests", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--unet", type=int, nargs="+", default=[8000, 2000], metavar="STEPS")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--env", type=Path, default=PEERS_DIRECTORY / ".venv")
    arguments = parser.parse_args()
    benchmark = AccuracyBenchmark(arguments.train, arguments.tests, arguments.out)
    workspace = Workspace.from_directory(arguments.out / "workspace")
    for steps in arguments.unet:
        train_and_score_unet(steps, benchmark, workspace)
    command, minutes = (
        [install_peers(arguments.env), PEERS_DIRECTORY / "train_segresnet.py"],
        arguments.minutes,
    )
    split = Split.load_current(workspace.state)
    benchmark.train_peer(f"segresnet-{minutes:g}", command, split, minutes=minutes)


if __name__ == "__main__":
    main()
