"""The review page's server. Every address starts with a token that only its user has seen."""

import hmac
import json
import secrets
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from aggregator._errors import AggregatorError
from aggregator.review.session import Label, Session
from aggregator.service.access import check_access
from aggregator.service.errors import INTERNAL, Refusal, log_fault
from aggregator.service.middleware import NO_TELEMETRY

_FILES = {
    "": ("page.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class _Label(BaseModel):
    label: Label
    """None skips the row."""
    seen: Label = None
    """The label that the page showed it to have."""


class ReviewApp:
    def __init__(self, session: Session, write_output: Callable[[], str] | None) -> None:
        self._session, self._write_output = session, write_output
        self.path = f"/{secrets.token_urlsafe(24)}/"
        self.app = app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
        app.middleware("http")(self._guard)
        for method, path, handler in [
            ("GET", "about", self.about),
            ("GET", "next", self.next_card),
            ("GET", "progress", self.progress),
            ("GET", "history", self.history),
            ("GET", "rows/{row}", self.card),
            ("PUT", "rows/{row}", self.give),
            ("DELETE", "rows/{row}", self.take_back),
            ("GET", "rows/{row}/images/{field}", self.image),
            ("POST", "output", self.write),
            ("GET", "{name:path}", self.static),
        ]:
            app.add_api_route(self.path + path, handler, methods=[method])  # type: ignore[arg-type]

    def about(self) -> Response:
        project, finder = self._session.project, self._session.finder
        task, fields = project.task, {"name", "classes", "instruction"}
        questions = [question.model_dump(include=fields) for question in task.questions]
        return _json(
            {
                "name": project.store.path.name.removesuffix(".journal.db"),
                "questions": [{"name": "", "classes": list(task.by_name)}]
                if task.is_multi_label
                else questions,
                "is_multi_label": task.is_multi_label,
                "find": finder and finder.goal.name,
                "can_write": bool(self._write_output),
            }
        )

    def next_card(self, doubtful: bool = False) -> Response:
        return _json(self._session.next_card(doubtful=doubtful))

    def progress(self) -> Response:
        return _json(self._session.progress())

    def history(self) -> Response:
        return _json(self._session.history())

    def card(self, row: int) -> Response:
        return _json(self._session.card(row))

    def give(self, row: int, given: _Label) -> Response:
        is_stored = self._session.give(row, given.label, given.seen)
        return _json({"is_stored": is_stored, "card": self._session.card(row)})

    def take_back(self, row: int) -> Response:
        self._session.take_back(row)
        return self.card(row)

    def image(self, row: int, field: int) -> Response:
        self._session.card(row)  # It refuses a row that was not offered.
        if not (picture := self._session.items.picture(row, field)):
            raise Refusal(404, "not_found", "that field is no image")
        return Response(picture[0], media_type=picture[1])

    def write(self) -> Response:
        if self._write_output is None:
            raise Refusal(404, "not_found", "there is no job whose output could be written")
        return _json(self._session.write_output(self._write_output))

    def static(self, name: str) -> Response:
        if name not in _FILES:
            raise Refusal(404, "not_found", "there is no such page")
        file, kind = _FILES[name]
        return Response((files(__package__) / "static" / file).read_bytes(), media_type=kind)

    async def _guard(
        self, request: Request, call: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response: Response
        try:
            check_access(request, None)
            offered = request.scope["path"][: len(self.path)]
            if not hmac.compare_digest(ascii(offered), ascii(self.path)):
                raise Refusal(403, "forbidden", "open the link that `aggregator review` printed")
            response = await call(request)
        except Refusal as refusal:
            response = refusal.response
        except AggregatorError as error:
            response = Refusal(409, "refused", str(error)).response
        except Exception as error:
            log_fault(error)
            response = Refusal(500, "internal", INTERNAL).response
        response.headers.update(_HEADERS)
        return response


def _json(content: Any) -> Response:
    """In ASCII, since an item may not be valid UTF-8."""
    return Response(json.dumps(content), media_type="application/json")
