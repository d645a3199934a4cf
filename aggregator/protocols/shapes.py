"""Forms of request and reply that several protocols share."""

from collections.abc import Sequence
from typing import Any

from aggregator._errors import InputError, ReplyError
from aggregator._results import Failure, FailureKind


def list_in(reply: Any, key: str) -> list[Any]:
    found = reply.get(key) if isinstance(reply, dict) else None
    if not isinstance(found, list):
        raise ReplyError(f"the reply has no {key!r} list; check `protocol` and `url`")
    return found


def predictions(reply: Any, output: str | None) -> list[Any]:
    """Return the rows of `{"predictions": [...]}`, or one named `output` from each."""
    rows = list_in(reply, "predictions")
    if output is None:
        return rows
    missing = Failure(
        FailureKind.BAD_REPLY, f"the prediction has no {output!r}; check options.output"
    )
    return [row.get(output, missing) if isinstance(row, dict) else missing for row in rows]


def by_label(labels: Any, numbers: Any) -> dict[Any, Any] | Failure:
    """Pair up two parallel lists."""
    if not (isinstance(labels, list) and isinstance(numbers, list) and len(labels) == len(numbers)):
        return Failure(FailureKind.BAD_REPLY, "the labels and their scores don't pair up")
    if not all(isinstance(label, str | int) for label in labels) or len(set(labels)) < len(labels):
        return Failure(FailureKind.BAD_REPLY, "a label is missing or repeated")
    return dict(zip(labels, numbers, strict=True))


def scored_labels(entries: Any) -> dict[Any, Any] | Failure:
    """Read `[{"label": ..., "score": ...}, ...]`."""
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        return Failure(FailureKind.BAD_REPLY, "expected a list of labels with their scores")
    return by_label([e.get("label") for e in entries], [e.get("score") for e in entries])


def scored_label_rows(reply: Any) -> list[Any]:
    """Read one such list for each item. A lone item's list may come without the outer one."""
    if not isinstance(reply, list) or not reply:
        raise ReplyError("expected a list of labels with their scores; check `protocol` and `url`")
    return [scored_labels(row) for row in ([reply] if isinstance(reply[0], dict) else reply)]


def field_names(items: Sequence[Any], wanted: list[str] | None) -> list[str]:
    """Return the columns of a table of dicts: those `wanted`, or else the ones that all share."""
    if not all(isinstance(item, dict) and item for item in items):
        raise InputError("this provider takes items that are dicts of fields")
    if wanted is None:
        # A model may read columns by position, so only items in one order share a request.
        if any(list(item) != list(items[0]) for item in items):
            raise InputError("the items have different fields")
        return list(items[0])
    for name in wanted:
        if any(name not in item for item in items):
            raise InputError(f"the item has no field {name!r}, which options.columns names")
    return wanted
