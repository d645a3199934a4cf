"""A model as the server holds it."""

import asyncio
import random

import numpy as np
from starlette.exceptions import HTTPException

from mock_providers._faults import Faults
from mock_providers._model import Model
from mock_providers._wire import Answer, Query


class Endpoint:
    """One model, with its faults and its own random stream."""

    def __init__(self, name: str, model: Model, seed: int) -> None:
        self.name = name
        self.requests = 0
        self.billed: list[tuple[str, bool]] = []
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
        if self._model.prompted:
            keywords = keywords | {"prompt": query.prompt}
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
