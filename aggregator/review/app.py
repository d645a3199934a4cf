"""The review page's server. Every address starts with a token that only its user has seen."""

import hmac
import json
import secrets
import threading
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from pydantic import BaseModel

from aggregator._errors import AggregatorError, InputError
from aggregator.review.cards import Kind, Label
from aggregator.review.lists import Lists, Show
from aggregator.review.lookup import Filter, row_numbered
from aggregator.review.session import Session
from aggregator.review.team import overlap_of, read_name
from aggregator.service.access import check_access
from aggregator.service.errors import INTERNAL, Refusal, log_fault
from aggregator.service.middleware import NO_TELEMETRY
from aggregator.storage.reviews import Reviewer

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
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
    kind: Kind = Kind.DRAWN
    version: int = 0
    """That of the card which the page showed."""


class ReviewApp:
    def __init__(
        self, session: Session, write_output: Callable[[], str] | None, reviewer: str
    ) -> None:
        """`reviewer` is the name that a new tab starts with."""
        self._session, self._write_output, self._usual_name = session, write_output, reviewer
        self._lists = Lists(session)
        self._changing = threading.Lock()
        self._last_changes: dict[str | None, tuple[str, Any]] = {}
        """By tab, the id of its latest request that changed something, and the reply."""
        self.path = f"/{secrets.token_urlsafe(24)}/"
        self.app = app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
        app.middleware("http")(self._guard)
        for method, path, handler in [
            ("GET", "about", self.about),
            ("GET", "next", self.next_card),
            ("DELETE", "hold", self.release),
            ("GET", "progress", self.progress),
            ("GET", "history", self.history),
            ("GET", "mistakes", self.mistakes),
            ("GET", "rows", self.rows),
            ("GET", "numbers/{number}", self.numbered_card),
            ("GET", "rows/{row}", self.card),
            ("PUT", "rows/{row}", self.give),
            ("GET", "rows/{row}/images/{field}", self.image),
            ("POST", "undo", self.undo),
            ("POST", "redo", self.redo),
            ("POST", "rename", self.rename),
            ("POST", "output", self.write),
            ("GET", "{name:path}", self.static),
        ]:
            app.add_api_route(self.path + path, handler, methods=[method])  # type: ignore[arg-type]

    def about(self) -> Response:
        project, finder = self._session.project, self._session.finder
        task, fields = project.task, {"name", "classes", "instruction", "descriptions"}
        questions = [question.model_dump(include=fields) for question in task.questions]
        if task.is_multi_label:
            listed = {"classes": list(task.by_name), "descriptions": task.descriptions}
            questions = [{"name": "", "instruction": None, **listed}]
        providers = (name for x in project.worklist.by_question.values() for name in x.providers)
        return _json(
            {
                "name": project.store.path.name.removesuffix(".journal.db"),
                "instruction": task.instruction,
                "questions": questions,
                "is_multi_label": task.is_multi_label,
                "find": finder and finder.goal.name,
                "can_write": bool(self._write_output),
                "reviewer": self._usual_name,
                "needs_name": overlap_of(self._session.store) > 0,
                "providers": list(dict.fromkeys(providers)),
            }
        )

    def next_card(self, request: Request, doubtful: bool = False) -> Response:
        return _json(self._session.next_card(self._reviewer(request), doubtful=doubtful))

    def release(self, request: Request) -> Response:
        self._session.store.holds.release(self._reviewer(request))
        return _json(None)

    def progress(self, request: Request) -> Response:
        return _json(self._session.progress(self._reviewer(request)))

    def history(self, request: Request) -> Response:
        return _json(self._session.history(self._reviewer(request)))

    def mistakes(self) -> Response:
        return _json(self._lists.mistakes())

    def rows(
        self, wanted: Annotated[Filter, Depends()], show: Show = Show.ALL, after: int = 0
    ) -> Response:
        return _json(self._lists.rows(show, wanted, after))

    def numbered_card(self, number: str) -> Response:
        if not (digits := number.strip().replace(",", "")).isdecimal() or len(digits) > 15:
            raise InputError("give the row's number in digits")
        return _json(self._session.lookup(row_numbered(self._session.project, int(digits))))

    def card(self, request: Request, row: int, lookup: bool = False) -> Response:
        session, row = self._session, self._checked(row)
        return _json(
            session.lookup(row) if lookup else session.own_card(row, self._reviewer(request))
        )

    def give(self, request: Request, row: int, given: _Label) -> Response:
        def change(reviewer: Reviewer) -> dict[str, Any]:
            session = self._session
            is_stored = session.give(row, reviewer, given.label, given.kind, given.version)
            return {"is_stored": is_stored, "card": session.own_card(row, reviewer)}

        self._checked(row)
        return self._once(request, change)

    def undo(self, request: Request) -> Response:
        return self._once(request, self._session.undo)

    def redo(self, request: Request) -> Response:
        return self._once(request, self._session.redo)

    def rename(self, request: Request, earlier: str = "") -> Response:
        """Move the labels that this tab gave under an earlier name to its present one."""
        store = self._session.store

        def change(reviewer: Reviewer) -> None:
            before = Reviewer(read_name(store, earlier), reviewer.tab)
            store.reviews.reassign(store.reviews.actions_in_tab(before), reviewer.name)

        return self._once(request, change)

    def image(self, row: int, field: int) -> Response:
        if not (picture := self._session.cards.items.picture(self._checked(row), field)):
            raise Refusal(404, "not_found", "that field is no image")
        return Response(picture[0], media_type=picture[1])

    def write(self) -> Response:
        if self._write_output is None:
            raise Refusal(404, "not_found", "there is no job whose output could be written")
        return _json(self._session.planner.write_output(self._write_output))

    def static(self, name: str) -> Response:
        for file in (files(__package__) / "static").iterdir():
            if file.name == (name or "page.html"):
                return Response(file.read_bytes(), media_type=_MEDIA_TYPES[Path(file.name).suffix])
        raise Refusal(404, "not_found", "there is no such page")

    def _reviewer(self, request: Request) -> Reviewer:
        name = request.query_params.get("reviewer", self._usual_name)
        return Reviewer(read_name(self._session.store, name), request.query_params.get("tab", ""))

    def _checked(self, row: int) -> int:
        positions = self._session.project.positions
        if not 0 <= row < len(positions) or positions[row] < 0:
            raise InputError("there is no such row; reload the page")
        return row

    def _once(self, request: Request, change: Callable[[Reviewer], Any]) -> Response:
        """A page that has lost a reply sends its request again, and must get the same one."""
        reviewer, request_id = self._reviewer(request), request.query_params.get("request", "")
        with self._changing:
            last_id, reply = self._last_changes.get(reviewer.tab, ("", None))
            if not request_id or request_id != last_id:
                reply = change(reviewer)
                self._last_changes[reviewer.tab] = request_id, reply
        return _json(reply)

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
