"""The three-plane viewer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from glioflow.console.context import ConsoleContext, CurrentContext
from glioflow.console.rendering import build_url, redirect_to, render_page, render_waiting_page
from glioflow.console.viewer_state import SegmentedUpload, ViewerState
from glioflow.data.splitting.cohort import Cohort, CohortManifest
from glioflow.data.splitting.split import Split
from glioflow.imaging.normalization import preprocess_case
from glioflow.imaging.rendering import PLANES
from glioflow.storage.keys import COHORT_MANIFESTS

router = APIRouter(prefix="/viewer")


@dataclass(frozen=True)
class ViewerQuery:
    """A case of a data version with up to two models, or else an upload."""

    data: str = ""
    case: str = ""
    model: str = ""
    against: str = ""
    upload: str = ""

    def read_manifest(self, context: ConsoleContext) -> CohortManifest:
        state = context.workspace.state
        is_validated = f"{self.data}.json" in state.list_names(COHORT_MANIFESTS)
        manifest = CohortManifest.load_for_version(self.data, state) if is_validated else None
        if manifest and any(entry.id == self.case for entry in manifest.cases):
            return manifest
        raise HTTPException(404, f"Data version {self.data} has no accepted case {self.case}.")

    def create_loader(self, context: ConsoleContext) -> Callable[[], ViewerState]:
        def load_state() -> ViewerState:
            cohort = Cohort(self.read_manifest(context), context.workspace.state)
            models = {
                name: context.load_segmenter(name) for name in (self.model, self.against) if name
            }
            case = cohort.load_case(*cohort.select_cases([self.case]))
            return ViewerState.from_case(case, preprocess_case(case.without_labels()), models)

        return load_state


CurrentQuery = Annotated[ViewerQuery, Depends()]


def get_upload(context: ConsoleContext, key: str) -> SegmentedUpload:
    if upload := context.uploads.get(key):
        return upload
    raise HTTPException(404, "Only the last few uploads are cached. Upload the scans again.")


@router.get("")
def show_viewer(request: Request, context: CurrentContext, query: CurrentQuery) -> Response:
    slice_url = build_url(
        "/viewer/slice", **{key: value for key, value in vars(query).items() if value}
    )
    if query.upload:
        upload = get_upload(context, query.upload)
        return render_page(
            request,
            "upload.html",
            upload=upload,
            scene=upload.scene,
            slice_url=slice_url,
            key=query.upload,
        )
    if not query.case:
        return _redirect_to_first_case(request, context)
    manifest = query.read_manifest(context)
    versions = [
        version for version in context.list_versions() if version.synthetic == manifest.synthetic
    ]
    if "model" not in request.query_params and versions:
        return redirect_to("/viewer", data=query.data, case=query.case, model=versions[0])
    if (
        viewer_state := context.viewer_states.get_if_ready(query, query.create_loader(context))
    ) is None:
        return render_waiting_page(request, query.case, "Reading the scans and segmenting them.")
    split = Split.load_for_version(manifest.version, context.workspace.state)
    return render_page(
        request,
        "viewer.html",
        scene=viewer_state,
        slice_url=slice_url,
        query=query,
        manifest=manifest,
        versions=versions,
        subsets=split.subsets if split else {},
    )


@router.get("/slice")
def get_slice(
    context: CurrentContext,
    query: CurrentQuery,
    plane: Literal["axial", "coronal", "sagittal"],
    index: int,
    modality: str = "flair",
    overlay: str = "",
    opacity: Annotated[float, Query(ge=0, le=1)] = 0.6,
    outline: bool = False,
) -> Response:
    if query.upload:
        viewer_state = get_upload(context, query.upload).scene
    else:
        viewer_state = context.viewer_states.get_blocking(query, query.create_loader(context))
    selected_plane = next(candidate for candidate in PLANES if candidate.name == plane)
    content = viewer_state.render_slice(selected_plane, index, modality, overlay, opacity, outline)
    return Response(content, media_type="image/jpeg")


def _redirect_to_first_case(request: Request, context: ConsoleContext) -> Response:
    split = Split.load_current(context.workspace.state)
    if split is None:
        return render_page(request, "viewer.html", scene=None)
    return redirect_to("/viewer", data=split.version, case=(split.test or split.train)[0])
