import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from glioflow.cli import app
from glioflow.errors import GlioflowError, InputError
from glioflow.evaluation.aggregation import Scores
from glioflow.evaluation.model_scoring import score_cases
from glioflow.inference.bundle import ONNX_FILENAME, Bundle
from glioflow.promotion import actions as promotion
from glioflow.promotion import audit_log
from glioflow.promotion.actions import PromotionDecision
from glioflow.promotion.comparison import EvaluationCohort, compare_versions
from glioflow.promotion.gate import Comparison, apply_gate
from glioflow.promotion.settings import GateSettings
from glioflow.promotion.smoke_test import SmokeTestError
from glioflow.registry import catalog
from glioflow.registry.registration import read_model_card, register_bundle
from glioflow.steps.deploy import deploy_champions
from glioflow.steps.drift import measure_drift
from glioflow.steps.promote import promote_model as promote_step
from glioflow.steps.register import register_model as register_step
from glioflow.workspace import Workspace
from tests.promotion.fault_injection import SimulatedKill, inject_before_write, raise_kill
from tests.support.bundles import make_bundle
from tests.support.cohorts import make_cohort


@pytest.fixture(scope="module")
def cohort_setup(phantoms, tmp_path_factory):
    """Settings, and the directories of a cohort and split with six test patients, one hold-out."""
    workspace = Workspace.from_directory(tmp_path_factory.mktemp("prepared"))
    fractions = {"data.test_share": 0.5, "data.holdout_share": 0.1}
    settings = workspace.load_settings("demo", {"data.source": str(phantoms), **fractions})
    return settings, *make_cohort(settings)


@pytest.fixture(scope="module")
def evaluation_cohort(cohort_setup):
    return EvaluationCohort.load_current(cohort_setup[0].state)


@pytest.fixture
def real_cohort(evaluation_cohort):
    """The same cohort, marked as not synthetic."""
    manifest = evaluation_cohort.cohort.manifest.model_copy(update={"synthetic": False})
    return replace(evaluation_cohort, cohort=replace(evaluation_cohort.cohort, manifest=manifest))


def download_comparison(tracking, name, key):
    """Download the comparison artifact with content hash `key` from the audit log's run."""
    with tracking.open_client() as client, tempfile.TemporaryDirectory() as directory:
        run_id = client.get_registered_model(name).tags[catalog.AUDIT_LOG_TAG]
        path = client.download_artifacts(run_id, f"{key}/comparison.json", directory)
        return Comparison.from_file(Path(path))


def run_promotion(
    registry, version, evaluation_cohort, name="unet", is_manual=False, **gate_settings
):
    settings = GateSettings(**gate_settings)
    return promotion.promote_version(
        registry.tracking, name, version, evaluation_cohort, settings, is_manual=is_manual
    )


def add_corrupt_version(registry):
    bundle = make_bundle(registry.directory / "damaged")
    (bundle / ONNX_FILENAME).write_bytes(b"not a network")
    return register_bundle(bundle, registry.tracking, registry.store).version


def test_promotion_lifecycle_records_decisions_and_supports_rollback(
    any_registry, evaluation_cohort
):
    versions = [
        any_registry.add_version(0.4),
        any_registry.add_version(0.9),
        any_registry.add_version(0.7),
        add_corrupt_version(any_registry),
    ]
    decisions = [
        run_promotion(any_registry, version, evaluation_cohort)
        for version in [*versions, any_registry.add_version(1.0)]
    ]
    assert [decision.champion for decision in decisions] == [None, 2, 2, 2, 5]
    fragments = [
        "must beat the threshold",
        "for the FLAIR threshold (+",
        "collapses",
        "Smoke test failed",
        "better",
    ]
    for fragment, decision in zip(fragments, decisions, strict=True):
        assert fragment in decision.message

    entries = any_registry.read_entries()
    assert [entry.comparison_count for entry in entries] == [1, 2, 3, None, 4]
    assert "used in 4 decisions" in read_model_card(any_registry.tracking, "unet", 5)
    assert (
        download_comparison(any_registry.tracking, "unet", entries[-1].comparison_hash)
        == decisions[-1].comparison
    )
    compared_cases = {
        case for pair in decisions[-1].comparison.paired_scores.pairs for case in pair.cases
    }
    assert compared_cases == set(evaluation_cohort.split.test)

    assert any_registry.roll_back_champion().after == 2
    assert "was withdrawn" in run_promotion(any_registry, 5, evaluation_cohort).message
    assert any_registry.champion == 2
    assert run_promotion(any_registry, 5, evaluation_cohort, is_manual=True).champion_changed


