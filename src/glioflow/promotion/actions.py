"""Operations that change the champion: gated promotion, forced promotion and rollback."""

from collections.abc import Callable
from contextlib import suppress

from pydantic import Field

from glioflow.errors import GlioflowError, InputError, LimitError
from glioflow.promotion.audit_log import (
    Action,
    AuditLog,
    AuditLogEntry,
    AuditLogSnapshot,
    WriteConflictError,
)
from glioflow.promotion.comparison import EvaluationCohort, compare_versions
from glioflow.promotion.comparison_store import count_overlapping_comparisons, store_comparison
from glioflow.promotion.gate import Comparison
from glioflow.promotion.settings import GateSettings
from glioflow.promotion.smoke_test import SmokeTestError, run_smoke_test
from glioflow.registry import catalog
from glioflow.registry.catalog import CHAMPION_ALIAS, ModelVersion
from glioflow.registry.fallback import replace_fallback
from glioflow.registry.model_card import MAX_CARD_BODY_LENGTH, escape_markdown
from glioflow.registry.resolution import BundleUnavailableError
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import VersionedDocument, compute_content_hash
from glioflow.tracking.client import TrackingClient

DECISION_FILENAME = "decision.json"
MAX_REASON_LENGTH = 1000
_GATE_HEADING, _MAX_GATE_SECTION_LENGTH = "\n## Gate\n\n", 1400
_SYNTHETIC_MODEL_MESSAGE = "{} was trained on phantoms, but this registry now uses real patients"


class PromotionDecision(VersionedDocument):
    """The result of an attempt to promote version `challenger`."""

    name: str
    challenger: int
    before: int | None
    champion: int | None
    action: Action | None
    """None if the challenger was already the champion."""
    message: str = Field(alias="sentence")
    comparison: Comparison | None = None

    @property
    def champion_changed(self) -> bool:
        return self.before != self.champion

    def __str__(self) -> str:
        return f"{self.action.capitalize()}. {self.message}" if self.action else self.message


def promote_version(
    tracking: TrackingClient,
    name: str,
    version: int,
    evaluation_cohort: EvaluationCohort,
    settings: GateSettings,
    *,
    is_manual: bool = False,
    reason: str = "",
) -> PromotionDecision:
    """Apply the gate to `version`, record the decision, and update the alias if it passes.

    `is_manual` marks a user's request: it counts as approval and can restore a withdrawn version.
    """
    challenger = catalog.get_version(tracking, name, version)
    reason = _validate_reason(reason)
    command = f"glioflow models promote {name} {version}"
    has_real_data = not evaluation_cohort.cohort.synthetic or _has_real_models(tracking)
    if has_real_data:
        retire_synthetic_champions(tracking, evaluation_cohort.cohort.state)

    def evaluate_challenger(audit_log: AuditLog) -> tuple[Action, str, Comparison | None]:
        if has_real_data and challenger.synthetic:
            return Action.REFUSED, f"{_SYNTHETIC_MODEL_MESSAGE.format(challenger)}.", None
        if version in audit_log.withdrawn_versions and not is_manual:
            return Action.REFUSED, f"{challenger} was withdrawn; `{command}` restores it.", None
        if error := _find_smoke_test_error(tracking, name, version, evaluation_cohort):
            return Action.REFUSED, str(error), None
        try:
            comparison = compare_versions(
                tracking, name, version, evaluation_cohort, settings, against=audit_log.champion
            )
        except GlioflowError:
            # A champion that fails here keeps the alias: other hosts may still serve it.
            if audit_log.champion and (
                error := _find_smoke_test_error(
                    tracking, name, audit_log.champion, evaluation_cohort
                )
            ):
                hint = f"To replace the champion, run `{command} --force --reason TEXT`."
                return Action.REFUSED, f"{error} {hint}", None
            raise
        if comparison.paired_scores.champion != audit_log.champion:
            raise WriteConflictError
        if comparison.verdict == Action.PROMOTED and settings.approval and not is_manual:
            hint = f"Approve it with `{command}`."
            return Action.AWAITING_APPROVAL, f"{comparison.message} {hint}", comparison
        return comparison.verdict, comparison.message, comparison

    return _commit_decision(tracking, challenger, evaluate_challenger, reason)


