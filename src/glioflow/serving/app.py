"""The FastAPI application of the inference server, and its routes."""

import json
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from glioflow import __version__
from glioflow.errors import InputError, LimitError
from glioflow.imaging.case import Case
from glioflow.inference.raw_case import RawCase
from glioflow.redaction import redact_credentials
from glioflow.serving import openapi
from glioflow.serving.access_control import AccessControlMiddleware
from glioflow.serving.downloads import DownloadEncoder, parse_format
from glioflow.serving.inference_protocol import (
    JSON_LENGTH_HEADER,
    ModelMetadata,
    ParsedRequest,
    build_model_metadata,
)
from glioflow.serving.memory_estimates import GRID_BYTES_PER_VOXEL, reserve_segmentation_memory
from glioflow.serving.metrics import MetricsMiddleware, ServerMetrics
from glioflow.serving.model_repository import (
    LoadedModel,
    ModelNotLoadedError,
    ModelRepository,
    ModelUnavailableError,
    Prediction,
)
from glioflow.serving.request_queue import RequestQueue
from glioflow.serving.settings import ServingSettings
from glioflow.serving.uploads import Upload, receive_upload

LIVENESS_PATH, READINESS_PATH = "/v2/health/live", "/v2/health/ready"
MODEL_HEADER, VERSION_HEADER = "Glioflow-Model", "Glioflow-Version"

_STATUS_BY_ERROR = {
    LimitError: 413,
    InputError: 400,
    ModelNotLoadedError: 404,
    ModelUnavailableError: 503,
}


def create_app(
    repository: ModelRepository, settings: ServingSettings, token: str | None
) -> FastAPI:
    app = FastAPI(
        title="glioflow",
        version=__version__,
        description="Brain-tumour segmentation. For research, not for diagnosis.",
        docs_url=None,
        redoc_url=None,
        responses=openapi.ERROR_RESPONSES,
        exception_handlers=dict.fromkeys([*_STATUS_BY_ERROR, HTTPException], _handle_error),
    )
    queue = RequestQueue(settings)
    metrics = ServerMetrics(repository, queue)
    app.include_router(_create_status_router(repository, metrics))
    app.include_router(_create_inference_router(repository, metrics, queue))
    app.add_middleware(
        AccessControlMiddleware, token=token, public_paths=(LIVENESS_PATH, READINESS_PATH)
    )
    app.add_middleware(MetricsMiddleware, metrics=metrics)
    return app


async def _handle_error(request: Request, error: Any) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    status = next(
        code for error_type, code in _STATUS_BY_ERROR.items() if isinstance(error, error_type)
    )
    return JSONResponse({"error": redact_credentials(str(error))}, status)


def _add_model_routes(
    router: APIRouter, method: str, suffix: str, **options: Any
) -> Callable[[Any], Any]:
    """Return a decorator that adds a route at `suffix` under both the model and version paths."""

    def add_routes(handler: Any) -> Any:
        for prefix, parameters in openapi.MODEL_PATHS.items():
            openapi_extra = {"parameters": parameters, **options}
            router.add_api_route(
                prefix + suffix, handler, methods=[method], openapi_extra=openapi_extra
            )
        return handler

    return add_routes