def test_repeated_decision_is_not_recorded_again(registry, evaluation_cohort):
    versions = [
        registry.add_version(1.0),
        registry.add_version(1.0),
        registry.add_version(0.7),
        add_corrupt_version(registry),
    ]
    first = [run_promotion(registry, version, evaluation_cohort).action for version in versions]
    entries = registry.read_entries()
    repeated = [run_promotion(registry, version, evaluation_cohort).action for version in versions]
    assert first == ["promoted", "not enough evidence", "refused", "refused"]
    assert repeated == [None, *first[1:]]
    assert registry.read_entries() == entries


def test_automatic_promotion_respects_manual_alias_update(registry, evaluation_cohort):
    registry.add_version(0.9)
    run_promotion(registry, registry.add_version(1.0), evaluation_cohort)
    with registry.tracking.open_client() as client:
        client.set_registered_model_alias("unet", "champion", "1")
    assert run_promotion(registry, 2, evaluation_cohort).champion == 1


def test_approval_setting_requires_manual_promotion(registry, evaluation_cohort):
    registry.add_version()
    assert (
        run_promotion(registry, 1, evaluation_cohort, approval=True).action == "awaiting approval"
    )
    assert registry.champion is None
    assert (
        run_promotion(registry, 1, evaluation_cohort, approval=True, is_manual=True).champion == 1
    )
    assert [entry.comparison_count for entry in registry.read_entries()] == [1, 1]


def test_comparison_excludes_patients_used_by_either_model(registry, evaluation_cohort):
    test_entries = evaluation_cohort.cohort.select_cases(evaluation_cohort.split.test)
    registry.force_version(
        registry.add_version(
            0.7, train_patients=[test_entries[0].patient], case_keys=[test_entries[1].key]
        )
    )
    decision = run_promotion(
        registry,
        registry.add_version(validation_patients=[test_entries[2].patient]),
        evaluation_cohort,
    )
    paired_scores = decision.comparison.paired_scores
    assert {pair.patient for pair in paired_scores.pairs} == {
        entry.patient for entry in test_entries[3:]
    }
    assert (paired_scores.excluded_count, decision.action) == (3, "not enough evidence")


def test_compare_versions_scores_holdout_without_recording(registry, evaluation_cohort):
    comparison = compare_versions(
        registry.tracking,
        "unet",
        registry.add_version(),
        evaluation_cohort,
        GateSettings(),
        holdout=True,
    )
    assert (
        [pair.cases[0] for pair in comparison.paired_scores.pairs]
        == evaluation_cohort.split.holdout
        != []
    )
    assert registry.read_entries() == []


def test_real_data_permanently_retires_synthetic_champions(
    registry, evaluation_cohort, real_cohort
):
    registry.force_version(registry.add_version())
    with registry.tracking.open_client() as client:
        client.set_registered_model_alias(
            "patch-cnn", "champion", registry.add_version(model="patch-cnn")
        )
    assert (
        run_promotion(registry, registry.add_version(0.4, synthetic=False), real_cohort).action
        == "refused"
    )
    assert catalog.list_champions(registry.tracking) == {}
    assert registry.list_transitions("patch-cnn")[-1] == ("retired", 1, None)

    decision = run_promotion(registry, registry.add_version(0.9, synthetic=False), real_cohort)
    assert (decision.champion, decision.comparison.paired_scores.champion) == (3, None)
    assert run_promotion(registry, registry.add_version(), evaluation_cohort).action == "refused"
    assert run_promotion(registry, 1, evaluation_cohort, "patch-cnn").action == "refused"
    with pytest.raises(InputError, match="phantoms"):
        registry.force_version(1)
    with pytest.raises(GlioflowError, match="no earlier champion"):
        registry.roll_back_champion()
    with pytest.raises(InputError, match="current data are phantoms"):
        run_promotion(registry, 2, evaluation_cohort)
    assert catalog.list_champions(registry.tracking) == {"unet": 3}


