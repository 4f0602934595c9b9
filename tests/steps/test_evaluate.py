import json
import re
import shutil
import threading
import weakref
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest

from glioflow.config.schema import Settings
from glioflow.data.splitting.cohort import Cohort
from glioflow.data.splitting.split import SPLIT_FILENAME, Split
from glioflow.errors import InputError
from glioflow.evaluation.baseline import FlairThreshold, fit_threshold
from glioflow.evaluation.metrics.case_metrics import compute_case_metrics
from glioflow.evaluation.model_scoring import evaluate_cases, score_cases
from glioflow.evaluation.result import EvaluationResult
from glioflow.imaging.io.reader import read_volume
from glioflow.imaging.normalization import preprocess_case
from glioflow.inference import segmenter as segmenter_module
from glioflow.inference.bundle import Bundle
from glioflow.inference.segmenter import Segmenter
from glioflow.steps.augment import create_sample_set
from glioflow.steps.evaluate import evaluate_model, score_shard
from glioflow.steps.report import write_run_report
from glioflow.steps.train import train_model
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.tracking.runs import start_run
from glioflow.workspace import Workspace
from tests.support.bundles import make_bundle
from tests.support.cohorts import make_cohort


@dataclass(frozen=True)
class Study:
    settings: Settings
    cohort_directory: Path
    split_directory: Path

    @property
    def cohort(self):
        return Cohort.from_directory(self.cohort_directory, self.settings.state)

    @property
    def split(self):
        return Split.from_file(self.split_directory / SPLIT_FILENAME)

    def evaluate_bundle(self, bundle, output_directory, samples=Path("none")):
        return evaluate_model(
            self.settings,
            bundle,
            samples,
            self.cohort_directory,
            self.split_directory,
            output_directory,
        )


@pytest.fixture(scope="module")
def study(phantoms, empty_registry, tmp_path_factory):
    workspace = Workspace.from_directory(tmp_path_factory.mktemp("workspace"))
    shutil.copy(empty_registry, workspace.directory / "mlflow.db")
    overrides = {"data.source": str(phantoms), "data.test_share": 0.3, "folds": 2}
    overrides |= {"evaluation.explain": False, "unet.widths": [8, 16], "unet.box": 16}
    # Without the coarse pass, a case is one call to the network.
    overrides |= {"unet.steps": 150, "unet.coarse_fraction": 0}
    settings = workspace.load_settings("demo", overrides)
    return Study(settings, *make_cohort(settings))


def fail_if_called(*_):
    raise AssertionError("expected a cache hit")


def test_evaluate_scores_all_test_patients_and_baseline(study, tmp_path):
    bundle = make_bundle(tmp_path / "bundle")
    scores = study.evaluate_bundle(bundle, tmp_path / "out")
    assert [case.id for case in scores.cases] == study.split.test
    assert [case.id for case in scores.baseline.cases] == study.split.test
    assert scores.mean.dice["wt"] > scores.baseline.mean.dice["wt"] > 0.8
    assert scores.baseline.regions == ("wt",)

    case = study.cohort.load_case(study.cohort.select_cases(study.split.test)[0])
    assert (
        scores.cases[0].hd95
        == compute_case_metrics(Segmenter.from_directory(bundle).segment(case), case.truth).hd95
    )
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["unet"]["dice_et"] == scores.mean.dice["et"]
    examples = EvaluationResult.from_directory(tmp_path / "out").details.examples
    assert [example.rank for example in examples] == ["best", "median", "worst"]
    means = [np.mean(list(case.dice.values())) for case in scores.cases]
    assert examples[-1].score == scores.cases[np.argmin(means)]


def test_fit_threshold_reads_only_training_patients(study, tmp_path, monkeypatch):
    loaded_ids, load_preprocessed = [], Cohort.load_preprocessed
    monkeypatch.setattr(
        Cohort,
        "load_preprocessed",
        lambda self, entry: loaded_ids.append(entry.id) or load_preprocessed(self, entry),
    )
    threshold = fit_threshold(study.cohort, study.split, ArtifactStore(tmp_path))
    assert fit_threshold(study.cohort, study.split, ArtifactStore(tmp_path)) == threshold
    assert sorted(loaded_ids) == study.split.train

    cases = [
        study.cohort.load_case(entry) for entry in study.cohort.select_cases(study.split.train)
    ]
    lower, fitted, higher = (
        np.mean(
            [
                compute_case_metrics(
                    candidate.segment_case(case, *preprocess_case(case)), case.truth
                ).dice["wt"]
                for case in cases
            ]
        )
        for candidate in (FlairThreshold(level=threshold.level + step) for step in (-0.4, 0, 0.4))
    )
    assert fitted > max(lower, higher)


