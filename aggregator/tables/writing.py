"""Write a table again, with new columns."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from aggregator._errors import ConfigError
from aggregator.tables.delimited import write_delimited
from aggregator.tables.json_lines import write_json_lines
from aggregator.tables.names import distinct, fold, input_name, unused
from aggregator.tables.options import (
    USUAL_DELIMITERS,
    WriteOptions,
    check_encoding,
    parse_delimiter,
    require_library,
)
from aggregator.tables.table import Table

_FORMATS = ("csv", "tsv", "jsonl", "parquet")
_OTHER_SUFFIXES = {"ndjson": "jsonl", "pq": "parquet", "tab": "tsv"}


def write_table(
    file: BinaryIO,
    path: Path,
    options: WriteOptions,
    table: Table,
    added: Mapping[str, type],
    rows: Iterable[Sequence[Any]],
    reserved: Iterable[str] = (),
) -> dict[str, str]:
    """Write `rows`: for each of the table's, in order, its cells and then the added values.

    `file` is to become `path`. Returns the new names of the input's columns that clashed with
    added or `reserved` ones.
    """
    own, renames = make_way(table.columns, [*added, *reserved])
    names, name = [*own, *added], output_format(path, options)
    if name == "parquet":
        from aggregator.tables.parquet import write_parquet

        write_parquet(file, distinct(names), rows, table, added.values())
    elif name == "jsonl":
        write_json_lines(file, distinct(names), rows)
    else:
        write_delimited(file, names, rows, *dialect(name, options, table.style))
    return renames


def output_format(path: Path, options: WriteOptions) -> str:
    """Raise `ConfigError` if the options don't suit the format."""
    name = (options.output_format or path.suffix.removeprefix(".")).lower()
    name = _OTHER_SUFFIXES.get(name, name)
    if name not in _FORMATS:
        raise ConfigError(
            f"The output's format must be one of {', '.join(_FORMATS)}. "
            "End its name with one, or give one to --output-format"
        )
    if name in USUAL_DELIMITERS:
        dialect(name, options, WriteOptions())
    elif options.output_delimiter is not None or options.output_encoding is not None:
        raise ConfigError("--output-delimiter and --output-encoding are for CSV and TSV only")
    require_library(name)
    return name


def dialect(name: str, given: WriteOptions, style: WriteOptions) -> tuple[str, str]:
    """Return the delimiter and the encoding for a format. By default, they are the input's."""
    encoding = given.output_encoding or style.output_encoding or "utf-8"
    check_encoding(encoding, "--output-encoding")
    if given.output_delimiter is not None:
        return parse_delimiter(given.output_delimiter, "--output-delimiter"), encoding
    # To ask for TSV from CSV, or the reverse, is to ask for another delimiter.
    kept = style.output_delimiter if style.output_format == name else None
    return kept or USUAL_DELIMITERS[name], encoding


def make_way(columns: Sequence[str], added: Iterable[str]) -> tuple[list[str], dict[str, str]]:
    """Rename the columns that clash with `added` ones. Return all the names, and the changes."""
    reserved = set(map(fold, added))
    taken = reserved | set(map(fold, columns))
    names, renames = list(columns), {}
    for position, (name, key) in enumerate(zip(columns, distinct(columns), strict=True)):
        if fold(name) in reserved:
            names[position] = renames[key] = unused(input_name(name), taken)
    return names, renames
