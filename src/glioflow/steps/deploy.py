"""The deploy step: verify each champion on an endpoint, and roll back a new one that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, Field

from glioflow.config.schema import Settings
from glioflow.data.splitting.cohort import Cohort
from glioflow.data.splitting.split import SPLIT_FILENAME, Split
from glioflow.deployment.kserve import DeploymentError, apply_inference_service
from glioflow.deployment.verification import Endpoint
from glioflow.errors import GlioflowError
from glioflow.imaging.case import Case
from glioflow.imaging.phantoms import make_phantom
from glioflow.inference.segmenter import Segmenter
from glioflow.progress import log_message
from glioflow.promotion.actions import (
    DECISION_FILENAME,
    MAX_REASON_LENGTH,
    PromotionDecision,
    roll_back_champion,
)
from glioflow.registry.catalog import list_champions
from glioflow.registry.resolution import BundleUnavailableError, resolve_model
from glioflow.serving.access_control import read_token
from glioflow.serving.registry_watcher import RegistryModelRepository
from glioflow.serving.server import run_background_server
from glioflow.storage.documents import VersionedDocument

DEPLOYMENT_FILENAME = "deployment.json"


class VerificationResult(BaseModel, frozen=True):
    """The result of one champion's inference on the endpoint, compared with local inference."""

    name: str
    version: int
    case: str
    differing_voxels: int


class Deployment(VersionedDocument):
    endpoint: str | None
    """None if the server was started only for the verification."""
    verifications: list[VerificationResult] = Field(alias="proofs")


def deploy_champions(
    settings: Settings, decisions: list[Path], cohort: Path, split: Path, out: Path
) -> Deployment:
    """Verify every champion. One that `decisions` promoted is rolled back if it fails."""
    gate_decisions = [
        PromotionDecision.from_file(directory / DECISION_FILENAME) for directory in decisions
    ]
    promoted = {
        (decision.name, decision.champion)
        for decision in gate_decisions
        if decision.champion_changed
    }
    cases = Cohort.from_directory(cohort, settings.state)
    case = cases.load_most_complete_case(
        Split.from_file(split / SPLIT_FILENAME).train
    ).without_labels()
    champion_versions = list_champions(settings.tracking)

    def handle_failure(name: str, cause: GlioflowError) -> str:
        endpoint_name = settings.serving.endpoint or "The server"
        failure = f"{endpoint_name} failed the check of {name}/{champion_versions[name]}: {cause}"
        if (name, champion_versions[name]) in promoted:
            failure += f" {_roll_back_champion(settings, name, champion_versions[name], failure)}"
        return failure

    results, failures = [], []
    try:
        with _open_endpoint(settings, has_champions=bool(champion_versions)) as endpoint:
            for name, version in champion_versions.items():
                try:
                    results.append(_verify_champion(settings, endpoint, name, version, case))
                except GlioflowError as error:
                    if (
                        isinstance(error, BundleUnavailableError)
                        and (name, version) not in promoted
                    ):
                        # This run did not cause it, and the gate's decision gives the fix.
                        log_message(f"The champion {name}/{version} is not verified. {error}")
                    else:
                        failures.append(handle_failure(name, error))
            if failures:
                raise GlioflowError("\n".join(failures))
    except DeploymentError as error:
        # Existing pods follow the alias too, and would serve an unverified champion.
        raise GlioflowError(
            "\n".join(handle_failure(name, error) for name in champion_versions)
        ) from error
    is_persistent = settings.serving.endpoint or (
        settings.serving.kserve.image and champion_versions
    )
    deployment = Deployment(endpoint=endpoint.url if is_persistent else None, verifications=results)
    deployment.write_file(out / DEPLOYMENT_FILENAME)
    log_message(_format_summary(deployment))
    return deployment


@contextmanager
def _open_endpoint(settings: Settings, has_champions: bool) -> Iterator[Endpoint]:
    """Yield the KServe service, else `serving.endpoint`, else a temporary local server."""
    url, timeout_seconds = settings.serving.endpoint, settings.serving.deploy_seconds
    # With no champion, an InferenceService would never be ready.
    if settings.serving.kserve.image and has_champions:
        with apply_inference_service(
            settings.serving.kserve, settings.tracking_uri, settings.state_uri
        ) as service_url:
            yield Endpoint(url or service_url, read_token(), timeout_seconds)
    elif url:
        yield Endpoint(url, read_token(), timeout_seconds)
    else:
        repository = RegistryModelRepository(settings.tracking, settings.state)
        try:
            with run_background_server(repository, settings.serving) as url:
                # The server has finished loading models, so a timeout would change nothing.
                yield Endpoint(url, None, timeout_seconds=0)
        finally:
            # After a rollback, the version that failed must not remain the fallback version.
            repository.refresh_models()


def _verify_champion(
    settings: Settings, endpoint: Endpoint, name: str, version: int, case: Case
) -> VerificationResult:
    bundle = resolve_model(f"{name}/{version}", settings.tracking, settings.state).bundle_path
    segmenter = Segmenter.from_directory(bundle)
    if segmenter.bundle.manifest.synthetic and not case.synthetic:
        case = make_phantom(0).without_labels()
    differing_voxels = endpoint.verify_version(name, version, case, segmenter.segment(case))
    return VerificationResult(
        name=name, version=version, case=case.id, differing_voxels=differing_voxels
    )


def _roll_back_champion(settings: Settings, name: str, version: int, cause: str) -> str:
    try:
        entry = roll_back_champion(
            settings.tracking,
            name,
            cause[:MAX_REASON_LENGTH],
            settings.state,
            failed_version=version,
        )
    except GlioflowError as error:
        return f"The rollback failed too: {error}"
    command = f"glioflow models promote {name} {version}"
    return f"{entry.message} Once the cause is fixed, run `{command}`."


def _format_summary(deployment: Deployment) -> str:
    versions = ", ".join(f"{result.name}/{result.version}" for result in deployment.verifications)
    if not versions:
        return "No model has a usable champion, so there is nothing to serve."
    if deployment.endpoint:
        return f"{deployment.endpoint} serves {versions}."
    return f"Verified {versions} on a temporary server. Start one with `glioflow serve`."
