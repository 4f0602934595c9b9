"""Scoring of a model on a cohort's cases, with a cache per model and case."""

import hashlib
import io
import json
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product

import numpy as np

from glioflow.concurrency import map_in_threads
from glioflow.data.discovery.case_files import format_list
from glioflow.data.splitting.cohort import Cohort, CohortCase
from glioflow.evaluation import baseline
from glioflow.evaluation.metrics.case_metrics import CaseScore, compute_case_metrics
from glioflow.imaging.case import MODALITY_NAMES, Case
from glioflow.imaging.mask import Mask
from glioflow.imaging.normalization import CropTransform, PreprocessedCase, preprocess_case
from glioflow.inference.bundle import ONNX_FILENAME, Bundle
from glioflow.inference.segmenter import Segmenter
from glioflow.models import MODELS
from glioflow.models.base import ClassificationOutput
from glioflow.progress import track_progress
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.code_version import CodeScope, get_code_version
from glioflow.storage.documents import (
    VersionedDocument,
    compute_content_hash,
    read_document,
    write_document,
)
from glioflow.storage.keys import SCORES_CACHE


class _CachedScore(VersionedDocument):
    score: CaseScore


@dataclass(frozen=True, eq=False)
class LazyCase:
    """A cohort case that is decoded and preprocessed on first use, and at most once."""

    cohort: Cohort
    entry: CohortCase

    @cached_property
    def case(self) -> Case:
        return self.cohort.load_case(self.entry)

    @cached_property
    def preprocessed(self) -> tuple[PreprocessedCase, CropTransform]:
        return preprocess_case(self.case)

    def get_score(
        self,
        model_key: str,
        regions: Sequence[str],
        predict: Callable[[], Mask],
        state: ArtifactStore,
    ) -> CaseScore:
        """Return the score cached under `model_key`, or compute it from `predict()`."""
        key = f"{SCORES_CACHE}/{model_key}/{self.entry.key}.json"
        if not (cached := read_document(state, key, _CachedScore)):
            assert self.case.truth is not None
            cached = _CachedScore(
                score=compute_case_metrics(predict(), self.case.truth, self.entry.id, regions)
            )
            write_document(state, key, cached)
        # IDs, grades and sites can change without changing the content key.
        identity = self.entry.model_dump(include={"id", "patient", "grade", "site"})
        return cached.score.model_copy(update=identity)

    def get_baseline_score(
        self, threshold: baseline.FlairThreshold, state: ArtifactStore
    ) -> CaseScore:
        key = compute_content_hash(threshold, get_code_version(CodeScope.EVALUATION))
        return self.get_score(
            key,
            baseline.BASELINE_REGIONS,
            lambda: threshold.segment_case(self.case, *self.preprocessed),
            state,
        )


@dataclass(frozen=True, eq=False)
class CaseResult:
    """One model's output on one test case, with its score and the baseline's."""

    source: LazyCase
    classification_output: ClassificationOutput
    get_mask: Callable[[], Mask]
    score: CaseScore
    baseline_score: CaseScore


def evaluate_cases(
    segmenter: Segmenter,
    threshold: baseline.FlairThreshold,
    cohort: Cohort,
    entries: Sequence[CohortCase],
) -> Iterator[CaseResult]:
    """Yield each case's result in order. A case is decoded only on a cache miss."""
    state, model_key = cohort.state, compute_bundle_key(segmenter.bundle)

    def evaluate_case(source: LazyCase) -> CaseResult:
        key = f"{SCORES_CACHE}/{model_key}/{source.entry.key}.prediction"
        if not (content := state.read_bytes(key)):
            content = _encode_prediction(
                *segmenter.segment_and_classify(source.case, *source.preprocessed)
            )
            state.write_bytes(key, content)
        arrays = np.load(io.BytesIO(zstd.decompress(content)))
        protocol, classes, metrics, unassessed_regions = json.loads(arrays["metadata"].item())
        output = ClassificationOutput(
            protocol, tuple(classes), arrays["truth"], arrays["scores"], metrics
        )

        def get_mask() -> Mask:
            volume = source.case.reference.with_voxels(arrays["label_map"])
            return Mask(volume, source.case.scheme, unassessed_regions=tuple(unassessed_regions))

        model_score = source.get_score(model_key, segmenter.regions, get_mask, state)
        return CaseResult(
            source, output, get_mask, model_score, source.get_baseline_score(threshold, state)
        )

    return _map_cases(
        evaluate_case, cohort, entries, f"Evaluating {segmenter.bundle.manifest.model}"
    )


