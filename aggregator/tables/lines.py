"""Plain lines, and the decoding that every text format shares."""

import codecs
from collections.abc import Generator, Iterator

from aggregator._errors import InputError
from aggregator.tables.options import ReadOptions, WriteOptions
from aggregator.tables.table import Row, Source, Table


def read_lines(source: Source, encoding: str | None) -> Generator[str, None, None]:
    """Yield each line with its ending."""
    try:
        with source.path.open(encoding=encoding or "utf-8", newline="") as file:
            first = file.readline()
            if "\0" in first[:2]:  # UTF-16 with no byte-order mark is valid UTF-8, but garbled.
                raise UnicodeError
            if first := first.removeprefix("\ufeff"):
                yield first
            yield from file
        return
    except UnicodeError:
        pass  # The error holds the file's bytes, so ours must not chain to it.
    except OSError as error:
        raise source.unreadable(error) from None
    raise InputError(
        f"{source.name} is not {encoding or 'UTF-8'} text. Name its encoding with --encoding, such "
        "as cp1252 (Excel's CSV in the West) or utf-16 (its Unicode Text), or save it as UTF-8. "
        "If it is not text at all, use --input-format"
    )


def encoding_like(source: Source) -> str:
    """Return UTF-8, which has every character, with its byte-order mark if the file has that."""
    try:
        with source.path.open("rb") as file:
            return "utf-8-sig" if file.read(3) == codecs.BOM_UTF8 else "utf-8"
    except OSError as error:
        raise source.unreadable(error) from None


class LinesTable(Table):
    """One item a line, in a column called `text`."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__(source, options)
        self.columns = ["text"]
        self.style = WriteOptions(output_encoding=encoding_like(source))
        self._choose_columns()

    def rows(self, *, with_items: bool = True) -> Iterator[Row]:
        for line in read_lines(self._source, self._options.encoding):
            if not line.isspace():
                yield self._row([line.rstrip("\r\n")])
