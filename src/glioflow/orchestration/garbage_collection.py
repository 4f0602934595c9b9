"""Garbage collection. Data versions, split assignments and the registry are never deleted."""

import math
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from glioflow.orchestration.run_store import PipelineRun, list_marker_keys, list_runs
from glioflow.registry.catalog import list_versions
from glioflow.steps.plan import PipelineState
from glioflow.storage import atomic
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.disk_space import describe_write_failure
from glioflow.storage.keys import BUNDLES, CACHES, CHECKPOINTS, REPORTS, RUN_OUTPUTS, TRAINED
from glioflow.storage.lease import hold_lease
from glioflow.workspace import Workspace

# A newer temporary file or run marker may belong to a command or exit task that is still running.
_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class GarbageSummary:
    label: str
    count: int
    size_bytes: int
    """Bytes on this machine."""


def collect_garbage(
    workspace: Workspace, keep_runs: int, unfinished: bool, dry_run: bool
) -> list[GarbageSummary]:
    """Delete caches, old runs and temporary files. With `dry_run`, only count them.

    The next run resumes from checkpoints and unregistered models, so those are deleted only with
    `unfinished`, or if the last run succeeded and ended after they were written.
    """
    state = workspace.state
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lease(state, "`glioflow gc`"))
        except OSError as error:
            # The lease is written only if it is free, and no one can acquire it on a full disk.
            if not describe_write_failure(error):
                raise
        registered = list_versions(workspace.tracking)
        all_runs = list_runs(workspace)
        expired_runs = [run for run in all_runs[keep_runs:] if not run.is_alive]
        labels = dict(CACHES)
        retained: dict[str, Iterable[str | None]] = {
            BUNDLES: [version.digest for version in registered]
        }
        if unfinished or (all_runs and all_runs[0].record.status == "succeeded"):
            labels |= RUN_OUTPUTS
            # A `step train`, or another workspace's run, may have been interrupted since then.
            cutoff = math.inf if unfinished else all_runs[0].record.ended or 0
            training_keys = [
                key
                for version in registered
                for key in version.tags.get("members", version.tags.get("lineage", "")).split()
            ]
            retained |= {
                CHECKPOINTS: _list_newer_names(state, CHECKPOINTS, cutoff),
                TRAINED: training_keys + _list_newer_names(state, TRAINED, cutoff),
                REPORTS: _list_referenced_reports(state, set(all_runs).difference(expired_runs)),
            }
        abandoned_before = time.time() - _ABANDONED_SECONDS
        keys = {
            label: _list_keys(state, prefix, retained.get(prefix, ()))
            for prefix, label in labels.items()
        } | {"markers of cancelled runs": list_marker_keys(state, abandoned_before)}
        paths = {
            "old runs": [run.directory for run in expired_runs],
            "incomplete files": _find_abandoned_paths(state.directory, abandoned_before),
        }
        key_paths = {
            label: [state.directory / key for key in items] for label, items in keys.items()
        }
        summaries = [
            GarbageSummary(label, len(items), sum(map(_compute_size, items)))
            for label, items in (key_paths | paths).items()
            if items
        ]
        if not dry_run:
            for key in chain(*keys.values()):
                state.delete_artifact(key)
            for path in chain(*paths.values()):
                atomic.remove_path(path)
    return summaries


def _list_referenced_reports(
    state: ArtifactStore, retained_runs: Iterable[PipelineRun]
) -> list[str]:
    """Return the names under `REPORTS` that the pipeline state or `retained_runs` refer to."""
    results = PipelineState.from_store(state).model_results.values()
    references = [key for result in results for key in (result.report, *result.evaluations)]
    references += [summary.report for run in retained_runs if (summary := run.record.conclusion)]
    return [
        name
        for name in state.list_names(REPORTS)
        if any(f"{REPORTS}/{name}/" in reference for reference in references)
    ]


def _list_keys(
    state: ArtifactStore, prefix: str, retained_names: Iterable[str | None]
) -> list[str]:
    return [
        f"{prefix}/{name}"
        for name in sorted(set(state.list_names(prefix)).difference(retained_names))
    ]


def _list_newer_names(state: ArtifactStore, prefix: str, cutoff: float) -> list[str]:
    """Return the names under `prefix` that hold a file modified after the time `cutoff`."""
    modified_times = state.list_files(prefix)
    return [key.split("/")[1] for key in modified_times if modified_times[key] > cutoff]


def _find_abandoned_paths(directory: Path, modified_before: float) -> list[Path]:
    temporary_paths = directory.rglob(f"{atomic.TEMPORARY_PREFIX}*")
    return [path for path in temporary_paths if path.lstat().st_mtime < modified_before]


def _compute_size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
