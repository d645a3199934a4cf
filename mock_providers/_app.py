"""The HTTP application: the key, then the faults, then the model."""

import asyncio
import random
import secrets
from collections.abc import Mapping
from functools import partial

import numpy as np
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mock_providers._faults import Faults, explain
from mock_providers._model import Model
from mock_providers._wire import WIRES, Answer, Query, Wire


class _Endpoint:
    """One model, with its faults and its own random stream."""

    def __init__(self, name: str, model: Model, seed: int) -> None:
        self.name = name
        self.requests = 0
        self._model = model
        self._seed = seed
        self._busy = asyncio.Lock()
        self.set_faults(Faults())

    def set_faults(self, faults: Faults) -> None:
        self.faults = faults
        # Restarted, so that what follows doesn't depend on earlier traffic.
        self._random = random.Random(f"{self._seed}:{self.name}")

    async def misbehave(self) -> None:
        faults, draw = self.faults, self._random.random()
        if faults.outage:
            raise HTTPException(503, "Injected outage")
        await asyncio.sleep(faults.latency)
        if draw < faults.error_rate:
            raise HTTPException(500, "Injected error")
        if draw < faults.error_rate + faults.throttle_rate:
            raise HTTPException(429, "Injected limit", {"Retry-After": str(faults.retry_after)})

    async def predict(self, query: Query) -> Answer:
        keywords = query.zero_shot
        if self._model.zero_shot:
            keywords = {"candidate_labels": list(self._model.labels)} | keywords
        elif keywords:
            raise ValueError(f"parameters: {self.name} isn't zero-shot; remove {[*keywords]}")
        labels = keywords.get("candidate_labels", self._model.labels)
        # In a thread, so that a slow model holds up no other; locked, as few are thread-safe.
        async with self._busy:
            answer = await asyncio.to_thread(self._model.predict, query.inputs, **keywords)
        expected = (len(query.inputs), len(labels))
        try:
            rows = np.asarray(answer, dtype=np.float64)
        except (TypeError, ValueError):
            rows = np.empty(0)
        if rows.shape != expected or not np.isfinite(rows).all():
            raise HTTPException(500, f"{self.name} must return finite numbers of shape {expected}")
        return Answer(self.name, labels, rows)


def create_app(models: Mapping[str, Model], api_key: str | None, seed: int) -> Starlette:
    routes = [
        Route(wire.path, partial(_predict, wire), methods=["POST"]) for wire in WIRES.values()
    ]
    app = Starlette(
        routes=[*routes, Route("/control/{model}", _control, methods=["GET", "PUT"])],
        exception_handlers={
            HTTPException: _refusal,
            ValueError: _bad_request,
            ClientDisconnect: _bad_request,
        },
    )
    app.state.api_key = api_key
    app.state.endpoints = {name: _Endpoint(name, model, seed) for name, model in models.items()}
    return app


async def _predict(wire: Wire, request: Request) -> Response:
    endpoint = _admit(request)
    endpoint.requests += 1
    body = await request.body()
    await endpoint.misbehave()
    query = wire.read(body)
    return JSONResponse(wire.write(query, await endpoint.predict(query)))


async def _control(request: Request) -> Response:
    endpoint = _admit(request)
    if request.method == "PUT":
        endpoint.set_faults(Faults.model_validate_json(await request.body()))
    return JSONResponse({"faults": endpoint.faults.model_dump(), "requests": endpoint.requests})


def _admit(request: Request) -> _Endpoint:
    state = request.app.state
    if state.api_key is not None:
        offered = request.headers.get("Authorization", "").encode()
        if not secrets.compare_digest(offered, f"Bearer {state.api_key}".encode()):
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "Send the server's key as a bearer token", challenge)
    endpoint: _Endpoint | None = state.endpoints.get(request.path_params["model"])
    if endpoint is None:
        raise HTTPException(404, "No model has that name")
    return endpoint


async def _refusal(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


async def _bad_request(request: Request, error: Exception) -> Response:
    message = explain(error) if isinstance(error, ValidationError) else str(error)
    return JSONResponse({"error": message}, 400)
