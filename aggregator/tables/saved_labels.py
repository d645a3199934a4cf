"""Read labels that may have been through a spreadsheet.

A cell is a class only if no other class could have become that cell. A name in square brackets is
always certain.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.class_changes import Renames
from aggregator.tables.class_reader import ClassReader
from aggregator.tables.names import fold
from aggregator.tables.retyping import (
    ANY_NUMBER,
    bracketed,
    is_untouched_number,
    values_of,
    values_shown,
)
from aggregator.tables.values import as_text


class AmbiguousLabelError(InputError):
    """A spreadsheet could have made the cell from any of these `classes`."""

    classes: Sequence[int] = ()


class SavedLabelReader:
    """If the file `has_types`, as a workbook does, a cell of text is as it was entered."""

    def __init__(
        self, classes: Sequence[str], renames: Renames | None = None, *, has_types: bool = False
    ) -> None:
        self._classes, self._has_types = classes, has_types
        self._names = {name: name for name in classes} | dict(renames or {})
        aliases = {self.safe_name(old): new for old, new in self._names.items()}
        self._reader = ClassReader(classes, {**(renames or {}), **aliases})
        positions = {name: k for k, name in enumerate(classes)}
        self._by_value: dict[Hashable, set[int]] = defaultdict(set)
        for old, new in self._names.items():
            for value in values_of(old):
                self._by_value[value].add(positions[new])
        self._origins_of_text = lru_cache(maxsize=4096)(self._look_up)

    def safe_name(self, name: str) -> str:
        """Return the way to write a class that no spreadsheet changes."""
        while (name := bracketed(name)) in self._names:
            pass
        return name

    def is_ambiguous(self, cell: Any) -> bool:
        return len(self._origins(cell)) > 1

    def read(self, cell: Any, place: str) -> int:
        """Return the class, or `GAP`."""
        origins = self._origins(cell)
        if len(origins) > 1:
            raise self._ambiguity(f"the true label in {place}", cell, origins)
        return origins[0] if origins else self._reader.read(cell, place)

    def read_list(self, cell: Any, subject: str) -> frozenset[int] | None:
        """Return the classes that a cell lists, or None for a gap."""
        pair = None if self._is_as_entered(cell) else re.fullmatch(r"\d+,(\d+)", as_text(cell))
        if pair and f"{pair[1]}0" in self._names:
            raise InputError(
                f"{subject} may have lost a last zero, since a spreadsheet can take {pair[0]} for "
                "a number. Put semicolons between the classes"
            )
        if not (origins := self._origins(cell)):
            return self._reader.read_list(cell, subject)
        with suppress(InputError):  # With a decimal comma, 2,1 is either one class or two.
            origins = sorted({*origins, *(self._reader.read_list(cell, subject) or ())})
        if len(origins) > 1:
            raise self._ambiguity(subject, cell, origins)
        return frozenset(origins)

    def _origins(self, cell: Any) -> list[int]:
        """Return the classes that the cell may stand for, if a spreadsheet may have made it."""
        if not self._by_value or self._is_as_entered(cell):
            return []
        return self._origins_of_text(as_text(cell).strip())

    def _is_as_entered(self, cell: Any) -> bool:
        return self._has_types and isinstance(cell, str | list | dict)

    def _look_up(self, text: str) -> list[int]:
        if is_untouched_number(text) and fold(text) in map(fold, self._names):
            return []
        values = values_shown(text)
        origins = {k for value in values - {ANY_NUMBER} for k in self._by_value.get(value, ())}
        named = self._reader.find(text)
        if named is not None and named != GAP:
            origins.add(named)
        # A formula's result is unknown, so it casts doubt on a number but never explains one.
        if ANY_NUMBER in values and (formulas := self._by_value.get(ANY_NUMBER)):
            if not origins and named == GAP:
                origins.add(GAP)
            origins |= formulas if origins else set()
        return [] if origins == {named} else sorted(origins)

    def _ambiguity(self, subject: str, cell: Any, origins: Sequence[int]) -> InputError:
        names = " or ".join(self.safe_name(self._classes[k]) for k in origins[:10] if k != GAP)
        error = AmbiguousLabelError(
            f"{subject} is not a class for certain (it is {as_text(cell).strip()!r}), since a "
            f"spreadsheet saves several labels like that. Write {names} in such rows, with the "
            "brackets"
        )
        error.classes = [k for k in origins if k != GAP]
        return error
