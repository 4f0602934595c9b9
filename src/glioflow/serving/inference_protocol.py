"""Requests and responses of the Open Inference Protocol v2, with the binary tensor extension."""

import json
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, StrictBool, StrictInt, ValidationError

from glioflow.data.discovery.editions import get_default_scheme
from glioflow.data.quality.drift import DriftResult
from glioflow.errors import InputError, LimitError
from glioflow.imaging.case import MODALITIES, Case
from glioflow.imaging.io.decoding import create_validated_grid, validate_shape
from glioflow.imaging.labels import LabelScheme
from glioflow.imaging.volume import Volume
from glioflow.serving.memory_budget import MEMORY_BUDGET
from glioflow.serving.memory_estimates import (
    GRID_BYTES_PER_VOXEL,
    JSON_MASK_BYTES_PER_VOXEL,
    reserve_background_memory,
)
from glioflow.serving.model_repository import LoadedModel, LoadFailure, Prediction
from glioflow.storage.documents import format_validation_error

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
MAX_JSON_MB = 16
"""Parsing needs many times the JSON's size in memory, so full-size cases must be binary."""
MAX_JSON_CONTAINERS = 1 << 19
"""The limit on arrays and objects. Nested `data` with 16 or more values per row is within it."""
_BYTES_PER_JSON_BYTE, _BYTES_PER_JSON_CONTAINER = 24, 200

_INPUT_NAMES = (*MODALITIES, "affine")
_DATATYPES = {
    f"{name}{bits}": np.dtype(f"<{kind}{bits // 8}")
    for name, kind in (("UINT", "u"), ("INT", "i"), ("FP", "f"))
    for bits in (8, 16, 32, 64)
    if (name, bits) != ("FP", 8)
}


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class InputParameters(BaseModel):
    binary_data_size: Annotated[StrictInt, Field(ge=0)] | None = None


class InputTensor(TensorMetadata):
    shape: list[Annotated[StrictInt, Field(ge=1)]] = Field(max_length=8)
    parameters: InputParameters | None = None
    data: list[Any] | None = None


class OutputParameters(BaseModel):
    binary_data: StrictBool | None = None


class RequestedOutput(BaseModel):
    name: Literal["mask", "volumes_ml"]
    parameters: OutputParameters | None = None


class RequestParameters(BaseModel):
    labels: str | None = Field(None, description="The mask's label scheme.")
    synthetic: StrictBool = Field(False, description="Whether the case is a phantom.")
    allow_missing: StrictBool = Field(False, description="Whether a scan may be absent.")
    binary_data_output: StrictBool = False


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: RequestParameters | None = None
    inputs: list[InputTensor] = Field(max_length=len(_INPUT_NAMES))
    outputs: list[RequestedOutput] | None = Field(None, max_length=2)


class OutputTensor(TensorMetadata):
    parameters: dict[str, int] | None = None
    data: Any = None


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str | float | None]
    outputs: list[OutputTensor]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str = "onnxruntime_onnx"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    regions: list[str] = Field(description="The order of `volumes_ml`.")
    synthetic: bool = Field(description="Trained on phantoms, so it rejects real scans.")
    drift: DriftResult | None
    broken_champion: dict[str, str] | None = Field(
        description="The `version` and `cause` of a champion that failed to load."
    )


def build_model_metadata(model: LoadedModel, failure: LoadFailure | None) -> ModelMetadata:
    scans = [TensorMetadata(name=name, datatype="FP32", shape=[-1] * 3) for name in MODALITIES]
    regions = list(model.segmenter.regions)
    return ModelMetadata(
        name=model.name,
        versions=[model.version],
        inputs=[*scans, TensorMetadata(name="affine", datatype="FP64", shape=[4, 4])],
        outputs=[
            TensorMetadata(name="mask", datatype="UINT8", shape=[-1] * 3),
            TensorMetadata(name="volumes_ml", datatype="FP64", shape=[len(regions)]),
        ],
        regions=regions,
        synthetic=model.segmenter.bundle.manifest.synthetic,
        drift=model.compute_drift(),
        broken_champion={"version": failure.version, "cause": failure.cause} if failure else None,
    )


