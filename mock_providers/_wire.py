"""The server's side of each protocol. Reading a bad request raises `ValueError`."""

import base64
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PositiveInt

OUTPUT = "probabilities"

_NUMERIC_TYPES = {
    "BOOL": "bool",
    **{f"UINT{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}


class _InstancesRequest(BaseModel):
    instances: list[Any] = Field(min_length=1)


class _Tensor(BaseModel):
    name: str
    shape: list[PositiveInt] = Field(min_length=1)
    datatype: str
    data: list[Any]


class _Output(BaseModel):
    name: str


class _InferenceRequest(BaseModel):
    inputs: list[_Tensor] = Field(min_length=1, max_length=1)
    outputs: list[_Output] | None = None


def _read_instances(body: bytes) -> list[Any]:
    instances = _InstancesRequest.model_validate_json(body, strict=True).instances
    return [_decode_binary(instance) for instance in instances]


def _decode_binary(instance: Any) -> Any:
    if not (isinstance(instance, dict) and instance.keys() == {"b64"}):
        return instance
    try:
        return base64.b64decode(instance["b64"], validate=True)
    except (TypeError, ValueError):
        raise ValueError("instances: b64 must hold base64 text") from None


def _write_predictions(model: str, rows: NDArray[np.float64]) -> dict[str, Any]:
    return {"predictions": rows.tolist()}


def _read_inference(body: bytes) -> list[Any]:
    request = _InferenceRequest.model_validate_json(body, strict=True)
    if any(output.name != OUTPUT for output in request.outputs or ()):
        raise ValueError(f"outputs: the only output is named {OUTPUT}")
    [tensor] = request.inputs
    values = _texts(tensor) if tensor.datatype == "BYTES" else _numbers(tensor)
    if values.size != math.prod(tensor.shape):
        raise ValueError(f"inputs.0.data: {values.size} values do not fill shape {tensor.shape}")
    if tensor.datatype == "BYTES" and values.size == tensor.shape[0]:
        # Text comes with shape [batch] or [batch, 1].
        return list(values.flat)
    return list(values.reshape(tensor.shape))


def _texts(tensor: _Tensor) -> NDArray[Any]:
    values = np.asarray(tensor.data, dtype=object).reshape(-1)
    if not all(isinstance(value, str) for value in values):
        raise ValueError("inputs.0.data: BYTES values must be strings")
    return values


def _numbers(tensor: _Tensor) -> NDArray[Any]:
    if tensor.datatype not in _NUMERIC_TYPES:
        raise ValueError(f"inputs.0.datatype: use BYTES or one of {', '.join(_NUMERIC_TYPES)}")
    values = np.asarray(tensor.data)
    if values.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = values.astype(_NUMERIC_TYPES[tensor.datatype])
        if np.isfinite(cast).all() if cast.dtype.kind == "f" else (cast == values).all():
            return cast
    raise ValueError(f"inputs.0.data: every value must be a finite {tensor.datatype}")


def _write_inference(model: str, rows: NDArray[np.float64]) -> dict[str, Any]:
    data = rows.ravel().tolist()
    tensor = {"name": OUTPUT, "shape": rows.shape, "datatype": "FP64", "data": data}
    return {"model_name": model, "outputs": [tensor]}


@dataclass(frozen=True)
class Wire:
    path: str
    read: Callable[[bytes], list[Any]]
    write: Callable[[str, NDArray[np.float64]], dict[str, Any]]


WIRES = {
    "instances": Wire("/v1/models/{model}:predict", _read_instances, _write_predictions),
    "open-inference": Wire("/v2/models/{model}/infer", _read_inference, _write_inference),
}
