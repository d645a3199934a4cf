"""Read the table of `--descriptions`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from aggregator._errors import InputError
from aggregator._validation import suggest
from aggregator.tables import ReadOptions, open_table
from aggregator.tables.delimited import unescaped
from aggregator.tables.names import matches
from aggregator.tables.values import as_text

_COLUMNS = ("class", "description")


def read_descriptions(path: Path, classes: Sequence[str]) -> dict[str, str]:
    descriptions: dict[str, str] = {}
    for number, (name, text) in enumerate(_read_pairs(path), 1):
        if not text:
            continue
        place = f"data row {number} of {path}"
        if len(found := matches(name, classes)) != 1:
            raise InputError(
                f"in {place}, {name[:50]!r} is not a class ({suggest(name, classes)}). "
                "If no answer names the class, list the classes in --classes"
            )
        if descriptions.setdefault(classes[found[0]], text) != text:
            raise InputError(f"in {place}, {name!r} has a second description; keep one")
    return descriptions


def _read_pairs(path: Path) -> Iterator[list[str]]:
    try:
        with open_table(path, ReadOptions(_COLUMNS), hints=_COLUMNS) as table:
            positions = list(map(table.position_of, _COLUMNS))
            for number, row in enumerate(table.rows(), 1):
                row.check_cells(f"data row {number}")
                yield [unescaped(as_text(row.cells[n]).strip()) for n in positions]
    except InputError as error:
        # The reader's advice may name flags that apply only to the table of answers.
        problem = ". ".join(part for part in str(error).split(". ") if " --" not in part)
        raise InputError(
            "--descriptions needs a table, such as a CSV file in UTF-8, with the columns class "
            f"and description. {problem}".strip()
        ) from None
