"""Open Inference Protocol v2, from the server's side: tensors to items, and results to tensors."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request

from aggregator._results import Result
from aggregator._validation import Whole
from aggregator.config.task import Task
from aggregator.service.admission import Place, parse_json
from aggregator.service.classify import ClassifyRequest
from aggregator.service.errors import Refusal, invalid
from aggregator.service.messages import Listed, Message
from aggregator.service.results import ErrorKind, ItemReply
from aggregator.service.tensors import Tensor, rows_of

MODEL = "aggregator"
_JSON_LENGTH = "inference-header-content-length"
_MOST_INPUTS = 4096
_STATUSES: dict[ErrorKind | None, int] = {"bad_item": 422, "budget": 402, "internal": 500}
_DATATYPES = {
    "probabilities": "FP64",
    "label": "BYTES",
    "confidence": "FP64",
    "needs_review": "BOOL",
    "error": "BYTES",
    "score": "FP64",
}


class OutputParameters(Message):
    binary_data: bool | None = Field(None, description="Ignored: outputs are JSON.")


class Output(Message):
    name: Literal["probabilities", "label", "confidence", "needs_review", "error", "score"]
    parameters: OutputParameters | None = None


class InferenceParameters(Message):
    sensitivity: Whole = Field(0, description="For all the items.")
    content_type: str | None = Field(None, description="`pd` makes even one input a field.")
    binary_data_output: bool | None = Field(None, description="Ignored: outputs are JSON.")
    headers: Any = Field(None, description="Ignored.")


class Inference(Message):
    inputs: Listed[Tensor] = Field(min_length=1, max_length=_MOST_INPUTS)
    outputs: Listed[Output] | None = None
    parameters: InferenceParameters | None = None
    id: str | None = None
    model_name: str | None = None


async def read_inference(request: Request, place: Place) -> tuple[Inference, ClassifyRequest]:
    head, binary = await _read_parts(request, place)
    inference = Inference.read(head)
    inputs, parameters = inference.inputs, inference.parameters or InferenceParameters()
    has_fields = len(inputs) > 1 or parameters.content_type == "pd"
    if len({tensor.name for tensor in inputs}) < len(inputs):
        raise invalid("inputs: two inputs have the same name; make the names distinct")
    if len({tensor.shape[0] for tensor in inputs}) > 1:
        raise invalid(
            "inputs: the first axis counts the items, so it must be the same length in every input"
        )
    if sum(tensor.binary_size or 0 for tensor in inputs) != len(binary):
        raise invalid("inputs: their `binary_data_size`s don't add up to what follows the JSON")
    # A lone number is no item, so a lone vector must be one item without a batch axis.
    if not has_fields and len(inputs[0].shape) == 1 and inputs[0].datatype != "BYTES":
        inputs[0].shape.insert(0, 1)
    place.hold_batch(inputs[0].shape[0])

    columns, start = {}, 0
    for position, tensor in enumerate(inputs):
        stop = start + (tensor.binary_size or 0)
        try:
            columns[tensor.name] = rows_of(
                tensor, binary[start:stop], parameters.content_type, is_field=has_fields
            )
        except ValueError as error:
            raise invalid(f"inputs[{position}]: {error}") from None
        start = stop
    rows = zip(*columns.values(), strict=True)
    items = [dict(zip(columns, row, strict=True)) if has_fields else row[0] for row in rows]
    stated = parameters.model_dump(include={"sensitivity"}, exclude_unset=True)
    return inference, ClassifyRequest(items=items, **stated)


async def _read_parts(request: Request, place: Place) -> tuple[Any, bytes]:
    """KServe's and Triton's clients send arrays as raw bytes after the JSON, by default."""
    if (length := request.headers.get(_JSON_LENGTH)) is None:
        return await place.read_json(request), b""
    body = await place.read(request)
    if not (length.isascii() and length.isdigit() and len(length) < 20) or int(length) > len(body):
        raise Refusal(
            400,
            "malformed",
            "Inference-Header-Content-Length must be the length in bytes of the body's JSON part",
        )
    return parse_json(body[: int(length)]), body[int(length) :]


def reply(inference: Inference, replies: Sequence[ItemReply], task: Task) -> dict[str, Any]:
    """A tensor can't hold null, so an item with no label gets zeros and empty text."""
    if all(each.error_kind for each in replies):
        first, kind = replies[0]
        raise Refusal(_STATUSES.get(kind, 503), str(kind), str(first.error))
    results, graded = [each.result for each in replies], _graded(task)
    data: dict[str, list[Any]] = {
        "probabilities": [x.probabilities.get(name, 0.0) for x in results for name in task.outputs],
        "label": ["" if kind else _label(result) for result, kind in replies],
        "confidence": [x.confidence for x in results],
        "needs_review": [x.needs_review for x in results],
        "error": [": ".join(filter(None, [kind, result.error])) for result, kind in replies],
        "score": [x.questions.get(name, x).score or 0.0 for x in results for name in graded],
    }
    names = dict.fromkeys([output.name for output in inference.outputs or ()] or _names(task))
    outputs = [_describe(name, len(results), task) | {"data": data[name]} for name in names]
    identity = {} if inference.id is None else {"id": inference.id}
    return {"model_name": MODEL, **identity, "outputs": outputs}


def model_metadata(task: Task) -> dict[str, Any]:
    """The inputs are whatever the providers take, so none is listed."""
    outputs = [_describe(name, -1, task) for name in _names(task)]
    return {"name": MODEL, "platform": "smee-aggregator", "inputs": [], "outputs": outputs}


def _graded(task: Task) -> list[str]:
    return [question.name for question in task.questions if question.learning.ordinal]


def _names(task: Task) -> list[str]:
    return [name for name in _DATATYPES if name != "score" or _graded(task)]


def _label(result: Result) -> str:
    """With several questions it is JSON: the classes that hold, or each question's label."""
    if result.label is not None:
        return result.label
    if result.labels is not None:
        return json.dumps(result.labels)
    return json.dumps({name: own.label for name, own in result.questions.items()})


def _describe(name: str, n_items: int, task: Task) -> dict[str, Any]:
    tensor = {"name": name, "datatype": _DATATYPES[name], "shape": [n_items]}
    if name == "probabilities":
        axis, names = "classes", list(task.outputs)
    elif name == "score" and _graded(task) != [""]:
        axis, names = "questions", _graded(task)
    else:
        return tensor
    # A parameter can't be a list.
    return tensor | {"shape": [n_items, len(names)], "parameters": {axis: json.dumps(names)}}
