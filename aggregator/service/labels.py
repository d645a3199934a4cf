"""True labels, and which items to label. With its result's answers, any replica can take one."""

import asyncio
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, WithJsonSchema

from aggregator._errors import InputError, StateError
from aggregator._results import LOCAL_MODEL
from aggregator._tickets import was_issued
from aggregator.config.task import NO, Task
from aggregator.job.rows import Rows
from aggregator.job.worklist import Worklist
from aggregator.live.engine import Engine
from aggregator.service.errors import Refusal, invalid
from aggregator.service.messages import Listed, Message
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.labels import Review
from aggregator.storage.recorder import Recorder
from aggregator.stream.by_name import read_answers
from aggregator.stream.dataset import Vectors

EXAMPLE_TICKET = "example"
"""A label with this ticket is never learnt, so that trying out `/docs` does no harm."""
_ROUNDING = 0.01
_ANSWER = {"type": "object", "additionalProperties": {"type": "number"}}


class GivenLabel(Message):
    answers: Annotated[
        dict[str, Any] | None, WithJsonSchema({"type": "object", "additionalProperties": _ANSWER})
    ] = Field(None, description="The result's `answers`, unchanged. A recording can supply them.")
    label: str | Listed[str] | dict[str, str | bool | int] = Field(
        description="The true class. With `multi_label`, list the classes that hold. With several "
        "questions, give a class for any of them, by name."
    )
    chosen_at_random: bool = Field(
        False,
        description="True if you picked the item at random yourself. Leave it out for an item from "
        "`/suggestions`, whose label measures anyway.",
    )
    ticket: str | None = Field(
        None,
        pattern=rf"^([0-9a-f]{{1,10000}}|{EXAMPLE_TICKET})$",
        description="The result's `ticket`. The label then replaces any earlier one for its item.",
    )


class LabelsRequest(Message):
    labels: Listed[GivenLabel]


class Suggestion(BaseModel):
    id: str | int | None
    ticket: str
    chosen_at_random: bool


class _RecordedItem(NamedTuple):
    """What the recording has on a label's item."""

    vectors: Mapping[str, Vectors]
    """By question."""
    review: Review | None
    """How the item was chosen, if it was suggested or labelled before."""


async def teach(engine: Engine, labels: list[GivenLabel]) -> int:
    """Learn all of them or none, so that a corrected request counts nothing twice. Count them."""
    items: list[_RecordedItem | None] = [None] * len(labels)
    if engine.store is not None:
        items = await asyncio.to_thread(_look_up, engine.store, labels)
    checked = [
        (given, item, *_checked(engine, given, item, f"labels[{n}]"))
        for n, (given, item) in enumerate(zip(labels, items, strict=True))
        if given.ticket != EXAMPLE_TICKET
    ]
    for given, item, vectors, classes in checked:
        is_random, draw_weight = _how_chosen(given, item)
        engine.teach(vectors, classes, is_random, given.ticket, {}, draw_weight)
    if engine.store is not None:
        await asyncio.to_thread(_flush, engine.store)
    # The labels may have ended what `max_error` accepts, and no later item may miss that.
    await engine.refit_if_due()
    return len(checked)


async def suggestions(engine: Engine, count: int) -> list[Suggestion]:
    """Draw recorded items, as the review page does."""
    found = await asyncio.to_thread(_draw, engine, count)
    for learner in engine.learners.values():
        learner.offers.add({each.ticket: 0 for each in found})  # The recording has their weights.
    return found


def _draw(engine: Engine, count: int) -> list[Suggestion]:
    if engine.store is None:
        raise Refusal(409, "no_recording", "suggestions come from the recording; set `record`")
    engine.store.flush()
    # A connection of its own, so that a long read keeps no answer from being recorded.
    with closing(AnswerStore(engine.store.path, engine.settings.task)) as store:
        task, registry = engine.settings.task, engine.fetcher.registry
        providers = {name: list(registry.answering(name)) for name in task.by_name}
        items = store.items.read()
        if not len(items.ids):
            return []
        worklist = Worklist(Rows.by_question(store, task, providers, items.ids, items.identities))
        plan = worklist.plan(count)
        plan.offer(store, rows := plan.drawn[:count])
        return [
            Suggestion(id=names.given_id, ticket=names.ticket, chosen_at_random=True)
            for item in worklist.ids[rows].tolist()
            if (names := store.items.names(item))
        ]


def _flush(store: Recorder) -> None:
    # A failed flush is already logged, and labels that bring their own answers can still teach.
    with suppress(StateError):
        store.flush()