def test_smoke_test_failure_blocks_force_and_rollback(registry):
    with pytest.raises(SmokeTestError, match="Smoke test failed"):
        registry.force_version(add_corrupt_version(registry))
    with registry.tracking.open_client() as client:
        client.set_registered_model_alias("unet", "champion", "1")
    registry.force_version(registry.add_version())
    with pytest.raises(SmokeTestError):
        registry.roll_back_champion()
    assert registry.champion == 2


def test_corrupt_champion_keeps_alias_and_is_reported(registry, evaluation_cohort):
    add_corrupt_version(registry)
    with registry.tracking.open_client() as client:
        client.set_registered_model_alias("unet", "champion", "1")
    decision = run_promotion(registry, registry.add_version(), evaluation_cohort)
    assert (decision.action, registry.champion) == ("refused", 1)
    assert "Smoke test failed for unet/1" in decision.message
    assert "models promote unet 2 --force" in decision.message


def test_run_continues_when_champion_bundle_is_missing(cohort_setup, registry, tmp_path, capsys):
    settings, cohort, split = cohort_setup
    shutil.copytree(settings.state.directory, registry.store.directory)
    settings = Workspace.from_directory(tmp_path / "workspace").load_settings("demo")
    registry.force_version(registry.add_version())
    shutil.rmtree(registry.store.directory / "bundles")
    shutil.rmtree(tmp_path / "workspace" / "mlartifacts")
    assert measure_drift(settings, cohort) is None
    assert "Drift from unet/1 is not measured" in capsys.readouterr().err

    decision = run_promotion(
        registry, registry.add_version(), EvaluationCohort.load_current(settings.state)
    )
    assert (decision.action, registry.champion) == ("refused", 1)
    assert "The bundle of unet/1 cannot be fetched" in decision.message
    assert "models promote unet 2 --force" in decision.message
    decision.write_file(tmp_path / "decision.json")
    assert deploy_champions(settings, [tmp_path], cohort, split, tmp_path).verifications == []
    assert "The champion unet/1 is not verified" in capsys.readouterr().err


def test_site_name_is_escaped_in_decision_and_card(registry, evaluation_cohort):
    site = "<img src=x>\n# [a](b)\x1b[2J"
    cases = [case.model_copy(update={"site": site}) for case in evaluation_cohort.cohort.cases]
    manifest = evaluation_cohort.cohort.manifest.model_copy(update={"cases": cases})
    cohort = replace(evaluation_cohort, cohort=replace(evaluation_cohort.cohort, manifest=manifest))
    paired_scores = compare_versions(
        registry.tracking, "unet", registry.add_version(), cohort, GateSettings()
    ).paired_scores
    # Only the site is vetoed: other patients offset its loss in the region.
    pairs = [pair.model_copy(update={"challenger": {"wt": 0.7}}) for pair in paired_scores.pairs]
    pairs += [pairs[0].model_copy(update={"site": None, "champion": {"wt": 0.0}})] * 6
    message = apply_gate(paired_scores.model_copy(update={"pairs": pairs}), GateSettings()).message
    assert r"at site <img src=x>\u000a# [a](b)\u001b[2J" in message
    entry = audit_log.AuditLogEntry(
        action="refused", before=None, after=None, challenger=1, message=site, comparison_hash="0"
    )
    card = promotion.update_gate_section("", audit_log.AuditLogSnapshot([entry]), 1)
    assert card.endswith(r"refused. &lt;img src=x&gt;\\u000a# \[a\](b)\\u001b\[2J" + "\n")


