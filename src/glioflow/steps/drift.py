"""Measures the drift of the cases added since the last run from a champion's training cases."""

from pathlib import Path

from glioflow.concurrency import map_in_threads
from glioflow.config.schema import Settings
from glioflow.data.quality.drift import DriftResult, extract_drift_features
from glioflow.data.splitting.cohort import Cohort
from glioflow.errors import GlioflowError
from glioflow.inference.bundle import Bundle
from glioflow.progress import log_message
from glioflow.registry.catalog import list_champions
from glioflow.registry.resolution import resolve_model
from glioflow.steps.plan import PipelineState
from glioflow.storage.documents import write_document
from glioflow.storage.keys import LATEST_DRIFT


def measure_drift(settings: Settings, cohort: Path) -> DriftResult | None:
    """Return and store the drift, or None without new cases or a comparable champion."""
    state, cases = settings.state, Cohort.from_directory(cohort, settings.state)
    previous_keys = set(PipelineState.from_store(state).case_keys)
    champion_versions = list_champions(settings.tracking)
    for model in filter(champion_versions.__contains__, settings.models):
        try:
            manifest = Bundle.from_directory(
                resolve_model(model, settings.tracking, state).bundle_path
            ).manifest
        except GlioflowError as error:
            log_message(f"Drift from {model}/{champion_versions[model]} is not measured. {error}")
            continue
        known_keys = previous_keys.union(manifest.lineage.case_keys)
        new_cases = [entry for entry in cases.cases if entry.key not in known_keys]
        if new_cases and manifest.drift and manifest.synthetic == cases.synthetic:
            features = list(
                map_in_threads(
                    lambda entry: extract_drift_features(cases.load_preprocessed(entry)), new_cases
                )
            )
            result = manifest.drift.compute_drift(features)
            log_message(f"New cases against {model}/{champion_versions[model]}: {result}")
            write_document(state, LATEST_DRIFT, result)
            return result
    return None
