import csv
import json

import pytest

from aggregator import AggregatorError
from aggregator.storage.atomic import replacing
from aggregator.tables import ReadOptions, WriteOptions, open_table, write_table

SECRET = "s3cret"
OUTPUTS = [".csv", ".jsonl", ".parquet"]


def read(path, *columns, **options):
    with open_table(path, ReadOptions(columns, **options)) as table:
        rows = list(table.rows())
        assert rows == list(table.rows())
        assert all(len(row.cells) == len(table.columns) for row in rows)
        return table, rows


def items(path, *columns, **options):
    return [row.item for row in read(path, *columns, **options)[1]]


def refusal(path, *columns, **options):
    """Return the message, having checked that no exception in the chain holds a cell."""
    with pytest.raises(AggregatorError) as caught:
        read(path, *columns, **options)
    error = caught.value
    while error:
        assert SECRET not in repr(error)
        error = error.__cause__ or error.__context__
    return str(caught.value)


def convert(path, suffix, *columns, **options):
    """Write the file again with a `label` column, and return the output's path."""
    output = path.parent / f"out{suffix}"
    with open_table(path, ReadOptions(columns)) as table:
        rows = ([*row.cells, "yes"] for row in table.rows(with_items=False))
        with replacing(output) as file:
            write_table(file, output, WriteOptions(**options), table, {"label": str}, rows)
    return output


def records(path):
    if path.suffix == ".parquet":
        import pyarrow.parquet as pq

        return pq.read_table(path).to_pylist()
    csv.field_size_limit(2**31 - 1)  # Some tests write cells past the default limit.
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))
