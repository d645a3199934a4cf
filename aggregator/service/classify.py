"""Classify a request's items all at once, each with an outcome of its own."""

import asyncio
from base64 import b64decode
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator
from starlette.requests import ClientDisconnect, Request

from aggregator._display import OPTIONAL
from aggregator._errors import InputError
from aggregator._items import Item
from aggregator._results import (
    BudgetError,
    Decision,
    Failure,
    Result,
    Spending,
    TooFewAnswersError,
    no_decision,
)
from aggregator._validation import Whole
from aggregator.live.engine import Engine
from aggregator.service.errors import INTERNAL, log_fault
from aggregator.service.messages import Listed, Message

ErrorKind = Literal["bad_item", "too_few_answers", "budget", "internal"]


class Batch(Message):
    """Whatever describes the items stands beside them, so an item's own fields are only data."""

    items: list[Any] = Field(
        description="Each is text, a list or an object of fields.",
        examples=[["Great fun, would go again"]],
    )
    ids: Listed[int | str | None] | None = Field(
        None, description="One for each item. No provider sees them.", examples=[["review-1"]]
    )
    sensitivity: Whole | Listed[Whole] = Field(
        0, description="For all the items, or one for each.", examples=[0]
    )
    base64: bool | Annotated[Listed[str], Field(max_length=100)] = Field(
        False,
        description="True if the items are bytes in base64, or the fields that are.",
        examples=[False],
    )

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name, values in (("ids", self.ids), ("sensitivity", self.sensitivity)):
            if isinstance(values, list) and len(values) != len(self.items):
                raise ValueError(f"`{name}` has {len(values)} entries for {len(self.items)} items")
        return self

    def id_of(self, position: int) -> int | str | None:
        return self.ids[position] if self.ids else None

    def item(self, position: int) -> Item:
        data, level = self.items[position], self.sensitivity
        is_stated = "sensitivity" in self.model_fields_set
        if isinstance(data, dict) and "sensitivity" in data and not is_stated:
            raise InputError(
                "the item has a field named `sensitivity`, which would be sent as data and protect "
                "nothing; state the request's own `sensitivity`, even if it is 0"
            )
        if self.base64 is True:
            data = decode_base64(data)
        elif self.base64 and isinstance(data, dict):
            if not all(name in data for name in self.base64):
                raise InputError(
                    "the item lacks a field that `base64` names; "
                    "add the field, with null if it has no value"
                )
            encoded = {name for name in self.base64 if data[name] is not None}
            data = data | {name: decode_base64(data[name]) for name in encoded}
        elif self.base64:
            raise InputError(
                "`base64` names fields, but the item has none; "
                "if the whole item is in base64, set `base64` to true"
            )
        level = level[position] if isinstance(level, list) else level
        return Item(data, id=self.id_of(position), sensitivity=level)


@dataclass(frozen=True, kw_only=True)
class QuestionOutcome(Decision):
    """One of several questions."""

    answers: dict[str, dict[str, float]]
    failures: dict[str, Failure]
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Outcome(Decision):
    """The fields of the library's `Result`, with `error_kind` and `ticket`."""

    id: int | str | None
    answers: dict[str, dict[str, float]]
    failures: dict[str, Failure]
    skipped: dict[str, str]
    cached: list[str]
    spent: Spending
    error: str | None
    error_kind: ErrorKind | None
    ticket: str | None
    local: bool | None = field(default=None, metadata=OPTIONAL)
    labels: list[str] | None = field(default=None, metadata=OPTIONAL)
    questions: dict[str, QuestionOutcome] = field(default_factory=dict, metadata=OPTIONAL)


class Outcomes(BaseModel):
    results: list[Outcome]


UNASKED = Outcome(
    **vars(no_decision({})),
    id=None,
    answers={},
    failures={},
    skipped={},
    cached=[],
    spent=Spending(calls=0, cost=0.0),
    error=None,
    error_kind=None,
    ticket=None,
)


async def classify_batch(
    engine: Engine, batch: Batch, request: Request, note: Callable[[Outcome], None]
) -> Sequence[Outcome]:
    classifier = _classifier(engine, len(batch.items))

    async def classify(position: int) -> Outcome:
        note(outcome := await _classify(classifier, batch, position))
        return outcome

    work = asyncio.gather(*map(classify, range(len(batch.items))))
    # The body has been read, so the only message left to come is that the caller has gone.
    departure = asyncio.ensure_future(request.receive())
    departure.add_done_callback(lambda _: work.cancel())
    try:
        return await work
    except asyncio.CancelledError:
        if departure.done():
            raise ClientDisconnect from None
        raise
    finally:
        departure.cancel()


def _classifier(engine: Engine, n_items: int) -> Callable[[Item], Awaitable[Result]]:
    """Return what classifies a request's items. If they must queue, they are bulk work."""
    fetcher = engine.fetcher
    if all(n_items <= handle.capacity for handle in fetcher.registry.handles.values()):
        return engine.classify
    places = asyncio.Semaphore(fetcher.window())  # Other requests must not wait for all of it.

    async def classify(item: Item) -> Result:
        async with places:
            return await engine.classify(item, bulk=True)

    return classify


async def _classify(
    classifier: Callable[[Item], Awaitable[Result]], batch: Batch, position: int
) -> Outcome:
    kind: ErrorKind | None = None
    try:
        result = await classifier(batch.item(position))
    except TooFewAnswersError as error:
        result = error.result
        kind = "budget" if isinstance(error, BudgetError) else "too_few_answers"
    except InputError as error:
        return replace(UNASKED, id=batch.id_of(position), error=str(error), error_kind="bad_item")
    except Exception as error:
        log_fault(error)
        return replace(UNASKED, id=batch.id_of(position), error=INTERNAL, error_kind="internal")
    public = {name: value for name, value in vars(result).items() if not name.startswith("_")}
    public["questions"] = {
        name: QuestionOutcome(
            **{each.name: getattr(own, each.name) for each in fields(QuestionOutcome)}
        )
        for name, own in result.questions.items()
    }
    return Outcome(**public, error_kind=kind, ticket=result.ticket)


def decode_base64(text: object) -> bytes:
    try:
        if isinstance(text, str):
            return b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        pass
    raise InputError("the item is not in base64, as the request says; encode it")
