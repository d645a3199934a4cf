"""Open Inference Protocol v2: KServe, Triton and MLServer."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field, JsonValue

from aggregator._errors import InputError, ReplyError
from aggregator.protocols.base import Protocol
from aggregator.protocols.shapes import field_names, list_in

Datatype = Literal[
    "BOOL", "BYTES", "FP32", "FP64",
    "INT8", "INT16", "INT32", "INT64",
    "UINT8", "UINT16", "UINT32", "UINT64",
]  # fmt: skip
# MLServer decodes BYTES only when told how. Other servers ignore the hint.
_CONTENT_TYPES = {str: "str", bytes: "base64"}


class OpenInference(Protocol):
    """A dict becomes one tensor for each field. Anything else becomes the one tensor `input`."""

    input: str = "input-0"
    output: str | None = None
    """The tensor to ask for. MLServer gives bare labels unless this is "predict_proba"."""
    datatype: Datatype | dict[str, Datatype] | None = None
    """For all numeric tensors, or by tensor name. By default it follows the data."""
    shape: list[int] | None = None
    """One item's shape, such as [1] for text on Triton. The batch axis goes in front."""
    columns: list[str] | None = None
    """Send these fields of a dict, in this order, as one row of the tensor `input`."""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)

    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        if self.columns:
            columns = field_names(items, self.columns)
            items = [[item[name] for name in columns] for item in items]
        if any(isinstance(item, dict) for item in items):
            names = field_names(items, None)
            tensors = [self._tensor(name, [item[name] for item in items]) for name in names]
            hint = {"content_type": "pd"}
        else:
            tensors = [self._tensor(self.input, items)]
            hint = {"content_type": "str"} if isinstance(items[0], str) else {}
        body: dict[str, Any] = {"inputs": tensors}
        if parameters := {**hint, **self.parameters}:
            body["parameters"] = parameters
        if self.output:
            body["outputs"] = [{"name": self.output}]
        return body

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        outputs = list_in(reply, "outputs")
        tensors = [tensor for tensor in outputs if self.output in (None, tensor["name"])]
        if len(tensors) != 1:
            raise ReplyError("set options.output to the name of the tensor that holds the answer")
        shape, flat = tensors[0]["shape"], tensors[0]["data"]
        while flat and all(isinstance(part, list) for part in flat):
            flat = [element for part in flat for element in part]
        if not flat or not all(type(n) is int for n in shape) or math.prod(shape) != len(flat):
            raise ReplyError("the tensor's data doesn't fill its shape")
        # A model that doesn't batch leaves out the batch axis.
        n_rows = 1 if n_items == 1 and len(shape) < 2 else shape[0]
        width = len(flat) // n_rows
        return [flat[start : start + width] for start in range(0, len(flat), width)]

    def _tensor(self, name: str, values: Sequence[Any]) -> dict[str, Any]:
        datatype = self.datatype.get(name) if isinstance(self.datatype, dict) else self.datatype
        tensor: dict[str, Any] = {"name": name}
        if content_type := _content_type(values):
            batch, datatype = np.array(values, dtype=object), "BYTES"
            tensor["parameters"] = {"content_type": content_type}
        else:
            batch = _numeric_batch(values, datatype)
        shape = batch.shape if self.shape is None else (len(values), *self.shape)
        if math.prod(shape) != batch.size:
            raise InputError(
                f"the item doesn't fill options.shape, {self.shape}: "
                "it has too many or too few values"
            )
        tensor["datatype"] = datatype or _datatype_of(batch.dtype)
        return tensor | {"shape": shape, "data": batch.ravel()}


def _content_type(values: Sequence[Any]) -> str | None:
    for kind, content_type in _CONTENT_TYPES.items():
        if all(isinstance(value, kind) for value in values):
            return content_type
    return None


def _numeric_batch(values: Sequence[Any], datatype: str | None) -> Any:
    try:
        batch = np.array(values)
    except ValueError:
        raise InputError("a tensor's rows must all have one shape") from None
    if batch.dtype.kind not in "biuf":
        raise InputError("a tensor holds text, bytes or numbers, with no mixture and no None")
    if datatype is None or datatype == "BYTES":
        return batch
    if datatype.startswith("FP"):
        return batch.astype(np.float64, copy=False)
    with np.errstate(invalid="ignore"):
        whole = batch.astype(datatype.lower())
    if (whole != batch).any():
        raise InputError(f"the item has a number that {datatype} can't hold; see options.datatype")
    return whole


def _datatype_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return "FP32" if dtype.itemsize <= 4 else "FP64"
    return dtype.name.upper()