def score_cases(
    bundle: Bundle, cohort: Cohort, entries: Sequence[CohortCase], state: ArtifactStore
) -> list[CaseScore]:
    """Return the score of `bundle` on each of `entries`, in order."""
    get_segmenter, key = cache(lambda: Segmenter(bundle)), compute_bundle_key(bundle)

    def score_case(source: LazyCase) -> CaseScore:
        return source.get_score(
            key,
            bundle.manifest.regions,
            lambda: get_segmenter().segment_preprocessed(source.case, *source.preprocessed),
            state,
        )

    return list(_map_cases(score_case, cohort, entries, f"Scoring {bundle.manifest.model}"))


def score_threshold(
    threshold: baseline.FlairThreshold,
    cohort: Cohort,
    entries: Sequence[CohortCase],
    state: ArtifactStore,
) -> list[CaseScore]:
    """Return the score of the FLAIR `threshold` on each of `entries`, in order."""
    score_case = partial(LazyCase.get_baseline_score, threshold=threshold, state=state)
    return list(_map_cases(score_case, cohort, entries, f"Scoring the {baseline.BASELINE_NAME}"))


def find_unusable_cases(
    entries: Sequence[CohortCase], bundles: Sequence[Bundle], with_baseline: bool
) -> dict[str, str]:
    """Return the reason, by case ID, for each of `entries` that lacks a required modality."""
    if not any(entry.missing_modalities for entry in entries):
        return {}
    requirements = [
        (bundle.manifest.model, _get_required_modalities(bundle)) for bundle in bundles
    ] + [(f"the {baseline.BASELINE_NAME}", baseline.BASELINE_MODALITIES)] * with_baseline
    reasons: dict[str, str] = {}
    for entry, (name, modalities) in product(entries, requirements):
        if missing := [
            MODALITY_NAMES[key] for key in entry.missing_modalities if key in modalities
        ]:
            reasons.setdefault(entry.id, f"{name} needs {format_list(missing)}")
    return reasons


def _get_required_modalities(bundle: Bundle) -> tuple[str, ...]:
    manifest = bundle.manifest
    return MODELS[manifest.model].from_stored_options(manifest.settings).required_modalities


def compute_bundle_key(bundle: Bundle) -> str:
    """Return a hash of everything that determines the scores of `bundle`, but not of its path."""
    with (bundle.path / ONNX_FILENAME).open("rb") as file:
        weights_hash = hashlib.file_digest(file, "sha256").hexdigest()
    manifest_fields = bundle.manifest.model_dump(
        include={"model", "regions", "settings", "postprocessing_parameters"}
    )
    return compute_content_hash(
        weights_hash, manifest_fields, get_code_version(CodeScope.EVALUATION)
    )


def _encode_prediction(mask: Mask, output: ClassificationOutput) -> bytes:
    metadata = json.dumps(
        [output.protocol, output.classes, output.metrics, mask.unassessed_regions]
    )
    file = io.BytesIO()
    np.savez(
        file, label_map=mask.label_map, truth=output.truth, scores=output.scores, metadata=metadata
    )
    return zstd.compress(file.getbuffer(), level=1)


def _map_cases[T](
    function: Callable[[LazyCase], T],
    cohort: Cohort,
    entries: Sequence[CohortCase],
    description: str,
) -> Iterator[T]:
    # Inference already uses every core; the second thread decodes and scores concurrently.
    results = map_in_threads(lambda entry: function(LazyCase(cohort, entry)), entries, workers=2)
    return track_progress(results, description, len(entries))
