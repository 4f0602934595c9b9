import shutil
from types import SimpleNamespace

from glioflow.config.schema import Settings
from glioflow.data.validation.case_table import TABLE_FILENAME, CaseTable
from glioflow.data.versioning.snapshot import snapshot_dataset
from glioflow.orchestration.pipeline import components
from glioflow.orchestration.pipeline.lifecycle import plan_run
from glioflow.orchestration.pipeline.parameters import encode_json
from glioflow.storage.keys import CASE_ANALYSES
from tests.support.cohorts import write_patients


def test_ingest_uses_plan_listing_after_source_changes(tmp_path, tracking_uri):
    source = write_patients(tmp_path / "data", range(2))
    raw_settings = {
        "data.source": str(source),
        "state_uri": str(tmp_path / "state"),
        "tracking_uri": tracking_uri,
        "preset": "demo",
    }
    settings = Settings.from_dict(raw_settings)
    expected = snapshot_dataset(settings.data, settings.state)
    summary = SimpleNamespace(path=tmp_path / "summary.md")
    task_settings = plan_run(encode_json(raw_settings), {}, False, "run", summary)[1]

    shutil.rmtree(source / "P000")
    write_patients(source, [2, 3])
    components.ingest_shard(task_settings, 0)
    assert len(settings.state.list_names(CASE_ANALYSES)) == 2
    components.ingest(task_settings, SimpleNamespace(path=tmp_path / "cases"))

    table = CaseTable.from_file(tmp_path / "cases" / TABLE_FILENAME)
    assert table.version == expected.hash
    assert [row.case for row in table.rows] == expected.cases
    assert table.rows[0].case.origins["P000/t1.nii.gz"].startswith(str(source))