def _create_status_router(repository: ModelRepository, metrics: ServerMetrics) -> APIRouter:
    router = APIRouter()

    @router.get("/v2")
    @router.get("/v2/", include_in_schema=False)
    async def get_server_metadata() -> dict[str, Any]:
        """Return the server's metadata and the served version of each model."""
        models = {name: model.version for name, model in repository.models.items()}
        return {
            "name": "glioflow",
            "version": __version__,
            "extensions": ["binary_tensor_data"],
            "models": models,
        }

    @router.get(LIVENESS_PATH)
    async def get_liveness() -> dict[str, bool]:
        return {"live": True}

    @router.get(READINESS_PATH)
    async def get_readiness() -> dict[str, bool]:
        """Return 200 once at least one model is loaded and warmed up."""
        if not repository.models:
            raise ModelUnavailableError("No model is loaded.")
        return {"ready": True}

    @_add_model_routes(router, "GET", "")
    def get_model_metadata(request: Request) -> ModelMetadata:
        """Return the model's inputs, outputs and regions, and the drift of its recent cases."""
        model = repository.get_model(**request.path_params)
        return build_model_metadata(model, repository.failures.get(model.name))

    @_add_model_routes(router, "GET", "/ready")
    def get_model_readiness(request: Request) -> dict[str, str | bool]:
        model = repository.get_model(**request.path_params)
        return {"name": model.name, "version": model.version, "ready": True}

    @router.get("/metrics", response_class=Response)
    def get_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _create_inference_router(
    repository: ModelRepository, metrics: ServerMetrics, queue: RequestQueue
) -> APIRouter:
    router = APIRouter()

    def segment_case(
        model: LoadedModel, case: Case, grid_bytes_per_voxel: int = GRID_BYTES_PER_VOXEL
    ) -> Prediction:
        reserve_segmentation_memory(model.segmenter, case, grid_bytes_per_voxel)
        prediction = model.segment_case(case)
        metrics.segment_seconds.labels(prediction.model, prediction.version).observe(
            prediction.seconds
        )
        return prediction

    def segment_upload(model: LoadedModel, upload: Upload) -> Response:
        format_name = parse_format(
            upload.options.get("format"), upload.get_flag("raw"), upload.is_study
        )
        prediction = segment_case(model, case := upload.to_case())
        encoder = DownloadEncoder(
            case, prediction.mask, f"{model.name}/{model.version}", model.segmenter.regions
        )
        headers = _build_headers(prediction) | _build_preprocessing_headers(case)
        return encoder.encode_download(format_name).to_response(headers)

    @router.post("/segment", response_class=Response, openapi_extra=openapi.SEGMENT_OPERATION)
    async def segment_files(request: Request) -> Response:
        """Segment NIfTI scans or a zip of a DICOM study, and return a mask on their grid."""
        async with (
            queue.reserve_slot(request) as body,
            receive_upload(request.headers, body) as upload,
        ):
            name, version = (upload.options.get(key) for key in ("model", "version"))
            model = await run_in_threadpool(repository.get_model, name, version)
            return await queue.run_task(request, lambda: segment_upload(model, upload))

    @_add_model_routes(router, "POST", "/infer", **openapi.INFER_OPERATION)
    async def segment_tensors(request: Request) -> Response:
        """Segment four scan tensors with their affine, and return the mask and region volumes."""
        async with queue.reserve_slot(request) as body:
            model = await run_in_threadpool(repository.get_model, **request.path_params)
            content = await queue.read_body(request, body)

            def run_inference() -> Response:
                parsed_request = ParsedRequest.from_body(
                    content, request.headers.get(JSON_LENGTH_HEADER)
                )
                prediction = segment_case(
                    model, parsed_request.to_case(), parsed_request.grid_bytes_per_voxel
                )
                return _build_tensor_response(prediction, parsed_request)

            return await queue.run_task(request, run_inference)

    return router


def _build_headers(prediction: Prediction) -> dict[str, str]:
    return {
        MODEL_HEADER: prediction.model,
        VERSION_HEADER: prediction.version,
        "Glioflow-Volumes-Ml": json.dumps(prediction.volumes_ml),
        "Glioflow-Labels": prediction.mask.scheme.name,
        "Glioflow-Warnings": json.dumps(prediction.mask.warnings),
        "Cache-Control": "no-store",
    }


def _build_preprocessing_headers(case: Case) -> dict[str, str]:
    if not isinstance(case, RawCase):
        return {}
    headers = {"Glioflow-Grid": case.native_modality}
    if case.selection:
        reasons = case.selection.reasons
        headers["Glioflow-Series"] = json.dumps(
            {name: f"{item.label}: {reasons[item]}" for name, item in case.selection.scans.items()}
        )
    return headers


def _build_tensor_response(prediction: Prediction, parsed_request: ParsedRequest) -> Response:
    json_bytes, *tensors = parsed_request.encode_response(prediction)
    headers = _build_headers(prediction) | (
        {JSON_LENGTH_HEADER: str(len(json_bytes))} if tensors else {}
    )
    media_type = "application/octet-stream" if tensors else "application/json"
    return Response(b"".join([json_bytes, *tensors]), headers=headers, media_type=media_type)