def test_evaluate_caches_by_weights(study, tmp_path, monkeypatch):
    bundle = make_bundle(tmp_path / "bundle", 0.7)
    first = study.evaluate_bundle(bundle, tmp_path / "first")
    worse = study.evaluate_bundle(
        make_bundle(tmp_path / "worse", 0.4, key="bundle-0.7"), tmp_path / "w"
    )
    assert worse.mean.dice["wt"] < first.mean.dice["wt"]

    monkeypatch.setattr(Cohort, "load_case", fail_if_called)
    assert study.evaluate_bundle(bundle, tmp_path / "again") == first
    assert (tmp_path / "again/report.html").is_file()
    copy = Bundle.from_directory(shutil.copytree(bundle, tmp_path / "copy"))
    renamed = study.cohort.select_cases(study.split.test)[0].model_copy(update={"id": "renamed"})
    [cached] = score_cases(copy, study.cohort, [renamed], study.settings.state)
    assert (cached.id, cached.dice) == ("renamed", first.cases[0].dice)


@dataclass
class CallCounts:
    decodes: Counter = field(default_factory=Counter)
    inferences: int = 0
    peak_live_cases: int = 0


@pytest.fixture
def call_counts(study, monkeypatch):
    """Count the decodes of each case, the calls to ONNX Runtime, and the cases in memory."""
    fit_threshold(study.cohort, study.split, study.settings.state)
    counts, live_cases, lock = CallCounts(), weakref.WeakSet(), threading.Lock()
    load_case, load_network = Cohort.load_case, segmenter_module.load_network

    def load_counted_case(cohort, entry):
        case = load_case(cohort, entry)
        with lock:
            counts.decodes[entry.id] += 1
            live_cases.add(case)
            counts.peak_live_cases = max(counts.peak_live_cases, len(live_cases))
        return case

    def load_counted_network(*arguments):
        infer = load_network(*arguments)

        def infer_counted(batch):
            with lock:
                counts.inferences += 1
            return infer(batch)

        return infer_counted

    monkeypatch.setattr(Cohort, "load_case", load_counted_case)
    monkeypatch.setattr(segmenter_module, "load_network", load_counted_network)
    return counts


def get_example_ids(directory):
    return [
        example.score.id for example in EvaluationResult.from_directory(directory).details.examples
    ]


def test_evaluate_predicts_once_and_decodes_only_examples_twice(study, tmp_path, call_counts):
    study.evaluate_bundle(make_bundle(tmp_path / "bundle", 0.65), tmp_path / "out")
    assert call_counts.inferences == len(study.split.test)
    assert call_counts.decodes == Counter(study.split.test + get_example_ids(tmp_path / "out"))


def test_decoded_cases_are_released_during_evaluation(study, tmp_path, call_counts):
    segmenter, entries = Segmenter.from_directory(make_bundle(tmp_path, 0.35)), study.cohort.cases
    results = evaluate_cases(segmenter, FlairThreshold(level=1), study.cohort, entries)
    assert [result.score.id for result in results] == [entry.id for entry in entries]
    assert call_counts.peak_live_cases <= 5 < len(entries)


def test_evaluate_after_shards_predicts_nothing(study, tmp_path, call_counts):
    bundle = make_bundle(tmp_path / "bundle", 0.55)
    for shard in range(3):
        score_shard(study.settings, bundle, study.cohort_directory, study.split_directory, shard, 3)
    assert call_counts.decodes == Counter(study.split.test)
    assert call_counts.inferences == len(study.split.test)

    study.evaluate_bundle(bundle, tmp_path / "out")
    assert call_counts.inferences == len(study.split.test)
    assert call_counts.decodes == Counter(study.split.test + get_example_ids(tmp_path / "out"))


def test_evaluate_scores_all_patients_when_predictions_are_empty(study, tmp_path):
    scores = study.evaluate_bundle(make_bundle(tmp_path / "bundle", 0), tmp_path / "out")
    assert len(scores.patients) == len(study.split.test)
    assert scores.mean.dice == {"wt": 0, "tc": 0, "et": 0}


@pytest.mark.parametrize(
    ("lineage_field", "entry_field"), [("train_patients", "patient"), ("case_keys", "key")]
)
def test_evaluate_rejects_training_patients_in_test_subset(
    study, tmp_path, lineage_field, entry_field
):
    entry = study.cohort.select_cases(study.split.test)[0]
    bundle = make_bundle(tmp_path / "bundle", **{lineage_field: [getattr(entry, entry_field)]})
    with pytest.raises(InputError, match=f"trained or calibrated on 1 .* {entry.id}"):
        study.evaluate_bundle(bundle, tmp_path / "out")


