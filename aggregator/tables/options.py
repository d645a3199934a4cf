"""What a user may say about a file. Each field is a flag of the same name."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from aggregator._errors import ConfigError

USUAL_DELIMITERS = {"csv": ",", "tsv": "\t"}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. `header_row` counts from 1, as a spreadsheet does; 0 means no header."""

    columns: Sequence[str] = ()
    input_format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    no_quotes: bool = False
    multiline: bool = False


@dataclass(frozen=True)
class WriteOptions:
    """How to write a file. The delimiter and the encoding are for CSV and TSV."""

    output_format: str | None = None
    output_delimiter: str | None = None
    output_encoding: str | None = None


def parse_delimiter(typed: str, flag: str) -> str:
    delimiter = "\t" if typed.lower() in ("tab", r"\t") else typed
    if len(delimiter) != 1 or delimiter in "\"'\r\n\0" or delimiter.isalnum():
        raise ConfigError(f"{flag} must be one punctuation mark, such as ';', or the word tab")
    return delimiter


def check_encoding(encoding: str, flag: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding).close()
    except (LookupError, ValueError):
        raise ConfigError(
            f"{flag} {encoding!r} is not a known encoding; try utf-8, utf-16 or cp1252"
        ) from None


def require_library(format_name: str) -> None:
    library = {"excel": "python_calamine", "parquet": "pyarrow"}.get(format_name)
    if library and find_spec(library) is None:
        raise ConfigError(f"{format_name.title()} files need {library}; install the `files` extra")
