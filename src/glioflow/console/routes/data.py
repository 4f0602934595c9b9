"""The data versions, and each case's validation result and subset."""

from collections import Counter
from dataclasses import dataclass

from fastapi import APIRouter, HTTPException, Request, Response

from glioflow.console.context import CurrentContext
from glioflow.console.rendering import Page, render_page
from glioflow.data.splitting.cohort import CohortCase, CohortManifest
from glioflow.data.splitting.split import Split
from glioflow.data.versioning.dataset_version import list_dataset_versions
from glioflow.data.versioning.dvc_project import get_current_version

router = APIRouter()

_FAILED, _PASSED = "failed", "passed"
_GROUPS = (_FAILED, "train", "validation", "test", "holdout", "unused", _PASSED)


@dataclass(frozen=True)
class CaseRow:
    id: str
    group: str
    """Its subset, `failed`, or `passed` if the run stopped before the split."""
    case: CohortCase | None
    problems: list[str]


@router.get("/data")
def show_data(
    request: Request,
    context: CurrentContext,
    version: str = "",
    group: str = "",
    search: str = "",
    page: int = 1,
) -> Response:
    state = context.workspace.state
    versions, current = (
        {info.id: info for info in list_dataset_versions(state)[::-1]},
        get_current_version(state),
    )
    if version and version not in versions:
        raise HTTPException(404, f"This workspace has no data version {version}.")
    selected_version = versions.get(version or current or "") or next(iter(versions.values()), None)
    manifest = (
        CohortManifest.load_for_version(selected_version.id, state) if selected_version else None
    )
    rows = (
        _list_case_rows(manifest, Split.load_for_version(manifest.version, state))
        if manifest
        else []
    )
    counts = Counter(row.group for row in rows)
    search_text = search.strip().casefold()
    matching_rows = [
        row for row in rows if group in ("", row.group) and search_text in row.id.casefold()
    ]
    return render_page(
        request,
        "data.html",
        versions=versions.values(),
        current=current,
        selected_version=selected_version,
        counts={name: counts[name] for name in _GROUPS if counts[name]},
        page=Page.from_rows(matching_rows, page),
        group=group,
        search=search,
    )


def _list_case_rows(manifest: CohortManifest, split: Split | None) -> list[CaseRow]:
    subsets = split.subsets if split else {}
    failed_rows = [
        CaseRow(id, _FAILED, None, problems) for id, problems in manifest.excluded.items()
    ]
    return failed_rows + [
        CaseRow(case.id, subsets.get(case.id, _PASSED), case, []) for case in manifest.cases
    ]
