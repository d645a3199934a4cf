"""MLflow's `/invocations`."""

from collections.abc import Sequence
from typing import Any

from pydantic import JsonValue

from aggregator.protocols.base import Protocol
from aggregator.protocols.shapes import field_names, predictions


class MLflow(Protocol):
    """Dicts go as a data frame, which a model with a column signature insists on.

    Anything else goes as `inputs`: given a data frame, a text pipeline classifies its column names.
    """

    column: str | None = None
    """Send each item as a data frame row with this one column."""
    columns: list[str] | None = None
    """The fields to send, in this order."""
    params: dict[str, JsonValue] | None = None
    output: str | None = None
    """Where a prediction is an object: the key that holds the answer."""

    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        rows = [{self.column: item} for item in items] if self.column else list(items)
        extras = {"params": self.params} if self.params else {}
        if not self.columns and not any(isinstance(row, dict) for row in rows):
            return {"inputs": rows} | extras
        columns = field_names(rows, self.columns)
        data = [[row[name] for name in columns] for row in rows]
        return {"dataframe_split": {"columns": columns, "data": data}} | extras

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        return predictions(reply, self.output)
