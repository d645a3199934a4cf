"""Find rows by their label, by what a provider said, by words in the item, or by number."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice, tee

import numpy as np

from aggregator._errors import InputError
from aggregator._results import LOCAL_MODEL
from aggregator._validation import suggest
from aggregator.config.task import UNNAMED, YES, Task
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.table import CELLS_PER_CHUNK
from aggregator.fit.fit import Fit
from aggregator.job.rows import Rows
from aggregator.review.items import check_unchanged, read_fields
from aggregator.review.project import Project
from aggregator.tables.names import fold

_PAGE, _ROWS_AT_ONCE, _MOST_EXAMINED = 50, 1000, 100_000
# Latin, Greek and Cyrillic accents, and the optional vowel marks of Hebrew and Arabic.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652]")
_LOOKALIKES = {"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "\u2019": "'"}

_Condition = Callable[[Ints], Bools]


@dataclass(frozen=True)
class Filter:
    """A row must meet all that is filled in. With multi_label, a class is one that holds."""

    question: str = ""
    """The one that `label` and `said` are about, if there are several."""
    label: str = ""
    """The class that the output would have."""
    provider: str = ""
    """Without `said`, any answer of this provider will do."""
    said: str = ""
    """Without `provider`, any provider may have said it."""
    words: str = ""


def find_rows(
    project: Project, fits: Mapping[str, Fit], wanted: Filter, among: Ints | None, after: int
) -> tuple[list[int], int | None]:
    """Return a page of rows, and the `after` that gives more. A long file's page may be short.

    The rows are in the order of `among`, or else of the file.
    """
    conditions, words = _conditions(project, fits, wanted), _folded(wanted.words).split()
    order = _in_file_order(project) if among is None else np.asarray(among, np.int64)
    rows = order[(after := max(after, 0)) : after + _MOST_EXAMINED]
    positions = project.positions[rows]
    places = np.flatnonzero(positions >= 0)
    is_reordered = bool(words) and among is not None
    if is_reordered:  # The table can only be read forwards.
        places = places[np.argsort(positions[places], kind="stable")]

    matches = _meeting(conditions, rows, places)
    if words:
        matches = _with_words(project, words, positions, matches)
    found = list(islice(sorted(matches) if is_reordered else matches, _PAGE + 1))
    if words:
        check_unchanged(project.table)
    end = after + (found.pop() if len(found) > _PAGE else len(rows))
    return rows[found].tolist(), end if end < len(order) else None


def row_numbered(project: Project, number: int) -> int:
    """Return the row that is at this number in the user's table, counting from 1."""
    last = int(project.positions.max()) + 1
    if not 1 <= number <= last:
        raise InputError(f"there is no item in row {number:,}; give a number from 1 to {last:,}")
    order = _in_file_order(project)
    rows = order[project.positions[order] == number - 1]
    if not len(rows):
        raise InputError(f"row {number:,} has no item, or has one that the job has not seen")
    by_question = project.worklist.by_question.values()
    if not any(each.stored.answers(each.ids[rows])[0] for each in by_question):
        raise InputError(f"row {number:,} has no answers, so it can't be reviewed")
    return int(rows[0])


def _in_file_order(project: Project) -> Ints:
    """A stream may have recorded one row of the table many times. Take the one that teaches."""
    is_repeat = next(iter(project.worklist.by_question.values())).is_repeat
    order = np.lexsort((is_repeat, project.positions))
    return order[np.diff(project.positions[order], prepend=-1) > 0]


def _conditions(project: Project, fits: Mapping[str, Fit], wanted: Filter) -> list[_Condition]:
    task, by_question, conditions = project.task, project.worklist.by_question, list[_Condition]()
    if wanted.question and task.is_multi_label:
        raise InputError("with multi_label, leave out the question, and name a class that holds")
    asked = [task.find(wanted.question).name] if wanted.question else list(by_question)
    if wanted.provider:
        known = {name: None for rows in by_question.values() for name in _answerers(rows)}
        if wanted.provider not in known:
            advice = suggest(name := wanted.provider[:200], known)
            raise InputError(f"{name!r} is not a provider; {advice}")
    if wanted.said or wanted.provider:
        said = None
        if wanted.said:
            question, said = _class_named(task, wanted.question, wanted.said)
            asked = [question]
        tests = [_saying(by_question[name], wanted.provider, said) for name in asked]
        conditions.append(lambda rows: np.any([test(rows) for test in tests], axis=0))
    if wanted.label:
        question, label = _class_named(task, wanted.question, wanted.label)
        conditions.append(partial(_has_label, fits[question], label))
    return conditions


def _class_named(task: Task, question: str, name: str) -> tuple[str, int]:
    """Return the class's question, and its place among that question's classes."""
    if task.is_multi_label:
        question, name = name, YES
    elif not question and not task.is_single:
        raise InputError(f"say which question the class is of; {suggest('', task.by_name)}")
    classes = (task.by_name[UNNAMED] if task.is_single else task.find(question)).classes
    if name not in classes:
        raise InputError(f"{name[:200]!r} is not a class; {suggest(name[:200], classes)}")
    return question, classes.index(name)


def _answerers(rows: Rows) -> list[str]:
    has_local_model = rows.stored.store.local_answers.exist()
    return [*rows.stored.providers(), *([LOCAL_MODEL] if has_local_model else [])]


def _saying(rows: Rows, provider: str, said: int | None) -> _Condition:
    """The answers come from the store, since a fit sees a crowd only as one provider."""
    names = [provider] if provider else _answerers(rows)
    width = len(names) * len(rows.question.classes)

    def has_said(some: Ints) -> Bools:
        answers = rows.stored.read_answers(rows.ids[some], names)
        if LOCAL_MODEL in names:
            answers[:, names.index(LOCAL_MODEL)] = rows.stored.local_answers(rows.ids[some])
        votes = np.where(np.isnan(answers[..., 0]), GAP, answers.argmax(axis=2))
        is_found: Bools = np.any(votes != GAP if said is None else votes == said, axis=1)
        return is_found

    def in_parts(some: Ints) -> Bools:
        parts = np.array_split(some, min(len(some), 1 + len(some) * width // CELLS_PER_CHUNK))
        return np.concatenate([has_said(part) for part in parts])

    return in_parts


def _has_label(fit: Fit, label: int, rows: Ints) -> Bools:
    parts = fit.evidence.answers.split(rows)
    return np.concatenate([fit.decide(part).labels == label for part in parts])


def _meeting(conditions: list[_Condition], rows: Ints, places: Ints) -> Iterator[int]:
    """Yield those of these places in `rows` that meet every condition."""
    for start in range(0, len(places), _ROWS_AT_ONCE):
        part = places[start : start + _ROWS_AT_ONCE]
        for condition in conditions:
            if len(part):
                part = part[condition(rows[part])]
        yield from part.tolist()


def _with_words(
    project: Project, words: list[str], positions: Ints, places: Iterator[int]
) -> Iterator[int]:
    places, to_read = tee(places)
    read = read_fields(project.table, (int(positions[place]) for place in to_read))
    for place, (_, fields) in zip(places, read, strict=True):
        text = _folded(" ".join(field.text for field in fields))
        if all(word in text for word in words):
            yield place


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = fold(_ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    for letter, plain in _LOOKALIKES.items():
        text = text.replace(letter, plain)
    return text