@dataclass(frozen=True)
class ParsedRequest:
    """An inference request's validated JSON, and the bytes of its binary tensors."""

    request: InferenceRequest
    binary: memoryview

    @classmethod
    def from_body(cls, body: memoryview, json_length: str | None) -> ParsedRequest:
        length_text = str(len(body)) if json_length is None else json_length
        if not (
            length_text.isdecimal()
            and len(length_text) < 20
            and (length := int(length_text)) <= len(body)
        ):
            raise InputError(
                f"{JSON_LENGTH_HEADER} must be an integer from 0 to the body's length."
            )
        if length > MAX_JSON_MB << 20:
            raise LimitError(
                f"The request's JSON exceeds the limit of {MAX_JSON_MB} MiB. "
                "Send the scans as binary tensors, or as files to /segment."
            )
        try:
            request = InferenceRequest.model_validate(_parse_json(bytes(body[:length])))
        except ValidationError as error:
            raise InputError(
                f"Invalid inference request: {format_validation_error(error)}."
            ) from error
        return cls(request, body[length:])

    @property
    def parameters(self) -> RequestParameters:
        return self.request.parameters or RequestParameters()

    @property
    def grid_bytes_per_voxel(self) -> int:
        """The memory that the response needs for each voxel of the case."""
        is_json_mask = self._select_outputs().get("mask") is False
        return JSON_MASK_BYTES_PER_VOXEL if is_json_mask else GRID_BYTES_PER_VOXEL

    def to_case(self) -> Case:
        tensors = self._decode_tensors()
        affine = tensors.pop("affine")
        if affine.shape != (4, 4) or affine[3].tolist() != [0, 0, 0, 1]:
            raise InputError("affine must be a 4×4 matrix whose last row is 0, 0, 0, 1.")
        scans = {}
        for name, voxels in tensors.items():
            if voxels.ndim != 3:
                raise InputError(f"{name} has {voxels.ndim} axes. Send 3, with no batch axis.")
            validate_shape(voxels.shape, name)
            grid = create_validated_grid(voxels.shape, affine.astype(float), "affine")
            scans[name] = Volume(voxels, grid, name, synthetic=self.parameters.synthetic)
        scheme = LabelScheme.from_text(self.parameters.labels or get_default_scheme(()))
        reserve_background_memory(scans.values())
        return Case.from_scans("The request", scans, scheme, None, self.parameters.allow_missing)

    def encode_response(self, prediction: Prediction) -> list[bytes]:
        """Return the response's JSON, followed by each output that was requested as binary."""
        mask, volumes = prediction.mask, prediction.volumes_ml
        # A region that was not assessed becomes NaN, which pydantic writes as null in JSON.
        arrays = {
            "mask": mask.to_volume().voxels,
            "volumes_ml": np.array([*volumes.values()], float),
        }
        outputs, binary_outputs = [], []
        for name, is_binary in self._select_outputs().items():
            array = arrays[name]
            datatype = next(key for key, dtype in _DATATYPES.items() if dtype == array.dtype)
            output = OutputTensor(name=name, datatype=datatype, shape=list(array.shape))
            if is_binary:
                binary_outputs.append(array.tobytes())
                output.parameters = {"binary_data_size": array.nbytes}
            else:
                output.data = array.ravel().tolist()
            outputs.append(output)
        response = InferenceResponse(
            model_name=prediction.model,
            model_version=prediction.version,
            id=self.request.id,
            # Repeats the version, because KServe's client drops `model_version`.
            parameters={"version": prediction.version, "labels": mask.scheme.name}
            | ({"warnings": "\n".join(mask.warnings)} if mask.warnings else {})
            | {f"{region}_ml": ml for region, ml in volumes.items()},
            outputs=outputs,
        )
        return [response.model_dump_json(exclude_none=True).encode(), *binary_outputs]

    def _select_outputs(self) -> dict[str, bool]:
        """Return the name of each output to send, and whether it is binary."""
        default = self.parameters.binary_data_output
        requested = {
            str(output.name): getattr(output.parameters, "binary_data", None)
            for output in self.request.outputs or []
        } or dict.fromkeys(("mask", "volumes_ml"))
        return {name: default if flag is None else flag for name, flag in requested.items()}

    def _decode_tensors(self) -> dict[str, np.ndarray]:
        names = [tensor.name for tensor in self.request.inputs]
        optional_names = MODALITIES if self.parameters.allow_missing else ()
        expected = [name for name in _INPUT_NAMES if name in names or name not in optional_names]
        if sorted(names) != sorted(expected):
            raise InputError(
                f"Expected one each of {', '.join(_INPUT_NAMES)} as inputs, got {names}. The "
                "parameter allow_missing makes the scans optional."
            )
        if any(tensor.datatype == "FP16" for tensor in self.request.inputs):
            MEMORY_BUDGET.reserve_memory(2 * len(self.binary), "Converting FP16 to FP32")
        tensors, remaining = {}, self.binary
        for tensor in self.request.inputs:
            size = tensor.parameters.binary_data_size if tensor.parameters else None
            tensors[tensor.name] = _decode_tensor(
                tensor, None if size is None else remaining[:size]
            )
            remaining = remaining[size or 0 :]
        if len(remaining):
            raise InputError(
                f"{len(remaining)} bytes follow the last tensor. Check binary_data_size."
            )
        return tensors


def _parse_json(content: bytes) -> Any:
    container_count = content.count(b"[") + content.count(b"{")
    if container_count > MAX_JSON_CONTAINERS:
        raise LimitError(
            f"The request's JSON has over {MAX_JSON_CONTAINERS:,} arrays and objects. "
            "Send each tensor's data as one flat array, or as binary."
        )
    MEMORY_BUDGET.reserve_memory(
        len(content) * _BYTES_PER_JSON_BYTE + container_count * _BYTES_PER_JSON_CONTAINER,
        "Parsing the request's JSON",
    )
    try:
        # Not pydantic's parser, which aborts the process if an allocation fails.
        return json.loads(content.decode())
    except RecursionError:
        raise LimitError("The request's JSON is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"Invalid inference request: Invalid JSON: {error}.") from None


def _decode_tensor(tensor: InputTensor, binary: memoryview | None) -> np.ndarray:
    if (dtype := _DATATYPES.get(tensor.datatype)) is None:
        raise InputError(
            f"{tensor.name} has unsupported datatype {tensor.datatype}. "
            f"Expected one of {', '.join(_DATATYPES)}."
        )
    try:
        values = (
            _parse_numbers(tensor.data, dtype) if binary is None else np.frombuffer(binary, dtype)
        )
    except (ValueError, ArithmeticError) as error:
        raise InputError(f"{tensor.name} has invalid {tensor.datatype} data.") from error
    if values.size != math.prod(tensor.shape):
        raise InputError(f"{tensor.name} has {values.size} values but the shape {tensor.shape}.")
    return (values.astype(np.float32) if dtype == np.float16 else values).reshape(tensor.shape)


def _parse_numbers(data: list[Any] | None, dtype: np.dtype) -> np.ndarray:
    # dtype=object: if any item is a string, NumPy would pad every item to the longest one.
    items = np.array(data or [], dtype=object).ravel()
    if not set(map(type, items)) <= ({int, float} if dtype.kind == "f" else {int}):
        raise ValueError
    with np.errstate(over="raise"):
        return items.astype(dtype)
