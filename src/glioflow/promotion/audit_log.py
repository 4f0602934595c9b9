"""The append-only audit log of a model's champion alias, and the only code that updates the alias.

MLflow has no compare-and-swap for aliases. A run parameter, however, is write-once: the table's
primary key enforces that, and it cannot be changed or deleted. Entry N of the log is therefore
parameter N of a run, and of two writers that both read N entries, only one can append the next.

An alias update is three writes: the entry, the alias, and `N.outcome`. No entry is appended while
the last update has no outcome. If its writer died, the next writer derives it from the alias.
"""

import getpass
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import TYPE_CHECKING

from pydantic import Field

from glioflow.errors import GlioflowError, LimitError
from glioflow.registry import catalog
from glioflow.registry.catalog import AUDIT_LOG_TAG, CHAMPION_ALIAS, ModelVersion
from glioflow.storage.documents import VersionedDocument
from glioflow.tracking.client import TrackingClient, suppress_mlflow_error

if TYPE_CHECKING:
    from mlflow import MlflowClient

WRITER_TIMEOUT_SECONDS = 4.0
"""The time between writing an entry and the alias after which the writer is assumed dead."""
MAX_PARAMETER_LENGTH = 6000
_LATE_WRITE_WINDOW = timedelta(minutes=1)
_DONE, _ABANDONED = "done", "abandoned"


class Action(StrEnum):
    PROMOTED = "promoted"
    FORCED = "forced"
    ROLLED_BACK = "rolled back"
    MANUAL_UPDATE = "moved by hand"
    RETIRED = "retired"
    REPAIRED = "repaired"
    REFUSED = "refused"
    INCONCLUSIVE = "not enough evidence"
    AWAITING_APPROVAL = "awaiting approval"


_WITHDRAWING_ACTIONS = (Action.ROLLED_BACK, Action.MANUAL_UPDATE, Action.FORCED)


def _get_user() -> str:
    # A container's UID may have no passwd entry.
    with suppress(KeyError, OSError):
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


class AuditLogEntry(VersionedDocument):
    action: Action
    before: int | None
    after: int | None
    """`before` and `after` are champion versions. They are equal unless the alias changed."""
    message: str = Field(alias="sentence")
    challenger: int | None = None
    reason: str = ""
    """The reason that the user supplied."""
    comparison_hash: str | None = Field(None, alias="evidence")
    """The content hash of the gate's comparison, which is its artifact path in the log's run."""
    patient_set_hash: str | None = Field(None, alias="patients")
    """The hash of the set of patients in the comparison."""
    comparison_count: int | None = Field(None, alias="served")
    """The number of comparisons that have used any of those patients, including this one."""
    repaired_entry_id: str | None = Field(None, alias="repairs")
    user: str = Field(default_factory=_get_user, alias="who")
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    completed: bool = True
    """False if the writer stopped before it updated the alias."""

    @property
    def updates_alias(self) -> bool:
        """True if the writer of this entry must update the alias."""
        return self.before != self.after and self.action != Action.MANUAL_UPDATE

    def __str__(self) -> str:
        header = f"{self.time:%Y-%m-%d %H:%M:%S} UTC  {self.user}  {self.action}"
        if self.before != self.after:
            header += f": {self.before or 'none'} -> {self.after or 'none'}"
        if not self.completed:
            header += " (interrupted; the alias was not updated)"
        lines = [header, self.message, self.reason and f"Reason: {' '.join(self.reason.split())}"]
        return "\n    ".join(filter(None, lines))


class WriteConflictError(Exception):
    """Another writer appended first. Reread the audit log and retry."""