def force_promotion(
    tracking: TrackingClient, name: str, version: int, reason: str, store: ArtifactStore
) -> PromotionDecision:
    """Make `version` the champion without the gate. It must still pass the smoke test."""
    challenger = catalog.get_version(tracking, name, version)
    if not (reason := _validate_reason(reason)):
        raise InputError("A forced promotion needs a reason for the audit log. Pass --reason.")
    if challenger.synthetic and _has_real_models(tracking):
        raise InputError(
            f"{_SYNTHETIC_MODEL_MESSAGE.format(challenger)}. Use another workspace for phantoms."
        )
    run_smoke_test(challenger, tracking, store)
    message = f"{challenger} was made the champion without the gate."
    with replace_fallback(tracking, store, name, challenger):
        return _commit_decision(
            tracking, challenger, lambda _: (Action.FORCED, message, None), reason
        )


def roll_back_champion(
    tracking: TrackingClient,
    name: str,
    reason: str,
    store: ArtifactStore,
    *,
    failed_version: int | None = None,
) -> AuditLogEntry:
    """Restore the previous champion.

    If `failed_version` is given, roll back only that version, even if no champion remains.
    """
    reason = _validate_reason(reason)
    # Read outside the retry loop, so that two concurrent rollbacks revert one version, not two.
    current_version = failed_version or catalog.get_version(tracking, name).version

    def append_rollback(audit_log: AuditLog) -> AuditLogEntry:
        if audit_log.champion != current_version:
            raise GlioflowError(
                f"{name}/{current_version} is no longer the champion, so nothing was rolled back. "
                f"See `glioflow models history {name}`."
            )
        has_real_data = _has_real_models(tracking)
        eligible = {
            version.version: version
            for version in catalog.list_versions(tracking, name)
            if version.digest and not (has_real_data and version.synthetic)
        }
        target = next(
            (eligible[number] for number in audit_log.previous_champions if number in eligible),
            None,
        )
        if target:
            run_smoke_test(target, tracking, store)
        elif failed_version is None:
            raise GlioflowError(
                f"{name} has no earlier champion to restore. To select a version, run "
                f"`glioflow models promote {name} VERSION --force --reason TEXT`."
            )
        result = f"{target} is the champion again" if target else f"{name} has no champion"
        entry = AuditLogEntry(
            action=Action.ROLLED_BACK,
            before=current_version,
            after=target.version if target else None,
            message=f"{name}/{current_version} was rolled back; {result}.",
            reason=reason,
        )
        with replace_fallback(tracking, store, name, target):
            audit_log.append_entry(entry)
        return entry

    return _retry_on_conflict(tracking, name, append_rollback)


def retire_synthetic_champions(tracking: TrackingClient, store: ArtifactStore) -> None:
    """Remove the alias from every champion that was trained on phantoms."""

    def append_retirement(audit_log: AuditLog) -> None:
        if audit_log.champion is None:
            return
        champion = catalog.get_version(tracking, audit_log.name, audit_log.champion)
        if champion.synthetic:
            message = f"{_SYNTHETIC_MODEL_MESSAGE.format(champion)}."
            audit_log.append_entry(
                AuditLogEntry(
                    action=Action.RETIRED, before=champion.version, after=None, message=message
                )
            )

    for version in catalog.list_versions(tracking):
        if version.synthetic and CHAMPION_ALIAS in version.aliases:
            with replace_fallback(tracking, store, version.name, None):
                _retry_on_conflict(tracking, version.name, append_retirement)


def _find_smoke_test_error(
    tracking: TrackingClient, name: str, version: int, evaluation_cohort: EvaluationCohort
) -> GlioflowError | None:
    try:
        run_smoke_test(
            catalog.get_version(tracking, name, version),
            tracking,
            evaluation_cohort.cohort.state,
            evaluation_cohort,
        )
    except (SmokeTestError, BundleUnavailableError) as error:
        return error
    return None


