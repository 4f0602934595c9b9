"""`glioflow data check`."""

import json
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from glioflow.cli.options import (
    AllowMissingOption,
    EditionOption,
    JsonOption,
    MaskModalityOption,
    RawOption,
    SeriesOption,
    WorkspaceOption,
    open_workspace,
)

if TYPE_CHECKING:
    from glioflow.data.quality.dataset_check import DatasetCheckResult


def check_cases(
    source: Annotated[
        str, typer.Argument(metavar="DIR", help="A directory, zip or tar, CSV or DICOMweb address.")
    ],
    edition: EditionOption = None,
    allow_missing: AllowMissingOption = False,
    raw: RawOption = False,
    series: SeriesOption = None,
    mask_modality: MaskModalityOption = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Check each case as a run would, and store no scan. Exits with 1 if any case fails."""
    from dataclasses import asdict

    from glioflow.data.discovery.options import DiscoveryOptions
    from glioflow.data.quality.dataset_check import check_dataset
    from glioflow.data.settings import DataSettings
    from glioflow.storage.pseudonyms import PseudonymTable

    options = DiscoveryOptions(
        raw=raw,
        allow_missing=allow_missing,
        series=DataSettings(series=series or []).series_choices,
        mask_modality=mask_modality,
        # Only DICOM opens the workspace, so that its cases have the IDs that a run gives them.
        pseudonyms=PseudonymTable(lambda: open_workspace(workspace).state),
    )
    dataset = check_dataset(source, edition, options)
    if as_json:
        cases = [asdict(result) | {"ok": result.ok} for result in dataset.cases]
        print(json.dumps(asdict(dataset) | {"cases": cases}, indent=1))
    else:
        _print_results(dataset)
    raise typer.Exit(0 if all(result.ok for result in dataset.cases) else 1)


def _print_results(dataset: DatasetCheckResult) -> None:
    from glioflow.data.discovery.unused_files import format_unused_files
    from glioflow.imaging.case import MODALITY_NAMES

    results = dataset.cases
    case_counts = Counter(result.patient for result in results)
    width = max(len(name) for name in ["case", *(result.id for result in results)])
    print(f"{'case':{width}}  result  {'WT ml':>7} {'TC ml':>7} {'ET ml':>7}  labels")
    for result in results:
        volumes = " ".join(f"{ml:7.1f}" for ml in (result.volumes_ml or {}).values())
        labels = (result.scheme or "not known") if result.labelled else "unlabelled"
        labels += "" if result.scans else ", mask only"
        labels += "".join(f", no {MODALITY_NAMES[name]}" for name in result.missing_modalities)
        labels += f", patient {result.patient}" if case_counts[result.patient] > 1 else ""
        print(f"{result.id:{width}}  {'ok' if result.ok else 'FAILED':6}  {volumes:23}  {labels}")
    for result in results:
        if result.series:
            print(f"\n{result.id}:", *result.series, sep="\n  ")
    for result in results:
        for problem in result.problems:
            print(f"\n{problem}")
    if dataset.unused_files:
        print(f"\n{format_unused_files(dataset.unused_files)}")
    passed = sum(result.ok for result in results)
    print(f"\nCases that pass: {passed} of {len(results)}. Patients: {len(case_counts)}.")