@dataclass(frozen=True)
class AuditLogSnapshot:
    """A read-only copy of a model's audit log."""

    entries: list[AuditLogEntry]

    @classmethod
    def read_snapshot(cls, tracking: TrackingClient, name: str) -> AuditLogSnapshot:
        """Read the log without importing MLflow. It may lack a manual or pending alias update."""
        return AuditLogSnapshot(
            _parse_entries(tracking.read_run_parameters(name, AUDIT_LOG_TAG), name)
        )

    @property
    def completed_entries(self) -> list[AuditLogEntry]:
        return [entry for entry in self.entries if entry.completed]

    @property
    def champion(self) -> int | None:
        return self.completed_entries[-1].after if self.completed_entries else None

    @property
    def withdrawn_versions(self) -> set[int]:
        """The versions displaced by a rollback, a forced promotion or a manual alias update."""
        versions: set[int] = set()
        for entry in self.completed_entries:
            if entry.before and entry.action in _WITHDRAWING_ACTIONS:
                versions.add(entry.before)
            versions.discard(entry.after)
        return versions

    @property
    def previous_champions(self) -> list[int]:
        """The earlier champions, newest first, excluding those that were rolled back."""
        stack: list[int | None] = []
        for entry in self.completed_entries:
            if entry.before != entry.after and entry.action != Action.REPAIRED:
                removed = (
                    entry.after,
                    entry.before if entry.action == Action.ROLLED_BACK else None,
                )
                stack = [entry.after, *(version for version in stack if version not in removed)]
        return [version for version in stack[1:] if version is not None]

    def format_gate_warning(self, version: ModelVersion) -> str | None:
        """Return a warning unless `version` is the champion, or was until another replaced it."""
        number = version.version
        if CHAMPION_ALIAS in version.aliases or number in self.previous_champions:
            return None
        status = "has not been through the gate"
        for entry in self.completed_entries:
            if entry.action == Action.ROLLED_BACK and entry.before == number:
                status = f"was rolled back on {entry.time:%Y-%m-%d}"
            elif entry.challenger == number and not entry.updates_alias:
                status = f"was not promoted by the gate ({entry.action}, {entry.time:%Y-%m-%d})"
        return f"Warning: {version} {status}, so its masks may be worse than a champion's."


