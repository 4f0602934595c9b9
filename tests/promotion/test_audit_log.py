import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from glioflow.errors import GlioflowError, InputError, LimitError
from glioflow.promotion import audit_log
from glioflow.promotion.audit_log import read_audit_log
from glioflow.registry.catalog import AUDIT_LOG_TAG
from tests.promotion.fault_injection import SimulatedKill, inject_before_write, raise_kill


@pytest.fixture(autouse=True)
def _zero_writer_timeout(monkeypatch):
    monkeypatch.setattr(audit_log, "WRITER_TIMEOUT_SECONDS", 0.0)


def start_writer(registry, kill_index, *versions):
    arguments = map(str, [registry.tracking.uri, registry.store.uri, kill_index, *versions])
    return subprocess.Popen(
        [sys.executable, "-m", "tests.promotion.fault_injection", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[2],
    )


def assert_consistent_log(registry):
    """Assert that the transitions chain, none is manual, and the last matches the alias."""
    transitions = registry.list_transitions()
    assert "moved by hand" not in [action for action, _, _ in transitions]
    for (_, _, previous_after), (action, before, after) in pairwise(transitions):
        assert previous_after == (after if action == "repaired" else before)
    assert transitions[-1][2] == registry.champion


def test_read_snapshot_matches_mlflow_client(any_registry):
    any_registry.add_version(model="patch-cnn")
    assert (
        audit_log.AuditLogSnapshot.read_snapshot(any_registry.tracking, "patch-cnn").entries == []
    )
    for _ in range(2):
        any_registry.force_version(any_registry.add_version())
    snapshot = audit_log.AuditLogSnapshot.read_snapshot(any_registry.tracking, "unet")
    assert (snapshot.entries, snapshot.champion, snapshot.previous_champions) == (
        any_registry.read_entries(),
        2,
        [1],
    )


def test_rollback_restores_previous_champions_in_order(registry):
    for _ in range(4):
        registry.add_version()
    for version in (1, 2, 3):
        registry.force_version(version)
    assert registry.roll_back_champion().after == 2
    registry.force_version(4)
    assert [registry.roll_back_champion().after, registry.roll_back_champion().after] == [2, 1]
    with pytest.raises(GlioflowError, match="no earlier champion"):
        registry.roll_back_champion()
    assert registry.champion == 1
    assert_consistent_log(registry)


def test_rollback_of_failed_version_requires_it_to_be_champion(registry):
    registry.force_version(registry.add_version())
    with pytest.raises(GlioflowError, match="no longer the champion"):
        registry.roll_back_champion(failed_version=2)
    assert registry.roll_back_champion(failed_version=1).after is None
    assert registry.champion is None


def test_manual_alias_update_is_recorded_once(any_registry):
    for _ in range(3):
        any_registry.add_version()
    any_registry.force_version(1)
    any_registry.force_version(2)
    with any_registry.tracking.open_client() as client:
        client.set_registered_model_alias("unet", "champion", "3")
        client.delete_run(client.get_registered_model("unet").tags[AUDIT_LOG_TAG])
        read_audit_log(any_registry.tracking, "unet")
        read_audit_log(any_registry.tracking, "unet")
        assert any_registry.list_transitions()[2:] == [("moved by hand", 2, 3)]
        client.delete_model_version("unet", "2")
        assert any_registry.roll_back_champion().after == 1
        client.delete_model_version("unet", "1")
    assert any_registry.list_transitions()[-1] == ("moved by hand", 1, None)


def test_read_audit_log_does_not_import_mlflow_when_reconciled(any_registry):
    any_registry.force_version(any_registry.add_version())
    script = (
        "import sys; from glioflow.promotion.audit_log import TrackingClient, read_audit_log;"
        "entries = read_audit_log(TrackingClient(sys.argv[1]), 'unet');"
        "print(len(entries), 'mlflow' in sys.modules)"
    )
    command = [sys.executable, "-c", script, any_registry.tracking.uri]
    assert subprocess.check_output(command, text=True).split() == ["1", "False"]


def test_force_promotion_requires_reason_within_limit_and_stores_it_verbatim(any_registry):
    any_registry.add_version()
    with pytest.raises(InputError, match="needs a reason"):
        any_registry.force_version(1, reason=" ")
    for long_reason in ("x" * 1001, "\x01" * 1000):
        with pytest.raises(LimitError):
            any_registry.force_version(1, reason=long_reason)
    assert any_registry.champion is None
    reason = "<b>'; DROP TABLE runs; -- %s\n\"é\x00" + "脑" * 900
    any_registry.force_version(1, reason=reason)
    assert [entry.reason for entry in any_registry.read_entries()] == [reason]


@pytest.mark.parametrize(("write_index", "champion"), [(0, 1), (1, 1), (2, 2), (3, 2)])
def test_kill_before_any_write_leaves_consistent_log(
    any_registry, monkeypatch, write_index, champion
):
    for _ in range(3):
        any_registry.add_version()
    any_registry.force_version(1)
    inject_before_write(monkeypatch, write_index, raise_kill)
    with pytest.raises(SimulatedKill):
        any_registry.force_version(2)
    assert any_registry.champion == champion
    assert_consistent_log(any_registry)
    assert any_registry.force_version(3).before == champion
    assert any_registry.roll_back_champion().after == champion
    assert_consistent_log(any_registry)


@pytest.mark.parametrize(("write_index", "champion"), [(1, 1), (2, 2)])
def test_sigkill_before_or_after_alias_update_leaves_consistent_log(
    registry, write_index, champion
):
    registry.force_version(registry.add_version())
    with start_writer(registry, write_index, registry.add_version()) as process:
        assert process.wait() == -signal.SIGKILL
    assert registry.champion == champion
    assert [entry.completed for entry in registry.read_entries()] == [True, champion == 2]
    assert_consistent_log(registry)


@pytest.mark.parametrize("write_index", range(4))
def test_concurrent_promotion_before_any_write_is_serialized(
    any_registry, monkeypatch, write_index
):
    for _ in range(3):
        any_registry.add_version()
    any_registry.force_version(1)
    inject_before_write(monkeypatch, write_index, lambda: any_registry.force_version(3))
    any_registry.force_version(2)
    forced = [after for action, _, after in any_registry.list_transitions() if action == "forced"]
    assert forced == ([1, 3, 2] if write_index < 2 else [1, 2, 3])
    assert_consistent_log(any_registry)


def test_late_alias_update_by_timed_out_writer_is_reverted(registry, monkeypatch):
    for _ in range(3):
        registry.add_version()
    registry.force_version(1)

    def promote_concurrently():
        registry.force_version(3)
        inject_before_write(monkeypatch, 0, raise_kill)

    inject_before_write(monkeypatch, 1, promote_concurrently)
    with pytest.raises(SimulatedKill):
        registry.force_version(2)
    assert registry.champion == 2
    assert registry.list_transitions()[1:] == [("forced", 1, 3), ("repaired", 2, 3)]
    assert registry.champion == 3


def test_concurrent_rollbacks_revert_one_version(registry, monkeypatch):
    for _ in range(3):
        registry.force_version(registry.add_version())
    inject_before_write(monkeypatch, 0, registry.roll_back_champion)
    with pytest.raises(GlioflowError, match="no longer the champion"):
        registry.roll_back_champion()
    assert registry.champion == 2


def test_concurrent_processes_record_every_promotion(any_registry):
    for _ in range(4):
        any_registry.add_version()
    with (
        start_writer(any_registry, -1, *[1, 2] * 3) as first,
        start_writer(any_registry, -1, *[3, 4] * 3) as second,
    ):
        assert [first.stdout.readline(), second.stdout.readline()] == ["ready\n"] * 2
        for process in (first, second):
            print(file=process.stdin, flush=True)
        assert (first.stdout.read() + second.stdout.read()).split() == ["True"] * 12
    assert [action for action, _, _ in any_registry.list_transitions()].count("forced") == 12
    assert_consistent_log(any_registry)
