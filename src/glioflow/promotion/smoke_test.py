"""The smoke test that a version must pass before it becomes the champion."""

from contextlib import suppress

from glioflow.errors import GlioflowError
from glioflow.imaging.case import Case
from glioflow.promotion.comparison import EvaluationCohort
from glioflow.registry.catalog import ModelVersion
from glioflow.registry.resolution import fetch_bundle
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient


class SmokeTestError(GlioflowError):
    """A model version failed to load or to segment a case."""


def run_smoke_test(
    version: ModelVersion,
    tracking: TrackingClient,
    store: ArtifactStore,
    evaluation_cohort: EvaluationCohort | None = None,
) -> None:
    """Segment one case with the version's stored bundle. Raise `SmokeTestError` on failure."""
    from glioflow.inference.segmenter import Segmenter

    bundle, case = (
        fetch_bundle(version, tracking, store),
        _load_smoke_test_case(version, store, evaluation_cohort),
    )
    try:
        Segmenter.from_directory(bundle).segment(case.without_labels())
    # Any exception here would also occur in the server.
    except Exception as error:
        cause = str(error).partition("\n")[0][:300].rstrip(".") or type(error).__name__
        raise SmokeTestError(
            f"Smoke test failed for {version} on case {case.id}: {cause}."
        ) from error


def _load_smoke_test_case(
    version: ModelVersion, store: ArtifactStore, evaluation_cohort: EvaluationCohort | None
) -> Case:
    """Return a test case, or else a phantom: a rollback must also work without the dataset."""
    from glioflow.imaging.phantoms import make_phantom

    with suppress(GlioflowError):
        evaluation_cohort = evaluation_cohort or EvaluationCohort.load_current(store)
        cohort, test_ids = evaluation_cohort.cohort, evaluation_cohort.split.test
        if test_ids and (cohort.synthetic or not version.synthetic):
            return cohort.load_most_complete_case(test_ids)
    return make_phantom(0)
