"""The routes.

They read their own bodies, because FastAPI would read one whole before any limit could apply.
"""

import json
import re
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.routing import Route

from aggregator._audit import Audit
from aggregator._display import shown_fields
from aggregator._results import Scorecard
from aggregator.live.engine import Engine
from aggregator.service import open_inference
from aggregator.service.admission import Queue
from aggregator.service.classify import ClassifyRequest, classify_batch
from aggregator.service.errors import ErrorReply, Refusal, invalid
from aggregator.service.examples import examples
from aggregator.service.labels import LabelsRequest, Suggestion, teach
from aggregator.service.limits import Limits
from aggregator.service.live_report import LiveFigures
from aggregator.service.messages import Message
from aggregator.service.metrics import Metrics
from aggregator.service.middleware import NO_TELEMETRY, Middleware
from aggregator.service.open_inference import MODEL, Inference
from aggregator.service.reloading import Reloader
from aggregator.service.results import reply_schema
from aggregator.service.status import read_status

_MODEL_PATH = f"/v2/models/{MODEL}"
_SCHEMA = "#/components/schemas/{model}"
_HEALTH: dict[str, dict[str, Any]] = {
    "/health": {"live": True, "ready": True},
    "/v2/health/live": {"live": True},
    "/v2/health/ready": {"ready": True},
    f"{_MODEL_PATH}/ready": {"name": MODEL, "ready": True},
}
_INDEX = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>smee-aggregator</title>
<body style="font: 17px/1.8 system-ui, sans-serif; margin: 2em">
<h1>smee-aggregator</h1>
<p><a href="report">Report</a>: which providers are up, and how right the labels are.
<p><a href="docs">Docs</a>: every route, with examples to try.
<p>For programs: <a href="audit">audit</a>, <a href="scorecard">scorecard</a> and
<a href="metrics">metrics</a>.
"""


class HttpService:
    def __init__(self, engine: Engine, config: Path, limits: Limits, token: str | None) -> None:
        self._engine, self._task = engine, engine.settings.task
        self._queue = Queue(limits)
        self._metrics = Metrics(engine, self._queue)
        self._figures = LiveFigures(engine)
        self._version = version("smee-aggregator")
        self.reloader = Reloader(engine, config, self._metrics)
        self.app = self._assemble(token)

    async def classify(self, request: Request) -> Response:
        """Results come in the items' order. One without a `label` has an `error_kind`."""
        with self._queue.place() as place:
            batch = ClassifyRequest.read(await place.read_json(request))
            place.hold_batch(len(batch.items))
            replies = await classify_batch(self._engine, batch, request, self._metrics.note_item)
        return _json({"results": [each.as_json() for each in replies]})

    async def labels(self, request: Request) -> dict[str, int]:
        """True labels, each with a result's `ticket` or `answers`. All are learnt, or none.

        The example teaches nothing until you put in a result's own `ticket`.
        """
        with self._queue.place() as place:
            labels = LabelsRequest.read(await place.read_json(request)).labels
            place.hold_batch(len(labels))
            return {"learnt": await teach(self._engine, labels)}

    async def suggestions(self, request: Request) -> dict[str, list[Suggestion]]:
        """Recorded items to label, drawn with known chances. `?count=50` is optional."""
        count = request.query_params.get("count", "20")
        if not re.fullmatch(r"[1-9][0-9]{0,2}|1000", count):
            raise invalid("count: give a whole number from 1 to 1000")
        return {"suggestions": await self._figures.suggestions(int(count))}

    async def scorecard(self) -> Response:
        """The providers, best first, and how far to believe that."""
        return _json(await self._figures.scorecard())

    async def audit(self, request: Request) -> Response:
        """How right the served labels are, and what could be dropped. `?level=0.95` is optional."""
        level = request.query_params.get("level", "0.9")
        if not re.fullmatch(r"0\.[5-9]\d{0,5}", level):
            raise invalid("level: give a share from 0.5 to below 1, such as 0.95")
        return _json(await self._figures.audit(float(level)))

    async def index(self) -> Response:
        return HTMLResponse(_INDEX)

    async def report(self) -> Response:
        """A page on the recording, or else on the latest answers."""
        return HTMLResponse(await self._figures.page())

    async def metrics(self) -> Response:
        """For Prometheus."""
        await self._engine.refit_if_due()
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def reload(self, request: Request) -> dict[str, list[str]]:
        """Read the providers from the configuration file again."""
        with self._queue.place() as place:
            if await place.read(request):
                raise invalid("this route takes no body; providers come only from the file")
            return {"providers": await self.reloader.reload()}

    async def infer(self, request: Request) -> Response:
        """The first axis counts the items. Several inputs become the fields of each."""
        with self._queue.place() as place:
            inference, batch = await open_inference.read_inference(request, place)
            replies = await classify_batch(self._engine, batch, request, self._metrics.note_item)
        return _json(open_inference.reply(inference, replies, self._task))

    async def model_metadata(self) -> dict[str, Any]:
        return open_inference.model_metadata(self._task)

    async def server_metadata(self) -> dict[str, Any]:
        return {"name": "smee-aggregator", "version": self._version, "extensions": []}

    async def health(self, request: Request) -> dict[str, Any]:
        """Needs no token, and asks no provider."""
        path = request.scope["path"]
        if path == "/health":
            return _HEALTH[path] | {"status": read_status(self._engine).verdict}
        return _HEALTH[path]

    def _add_routes(self, router: APIRouter) -> None:
        router.post("/classify", response_model=reply_schema(), **_takes(ClassifyRequest))(
            self.classify
        )
        router.post("/labels", **_takes(LabelsRequest))(self.labels)
        router.get("/suggestions", **_asks("count", 20))(self.suggestions)
        router.get("/scorecard", response_model=Scorecard)(self.scorecard)
        router.get("/audit", response_model=Audit, **_asks("level", 0.9))(self.audit)
        router.get("/", include_in_schema=False)(self.index)
        router.get("/report", response_class=HTMLResponse)(self.report)
        router.get("/metrics", response_class=PlainTextResponse)(self.metrics)
        router.post("/reload")(self.reload)
        router.post(f"{_MODEL_PATH}/infer", **_takes(Inference))(self.infer)
        router.get(_MODEL_PATH)(self.model_metadata)
        router.get("/v2")(self.server_metadata)
        for path in _HEALTH:
            router.get(path, openapi_extra={"security": []})(self.health)

    def _assemble(self, token: str | None) -> FastAPI:
        app = FastAPIOffline(
            title="smee-aggregator",
            version=self._version,
            redoc_url=None,
            static_url="/docs/static",
            swagger_ui_parameters={"validatorUrl": None},
            redirect_slashes=False,
            responses={"4XX": {"model": ErrorReply, "description": "The request was refused."}},
            exception_handlers={HTTPException: _no_such_route},
            telemetry=NO_TELEMETRY,
        )
        self._add_routes(app.router)
        app.openapi = partial(_schema, app, token is not None, self._engine)  # type: ignore[method-assign]
        routes = {route.path for route in app.routes if isinstance(route, Route)}
        app.add_middleware(
            Middleware,
            token=token,
            routes=routes,
            open_routes=_HEALTH.keys(),
            metrics=self._metrics,
        )
        return app


