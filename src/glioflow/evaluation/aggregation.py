"""Aggregation of case scores over patients: means, confidence intervals and subgroups."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from itertools import compress, groupby
from operator import attrgetter, not_
from statistics import fmean

import numpy as np
from pydantic import BaseModel, Field

from glioflow.data.discovery.case_files import format_list
from glioflow.errors import InputError
from glioflow.evaluation.metrics.case_metrics import METRIC_NAMES, CaseScore, RegionMetrics
from glioflow.storage.documents import VersionedDocument

SCORES_FILENAME = "scores.json"
BOOTSTRAP_RESAMPLES = 2000
SIZE_GROUP_LIMITS_ML = {"under 50 ml": 50.0, "50 to 100 ml": 100.0, "100 ml or more": np.inf}


class MetricSummary(BaseModel, frozen=True, defer_build=True):
    """The mean over patients, and its 95% bootstrap interval if there are at least two."""

    patients: int
    mean: RegionMetrics
    low: RegionMetrics | None
    high: RegionMetrics | None

    @classmethod
    def from_patients(cls, patients: Sequence[CaseScore]) -> MetricSummary:
        """Summarize each region over the patients in whom it was assessed."""
        mean: dict[str, dict[str, float]] = {name: {} for name in METRIC_NAMES}
        low, high = deepcopy(mean), deepcopy(mean)
        for name in METRIC_NAMES:
            for region, values in _group_by_region(patients, name).items():
                mean[name][region] = float(np.mean(values))
                if len(values) > 1:
                    low[name][region], high[name][region] = compute_bootstrap_interval(
                        np.array(values)
                    ).tolist()
        has_interval = len(patients) > 1
        return cls(
            patients=len(patients),
            mean=RegionMetrics.model_validate(mean),
            low=RegionMetrics.model_validate(low) if has_interval else None,
            high=RegionMetrics.model_validate(high) if has_interval else None,
        )


class Scores(VersionedDocument):
    """One model's scores. Every mean is over patients, whose time points are averaged first."""

    model: str
    synthetic: bool
    regions: tuple[str, ...]
    fold: int | None = None
    cases: list[CaseScore]
    patients: list[CaseScore]
    overall: MetricSummary
    with_et: MetricSummary | None
    """Only patients with enhancing tumour: on the others, one false-positive voxel scores 0."""
    groups: dict[str, dict[str, MetricSummary]]
    """Summaries by attribute (`grade`, `site` or `size`), then by the attribute's value."""
    baseline: Scores | None = None
    """The FLAIR threshold's scores on the same patients."""
    excluded: dict[str, str] = Field({}, exclude_if=not_)
    """The reason why each other test case is not scored, by case ID."""

    @property
    def mean(self) -> RegionMetrics:
        return self.overall.mean

    @classmethod
    def from_cases(
        cls,
        cases: Iterable[CaseScore],
        model: str,
        synthetic: bool = False,
        baseline: Scores | None = None,
        fold: int | None = None,
        excluded: Mapping[str, str] | None = None,
    ) -> Scores:
        if not (cases := list(cases)):
            raise InputError(f"There is no patient to score {model} on. Provide test cases.")
        patients = average_by_patient(cases)
        patients_with_et = average_by_patient(case for case in cases if case.true_ml.get("et"))
        return cls(
            model=model,
            synthetic=synthetic,
            regions=tuple(_group_by_region(cases, "dice")),
            fold=fold,
            cases=cases,
            patients=patients,
            overall=MetricSummary.from_patients(patients),
            with_et=MetricSummary.from_patients(patients_with_et) if patients_with_et else None,
            groups=_summarize_groups(patients),
            baseline=baseline,
            excluded=dict(excluded or {}),
        )

    def without_cases(self, excluded: Mapping[str, str]) -> Scores:
        """Return the scores without the cases in `excluded`, which gives a reason for each ID."""
        if excluded.keys() <= self.excluded.keys():
            return self
        return Scores.from_cases(
            (case for case in self.cases if case.id not in excluded),
            self.model,
            self.synthetic,
            self.baseline and self.baseline.without_cases(excluded),
            self.fold,
            {**excluded, **self.excluded},
        )


def format_exclusions(excluded: Mapping[str, str]) -> str:
    """Format the case IDs of `excluded`, grouped by reason, as "a and b (reason); c (reason)"."""
    return "; ".join(
        f"{format_list(sorted(key for key in excluded if excluded[key] == reason))} ({reason})"
        for reason in sorted(set(excluded.values()))
    )


def compute_bootstrap_interval(values: np.ndarray) -> np.ndarray:
    """Return the bounds of the seeded 95% bootstrap interval of the mean over rows of `values`."""
    means = _draw_resample_counts(len(values)) @ values / len(values)
    return np.quantile(means, [0.025, 0.975], axis=0)


@lru_cache(maxsize=2)
def _draw_resample_counts(row_count: int) -> np.ndarray:
    probabilities = [1 / row_count] * row_count
    return np.random.default_rng(0).multinomial(row_count, probabilities, BOOTSTRAP_RESAMPLES)


def _group_by_region(scores: Iterable[CaseScore], field: str) -> dict[str, list[float]]:
    """Return the values of `field` by region. A score omits a region that was not assessed."""
    values: dict[str, list[float]] = {}
    for score in scores:
        for region, value in getattr(score, field).items():
            values.setdefault(region, []).append(value)
    return values


def average_by_patient(cases: Iterable[CaseScore]) -> list[CaseScore]:
    """Return one score per patient, sorted by patient ID: the mean over its time points."""
    get_patient = attrgetter("patient")
    groups = groupby(sorted(cases, key=get_patient), get_patient)
    return [_average_time_points(list(time_points)) for _, time_points in groups]


def _average_time_points(time_points: list[CaseScore]) -> CaseScore:
    first = time_points[0]
    means = {
        name: {
            region: fmean(values) for region, values in _group_by_region(time_points, name).items()
        }
        for name in (*METRIC_NAMES, "true_ml", "predicted_ml")
    }
    return first.model_copy(update={"id": first.patient, **means})


def _summarize_groups(patients: list[CaseScore]) -> dict[str, dict[str, MetricSummary]]:
    grades = [patient.grade or "unknown" for patient in patients]
    sites = [patient.site or "unknown" for patient in patients]
    sizes = [_get_size_group(patient) for patient in patients]

    def summarize_attribute(values: list[str], order: Iterable[str]) -> dict[str, MetricSummary]:
        return {
            group: MetricSummary.from_patients(
                list(compress(patients, (value == group for value in values)))
            )
            for group in order
            if group in values
        }

    return {
        "grade": summarize_attribute(grades, sorted(set(grades))),
        "site": summarize_attribute(sites, sorted(set(sites))),
        "size": summarize_attribute(sizes, SIZE_GROUP_LIMITS_ML),
    }


def _get_size_group(patient: CaseScore) -> str:
    volume_ml = max(patient.true_ml.values(), default=0)
    return next(name for name, limit in SIZE_GROUP_LIMITS_ML.items() if volume_ml < limit)