def _commit_decision(
    tracking: TrackingClient,
    challenger: ModelVersion,
    evaluate_challenger: Callable[[AuditLog], tuple[Action, str, Comparison | None]],
    reason: str,
) -> PromotionDecision:
    def append_decision(audit_log: AuditLog) -> PromotionDecision:
        action, comparison, after = None, None, audit_log.champion
        message = f"{challenger} is the champion already."
        if audit_log.champion != challenger.version:
            action, message, comparison = evaluate_challenger(audit_log)
            if action in (Action.PROMOTED, Action.FORCED):
                after = challenger.version
            entry = AuditLogEntry(
                action=action,
                before=audit_log.champion,
                after=after,
                challenger=challenger.version,
                message=message,
                reason=reason,
                comparison_hash=compute_content_hash(comparison) if comparison else None,
            )
            _append_unless_duplicate(audit_log, entry, comparison)
        return PromotionDecision(
            name=challenger.name,
            challenger=challenger.version,
            before=audit_log.champion,
            champion=after,
            action=action,
            message=message,
            comparison=comparison,
        )

    decision = _retry_on_conflict(tracking, challenger.name, append_decision)
    _retry_on_conflict(
        tracking, challenger.name, lambda audit_log: _update_card(audit_log, challenger.version)
    )
    return decision


def _append_unless_duplicate(
    audit_log: AuditLog, entry: AuditLogEntry, comparison: Comparison | None
) -> None:
    """Append `entry` to the log, unless it duplicates an entry and leaves the alias unchanged."""
    identifying_fields = {"action", "before", "challenger", "message", "comparison_hash"}
    previous_entries = (
        previous.model_dump(include=identifying_fields) for previous in audit_log.entries
    )
    if not entry.updates_alias and entry.model_dump(include=identifying_fields) in previous_entries:
        return
    if comparison:
        entry = entry.model_copy(
            update={
                "comparison_count": count_overlapping_comparisons(audit_log, comparison),
                "patient_set_hash": store_comparison(audit_log, comparison),
            }
        )
    audit_log.append_entry(entry)


def _update_card(audit_log: AuditLog, version: int) -> None:
    """Derive the card's gate section from the log, so that a retry repairs an interrupted write."""
    card = audit_log.client.get_model_version(audit_log.name, str(version)).description or ""
    if (updated_card := update_gate_section(card, audit_log, version)) != card:
        audit_log.client.update_model_version(audit_log.name, str(version), updated_card)


def update_gate_section(card: str, audit_log: AuditLogSnapshot, version: int) -> str:
    """Return `card` with its gate section replaced by the latest decision on `version`, if any."""
    decisions = [
        entry
        for entry in audit_log.completed_entries
        if entry.challenger == version and (entry.comparison_hash or entry.updates_alias)
    ]
    if not decisions:
        return card
    entry = decisions[-1]
    section = f"{entry.time:%Y-%m-%d}: {entry.action}. {escape_markdown(entry.message)}"
    if entry.comparison_count:
        section += (
            f" These patients have been used in {entry.comparison_count} "
            f"decision{'s' * (entry.comparison_count > 1)} on this model, including this one. "
            "Each reuse raises the probability that a challenger passes by chance."
        )
    body = card.partition(_GATE_HEADING)[0][: MAX_CARD_BODY_LENGTH + 1]
    return f"{body}{_GATE_HEADING}{section[:_MAX_GATE_SECTION_LENGTH]}\n"


def _retry_on_conflict[T](
    tracking: TrackingClient, name: str, operation: Callable[[AuditLog], T]
) -> T:
    """Call `operation` on the reconciled audit log, and retry on `WriteConflictError`."""
    with tracking.open_client() as client:
        while True:
            with suppress(WriteConflictError):
                return operation(AuditLog.read_reconciled(client, name))


def _has_real_models(tracking: TrackingClient) -> bool:
    return any(
        version.digest and not version.synthetic for version in catalog.list_versions(tracking)
    )


def _validate_reason(reason: str) -> str:
    if len(reason) > MAX_REASON_LENGTH:
        raise LimitError(f"The reason exceeds {MAX_REASON_LENGTH:,} characters. Shorten it.")
    return reason.strip().encode(errors="replace").decode()
