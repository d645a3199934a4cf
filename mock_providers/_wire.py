"""The server's side of each protocol. Reading a bad request raises `ValueError`."""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Query:
    """What a request asks, whatever its protocol."""

    inputs: list[Any]
    top_k: int = 1
    zero_shot: dict[str, Any] = field(default_factory=dict)  # Keywords for the model.
    prompt: str = ""


@dataclass(frozen=True)
class Answer:
    model: str
    labels: Sequence[str]
    rows: NDArray[np.float64]  # (inputs, labels)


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


class _PipelineParameters(BaseModel, extra="forbid"):
    top_k: PositiveInt | None = None
    candidate_labels: list[str] | None = Field(default=None, min_length=1)
    hypothesis_template: str | None = None
    multi_label: bool | None = None


class _PipelineRequest(BaseModel):
    inputs: str
    parameters: _PipelineParameters = _PipelineParameters()


def _read_instances(body: bytes) -> Query:
    instances = _InstancesRequest.model_validate_json(body, strict=True).instances
    return Query([_decode_binary(instance) for instance in instances])


def _decode_binary(instance: Any) -> Any:
    if not (isinstance(instance, dict) and instance.keys() == {"b64"}):
        return instance
    try:
        return base64.b64decode(instance["b64"], validate=True)
    except (TypeError, ValueError):
        raise ValueError("instances: b64 must hold base64 text") from None


def _write_predictions(query: Query, answer: Answer) -> dict[str, Any]:
    return {"predictions": answer.rows.tolist()}


def _read_inference(body: bytes) -> Query:
    request = _InferenceRequest.model_validate_json(body, strict=True)
    if any(output.name != OUTPUT for output in request.outputs or ()):
        raise ValueError(f"outputs: the only output is named {OUTPUT}")
    [tensor] = request.inputs
    values = _texts(tensor) if tensor.datatype == "BYTES" else _numbers(tensor)
    if values.size != math.prod(tensor.shape):
        raise ValueError(f"inputs.0.data: {values.size} values do not fill shape {tensor.shape}")
    if tensor.datatype == "BYTES" and values.size == tensor.shape[0]:
        # Text comes with shape [batch] or [batch, 1].
        return Query(list(values.flat))
    return Query(list(values.reshape(tensor.shape)))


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


def _write_inference(query: Query, answer: Answer) -> dict[str, Any]:
    data = answer.rows.ravel().tolist()
    tensor = {"name": OUTPUT, "shape": answer.rows.shape, "datatype": "FP64", "data": data}
    return {"model_name": answer.model, "outputs": [tensor]}


def _read_pipeline(body: bytes) -> Query:
    request = _PipelineRequest.model_validate_json(body, strict=True)
    given = request.parameters.model_dump(exclude_none=True)
    # As in the pipelines, the default is every candidate, or else the winner alone.
    top_k = given.pop("top_k", len(given.get("candidate_labels", ())) or 1)
    return Query([request.inputs], top_k, given)


def _write_ranking(query: Query, answer: Answer) -> list[Any]:
    [row] = answer.rows
    best = np.argsort(-row, kind="stable")[: query.top_k]
    ranking = [{"label": answer.labels[column], "score": float(row[column])} for column in best]
    # The hosted API nests a text classifier's list, but not a zero-shot one's.
    return ranking if query.zero_shot else [ranking]


@dataclass(frozen=True)
class Wire:
    path: str
    read: Callable[[bytes], Query]
    write: Callable[[Query, Answer], Any]


WIRES = {
    "instances": Wire("/v1/models/{model}:predict", _read_instances, _write_predictions),
    "open-inference": Wire("/v2/models/{model}/infer", _read_inference, _write_inference),
    "huggingface": Wire("/models/{model}", _read_pipeline, _write_ranking),
}
