"""An earlier job's output as the input of this one."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from aggregator._errors import StateError
from aggregator.config.task import Task
from aggregator.ensemble.answers import Ints
from aggregator.job.corrections import read_given_labels
from aggregator.job.description import JobDescription
from aggregator.job.journal import journal_beside
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.atomic import replacing
from aggregator.tables import ReadOptions, Table
from aggregator.tables.names import fold

# Each name ends with a NUL. A second pass through a job has renamed the first one's columns.
_START, _END = r"(?<![^\0])(?:input_)*", r"(?:_\d+)?\0"
_ADDED = re.compile(
    rf"{_START}(?P<question>(?:[^\0]+_)??)labels?{_END}{_START}(?P=question)confidence{_END}"
    rf".*{_START}failures{_END}",
    re.DOTALL,
)


def own_columns(columns: Sequence[str]) -> list[int]:
    """Return the positions of the columns that no job added."""
    text = "".join(f"{name}\0" for name in columns)
    found = _ADDED.search(text)
    first, end = (text.count("\0", 0, place) for place in (found.span() if found else (0, 0)))
    return [*range(first), *range(end, len(columns))]


def labels_in_output(table: Table, task: Task, notice: Callable[[str], None]) -> dict[str, Ints]:
    """If the table is a job's output, return the labels that people gave in it, by question."""
    if len(own_columns(table.columns)) == len(table.columns):
        return {}
    return {name: each.classes for name, each in read_given_labels(table, task, notice).items()}


def has_other_item_columns(source: Path, reading: ReadOptions) -> bool:
    """Say whether the file is the output of a job that is known to have read other columns."""
    job = JobDescription.read(journal_beside(source))
    if job is None or job.combined or not job.reading.columns:
        return False
    return [*map(fold, job.reading.columns)] != [*map(fold, reading.columns)]


def is_for_task(journal: Path, task: Task) -> bool:
    """Say whether the journal's questions and classes can become these."""
    with AnswerStore.reading(journal) as store:
        try:
            store.find_new_questions(task)
        except StateError:
            return False
    return True


def copy_journal(original: Path, copy: Path) -> None:
    """Copy a journal, with the key that lies beside it."""
    with AnswerStore.reading(original) as store:
        copy_key(original, copy)
        store.copy_to(copy)


def copy_key(original: Path, copy: Path) -> None:
    """Copy any key that lies beside one journal, so that it lies beside the other."""
    try:
        if (key := Path(f"{original}.key")).exists():
            with replacing(Path(f"{copy}.key")) as file:
                file.write(key.read_bytes())
    except OSError as error:
        raise StateError(f"cannot copy {key} to {copy}.key: {error.strerror}") from None
