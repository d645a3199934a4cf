"""What a journal remembers of its job, so that a review can find the items and write the output."""

import json
import os
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from aggregator.config.settings import Settings
from aggregator.config.task import Task
from aggregator.fit.dataset import USUAL_LEVEL
from aggregator.storage.answer_store import AnswerStore, read_property
from aggregator.tables import ReadOptions, WriteOptions

_PROPERTY = "job"
LIMITS = ("max_providers", "max_calls", "max_cost")
_OF_THE_TASK = ("classes", "questions", "multi_label", "ordinal", "instruction", "descriptions")
_PATHS = ("source", "output", "config", "key_file", "ledger")
_DECIDING = ("overrides", "from_review", "task", "providers", "required", "learn_from", "figures")


class AnswerOptions(BaseModel):
    """What the user said of a table of answers."""

    providers: list[str] | None = None
    long: list[str] | None = None
    classes: list[str] | None = None
    multi_label: bool = False
    missing: list[str] = []
    positive: str | None = None


class Layout(BaseModel):
    """The part that each of a table's columns plays."""

    item: str | None
    """In long form, the items' ids."""
    key: list[str]
    """An item is recognised by these."""
    answers: list[str]
    truths: list[str]
    shown: list[str]
    """A reviewer sees these."""


class Combined(BaseModel):
    options: AnswerOptions
    truth_columns: list[str]
    labels_columns: list[str]
    chosen_at_random: bool
    layout: Layout
    is_pooled: bool


class FigureOptions(BaseModel):
    """What the user asked to be told about the labels."""

    by: str | None = None
    """The column that puts the rows into groups."""
    level: float = USUAL_LEVEL
    details: bool = False


class JobDescription(BaseModel):
    """Its field names are stored. So are its paths, relative to the journal, which may be moved."""

    source: Path | None
    """None for standard input, or a data frame."""
    reading: ReadOptions
    output: Path | None
    """None for a data frame."""
    writing: WriteOptions
    config: Path | None
    overrides: dict[str, Any]
    """The settings that flags gave."""
    task: Task
    providers: list[str]
    key_file: Path | None
    learn_from: list[Path]
    combined: Combined | None = None
    """Only `aggregator combine` has this, and it has no `config`."""
    sensitivity: int | None = None
    """None if an earlier release, which didn't keep it, last ran the job."""
    required: list[str] = []
    """The providers without whose answer a row gets no label."""
    from_review: dict[str, Any] = {}
    """The settings that `aggregator review` was given. They hold until a run's flag replaces them.
    """
    figures: FigureOptions = FigureOptions()
    keeps_answers: bool = False
    """The files to learn from count whole, whatever settings their answers were given under."""
    pilot: int | None = None
    """The output has only the rows of a pilot of this size."""
    for_candidates: dict[str, Any] = {}
    """The settings of the job's task, and its `LIMITS`, which hold in a comparison too."""
    hosts: dict[str, str] = {}
    """A digest of each provider's host, by its name."""
    ledger: Path | None = None
    has_own_redactor: bool = False
    """The user's program gave it one, which no command can use."""

    def with_settings_of(self, other: Self) -> Self:
        return self.model_copy(update={name: getattr(other, name) for name in _DECIDING})

    def write(self, store: AnswerStore) -> None:
        folder, fields = store.path.resolve().parent, dict(self)
        stored = self.model_dump(mode="json", exclude={*_PATHS, "learn_from"})
        stored |= {name: fields[name] and relative_path(fields[name], folder) for name in _PATHS}
        stored["learn_from"] = [relative_path(path, folder) for path in self.learn_from]
        store.properties.set(_PROPERTY, json.dumps(stored))

    @classmethod
    def read(cls, journal: Path) -> Self | None:
        """Return None for any file but the journal of a job that described itself."""

        def decode(text: str) -> JobDescription:
            folder, stored = journal.resolve().parent, json.loads(text)
            stored |= {
                name: stored.get(name) and shown_path(folder / stored[name]) for name in _PATHS
            }
            stored["learn_from"] = [shown_path(folder / path) for path in stored["learn_from"]]
            return cls.model_validate(stored)

        job: Self | None = read_property(journal, _PROPERTY, decode)
        return job


def for_candidates(settings: Settings) -> dict[str, Any]:
    names = (*_OF_THE_TASK, *LIMITS)
    return {name: to_jsonable_python(getattr(settings, name), fallback=str) for name in names}


def files_of(recording: Path) -> dict[str, Path]:
    """Return the recording, and the files that its job depends on, each by what it is."""
    files: dict[str, Path | None] = {"the recording itself": recording}
    if job := JobDescription.read(recording):
        files |= {"the job's input": job.source, "the job's output": job.output}
        files |= {"the job's key": job.key_file, "the job's configuration": job.config}
        files |= {"the job's ledger": job.ledger}
    return {what: path for what, path in files.items() if path}


def relative_path(path: Path, folder: Path) -> str:
    whole = path.parent.resolve() / path.name  # A link keeps its own name, and so its suffix.
    return os.path.relpath(whole, folder) if whole.drive == folder.drive else str(whole)


def shown_path(path: Path) -> Path:
    whole = Path(os.path.normpath(path))
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole
