import gzip
import shutil

import pytest

from glioflow.data.splitting.cohort import Cohort
from glioflow.errors import InputError
from glioflow.inference.bundle import Bundle
from glioflow.inference.segmenter import Segmenter
from glioflow.promotion.actions import promote_version
from glioflow.promotion.comparison import EvaluationCohort
from glioflow.promotion.export import export_version
from glioflow.promotion.settings import GateSettings
from glioflow.registry.registration import register_bundle
from glioflow.steps.augment import create_sample_set
from glioflow.steps.evaluate import evaluate_model
from tests.support.cohorts import make_cohort, make_settings, write_patient, write_patients


@pytest.fixture
def cohort(registry, tmp_path):
    settings = make_settings(tmp_path, write_patients(tmp_path / "data", range(6)))
    return Cohort.from_directory(make_cohort(settings)[0], settings.state)


def export_bundle(registry, reference):
    directory = registry.directory / f"exported-{reference.replace('/', '-')}"
    export_version(reference, directory, registry.tracking, registry.store)
    return directory


def test_export_has_no_patient_ids_and_still_detects_leaks(
    registry, cohort, empty_registry, tmp_path
):
    first, second = cohort.cases[:2]
    registry.add_version(
        train_patients=[first.patient],
        validation_patients=[second.patient],
        case_keys=[first.key, second.key],
    )
    exported = export_bundle(registry, "unet/1")
    assert not any(b"P00" in path.read_bytes() for path in exported.iterdir())
    lineage = Bundle.from_directory(exported).manifest.lineage
    assert (len(lineage.train_patients), len(lineage.validation_patients)) == (1, 1)
    assert cohort.find_seen_cases(lineage, cohort.cases) == [first, second]

    # Another workspace has the first patient as a test case, renamed and in other files.
    other = tmp_path / "other"
    for path in list(write_patient(other / "test", 0, "renamed").iterdir()):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    source = write_patients(other / "data", range(20, 26))
    settings = make_settings(other, source, test=other / "test")
    inputs = make_cohort(settings)
    with pytest.raises(InputError, match="trained or calibrated on 1 of the test cases"):
        evaluate_model(settings, exported, other, *inputs, other / "evaluation")
    shutil.copy(empty_registry, settings.tracking.sqlite_path)
    register_bundle(exported, settings.tracking, settings.state)
    settings = settings.model_copy(update={"init": "unet/1"})
    with pytest.raises(InputError, match="unet/1 was trained or calibrated on 1 of the test"):
        create_sample_set(settings, "unet", *inputs, other / "samples")


def test_version_that_is_not_a_champion_warns_when_loaded(registry, cohort, capsys):
    for _ in range(3):
        registry.force_version(registry.add_version())
    registry.roll_back_champion()
    refused_version = registry.add_version(0.3)
    registry.add_version()
    current = EvaluationCohort.load_current(cohort.state)
    promote_version(registry.tracking, "unet", refused_version, current, GateSettings())
    for reference, warning in {
        "unet/1": None,
        "unet/2": None,
        "unet/3": "unet/3 was rolled back",
        "unet/4": "unet/4 was not promoted by the gate (refused",
        "unet/5": "unet/5 has not been through the gate",
    }.items():
        for model in (export_bundle(registry, reference), reference):
            capsys.readouterr()
            Segmenter.load(model, registry.tracking.sqlite_path.parent)
            stderr = capsys.readouterr().err
            assert warning in stderr if warning else not stderr
