"""The state that the console's routes share."""

from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from glioflow.console.background_cache import BackgroundCache
from glioflow.console.viewer_state import SegmentedUpload, ViewerState
from glioflow.inference.segmenter import Segmenter
from glioflow.promotion.gate import Comparison
from glioflow.registry import catalog
from glioflow.registry.catalog import ModelNotFoundError, ModelVersion
from glioflow.registry.resolution import fetch_bundle
from glioflow.serving.model_repository import DEFAULT_MODEL, ModelRepository
from glioflow.serving.request_queue import RequestQueue
from glioflow.workspace import Workspace


@dataclass(frozen=True)
class ConsoleContext:
    workspace: Workspace
    request_queue: RequestQueue
    kubeflow_url: str | None = None
    """The default Kubeflow URL of the run forms."""
    mlflow_url: str | None = None
    mlflow_token: str | None = field(default=None, repr=False)
    """The token of the MLflow UI that the console started, if any."""
    endpoint_url: str | None = None
    model_repository: ModelRepository | None = None
    """The endpoint's model repository."""
    comparisons: BackgroundCache[Comparison] = field(default_factory=lambda: BackgroundCache(16))
    viewer_states: BackgroundCache[ViewerState] = field(default_factory=lambda: BackgroundCache(3))
    uploads: dict[str, SegmentedUpload] = field(default_factory=dict)

    @property
    def mlflow_link(self) -> str | None:
        """The target of links to MLflow, to which a page can append a fragment."""
        return "/mlflow" if self.mlflow_token else self.mlflow_url and f"{self.mlflow_url}/"

    def list_versions(self) -> list[ModelVersion]:
        """Return every version: champions first, starting with the default model's."""

        def get_sort_key(version: ModelVersion) -> tuple[bool, bool, str, int]:
            is_champion = catalog.CHAMPION_ALIAS in version.aliases
            return not is_champion, version.name != DEFAULT_MODEL, version.name, -version.version

        return sorted(catalog.list_versions(self.workspace.tracking), key=get_sort_key)

    def load_segmenter(self, reference: str) -> Segmenter:
        """Load a version such as `unet/3`. Unlike the CLI, the console accepts no bundle path."""
        for version in self.list_versions():
            if str(version) == reference:
                return Segmenter.from_directory(
                    fetch_bundle(version, self.workspace.tracking, self.workspace.state)
                )
        raise ModelNotFoundError(f"The registry has no version called {reference}.")


async def _get_context(request: Request) -> ConsoleContext:
    return request.app.state.context


CurrentContext = Annotated[ConsoleContext, Depends(_get_context)]
