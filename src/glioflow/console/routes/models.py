"""The registry: versions, comparisons, promotion and rollback."""

from dataclasses import dataclass
from functools import partial

from fastapi import APIRouter, HTTPException, Request, Response

from glioflow.console.context import ConsoleContext, CurrentContext
from glioflow.console.rendering import (
    Page,
    PostedForm,
    get_form_field,
    redirect_to,
    render_page,
    render_waiting_page,
)
from glioflow.errors import GlioflowError, InputError
from glioflow.promotion import actions
from glioflow.promotion.audit_log import Action, AuditLogSnapshot
from glioflow.promotion.comparison import EvaluationCohort, compare_versions
from glioflow.registry import catalog
from glioflow.registry.catalog import CHAMPION_ALIAS, ModelVersion
from glioflow.storage.documents import compute_content_hash

router = APIRouter(prefix="/models")


@dataclass(frozen=True)
class ModelStatus:
    """A model's versions, newest first, and its history."""

    name: str
    versions: list[ModelVersion]
    audit_log: AuditLogSnapshot

    @classmethod
    def from_registry(cls, context: ConsoleContext, name: str) -> ModelStatus:
        tracking = context.workspace.tracking
        catalog.require_model(tracking, name)
        return cls(
            name,
            catalog.list_versions(tracking, name)[::-1],
            AuditLogSnapshot.read_snapshot(tracking, name),
        )

    @classmethod
    def list_statuses(cls, context: ConsoleContext) -> list[ModelStatus]:
        return [
            cls.from_registry(context, name)
            for name in dict.fromkeys(version.name for version in context.list_versions())
        ]

    @property
    def champion(self) -> ModelVersion | None:
        return next(
            (version for version in self.versions if CHAMPION_ALIAS in version.aliases), None
        )

    @property
    def pending_versions(self) -> list[ModelVersion]:
        return [
            version
            for version in self.versions
            if self.get_status(version) == Action.AWAITING_APPROVAL
        ]

    def get_status(self, version: ModelVersion) -> str:
        """Return the most recent action on `version`."""
        if CHAMPION_ALIAS in version.aliases:
            return CHAMPION_ALIAS
        for entry in reversed(self.audit_log.completed_entries):
            if version.version == entry.before != entry.after:
                was_withdrawn = entry.action in (Action.ROLLED_BACK, Action.RETIRED)
                return entry.action if was_withdrawn else "former champion"
            if version.version == entry.challenger:
                return entry.action
        return "undecided"


@router.get("")
def list_models(request: Request, context: CurrentContext) -> Response:
    return render_page(request, "models.html", models=ModelStatus.list_statuses(context))


@router.get("/{name}")
def show_model(request: Request, context: CurrentContext, name: str, page: int = 1) -> Response:
    model = ModelStatus.from_registry(context, name)
    history = Page.from_rows(model.audit_log.entries[::-1], page)
    return render_page(request, "model.html", model=model, page=history)


@router.get("/{name}/{number}")
def show_comparison(request: Request, context: CurrentContext, name: str, number: int) -> Response:
    workspace, model = context.workspace, ModelStatus.from_registry(context, name)
    version, champion = catalog.get_version(workspace.tracking, name, number), model.champion
    render_comparison = partial(render_page, request, "compare.html", model=model, version=version)
    try:
        patients, gate = (
            EvaluationCohort.load_current(workspace.state),
            workspace.load_settings().gate,
        )
        reference_version = champion.version if champion else number
        key = (
            version.digest,
            number,
            reference_version,
            patients.split.version,
            patients.split.test,
            gate,
        )
        comparison = context.comparisons.get_if_ready(
            compute_content_hash(name, *key),
            lambda: compare_versions(
                workspace.tracking, name, number, patients, gate, against=reference_version
            ),
        )
    except GlioflowError as error:
        # The page still offers to promote without the gate.
        return render_comparison(comparison=None, error_message=str(error))
    if comparison is None:
        text = "Each test patient is scored once for each version, in about a second or two."
        return render_waiting_page(request, f"Comparing {version}", text)
    return render_comparison(comparison=comparison, data_version=patients.cohort.version)


@router.post("/{name}/{number}/promote")
def promote_version(context: CurrentContext, name: str, number: int, form: PostedForm) -> Response:
    workspace, reason = context.workspace, _require_reason(form)
    if get_form_field(form, "force"):
        decision = actions.force_promotion(
            workspace.tracking, name, number, reason, workspace.state
        )
    else:
        patients, gate = (
            EvaluationCohort.load_current(workspace.state),
            workspace.load_settings().gate,
        )
        decision = actions.promote_version(
            workspace.tracking, name, number, patients, gate, is_manual=True, reason=reason
        )
    if decision.champion != number:
        raise HTTPException(409, str(decision))
    return redirect_to(f"/models/{decision.name}")


@router.post("/{name}/{number}/rollback")
def roll_back_version(
    context: CurrentContext, name: str, number: int, form: PostedForm
) -> Response:
    workspace = context.workspace
    # A stale page or a repeated click must not roll back a second version.
    if catalog.get_version(workspace.tracking, name).version != number:
        raise HTTPException(409, f"{name}/{number} is no longer the champion. Reload the page.")
    actions.roll_back_champion(workspace.tracking, name, _require_reason(form), workspace.state)
    return redirect_to(f"/models/{name}")


def _require_reason(form: PostedForm) -> str:
    if reason := get_form_field(form, "reason"):
        return reason
    raise InputError("Give a reason, for the history.")
