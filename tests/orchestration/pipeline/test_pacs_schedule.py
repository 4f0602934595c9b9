"""Scheduled runs on the studies of a real PACS. The pipeline's components run in this process."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from kfp import dsl

from glioflow.data.splitting.split import Split
from glioflow.data.validation.case_table import TABLE_FILENAME, CaseTable
from glioflow.imaging.dicom.segmentation import encode_segmentation
from glioflow.imaging.dicom.web import DicomWebSource
from glioflow.orchestration.execution import launcher
from glioflow.orchestration.pipeline import components
from glioflow.orchestration.pipeline.lifecycle import end_run, plan_run
from glioflow.orchestration.pipeline.parameters import encode_json
from glioflow.orchestration.scheduling.schedule import set_schedule
from glioflow.orchestration.scheduling.scheduler import trigger_if_due
from glioflow.preprocessing import raw_case
from glioflow.storage.keys import PSEUDONYM_TABLE
from glioflow.workspace import Workspace
from tests.support.dicom import (
    PATIENT_ID,
    assert_no_identifiers,
    find_identifiers,
    write_manual_segmentation,
    write_study,
)
from tests.support.labelled_studies import EXPORT_NAME, make_small_phantom, write_export
from tests.support.orthanc import run_orthanc

PASSWORD = "planted-password-4417"
OVERRIDES = {
    "models": ["slice-cnn"],
    "slice-cnn.steps": 2,
    "slice-cnn.widths": [4] * 5,
    "slice-cnn.frame": 48,
    "evaluation.explain": False,
    "data.skip_invalid": True,
    "shards": 2,
}


class InProcessRun:
    """The tasks of one run, in the order of the pipeline definition."""

    def __init__(self, directory, raw_settings):
        self.id, self.directory, self.parameters = (
            directory.name,
            directory,
            encode_json(raw_settings),
        )
        directory.mkdir(parents=True)
        summary = self.create_artifact("plan.md")
        _, self.settings, self.plan, self.stale_models, _, _, self.raw_shards = plan_run(
            self.parameters, {}, False, self.id, summary
        )

    def create_artifact(self, name, artifact_class=dsl.Artifact):
        return artifact_class(uri=str(self.directory / name))

    def split_cohort(self):
        cases, self.cohort, self.split = map(self.create_artifact, ("cases", "cohort", "split"))
        components.ingest(self.settings, cases)
        for shard in self.raw_shards:
            components.preprocess(self.settings, cases, self.create_artifact(f"raw{shard}"), shard)
        components.validate(self.settings, cases, self.cohort, self.create_artifact("report.html"))
        drift = self.create_artifact("drift", dsl.Metrics)
        components.split(self.settings, self.cohort, self.split, drift)

    def train_and_report(self):
        settings, data, create = self.settings, (self.cohort, self.split), self.create_artifact
        samples, bundle, evaluation = map(create, ("samples", "bundle", "evaluation"))
        components.augment(settings, "slice-cnn", *data, samples)
        components.train(settings, samples, *data, bundle, create("mlflow.md"))
        plots = (create(name, dsl.ClassificationMetrics) for name in ("roc", "confusion"))
        outputs = (evaluation, create("metrics", dsl.Metrics), *plots, create("evaluation.html"))
        components.evaluate(settings, bundle, samples, *data, *outputs, self.plan)
        components.register(settings, bundle, evaluation, version := create("version"))
        components.promote(settings, version, *data, decision := create("decision"))
        pages = map(create, ("summary.md", "page.html"))
        components.report(settings, self.plan, [decision], self.cohort, *pages)

    def finish(self):
        end_run(self.parameters, "", self.id)


@pytest.fixture
def record_calls(monkeypatch):
    """A function that wraps `owner.name`, and returns the list of each call's arguments."""

    def wrap_function(owner, name):
        calls, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or function(*args))
        return calls

    return wrap_function