def _look_up(store: Recorder, labels: list[GivenLabel]) -> list[_RecordedItem | None]:
    _flush(store)
    reviews = store.labels.reviews()

    def look_up(given: GivenLabel) -> _RecordedItem | None:
        item = store.items.find(given.ticket) if given.ticket else None
        if item is None:
            return None
        vectors = {n: x.answers(np.array([item]))[0] for n, x in store.questions.items()}
        return _RecordedItem(vectors, reviews.get(item))

    return [look_up(given) for given in labels]


def _how_chosen(given: GivenLabel, item: _RecordedItem | None) -> tuple[bool, float | None]:
    """Return whether the item was random, and the weight of its draw if the recording knows it."""
    is_stated = "chosen_at_random" in given.model_fields_set
    if is_stated and not given.chosen_at_random:
        return False, 0
    if item is None or item.review is None:
        return given.chosen_at_random, None
    return is_stated or item.review.is_random, item.review.draw_weight


def _checked(
    engine: Engine, given: GivenLabel, item: _RecordedItem | None, place: str
) -> tuple[dict[str, Vectors], dict[str, str]]:
    """Return the answers and the true class, by question. `place` names the label in an error."""
    is_unrecorded = engine.store is not None and given.ticket is not None and item is None
    vectors: dict[str, Vectors]
    if item is not None:
        if given.answers:
            _check_against(item, _read(engine, given.answers, f"{place}.answers"), place)
        models = engine.backend.models
        vectors = {
            question: {name: x for name, x in own.items() if models[question].knows([name])}
            for question, own in item.vectors.items()
        }
    elif given.answers is not None:
        vectors = _read(engine, given.answers, f"{place}.answers")
    elif is_unrecorded:
        raise invalid(
            f"{place}.ticket: names no item in this service's recording; "
            "send the result's `answers` too"
        )
    else:
        raise invalid(
            f"{place}.answers: send the result's `answers`; "
            "a ticket alone is enough only if `record` is set"
        )
    try:
        classes = engine.settings.task.read_label(given.label)
    except InputError as error:
        raise invalid(f"{place}.label: {error}") from None
    if not any(vectors[name] for name in classes):
        raise invalid(f"{place}.answers: has no provider's answer, so the label teaches nothing")
    # Another replica's ticket is sound, though its item is not in our recording.
    if is_unrecorded and not was_issued(str(given.ticket)):
        raise invalid(
            f"{place}.ticket: names no item; send the result's `ticket` unchanged, or leave it out"
        )
    return vectors, classes


def _check_against(item: _RecordedItem, sent: dict[str, Vectors], place: str) -> None:
    """Answers that differ were made up, or belong to another item, as the label then may."""
    for question, answers in sent.items():
        recorded = item.vectors[question]
        for name in answers.keys() - {LOCAL_MODEL}:  # A result shows that answer as corrected.
            if not np.allclose(answers[name], recorded.get(name, np.nan), atol=_ROUNDING):
                raise invalid(
                    f"{place}.answers: are not those that were recorded for this ticket; "
                    "check the ticket, and leave out `answers`"
                )


def _read(engine: Engine, answers: dict[str, Any], place: str) -> dict[str, Vectors]:
    task, models = engine.settings.task, engine.backend.models
    # The library would make room for a new name, for good.
    if not all(any(model.knows([name]) for model in models.values()) for name in answers):
        raise invalid(
            f"{place}: names a provider that this service has never had; leave that one out"
        )
    if all(isinstance(a, dict) and a.keys() <= task.outputs.keys() for a in answers.values()):
        with suppress(InputError):
            vectors = _by_question(task, answers)
            is_whole = answers.keys() == set().union(*vectors.values())
            if is_whole and all(models[name].knows(own) for name, own in vectors.items()):
                return vectors
    form = "{provider: {class: probability}}"
    raise invalid(f"{place}: must be {form}; send the result's `answers` unchanged")


def _by_question(task: Task, answers: dict[str, dict[str, Any]]) -> dict[str, Vectors]:
    split: dict[str, dict[str, Any]] = {name: {} for name in task.by_name}
    for provider, answer in answers.items():
        for output, share in answer.items():
            question, name = task.outputs[output]
            own = split[question].setdefault(provider, {})
            own[name] = share
            if task.is_multi_label and isinstance(share, int | float):
                own[NO] = 1 - share
    return {name: read_answers(each, task.by_name[name].classes) for name, each in split.items()}
