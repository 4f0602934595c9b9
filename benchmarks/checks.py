"""Time reading, checking and matching cases, and print the range of each rule's measurement.

    python benchmarks/checks.py [DIRECTORY] [--signatures N] [--mixtures N]

Without DIRECTORY, the cases are four 240×240×155 phantoms. Times are CPU seconds. Matching is timed
on random signatures, since its cost does not depend on their values. A mixture is a case with
one scan from another case of DIRECTORY, which must hold distinct patients in one atlas space.
"""

import argparse
import base64
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from glioflow.data.discovery.search import discover_cases
from glioflow.data.quality import deduplication
from glioflow.data.quality.measurements import compute_measurements
from glioflow.data.quality.rules import RULES, find_rule_violations
from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.grid import reorient_array
from glioflow.imaging.phantoms import write_phantoms

seconds: Counter[str] = Counter()


@contextmanager
def record_cpu_time(name: str) -> Iterator[None]:
    started = time.process_time()
    yield
    seconds[name] += time.process_time() - started


def is_refused(case: Case) -> bool:
    """Return whether `case` fails an alignment rule. A failure of another rule does not count."""
    row = compute_measurements(case.without_labels())
    rules = (rule for rule in RULES if rule.category == "alignment")
    return any(rule.compute_violation(getattr(row, rule.field)) for rule in rules)


def count_refused_mixtures(cases: list[Case], mixture_count: int) -> Counter[str]:
    """Count the refusals among seeded mixtures, with their own outlines and with a common one."""
    rng, counts = np.random.default_rng(15), Counter[str]()
    for index in range(mixture_count):
        host, donor = (cases[number] for number in rng.choice(len(cases), 2, replace=False))
        modality = MODALITIES[index % len(MODALITIES)]
        voxels = {name: scan.voxels for name, scan in host.scans.items()}
        voxels[modality] = reorient_array(
            donor.scans[modality].voxels, donor.grid.orientation, host.grid.orientation
        )
        outline = (voxels[modality] != 0) & (host.scans[modality].voxels != 0)
        for label, mask in (("own outlines", None), ("one outline", outline)):
            scans = {
                name: scan.with_voxels(voxels[name] if mask is None else voxels[name] * mask)
                for name, scan in host.scans.items()
            }
            counts[label] += is_refused(replace(host, scans=scans))
    return counts


def print_report(directory: Path, signature_count: int, mixture_count: int) -> None:
    rows, signatures, cases = [], {}, []
    for files in discover_cases(directory):
        with record_cpu_time("read"):
            case = files.load_case()
        with record_cpu_time("measure"):
            rows.append(compute_measurements(case))
        with record_cpu_time("signature"):
            signatures[case.id] = deduplication.compute_signature(case)
        cases += [case.without_labels()] if mixture_count else []
    print(f"refused: {sum(bool(find_rule_violations(row)) for row in rows)} of {len(rows)} cases")
    for label, count in count_refused_mixtures(cases, mixture_count).items():
        print(f"refused: {count} of {mixture_count} mixtures with {label}")
    for name, total in seconds.items():
        print(f"{name:10} {total / len(rows):.3f} s per case")
    similarities = deduplication.compute_similarities(signatures, 0)
    print(f"highest similarity: {max(similarities.values(), default=0):.2f}")
    for rule in RULES:
        values = [getattr(row, rule.field) for row in rows]
        print(
            f"{rule.column:22} {min(values):8.2f} {max(values):8.2f}  "
            f"({rule.minimum}, {rule.maximum})"
        )

    rng, size = np.random.default_rng(0), len(base64.b64decode(signatures[case.id]))
    random_signatures = {
        str(n): base64.b64encode(rng.bytes(size)).decode() for n in range(signature_count)
    }
    with record_cpu_time("match"):
        deduplication.compute_similarities(random_signatures, deduplication.SAME_PATIENT_THRESHOLD)
    print(f"matching {signature_count:,} cases: {seconds['match']:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--signatures", type=int, default=2500)
    parser.add_argument("--mixtures", type=int, default=0, help="holds every case in memory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.directory is None:
            print("Synthetic cases.")
            write_phantoms(Path(temporary_directory), count=4, shape=(240, 240, 155))
        print_report(
            arguments.directory or Path(temporary_directory),
            arguments.signatures,
            arguments.mixtures,
        )
