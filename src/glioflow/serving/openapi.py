"""OpenAPI schemas that FastAPI cannot infer, because the routes stream their request bodies."""

from typing import Any

from pydantic import BaseModel

from glioflow.imaging.case import MODALITIES, MODALITY_NAMES
from glioflow.serving.downloads import FILENAMES, MEDIA_TYPES
from glioflow.serving.inference_protocol import (
    JSON_LENGTH_HEADER,
    InferenceRequest,
    InferenceResponse,
)


class ErrorResponse(BaseModel):
    error: str


def _build_inline_schema(model: type[BaseModel]) -> dict[str, Any]:
    """Return the JSON schema of `model` with `$ref` inlined: references break when embedded."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline_references(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(inline_references, node))
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inline_references(definitions[node["$ref"].rpartition("/")[2]])
        return {key: inline_references(value) for key, value in node.items()}

    return inline_references(schema)


def _build_string_schema(description: str) -> dict[str, str]:
    return {"type": "string", "description": description}


def _build_path_parameter(name: str, example: str) -> dict[str, Any]:
    schema = {"type": "string", "minLength": 1}
    return {"name": name, "in": "path", "required": True, "schema": schema, "example": example}


_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_RESPONSE_HEADERS = {
    "Glioflow-Model": {"schema": _build_string_schema("The model that produced the mask.")},
    "Glioflow-Version": {"schema": _build_string_schema("The model's version.")},
    "Glioflow-Volumes-Ml": {
        "schema": _build_string_schema(
            "JSON: the volume of each region in mL, or null if not assessed."
        )
    },
    "Glioflow-Labels": {"schema": _build_string_schema("The mask's label scheme.")},
    "Glioflow-Warnings": {"schema": _build_string_schema("JSON: the model's warnings.")},
    "Glioflow-Grid": {
        "schema": _build_string_schema("For raw scans, the one with the mask's grid.")
    },
    "Glioflow-Series": {"schema": _build_string_schema("JSON: a study's series, by modality.")},
}
_FORM_FIELDS = {
    **{
        name: _BINARY_SCHEMA | _build_string_schema(f"The {MODALITY_NAMES[name]} scan, as NIfTI.")
        for name in MODALITIES
    },
    "study": _BINARY_SCHEMA | _build_string_schema("A zip of one DICOM study, instead of NIfTI."),
    "series": _build_string_schema("Choices of series in the study, such as t1ce=7;flair=4."),
    "raw": {"type": "boolean", "description": "Register and skull-strip the NIfTI scans."},
    "allow_missing": {"type": "boolean", "description": "Accept a case that lacks a modality."},
    "format": {"enum": list(FILENAMES)}
    | _build_string_schema("By default seg for a study, else nifti."),
    "model": _build_string_schema("By default the only model, or else unet."),
    "version": _build_string_schema("By default the champion."),
    "labels": _build_string_schema(
        "The mask's label scheme. By default, inferred from the file names."
    ),
}

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorResponse, "description": "The request is rejected; see `error`."},
    503: {"model": ErrorResponse, "description": "The model is unavailable."},
}
MODEL_PATHS = {
    "/v2/models/{name}": [_build_path_parameter("name", "unet")],
    "/v2/models/{name}/versions/{version}": [
        _build_path_parameter("name", "unet"),
        _build_path_parameter("version", "1"),
    ],
}
SEGMENT_OPERATION = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "properties": _FORM_FIELDS,
                    "anyOf": [{"required": [name]} for name in (*MODALITIES, "study")],
                }
            }
        },
    },
    "responses": {
        "200": {
            "headers": _RESPONSE_HEADERS,
            "content": {name: {"schema": _BINARY_SCHEMA} for name in MEDIA_TYPES.values()},
        }
    },
}
INFER_OPERATION: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": f"JSON, then any binary tensors, split at `{JSON_LENGTH_HEADER}` bytes.",
        "content": {
            "application/json": {"schema": _build_inline_schema(InferenceRequest)},
            "application/octet-stream": {"schema": _BINARY_SCHEMA},
        },
    },
    "responses": {
        "200": {
            "headers": _RESPONSE_HEADERS,
            "content": {
                "application/json": {"schema": _build_inline_schema(InferenceResponse)},
                "application/octet-stream": {"schema": _BINARY_SCHEMA},
            },
        }
    },
}
