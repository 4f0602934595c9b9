"""Paired evaluation of two model versions on patients that neither was trained on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from glioflow.data.splitting.cohort import Cohort, CohortCase
from glioflow.data.splitting.split import Split
from glioflow.errors import GlioflowError, InputError
from glioflow.inference.bundle import Bundle
from glioflow.progress import log_message
from glioflow.promotion.earlier_patients import list_earlier_data_versions, load_test_cohort
from glioflow.promotion.gate import Comparison, PairedScores, PatientScorePair, apply_gate
from glioflow.promotion.settings import GateSettings
from glioflow.registry import catalog
from glioflow.registry.catalog import ModelVersion
from glioflow.registry.resolution import fetch_bundle
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.client import TrackingClient

if TYPE_CHECKING:
    from glioflow.evaluation.metrics.case_metrics import CaseScore


@dataclass(frozen=True)
class EvaluationCohort:
    """The cohort and the split on which model versions are compared."""

    cohort: Cohort
    split: Split

    @classmethod
    def load_current(cls, store: ArtifactStore) -> EvaluationCohort:
        cohort, split = Cohort.load_current(store), Split.load_current(store)
        if cohort is None or split is None:
            raise GlioflowError(
                f"{store.uri} has no test patients to compare models on. "
                "Run `glioflow run DATA` with this workspace first."
            )
        return cls(cohort, split)


def compare_versions(
    tracking: TrackingClient,
    name: str,
    version: int,
    evaluation_cohort: EvaluationCohort,
    settings: GateSettings,
    *,
    against: int | None = None,
    holdout: bool = False,
) -> Comparison:
    """Apply the gate to `version` without recording the result.

    The reference is version `against`, by default the champion. If there is none, or it equals
    `version`, the reference is the FLAIR threshold. `holdout` selects the hold-out subset instead
    of the test subset.
    """
    challenger = catalog.get_version(tracking, name, version)
    if against is None:
        against = catalog.list_champions(tracking).get(name)
    reference = None if against in (None, version) else catalog.get_version(tracking, name, against)
    if holdout and not evaluation_cohort.split.holdout:
        raise InputError("The split has no hold-out patients. Set data.holdout_share above 0.")
    for model in (challenger, reference):
        if model and model.synthetic != evaluation_cohort.cohort.synthetic:
            data_types = ("real patients", "phantoms")
            raise InputError(
                f"{model} was trained on {data_types[model.synthetic]} and the current data are "
                f"{data_types[not model.synthetic]}, so the scores would not be valid. "
                f"Run `glioflow run` on {data_types[model.synthetic]} first."
            )
    return apply_gate(
        _compute_paired_scores(tracking, challenger, reference, evaluation_cohort, holdout),
        settings,
    )


def _compute_paired_scores(
    tracking: TrackingClient,
    challenger: ModelVersion,
    reference: ModelVersion | None,
    evaluation_cohort: EvaluationCohort,
    holdout: bool,
) -> PairedScores:
    from glioflow.evaluation.baseline import fit_threshold
    from glioflow.evaluation.model_scoring import find_unusable_cases, score_cases, score_threshold

    cohort, store = evaluation_cohort.cohort, evaluation_cohort.cohort.state
    bundles = [
        Bundle.from_directory(fetch_bundle(version, tracking, store))
        for version in (challenger, reference)
        if version
    ]
    split = evaluation_cohort.split
    excluded_patients = _find_seen_patients(bundles, cohort)
    candidates = cohort.select_cases(split.holdout if holdout else split.test)
    entries = [entry for entry in candidates if entry.patient not in excluded_patients]
    unusable_cases = find_unusable_cases(entries, bundles, with_baseline=reference is None)
    entries = [entry for entry in entries if entry.id not in unusable_cases]
    scores = [score_cases(bundle, cohort, entries, store) for bundle in bundles]
    if reference is None:
        scores.append(score_threshold(fit_threshold(cohort, split, store), cohort, entries, store))
    earlier_pairs, missing_data_version = [], None
    if reference and not holdout:
        lineages = [bundle.manifest.lineage for bundle in bundles]
        earlier_cohorts = {
            data_version: load_test_cohort(data_version, cohort.synthetic, store)
            for data_version in list_earlier_data_versions(tracking, reference, lineages)
        }
        earlier_pairs = _score_earlier_patients(
            bundles, filter(None, earlier_cohorts.values()), evaluation_cohort
        )
        if lineages[0].parent and not earlier_cohorts.get(lineages[1].data_version):
            missing_data_version = lineages[1].data_version
    return PairedScores(
        name=challenger.name,
        challenger=challenger.version,
        champion=reference.version if reference else None,
        pairs=_pair_scores(entries, scores),
        synthetic=cohort.synthetic,
        excluded_count=len({entry.patient for entry in candidates} & excluded_patients),
        unusable_cases=unusable_cases,
        earlier_pairs=earlier_pairs,
        missing_data_version=missing_data_version,
    )


def _score_earlier_patients(
    bundles: list[Bundle], earlier_cohorts: Iterable[Cohort], current: EvaluationCohort
) -> list[PatientScorePair]:
    """Score each case of `earlier_cohorts` that is not a current test or hold-out case, once."""
    from glioflow.evaluation.aggregation import format_exclusions
    from glioflow.evaluation.model_scoring import find_unusable_cases, score_cases

    current_entries = current.cohort.select_cases([*current.split.test, *current.split.holdout])
    covered = {name for entry in current_entries for name in (entry.patient, entry.key)}
    pairs = []
    for cohort in earlier_cohorts:
        excluded = covered | _find_seen_patients(bundles, cohort)
        entries = [
            entry for entry in cohort.cases if excluded.isdisjoint((entry.patient, entry.key))
        ]
        if unusable_cases := find_unusable_cases(entries, bundles, with_baseline=False):
            log_message(f"Earlier test cases not scored: {format_exclusions(unusable_cases)}.")
            entries = [entry for entry in entries if entry.id not in unusable_cases]
        try:
            scores = [score_cases(bundle, cohort, entries, cohort.state) for bundle in bundles]
        except InputError:
            entries = [entry for entry in entries if _is_loadable(cohort, entry)]
            scores = [score_cases(bundle, cohort, entries, cohort.state) for bundle in bundles]
        pairs += _pair_scores(entries, scores)
        covered.update(name for entry in entries for name in (entry.patient, entry.key))
    return pairs


def _is_loadable(cohort: Cohort, entry: CohortCase) -> bool:
    """Return False for a case that an earlier release accepted and today's checks reject."""
    try:
        cohort.load_case(entry)
    except InputError as error:
        log_message(f"The earlier test case {entry.id} is not scored. {error}")
        return False
    return True


def _find_seen_patients(bundles: list[Bundle], cohort: Cohort) -> set[str]:
    return {
        entry.patient
        for bundle in bundles
        for entry in cohort.find_seen_cases(bundle.manifest.lineage, cohort.cases)
    }


def _pair_scores(
    entries: list[CohortCase], scores: list[list[CaseScore]]
) -> list[PatientScorePair]:
    """Pair the challenger's and the reference's `scores` of `entries` by patient."""
    from glioflow.evaluation.aggregation import average_by_patient

    return [
        PatientScorePair(
            patient=new.patient,
            cases=tuple(entry.id for entry in entries if entry.patient == new.patient),
            site=new.site,
            challenger={region: new.dice[region] for region in new.dice if region in old.dice},
            champion={region: old.dice[region] for region in new.dice if region in old.dice},
        )
        for new, old in zip(*map(average_by_patient, scores), strict=True)
    ]
