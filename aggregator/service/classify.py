"""Classify a request's items all at once, so that each succeeds or fails alone."""

import asyncio
from base64 import b64decode
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator
from starlette.requests import ClientDisconnect, Request

from aggregator._errors import InputError
from aggregator._items import Item
from aggregator._results import (
    BudgetError,
    Result,
    Spending,
    TooFewAnswersError,
    no_decision,
)
from aggregator._validation import Whole
from aggregator.live.engine import Engine
from aggregator.service.errors import INTERNAL, log_fault
from aggregator.service.messages import Listed, Message
from aggregator.service.results import ItemReply


class ClassifyRequest(Message):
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


async def classify_batch(
    engine: Engine, batch: ClassifyRequest, request: Request, note: Callable[[ItemReply], None]
) -> Sequence[ItemReply]:
    fetcher, n_items = engine.fetcher, len(batch.items)
    # Items that must queue are bulk work, and other requests must not wait for all of that.
    is_bulk = any(n_items > handle.capacity for handle in fetcher.registry.handles.values())
    places = asyncio.Semaphore(fetcher.window() if is_bulk else n_items)

    async def classify(position: int) -> ItemReply:
        async with places:
            reply = await _classify(engine, batch, position, bulk=is_bulk)
        note(reply)
        return reply

    work = asyncio.gather(*map(classify, range(n_items)))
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


async def _classify(
    engine: Engine, batch: ClassifyRequest, position: int, *, bulk: bool
) -> ItemReply:
    try:
        return ItemReply(await engine.classify(batch.item(position), bulk=bulk))
    except BudgetError as error:
        return ItemReply(error.result, "budget")
    except TooFewAnswersError as error:
        return ItemReply(error.result, "too_few_answers")
    except InputError as error:
        return ItemReply(_unasked(batch.id_of(position), str(error)), "bad_item")
    except Exception as error:
        log_fault(error)
        return ItemReply(_unasked(batch.id_of(position), INTERNAL), "internal")


def _unasked(id_: int | str | None, error: str) -> Result:
    return Result(
        **vars(no_decision({})),
        id=id_,
        answers={},
        failures={},
        skipped={},
        cached=[],
        spent=Spending(calls=0, cost=0.0),
        error=error,
    )


def decode_base64(text: object) -> bytes:
    try:
        if isinstance(text, str):
            return b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        pass
    raise InputError("the item is not in base64, as the request says; encode it")