def test_write_conflict_compares_challenger_with_new_champion(
    registry, evaluation_cohort, monkeypatch
):
    registry.force_version(registry.add_version(0.7))
    good, best = registry.add_version(0.9), registry.add_version(1.0)
    inject_before_write(monkeypatch, 0, lambda: run_promotion(registry, best, evaluation_cohort))
    decision = run_promotion(registry, good, evaluation_cohort)
    assert (decision.action, decision.before, registry.champion) == ("refused", best, best)


@pytest.mark.parametrize("write_index", range(6))
def test_promotion_killed_before_any_write_completes_on_retry(
    registry, evaluation_cohort, monkeypatch, write_index
):
    monkeypatch.setattr(audit_log, "WRITER_TIMEOUT_SECONDS", 0.0)
    registry.force_version(registry.add_version(0.7))
    registry.add_version(1.0)
    inject_before_write(monkeypatch, write_index, raise_kill)
    with pytest.raises(SimulatedKill):
        run_promotion(registry, 2, evaluation_cohort)
    assert run_promotion(registry, 2, evaluation_cohort).champion == registry.champion == 2
    assert registry.list_transitions() == [("forced", None, 1), ("promoted", 1, 2)]
    assert (
        download_comparison(
            registry.tracking, "unet", registry.read_entries()[-1].comparison_hash
        ).low
        > 0
    )
    assert ": promoted. On 6" in read_model_card(registry.tracking, "unet", 2)


def test_register_and_promote_steps_are_idempotent(
    cohort_setup, evaluation_cohort, tracking, tmp_path
):
    settings, cohort, split = cohort_setup
    settings = settings.model_copy(update={"tracking_uri": tracking.uri})
    bundle = Bundle.from_directory(make_bundle(tmp_path / "bundle"))
    test_entries = evaluation_cohort.cohort.select_cases(evaluation_cohort.split.test)
    scores = Scores.from_cases(
        score_cases(bundle, evaluation_cohort.cohort, test_entries, settings.state), "unet", True
    )
    scores.write_file(tmp_path / "scores.json")
    for output_directory, is_new in ((tmp_path / "first", True), (tmp_path / "again", False)):
        assert (
            register_step(settings, bundle.path, tmp_path, output_directory / "version").is_new
            == is_new
        )
        promote_step(settings, output_directory / "version", cohort, split, output_directory)
        decision = PromotionDecision.from_file(output_directory / "decision.json")
        assert (decision.champion, decision.champion_changed) == (1, is_new)
        assert (output_directory / "comparison.png").exists() == is_new
    assert f"| WT | {scores.mean.dice['wt']:.3f} |" in read_model_card(tracking, "unet", 1)


def test_models_commands_promote_compare_rollback_and_export(cohort_setup, registry, tmp_path):
    shutil.copytree(cohort_setup[0].state.directory, registry.store.directory)

    def run_models_command(*arguments, exit_code=0):
        arguments = ["models", *map(str, arguments), "--workspace", str(tmp_path / "workspace")]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    assert run_models_command("list", "--json") == []
    registry.add_version(1.0)
    registry.add_version(0.7)
    assert run_models_command("promote", "unet", 1).startswith("Promoted. On 6 synthetic patients")
    result = run_models_command("compare", "unet", "--json", "--plot", tmp_path / "plot.png")
    assert (result["verdict"], (tmp_path / "plot.png").exists()) == ("refused", True)
    assert run_models_command("compare", "unet/2").count("Phantom_") == 6
    assert run_models_command("promote", "unet/2", exit_code=1).startswith("Refused.")
    assert (
        run_models_command("promote", "unet", "--force", "--reason", "a test", "--json")["champion"]
        == 2
    )
    assert "unet/1 is the champion again" in run_models_command("rollback", "unet")
    rows = [
        (row["name"], row["version"], row["aliases"])
        for row in run_models_command("list", "--json")
    ]
    assert rows == [("unet", 1, ["champion"]), ("unet", 2, [])]
    assert "synthetic" in run_models_command("list")
    actions = [entry["action"] for entry in run_models_command("history", "unet", "--json")]
    assert actions == ["promoted", "refused", "forced", "rolled back"]
    assert "Reason: a test" in run_models_command("history", "unet")
    assert "unet/1" in run_models_command("export", "unet", "-o", tmp_path / "out")