def _json(content: object) -> Response:
    """In ASCII, since an id that the caller's JSON spelt out may not be valid UTF-8."""
    text = json.dumps(content, default=shown_fields, separators=(",", ":"), allow_nan=False)
    return Response(text, media_type="application/json")


def _takes(body: type[Message]) -> dict[str, Any]:
    content = {"application/json": {"schema": {"$ref": _SCHEMA.format(model=body.__name__)}}}
    return {"openapi_extra": {"requestBody": {"required": True, "content": content}}}


def _asks(name: str, default: float) -> dict[str, Any]:
    schema = {"type": "integer" if isinstance(default, int) else "number", "default": default}
    return {"openapi_extra": {"parameters": [{"name": name, "in": "query", "schema": schema}]}}


def _schema(app: FastAPI, needs_token: bool, engine: Engine) -> dict[str, Any]:
    schema = FastAPI.openapi(app)
    bodies = models_json_schema(
        [(ClassifyRequest, "validation"), (LabelsRequest, "validation"), (Inference, "validation")],
        ref_template=_SCHEMA,
    )
    schema["components"]["schemas"] |= bodies[1]["$defs"]
    for path, example in examples(engine).items():
        body = schema["paths"][path]["post"]["requestBody"]
        body["content"]["application/json"]["example"] = example
    if needs_token:
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    return schema


async def _no_such_route(_: Request, error: HTTPException) -> Response:
    kind = "wrong_method" if error.status_code == 405 else "not_found"
    message = f"{error.detail}; /docs lists the routes, and the model's name is {MODEL!r}"
    return Refusal(error.status_code, kind, message, error.headers).response
