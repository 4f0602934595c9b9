"""Peer training and scoring, shared by `accuracy.py` and `gpu.py`."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import glioflow
from glioflow.data.discovery.case_files import CaseFiles
from glioflow.data.discovery.search import discover_cases
from glioflow.data.splitting.split import Split
from glioflow.imaging.case import MODALITIES
from glioflow.inference.batch import segment_cases
from glioflow.inference.bundle import Bundle
from glioflow.inference.segmenter import Segmenter

# glioflow keeps freed memory while it trains, so the peers do too.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**34)}


@dataclass(frozen=True)
class AccuracyBenchmark:
    """The case directories, whose masks have the labels 1, 2 and 4, and the output directory."""

    train_directory: Path
    test_directories: list[Path]
    output_directory: Path

    def __post_init__(self) -> None:
        if len({test_directory.name for test_directory in self.test_directories}) < len(
            self.test_directories
        ):
            raise SystemExit("The test directories must have distinct names.")
        self.output_directory.mkdir(parents=True, exist_ok=True)

    def list_cases(self, split: Split, subset: str) -> list[CaseFiles]:
        return [
            files
            for files in discover_cases(self.train_directory)
            if files.id in split.list_case_ids(subset)
        ]

    def score_bundle(self, name: str, bundle: Bundle, accurate: bool = False) -> None:
        name += "-accurate" * accurate
        segmenter = Segmenter(bundle, accurate)
        for test_directory in self.test_directories:
            list(
                segment_cases(
                    segmenter,
                    discover_cases(test_directory),
                    self.output_directory / name / test_directory.name,
                )
            )
        self._print_scores(name, f"{bundle.manifest.lineage.seconds:.0f} s", segmenter.regions)

    def train_peer(self, name: str, command: list[Path], split: Split, **options: float) -> None:
        """Run `command` to train and segment, unless its masks exist, then score the masks."""

        def list_scan_paths(files: CaseFiles) -> list[str]:
            return [str(files.scans[modality]) for modality in MODALITIES]

        result, job = (
            self.output_directory / name / "result.json",
            self.output_directory / f"{name}.json",
        )
        if not result.exists():
            job_spec = {
                subset: [
                    {"image": list_scan_paths(files), "label": str(files.mask)}
                    for files in self.list_cases(split, subset)
                ]
                for subset in ("train", "validation")
            }
            job_spec["segment"] = {
                f"{test_directory.name}/{files.id}.nii.gz": list_scan_paths(files)
                for test_directory in self.test_directories
                for files in discover_cases(test_directory)
            }
            job.write_text(json.dumps(job_spec | options))
            subprocess.run([*command, job, result.parent], check=True, env=os.environ | ALLOCATOR)
        self._print_scores(name, json.loads(result.read_text())["about"])

    def _print_scores(
        self, name: str, description: str, regions: tuple[str, ...] = ("wt", "tc", "et")
    ) -> None:
        for test_directory in self.test_directories:
            mean = glioflow.score(
                self.output_directory / name / test_directory.name,
                test_directory,
                predicted_labels="2021",
            ).mean
            dice = [mean.dice[region] for region in regions]
            region_scores = " / ".join(f"{value:.3f}" for value in dice)
            print(
                f"{name} ({description}), {test_directory.name}: "
                f"{region_scores}, {sum(dice) / len(dice):.3f}",
                flush=True,
            )
