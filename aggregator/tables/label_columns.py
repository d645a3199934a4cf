"""Read true labels from a table's columns, for any kind of task."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from aggregator._errors import ConfigError, InputError
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import GAP
from aggregator.tables.class_reader import class_reader
from aggregator.tables.names import fold, matches
from aggregator.tables.values import as_text, is_empty

NO_CLASS = "none"
_SEPARATORS = (r"[;\n]", r"[;,|\n]")


class LabelColumn(NamedTuple):
    column: str
    question: str
    read: Callable[[Any, str], int]
    """It takes a cell and its place, for a message, and gives the class or `GAP`."""


def label_columns(task: Task, given: Sequence[str], flag: str) -> list[LabelColumn]:
    """With named questions, each of `given` is QUESTION=COLUMN, or a name that is both."""
    if task.is_single:
        return [named_column(task, UNNAMED, column) for column in given[-1:]]
    names, columns = list(task.by_name), []
    for each in given:
        question, _, column = each.partition("=")
        if found := matches(question, names):
            columns.append(named_column(task, names[found[0]], column or question))
        elif task.is_multi_label:
            columns += listing_column(task, each)
        else:
            raise ConfigError(
                f"there are several questions, so give {flag} as QUESTION=COLUMN, once for each "
                f"that has labels. The questions are {names}"
            )
    if len({each.question for each in columns}) < len(columns):
        raise ConfigError(f"{flag} gives two columns for one question; keep one")
    return columns


def listing_column(task: Task, column: str) -> list[LabelColumn]:
    """For `multi_label`: one column lists the classes that hold, as in "hate; spam" or "none"."""
    renames = {each.earlier_name: each.name for each in task.questions if each.earlier_name}
    read_class = class_reader(list(task.by_name), renames)
    has_none = NO_CLASS in map(fold, task.by_name)

    @lru_cache(maxsize=4096)
    def holding(text: str) -> frozenset[int] | None:
        if text == "[]" or (fold(text) == NO_CLASS and not has_none):
            return frozenset()
        for parts in splits(text):
            with suppress(InputError):
                return frozenset(read_class(part, "") for part in parts if part.strip())
        return None

    def read(k: int, cell: Any, place: str) -> int:
        if is_empty(cell) and cell != []:
            return GAP
        if (held := holding(text := as_text(cell).strip())) is None:
            for part in splits(text)[-1]:
                read_class(part, place)  # It raises, and names the part that is no class.
        return GAP if held is None or GAP in held else int(k in held)

    return [LabelColumn(column, name, partial(read, k)) for k, name in enumerate(task.by_name)]


def splits(text: str) -> list[list[str]]:
    """Return the ways to read a list, the safest first, since a name may hold a separator."""
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(text), list):
            return [list(map(as_text, listed))]
    inner = text.strip("[]{}()")
    return [[text], *([x.strip(" '\"") for x in re.split(each, inner)] for each in _SEPARATORS)]


def named_column(task: Task, name: str, column: str) -> LabelColumn:
    question = task.by_name[name]
    others = {}
    if name and set(question.classes) == {"no", "yes"}:
        others = {"0": "no", "false": "no", "1": "yes", "true": "yes"}
    return LabelColumn(
        column, name, class_reader(question.classes, others | question.renamed_classes)
    )