def test_schedule_trains_on_labelled_studies_and_leaks_no_identifier(
    tracking, tmp_path, monkeypatch, capfd, record_calls
):
    export, workspace = tmp_path / "export", Workspace.from_directory(tmp_path / "workspace")
    for index in range(6):
        write_export(export, index)
    noisy_case = make_small_phantom(6)
    noise = np.random.default_rng(0).integers(1, 1000, noisy_case.grid.shape, np.int16)
    write_export(
        export, 6, scans=noisy_case.scans | {"t2": noisy_case.reference.with_voxels(noise)}
    )
    # The first patient's follow-up, which has only a model's prediction at first.
    follow_up, directory = make_small_phantom(7), export / f"{EXPORT_NAME}_7"
    options = {"patient_id": f"{PATIENT_ID}0", "date": "20240601", "distractors": False}
    flair_paths = write_study(directory, follow_up.scans, enhanced=True, **options)["flair"]
    (directory / "prediction").write_bytes(
        encode_segmentation(follow_up.truth, flair_paths, "unet/1")
    )

    monkeypatch.setenv("GLIOFLOW_DICOMWEB_USERNAME", "planted-user")
    monkeypatch.setenv("GLIOFLOW_DICOMWEB_PASSWORD", PASSWORD)
    downloads = record_calls(DicomWebSource, "retrieve_series")
    alignments = record_calls(raw_case, "preprocess_raw_scans")
    days = iter(range(1, 20))

    def start_run(_, raw_settings, started_by):
        return InProcessRun(workspace.directory / "tasks" / f"run{next(days)}", raw_settings)

    def trigger_run():
        downloads.clear()
        alignments.clear()
        return trigger_if_due(workspace, datetime.now(UTC) + timedelta(days=next(days)))

    monkeypatch.setattr(launcher, "start_run", start_run)
    with run_orthanc(tmp_path / "pacs") as pacs:
        pacs.store_directory(export)
        set_schedule(workspace, "0 2 * * *", OVERRIDES | {"data.source": pacs.url})

        first_run = trigger_run()
        first_run.split_cohort()
        first_run.train_and_report()
        first_run.finish()
        first_split = Split.load_current(workspace.state)
        assert first_run.raw_shards == [0, 1]
        assert len(alignments) == 7
        assert len(downloads) == 7 * 5 + 1
        assert len(list(first_run.directory.glob("raw?/qc/sub-*.png"))) == 7
        report = (first_run.directory / "report.html").read_text()
        assert "registration to T1ce failed: T2" in report
        assert report.count("<img") == 1

        idle_run = trigger_run()
        idle_run.finish()
        assert (idle_run.stale_models, downloads) == ([], [])

        write_manual_segmentation(tmp_path / "label" / "seg", follow_up.truth, flair_paths)
        pacs.store_directory(tmp_path / "label")
        second_run = trigger_run()
        second_run.split_cohort()
        second_run.finish()

    second_split = Split.load_current(workspace.state)
    assert second_run.stale_models == ["slice-cnn"]
    assert len({series.study_uid for _, series, _ in downloads}) == 1
    ((new_id, *_),) = alignments
    (assignment,) = (item for item in second_split.assignments if new_id in item.cases)
    assert len(assignment.cases) == 2
    assert [(item.patient, item.subset) for item in second_split.assignments] == [
        (item.patient, item.subset) for item in first_split.assignments
    ]

    # The directory export, whose paths have the name too, gives the same cases.
    (tmp_path / "label" / "seg").rename(directory / "seg")
    (directory / f"{EXPORT_NAME}_flair.nii.gz").touch()
    raw_settings = workspace.load_raw_settings(None, OVERRIDES | {"data.source": str(export)})
    directory_run = start_run(workspace, raw_settings, "command")
    components.ingest(directory_run.settings, directory_run.create_artifact("cases"))
    directory_run.finish()
    table = CaseTable.from_file(directory_run.directory / "cases" / TABLE_FILENAME)
    assert {row.case.id for row in table.rows} >= {*second_split.train, *second_split.test, new_id}

    def is_source_file(path):
        with path.open("rb") as file:
            return path.is_relative_to(workspace.state.directory) and b"DICM" in file.read(200)

    table_path, log = workspace.state.directory / PSEUDONYM_TABLE, "".join(capfd.readouterr())
    assert_no_identifiers(
        workspace.directory, lambda path: path == table_path or is_source_file(path)
    )
    assert_no_identifiers(log)
    assert new_id in table_path.read_text()
    assert find_identifiers(table_path.read_text())
    assert "Not used (1): a scan of no complete case" in log
    assert list(workspace.directory.glob("mlartifacts/**/report.html"))
    contents = (path.read_bytes() for path in workspace.directory.rglob("*") if path.is_file())
    assert not any(PASSWORD.encode() in content for content in (log.encode(), *contents))
