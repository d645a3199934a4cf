"""Users' files of items, read and written row by row. Each format is loaded when it is needed."""

from aggregator.tables.options import ReadOptions, WriteOptions
from aggregator.tables.reading import open_table
from aggregator.tables.table import Problem, Row, Table
from aggregator.tables.writing import output_format, write_table

__all__ = [
    "Problem",
    "ReadOptions",
    "Row",
    "Table",
    "WriteOptions",
    "open_table",
    "output_format",
    "write_table",
]
