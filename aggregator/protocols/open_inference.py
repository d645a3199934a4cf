"""Open Inference Protocol v2: KServe, Triton and MLServer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aggregator._errors import InputError, ReplyError
from aggregator.protocols.base import Protocol


class OpenInference(Protocol):
    input: str = "input-0"
    output: str | None = None
    datatype: str | None = None

    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        try:
            batch = np.array(items, dtype=object if isinstance(items[0], str) else None)
        except ValueError:
            raise InputError("the items differ in shape") from None
        kind = {"b": "BOOL", "O": "BYTES", "i": "INT", "u": "UINT", "f": "FP"}[batch.dtype.kind]
        bits = batch.dtype.itemsize * 8 if batch.dtype.kind in "iuf" else ""
        tensor = {
            "name": self.input,
            "shape": batch.shape,
            "datatype": self.datatype or f"{kind}{bits}",
            "data": batch.ravel(),
        }
        return {"inputs": [tensor]} | ({"outputs": [{"name": self.output}]} if self.output else {})

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        tensors = [t for t in reply["outputs"] if self.output in (None, t["name"])]
        if len(tensors) != 1:
            raise ReplyError("set options.output to the name of the tensor with the probabilities")
        data = np.array(tensors[0]["data"], dtype=object)
        return list(data.reshape(tensors[0]["shape"][0], -1).tolist())