@dataclass(frozen=True)
class AuditLog(AuditLogSnapshot):
    """A snapshot that supports appending. Read it again after each write."""

    client: MlflowClient
    name: str
    run_id: str
    parameters: dict[str, str]

    @classmethod
    def read_reconciled(
        cls, client: MlflowClient, name: str, late_entry: AuditLogEntry | None = None
    ) -> AuditLog:
        """Read the log, after resolving any pending update and any mismatch with the alias.

        `late_entry` is the caller's own entry, if it updated the alias after its timeout.
        """
        while True:
            audit_log = cls._read_unreconciled(client, name)
            # Read the alias second: an update missing from the log then causes a write conflict.
            alias_version = _get_champion_version(client, name)
            if audit_log._has_pending_update:
                audit_log._resolve_pending_update()
            elif alias_version == audit_log.champion:
                return audit_log
            else:
                with suppress(WriteConflictError):
                    audit_log.append_entry(
                        audit_log._create_reconciling_entry(alias_version, late_entry)
                    )

    def append_entry(self, entry: AuditLogEntry) -> None:
        """Append `entry` and apply it to the alias. Raise `WriteConflictError` on a lost race."""
        key = _format_entry_key(len(self.entries))
        text = entry.model_dump_json(exclude={"completed"})
        if len(text) > MAX_PARAMETER_LENGTH:
            raise LimitError("The reason exceeds MLflow's parameter size limit. Shorten it.")
        if not self.write_parameter_once(key, text):
            raise WriteConflictError
        if not entry.updates_alias:
            return
        if entry.after is None:
            self.client.delete_registered_model_alias(self.name, CHAMPION_ALIAS)
        else:
            self.client.set_registered_model_alias(self.name, CHAMPION_ALIAS, str(entry.after))
        if not self.write_parameter_once(f"{key}.outcome", _DONE):
            self.read_reconciled(self.client, self.name, late_entry=entry)
            raise WriteConflictError

    def write_parameter_once(self, key: str, value: str) -> bool:
        """Set parameter `key` if it is unset. Return False if it already has another value."""
        with suppress_mlflow_error("INVALID_PARAMETER_VALUE"):
            self.client.log_param(self.run_id, key, value, synchronous=True)
            return True
        stored_value = self.client.get_run(self.run_id).data.params.get(key)
        if stored_value is None:
            raise GlioflowError(f"MLflow rejected parameter {key} of audit log run {self.run_id}.")
        return stored_value == value

    @classmethod
    def _read_unreconciled(cls, client: MlflowClient, name: str) -> AuditLog:
        run = client.get_run(client.get_registered_model(name).tags[AUDIT_LOG_TAG])
        if run.info.lifecycle_stage != "active":
            # Deleting the run or its experiment in MLflow's UI must not disable the audit log.
            if client.get_experiment(run.info.experiment_id).lifecycle_stage != "active":
                client.restore_experiment(run.info.experiment_id)
            client.restore_run(run.info.run_id)
        return cls(
            _parse_entries(run.data.params, name), client, name, run.info.run_id, run.data.params
        )

    @property
    def _outcome_key(self) -> str:
        return f"{_format_entry_key(len(self.entries) - 1)}.outcome"

    @property
    def _has_pending_update(self) -> bool:
        return (
            any(entry.updates_alias for entry in self.entries[-1:])
            and self._outcome_key not in self.parameters
        )

    def _resolve_pending_update(self) -> None:
        """Wait for the last entry's writer to update the alias, then write the entry's outcome."""
        deadline = time.monotonic() + WRITER_TIMEOUT_SECONDS
        while not (
            is_updated := _get_champion_version(self.client, self.name) == self.entries[-1].after
        ):
            has_outcome = self._outcome_key in self.client.get_run(self.run_id).data.params
            if has_outcome or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        self.write_parameter_once(self._outcome_key, _DONE if is_updated else _ABANDONED)

    def _create_reconciling_entry(
        self, alias_version: int | None, late_entry: AuditLogEntry | None
    ) -> AuditLogEntry:
        """Return the entry that reconciles the log with `alias_version`, which differs from it."""
        repaired_ids = {entry.repaired_entry_id for entry in self.completed_entries}
        for entry in self.entries:
            may_be_late = datetime.now(UTC) - entry.time < _LATE_WRITE_WINDOW or (
                late_entry and late_entry.id == entry.id
            )
            if (
                may_be_late
                and not entry.completed
                and entry.after == alias_version
                and entry.id not in repaired_ids
            ):
                return AuditLogEntry(
                    action=Action.REPAIRED,
                    before=alias_version,
                    after=self.champion,
                    message="An abandoned alias update was applied late, and has been reverted.",
                    repaired_entry_id=entry.id,
                )
        change = "removed" if alias_version is None else f"moved to {self.name}/{alias_version}"
        return AuditLogEntry(
            action=Action.MANUAL_UPDATE,
            before=self.champion,
            after=alias_version,
            message=f"The alias was {change} outside glioflow, at some time before this entry.",
            user="unknown",
        )


def read_audit_log(tracking: TrackingClient, name: str) -> list[AuditLogEntry]:
    """Return the entries of model `name`, oldest first, reconciled with the champion alias."""
    catalog.require_model(tracking, name)
    # Fast path: reconciliation is rarely needed, and importing MLflow takes seconds.
    snapshot = AuditLogSnapshot.read_snapshot(tracking, name)
    is_complete = all(entry.completed for entry in snapshot.entries[-1:])
    if is_complete and snapshot.champion == catalog.list_champions(tracking).get(name):
        return snapshot.entries
    with tracking.open_client() as client:
        return AuditLog.read_reconciled(client, name).entries


def _parse_entries(parameters: dict[str, str], name: str) -> list[AuditLogEntry]:
    entries: list[AuditLogEntry] = []
    while (key := _format_entry_key(len(entries))) in parameters:
        entry = AuditLogEntry.from_json(parameters[key], f"Entry {key} in the audit log of {name}")
        completed = not entry.updates_alias or parameters.get(f"{key}.outcome") == _DONE
        entries.append(entry.model_copy(update={"completed": completed}))
    return entries


def _format_entry_key(index: int) -> str:
    return f"{index + 1:06}"


def _get_champion_version(client: MlflowClient, name: str) -> int | None:
    version = client.get_registered_model(name).aliases.get(CHAMPION_ALIAS)
    return None if version is None else int(version)