def test_report_pools_folds(study, tmp_path):
    with start_run(study.settings.tracking, "unet") as run:
        test_scores = study.evaluate_bundle(
            make_bundle(tmp_path / "bundle", run_id=run.id), tmp_path / "whole"
        )
    directories = [tmp_path / f"fold{fold_index}" for fold_index in range(2)]
    folds = [
        study.evaluate_bundle(
            make_bundle(tmp_path / f"bundle{fold_index}", quality, fold=fold_index),
            directories[fold_index],
        )
        for fold_index, quality in enumerate([0.9, 0.4])
    ]
    cases = [case for fold in folds for case in fold.cases]
    assert sorted(case.id for case in cases) == sorted(study.split.train + study.split.validation)

    write_run_report(
        study.settings, [directories[1], tmp_path / "whole", directories[0]], tmp_path / "out"
    )
    pooled = np.mean([case.dice["wt"] for case in cases])
    test_table, fold_table = (tmp_path / "out/summary.txt").read_text().split("\n\n")
    assert re.search(
        rf"synthetic patients\n.*\nunet +{test_scores.mean.dice['wt']:.3f}", test_table
    )
    assert re.search(rf"\nFLAIR threshold +{test_scores.baseline.mean.dice['wt']:.3f}", test_table)
    assert re.search(rf"\nunet +{pooled:.3f}", fold_table)
    page = (tmp_path / "out/report.html").read_text()
    assert f"<b>{pooled:.3f}</b>" in page

    with study.settings.tracking.open_client() as client:
        assert client.get_run(run.id).data.metrics["dice_wt"] == test_scores.mean.dice["wt"]
        assert Path(client.download_artifacts(run.id, "report.html", tmp_path)).read_text() == page
    with pytest.raises(InputError, match="share patients"):
        write_run_report(study.settings, [directories[0], directories[0]], tmp_path / "twice")


def test_report_rejects_evaluations_of_different_patients(study, tmp_path):
    scores = study.evaluate_bundle(make_bundle(tmp_path / "bundle"), tmp_path / "one")
    other = shutil.copytree(tmp_path / "one", tmp_path / "other")
    scores.model_copy(update={"cases": scores.cases[1:]}).write_file(other / "scores.json")
    with pytest.raises(InputError, match="different patients"):
        write_run_report(study.settings, [tmp_path / "one", other], tmp_path / "out")


def test_report_is_self_contained_and_escapes_names(study, tmp_path):
    scores = study.evaluate_bundle(make_bundle(tmp_path / "bundle"), tmp_path / "one")
    scores_path = tmp_path / "one/scores.json"
    scores_path.write_text(
        scores_path.read_text().replace(scores.patients[0].id, "<i>Smith & Co</i>")
    )
    write_run_report(study.settings, [tmp_path / "one"], tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;i&gt;Smith &amp; Co" in page
    assert "<i>Smith" not in page
    assert set(re.findall(r'(?:src|href)="(#|[^:"]*)', page)) == {"#", "data"}
    assert "not for diagnosis" in page
    charts = re.findall(r'<svg[^>]* role="img".*?</svg>', page, re.DOTALL)
    assert len(charts) == 4
    assert all(">synthetic<" in chart for chart in charts)


def test_evaluate_stores_and_scores_grad_cam(study, tmp_path, call_counts):
    options = study.settings.evaluation.model_copy(
        update={"explain": True, "explained_patients": 2}
    )
    study = replace(study, settings=study.settings.model_copy(update={"evaluation": options}))
    inputs = study.cohort_directory, study.split_directory
    create_sample_set(study.settings, "unet", *inputs, tmp_path / "samples")
    train_model(study.settings, tmp_path / "samples", *inputs, tmp_path / "bundle")
    call_counts.decodes.clear()
    call_counts.inferences = 0
    study.evaluate_bundle(tmp_path / "bundle", tmp_path / "out", tmp_path / "samples")

    saliency = EvaluationResult.from_directory(tmp_path / "out").details.saliency
    assert len(saliency.results) == 2
    redecoded = set(get_example_ids(tmp_path / "out")) - {check.id for check in saliency.results}
    assert call_counts.decodes == Counter([*study.split.test, *redecoded])
    # The network with random weights predicts each checked case too.
    assert call_counts.inferences == len(study.split.test) + 2
    assert saliency.trained.pointing > saliency.chance
    assert saliency.trained.tumour_fraction > max(
        saliency.chance, saliency.randomised.tumour_fraction
    )
    assert saliency.trained.dice > saliency.randomised.dice + 0.05
    [entry] = study.cohort.select_cases([saliency.results[0].id])
    heatmap = read_volume(Path(saliency.heatmap_uri, f"{entry.id}.nii.gz"))
    assert heatmap.grid.is_aligned_with(study.cohort.load_case(entry).grid)
    assert (heatmap.voxels.min(), heatmap.voxels.max(), heatmap.synthetic) == (0, 1, True)
    page = (tmp_path / "out/report.html").read_text()
    assert "Random weights" in page
    assert page.count("<img") == 4
