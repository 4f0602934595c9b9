import pytest

from glioflow.data.splitting.cohort import Cohort
from glioflow.data.splitting.split import Split
from glioflow.errors import InputError
from glioflow.evaluation import model_scoring
from glioflow.promotion.comparison import EvaluationCohort, compare_versions
from glioflow.promotion.settings import GateSettings
from tests.support.cohorts import make_cohort, make_settings, write_patients


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """The state after a run on each of two sites, and the first site's split."""
    directory, splits = tmp_path_factory.mktemp("sites"), []
    for name, indices in (("old", range(6)), ("new", range(20, 26))):
        settings = make_settings(
            directory, write_patients(directory / name, indices), test_share=0.4
        )
        make_cohort(settings)
        splits.append(Split.load_current(settings.state))
    return settings.state, splits[0]


def compare_with_champion(registry, state, champion_data_version):
    current = EvaluationCohort.load_current(state)
    registry.force_version(registry.add_version(0.7, data_version=champion_data_version))
    version = registry.add_version(1.0, data_version=current.cohort.version, parent="unet/1")
    settings = GateSettings(min_patients=2, confidence=0.6)
    return compare_versions(registry.tracking, "unet", version, current, settings)


@pytest.mark.parametrize("forgets_old_site", [False, True])
def test_fine_tuned_model_is_scored_on_champion_test_patients(
    registry, sites, monkeypatch, forgets_old_site
):
    state, old_split = sites
    score_cases = model_scoring.score_cases

    def score_with_forgetting(bundle, cohort, entries, state):
        scores = score_cases(bundle, cohort, entries, state)
        if bundle.manifest.lineage.parent and cohort.version == old_split.version:
            return [s.model_copy(update={"dice": dict.fromkeys(s.dice, 0.1)}) for s in scores]
        return scores

    if forgets_old_site:
        monkeypatch.setattr(model_scoring, "score_cases", score_with_forgetting)
    comparison = compare_with_champion(registry, state, old_split.version)
    assert comparison.low > 0
    assert comparison.verdict == ("refused" if forgets_old_site else "promoted")
    assert [pair.patient for pair in comparison.paired_scores.earlier_pairs] == old_split.test
    assert "on 2 earlier test patients" in comparison.message


def test_earlier_case_that_no_longer_loads_is_skipped(registry, sites, monkeypatch, capsys):
    state, old_split = sites
    rejected_id, load_case = old_split.test[0], Cohort.load_case

    def load_or_reject(cohort, entry):
        if entry.id == rejected_id:
            raise InputError("The mask is empty.")
        return load_case(cohort, entry)

    monkeypatch.setattr(Cohort, "load_case", load_or_reject)
    state.delete_artifact("scores")
    comparison = compare_with_champion(registry, state, old_split.version)
    assert [pair.patient for pair in comparison.paired_scores.earlier_pairs] == old_split.test[1:]
    assert f"{rejected_id} is not scored. The mask is empty." in capsys.readouterr().err


def test_fine_tuned_model_is_not_promoted_without_champion_data(registry, sites):
    comparison = compare_with_champion(registry, sites[0], "f" * 32)
    assert comparison.verdict == "not enough evidence"
    assert "Fetch data version ffffffffffff" in comparison.message
