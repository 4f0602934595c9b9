"""Segmenting uploaded scans or a DICOM study. They stay in memory, and never reach the disk."""

import secrets
from dataclasses import replace
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from glioflow.console.context import CurrentContext
from glioflow.console.rendering import PostedForm, redirect_to, render_page
from glioflow.console.routes.viewer import get_upload
from glioflow.console.viewer_state import MaskOverlay, SegmentedUpload, ViewerState
from glioflow.data.discovery.filenames import ParsedFilename
from glioflow.imaging.case import Case
from glioflow.inference.raw_case import RawCase
from glioflow.inference.segmenter import Segmenter
from glioflow.inference.volumetry import measure_regions
from glioflow.memory_limit import is_memory_constrained
from glioflow.serving.downloads import DownloadEncoder, restore_input_grid
from glioflow.serving.memory_estimates import reserve_segmentation_memory
from glioflow.serving.uploads import STUDY_FIELD, Upload, receive_upload

router = APIRouter(prefix="/segment")

MAX_CACHED_UPLOADS = 3


@router.get("")
def show_form(request: Request, context: CurrentContext) -> Response:
    return render_page(
        request,
        "segment.html",
        versions=context.list_versions(),
        max_cached_uploads=1 if is_memory_constrained() else MAX_CACHED_UPLOADS,
    )


@router.post("/roles")
def match_modalities(form: PostedForm) -> list[str | None]:
    """Return the form field of each dropped file, inferred from its name."""

    def match_field(path: Path) -> str | None:
        if path.suffix.lower() == ".zip":
            return STUDY_FIELD
        return filename.role if (filename := ParsedFilename.from_path(path)) else None

    return [match_field(Path(str(name))) for name in form.getlist("name")]


@router.post("")
async def segment_case(request: Request, context: CurrentContext) -> Response:
    def segment_upload(upload: Upload) -> SegmentedUpload:
        if is_memory_constrained():
            context.uploads.clear()
        model = upload.options.get("model", "")
        return _segment_case(context.load_segmenter(model), model, upload.to_case())

    request_queue = context.request_queue
    async with (
        request_queue.reserve_slot(request) as body,
        receive_upload(request.headers, body) as upload,
    ):
        result = await request_queue.run_task(request, lambda: segment_upload(upload))
    context.uploads[key := secrets.token_urlsafe(16)] = result
    for expired_key in list(context.uploads)[:-MAX_CACHED_UPLOADS]:
        del context.uploads[expired_key]
    return redirect_to("/viewer", upload=key)


@router.get("/{key}/{filename}")
def download_result(context: CurrentContext, key: str, filename: str) -> Response:
    for download in get_upload(context, key).downloads.values():
        if download.filename == filename:
            return download.to_response()
    raise HTTPException(404, "This upload has no such file.")


def _segment_case(segmenter: Segmenter, model: str, case: Case) -> SegmentedUpload:
    reserve_segmentation_memory(segmenter, case)
    stripped_case = case.alignment.case if isinstance(case, RawCase) else case
    scene = ViewerState.from_case(
        stripped_case, segmenter.preprocess_input(case), {model: segmenter}
    )
    layer = scene.layers[model]
    mask = restore_input_grid(case, layer.mask)
    encoder = DownloadEncoder(case, mask, model, segmenter.regions)
    downloads = {name: encoder.encode_download(name) for name in encoder.list_formats()}
    if not isinstance(case, RawCase):
        return SegmentedUpload(scene, downloads, scene.reference_modality, [])
    # The volumes are those of the downloaded mask, as the endpoint and `segment` report them.
    volumes_ml = measure_regions(mask, segmenter.regions)
    scene.layers[model] = MaskOverlay(replace(layer.mask, warnings=mask.warnings), volumes_ml, {})
    series_lines = case.selection.format_lines() if case.selection else []
    return SegmentedUpload(scene, downloads, case.native_modality, series_lines)
