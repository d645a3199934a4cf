"""Open a file, a folder or standard input in the right format."""

import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from aggregator._errors import ConfigError, InputError, StateError
from aggregator.storage.atomic import draft_for
from aggregator.tables.options import ReadOptions, check_encoding, require_library
from aggregator.tables.table import Source, Table


class _Format(NamedTuple):
    reader: str
    suffixes: tuple[str, ...]
    options: tuple[str, ...]


_DELIMITED = ("columns", "delimiter", "encoding", "header_row", "no_quotes")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FORMATS = {
    "csv": _Format("delimited:DelimitedTable", (".csv",), _DELIMITED),
    "tsv": _Format("delimited:DelimitedTable", (".tsv", ".tab"), _DELIMITED),
    "excel": _Format("excel:ExcelTable", _WORKBOOKS, ("columns", "header_row", "sheet")),
    "jsonl": _Format("json_lines:JsonLinesTable", (".jsonl", ".ndjson"), ("columns", "encoding")),
    "json": _Format("json_lines:JsonArrayTable", (".json",), ("columns", "encoding")),
    "parquet": _Format("parquet:ParquetTable", (".parquet", ".pq"), ("columns",)),
    "lines": _Format("lines:LinesTable", (), ("columns", "encoding")),
    "images": _Format("images:ImageFolder", (), ()),
}


@contextmanager
def open_table(
    path: str | Path, options: ReadOptions, *, has_items: bool = True, hints: Sequence[str] = ()
) -> Iterator[Table]:
    """Open `path`, or standard input for "-". A stream is copied, so that it can be read again.

    Unless it `has_items`, only its cells are wanted, and no column need be named.
    """
    is_stdin = str(path) == "-"
    source = Source(
        Path(path), "standard input" if is_stdin else str(path), has_items=has_items, hints=hints
    )
    try:
        mode = stat.S_IFIFO if is_stdin else source.path.stat().st_mode
    except OSError as error:
        raise source.unreadable(error) from None
    name = _format_of(source, options, is_folder=stat.S_ISDIR(mode))
    if name is None:
        name = "csv" if options.columns or not has_items else "lines"
        source = replace(source, format_is_assumed=True)
    _check_options(name, options)
    require_library(name)
    with ExitStack() as stack:
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            source = replace(source, path=_spool(source, stack, is_stdin=is_stdin))
        reader = resolve_name(f"{__package__}.{_FORMATS[name].reader}")
        yield reader(source, replace(options, input_format=name))


def _format_of(source: Source, options: ReadOptions, *, is_folder: bool) -> str | None:
    """Return None for text that may be plain lines or a table."""
    if options.input_format is not None:
        name = options.input_format.lower()
        if name not in _FORMATS:
            raise ConfigError(f"--input-format must be one of {', '.join(_FORMATS)}")
        if is_folder != (name == "images"):
            raise InputError(
                f"{source.name} is {'a' if is_folder else 'not a'} folder, "
                f"so --input-format cannot be {name}"
            )
        return name
    if is_folder:
        return "images"
    suffix = source.path.suffix.lower()
    if suffix in ("", ".txt"):
        return None
    for name, known in _FORMATS.items():
        if suffix in known.suffixes:
            return name
    raise InputError(
        f"The format of {source.name} is not clear from its name. "
        f"Give --input-format one of {', '.join(_FORMATS)}"
    )


def _check_options(name: str, options: ReadOptions) -> None:
    for option, value in vars(replace(options, columns=tuple(options.columns))).items():
        allowed = option in ("input_format", "multiline") or option in _FORMATS[name].options
        if not allowed and value != getattr(ReadOptions, option):
            flag = "column" if option == "columns" else option.replace("_", "-")
            raise ConfigError(
                f"--{flag} does not apply to the format {name}. Leave it out, or use --input-format"
            )
    if options.encoding is not None:
        check_encoding(options.encoding, "--encoding")
    if not 0 <= (options.header_row or 0) < 2**31:
        raise ConfigError("--header-row counts from 1; use 0 for a file without a header")


def _spool(source: Source, stack: ExitStack, *, is_stdin: bool) -> Path:
    try:
        path = stack.enter_context(draft_for(Path(tempfile.gettempdir(), "aggregator-input")))
        stream = sys.stdin.buffer if is_stdin else stack.enter_context(source.path.open("rb"))
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
    except OSError as error:
        raise StateError(
            f"Cannot copy {source.name} to a temporary file: {error.strerror}. "
            "Make room, or set TMPDIR to another folder"
        ) from None
    return path
