"""Users' files of items, read and written row by row. Each format is loaded when it is needed."""

from aggregator.storage.tables.options import ReadOptions, WriteOptions
from aggregator.storage.tables.reading import open_table
from aggregator.storage.tables.table import EMPTY, Row, Table
from aggregator.storage.tables.writing import check_output, write_table

__all__ = [
    "EMPTY",
    "ReadOptions",
    "Row",
    "Table",
    "WriteOptions",
    "check_output",
    "open_table",
    "write_table",
]
