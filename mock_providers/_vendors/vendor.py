"""What every vendor does alike: check the key, ask the model, bill, and list in pages."""

import json
import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import ClassVar, Literal

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mock_providers._endpoint import Endpoint
from mock_providers._vendors.errors import Refusal, as_refusal
from mock_providers._vendors.store import Batch, Json, R, Store
from mock_providers._wire import Query

Handler = Callable[[Request], Awaitable[Json | Response]]
DAY = 86_400


class _TextBlock(BaseModel):
    type: Literal["text"]
    text: str


Content = str | list[_TextBlock]


class Message(BaseModel):
    role: str
    content: Content


@dataclass(frozen=True)
class Prompt:
    model: str
    turns: list[tuple[str, str]]  # Each role and its text, with the instruction among them.
    wants_json: bool


@dataclass(frozen=True)
class Completion:
    text: str
    ranking: list[tuple[str, float]]  # Each label and its probability, best first.
    input_tokens: int
    output_tokens: int


class Vendor(ABC):
    name: ClassVar[str]
    key_headers: ClassVar[tuple[str, ...]]

    def __init__(self, store: Store, api_key: str | None) -> None:
        self.store = store
        self._api_key = api_key
        self._models: set[str] = set()  # Those that this vendor has been asked for.

    @abstractmethod
    def routes(self) -> list[Route]: ...

    @abstractmethod
    async def answer(self, body: Json, *, is_batch: bool = True) -> Json:
        """Return the reply to one request."""

    @abstractmethod
    def error(self, refusal: Refusal) -> Json: ...

    def route(self, method: str, path: str, handler: Handler) -> Route:
        return Route(path, partial(self._serve, handler), methods=[method])

    def batch_route(self, method: str, path: str, handler: Handler) -> Route:
        return self.route(method, path, partial(self._serve_from_store, handler))

    async def _serve(self, handler: Handler, request: Request) -> Response:
        try:
            self.admit(request)
            reply = await handler(request)
        except Exception as error:
            refusal = as_refusal(error)
            return JSONResponse(self.error(refusal), refusal.status, refusal.headers)
        return reply if isinstance(reply, Response) else JSONResponse(reply)

    async def _serve_from_store(self, handler: Handler, request: Request) -> Json | Response:
        # Uploads and lists name no model, so they fail when all of this vendor's models do.
        self.check_up(*self._models or self.store.endpoints)
        await self.store.settle()
        return await handler(request)

    def admit(self, request: Request) -> None:
        if self._api_key is None:
            return
        for header in self.key_headers:
            expected = f"Bearer {self._api_key}" if header == "authorization" else self._api_key
            if secrets.compare_digest(request.headers.get(header, "").encode(), expected.encode()):
                return
        raise Refusal(401, f"Send the server's key in {self.key_headers[0]}", "invalid_api_key")

    def check_up(self, *models: str) -> None:
        if all(self.store.faults(model).outage for model in models):
            raise Refusal(503, "Injected outage")

    def endpoint(self, model: str) -> Endpoint:
        if model not in self.store.endpoints:
            raise Refusal(404, f"The model {model} does not exist", "model_not_found")
        self._models.add(model)
        return self.store.endpoints[model]

    async def complete(self, prompt: Prompt, *, is_batch: bool) -> Completion:
        endpoint = self.endpoint(prompt.model)
        if not is_batch:
            endpoint.requests += 1
            await endpoint.misbehave()
            if endpoint.faults.batch_only:
                message = "The chatCompletion operation does not work with the specified model"
                raise Refusal(400, f"{message}, {prompt.model}.", "OperationNotSupported")
        items = [text for role, text in prompt.turns if role == "user"]
        if not items:
            raise Refusal(400, "The request needs a message from the user")
        system = "\n".join(text for role, text in prompt.turns if role in ("system", "developer"))
        answer = await endpoint.predict(Query([items[-1]], prompt=system))
        pairs = zip(answer.labels, answer.rows[0].tolist(), strict=True)
        ranking = sorted(pairs, key=lambda pair: -pair[1])
        label = ranking[0][0]
        reply = json.dumps({"label": label}, ensure_ascii=False) if prompt.wants_json else label
        asked = "".join(text for _, text in prompt.turns)
        completion = Completion(reply, ranking, _tokens(asked), _tokens(reply))
        endpoint.billed.append((items[-1], is_batch))
        return completion

    def batch(self, id: str) -> Batch:
        batch = self.store.find(Batch, self.name, id)
        self.check_up(batch.model)
        return batch

    def newest_first(self, kind: type[R]) -> list[R]:
        return [record for record in reversed(self.store.every(kind)) if record.vendor == self.name]


def page(records: Sequence[R], after: str | None, limit: int, most: int) -> tuple[list[R], bool]:
    """Return the records that follow the id `after`, and whether more follow those."""
    if not 1 <= limit <= most:
        raise Refusal(400, f"A page holds from 1 to {most} entries")
    ids = [record.id for record in records]
    if after and after not in ids:
        raise Refusal(400, f"Nothing in the list has the id {after}")
    start = ids.index(after) + 1 if after else 0
    rest = [record for record in records[start:] if not record.is_deleted]
    return rest[:limit], len(rest) > limit


def listing(data: list[Json], has_more: bool) -> Json:
    """Return a page in the form that OpenAI and Anthropic share."""
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"data": data, "has_more": has_more, "first_id": first, "last_id": last}


def check_size(content: bytes, megabytes: int) -> None:
    if len(content) > megabytes * 1_000_000:
        raise Refusal(413, f"The limit is {megabytes} MB")


def text_of(content: Content) -> str:
    return content if isinstance(content, str) else "".join(block.text for block in content)


def json_lines(lines: Iterable[Json]) -> bytes:
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def new_id(prefix: str, length: int = 24) -> str:
    return prefix + secrets.token_hex(length // 2)


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / 4)
