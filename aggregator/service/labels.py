"""True labels, and which items to label. With its result's answers, any replica can take one."""

import asyncio
from contextlib import closing, suppress
from itertools import islice
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, WithJsonSchema

from aggregator._errors import InputError, StateError
from aggregator._tickets import was_issued
from aggregator.job.rows import Rows
from aggregator.job.worklist import Worklist
from aggregator.live.engine import Engine
from aggregator.live.results import vectors_by_question
from aggregator.service.errors import Refusal, invalid
from aggregator.service.messages import Listed, Message
from aggregator.storage.answer_store import AnswerStore
from aggregator.stream.stream import Vectors

_ANSWER = {"type": "object", "additionalProperties": {"type": "number"}}


class TrueLabel(Message):
    answers: Annotated[
        dict[str, Any] | None, WithJsonSchema({"type": "object", "additionalProperties": _ANSWER})
    ] = Field(None, description="The result's `answers`, unchanged. A recording can supply them.")
    label: str | Listed[str] | dict[str, str | bool | int] = Field(
        description="The true class. With `multi_label`, list the classes that hold. With several "
        "questions, give a class for any of them, by name."
    )
    chosen_at_random: bool = Field(
        True,
        description="False if it was picked for being doubtful. If this is left out for an item "
        "from `/suggestions`, the service remembers how it was chosen.",
    )
    ticket: str | None = Field(
        None,
        pattern=r"^[0-9a-f]{1,64}$",
        description="The result's `ticket`. The label then replaces any earlier one for its item.",
    )


class LabelsRequest(Message):
    labels: Listed[TrueLabel]


class Suggestion(BaseModel):
    id: str | int | None
    ticket: str
    chosen_at_random: bool


async def teach(engine: Engine, labels: list[TrueLabel]) -> None:
    """Learn all of them or none, so that a corrected request counts nothing twice."""
    recorded: list[dict[str, Vectors] | None] = [None] * len(labels)
    if engine.store is not None:
        labels, recorded = await asyncio.to_thread(_completed, engine.store, labels)
    checked = []
    for position, (given, vectors) in enumerate(zip(labels, recorded, strict=True)):
        try:
            checked.append(await _checked(engine, given, vectors))
        except InputError as error:
            raise invalid(f"labels[{position}].{error}") from None
    for given, (vectors, classes) in zip(labels, checked, strict=True):
        engine.teach(vectors, classes, given.chosen_at_random, given.ticket, served={})


def suggestions(engine: Engine, count: int) -> list[Suggestion]:
    """Mix random items with those that teach most, as the review page does. Run it on a thread."""
    if engine.store is None:
        raise Refusal(409, "no_recording", "suggestions come from the recording; set `record`")
    engine.store.flush()
    # A connection of its own, so that a long read keeps no answer from being recorded.
    with closing(AnswerStore(engine.store.path, engine.settings.task, background=False)) as store:
        task, registry = engine.settings.task, engine.fetcher.registry
        providers = {name: list(registry.answering(name)) for name in task.by_name}
        if not len((worklist := Worklist(Rows.of_recording(store, task, providers))).ids):
            return []
        mixed = islice(worklist.plan(count).mixed(store.labels.reviews(), ()), count)
        picks = [(int(worklist.ids[row]), is_random) for row, is_random in mixed]
        store.labels.offer(picks)
        return [
            Suggestion(id=names.given_id, ticket=names.ticket, chosen_at_random=is_random)
            for item, is_random in picks
            if (names := store.items.names(item))
        ]


def _completed(
    store: AnswerStore, labels: list[TrueLabel]
) -> tuple[list[TrueLabel], list[dict[str, Vectors] | None]]:
    """For the items that are in the recording, find their answers and how they were chosen."""
    # A failed flush is already logged, and labels that bring their own answers can still teach.
    with suppress(StateError):
        store.flush()
    completed, reviews = [], store.labels.reviews()
    recorded: list[dict[str, Vectors] | None] = []
    for given in labels:
        item = store.items.find(given.ticket) if given.ticket else None
        recorded.append(None)
        if item is not None and given.answers is None:
            recorded[-1] = {n: x.answers(np.array([item]))[0] for n, x in store.questions.items()}
        if item in reviews and "chosen_at_random" not in given.model_fields_set:
            given = given.model_copy(update={"chosen_at_random": reviews[item].is_random})
        completed.append(given)
    return completed, recorded


async def _checked(
    engine: Engine, given: TrueLabel, recorded: dict[str, Vectors] | None
) -> tuple[dict[str, Vectors], dict[str, str]]:
    """Return the answers and the true class, by question. An error starts with the field."""
    task, models = engine.settings.task, engine.backend.models
    if given.answers is None and recorded is None:
        if engine.store is not None and given.ticket is not None:
            raise InputError(
                "ticket: names no item in this service's recording; send the result's `answers` too"
            )
        raise InputError(
            "answers: send the result's `answers`; a ticket alone is enough only if `record` is set"
        )
    try:
        classes = task.read_label(given.label)
    except InputError as error:
        raise InputError(f"label: {str(error).removeprefix('the true label ')}") from None
    vectors: dict[str, Vectors] = {
        question: {name: x for name, x in own.items() if models[question].knows([name])}
        for question, own in (recorded or {}).items()
    } or _read(engine, given.answers or {})
    if not any(vectors[name] for name in classes):
        raise InputError("answers: no provider answered this item, so its label teaches nothing")
    # Another replica's ticket is sound, though its item is not in our recording.
    doubtful = given.ticket if given.ticket and not was_issued(given.ticket) else None
    if engine.store and doubtful and not await asyncio.to_thread(engine.store.items.find, doubtful):
        raise InputError(
            "ticket: names no item; send the result's `ticket` unchanged, or leave it out"
        )
    return vectors, classes


def _read(engine: Engine, answers: dict[str, Any]) -> dict[str, Vectors]:
    task, models = engine.settings.task, engine.backend.models
    # The library would make room for a new name, for good.
    if not all(any(model.knows([name]) for model in models.values()) for name in answers):
        raise InputError(
            "answers: names a provider that this service has never had; leave that one out"
        )
    if all(isinstance(a, dict) and a.keys() <= task.outputs.keys() for a in answers.values()):
        with suppress(InputError):
            vectors = vectors_by_question(task, answers)
            is_whole = answers.keys() == set().union(*vectors.values())
            if is_whole and all(models[name].knows(own) for name, own in vectors.items()):
                return dict(vectors)
    raise InputError(
        "answers: must be {provider: {class: probability}}; send the result's `answers` unchanged"
    )
