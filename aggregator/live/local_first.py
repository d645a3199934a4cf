"""Let the local model answer where it is sure, and teach it from the items that were sent."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from aggregator._items import Item
from aggregator._results import Decision
from aggregator.client.session import ClientSession
from aggregator.config.settings import Settings
from aggregator.encoders import make_encoder
from aggregator.ensemble.answers import Floats
from aggregator.live.fetch_result import FetchResult
from aggregator.live.fetcher import Fetcher, FetchProgress
from aggregator.local.encoding import Encoding
from aggregator.local.file import ModelFile
from aggregator.local.model import Guesses
from aggregator.local.stream import LocalStream

_WAS_SURE = "the local model was sure"
_LEAST_SECONDS = 0.01


def local_parts(settings: Settings, path: Path | None) -> tuple[Encoding, ModelFile | None]:
    encoder = make_encoder(settings.encoder)
    if path is None or settings.local_model is None:
        return Encoding(encoder), None
    rate = settings.local_model.change_rate
    return Encoding(encoder), ModelFile(path, settings.task, encoder.name, rate)


class LocalFirst:
    def __init__(self, settings: Settings, stream: LocalStream, fetcher: Fetcher) -> None:
        self._settings, self.stream, self._fetcher = settings, stream, fetcher

    async def fetch(self, client: ClientSession, item: Item, *, bulk: bool) -> FetchResult:
        fetcher, progress = self._fetcher, FetchProgress()
        seconds = None if bulk else self._settings.deadline / 2
        # Frugal mode learns only from random items, of which it would get too few.
        may_answer = not fetcher.planner.is_warming_up
        seen = await self.stream.sight(item.data, seconds, may_answer=may_answer)
        if seen is not None and seen.is_sure and not seen.is_random:
            providers = (handle.provider for handle in fetcher.registry.handles.values())
            progress.declined_by = {
                each.name
                for each in providers
                if not each.required and each.trust >= item.sensitivity
            }
        progress.is_random = seen.is_random if seen else None
        began = asyncio.get_running_loop().time()
        fetched = await fetcher.fetch(client, item, bulk=bulk, progress=progress)
        if seen and seen.guess and progress.declined_by and self._is_disputed(seen.guess, fetched):
            progress.answers, progress.declined_by = fetched.vectors, set(fetched.failures)
            if not bulk:
                spent = asyncio.get_running_loop().time() - began
                progress.deadline = max(self._settings.deadline - spent, _LEAST_SECONDS)
            rest = await fetcher.fetch(client, item, bulk=bulk, progress=progress)
            fetched, progress.declined_by = fetched.followed_by(rest), set()
        fetched.sighting = seen
        fetched.skipped |= dict.fromkeys(progress.declined_by & fetched.handles.keys(), _WAS_SURE)
        # Where nobody can be asked, the local model's answer is the only one to be had.
        is_all_there_is = fetched.is_kept_from_everyone or (
            seen is not None and seen.is_sure and not (fetched.vectors or fetched.was_sent)
        )
        if seen and seen.guess and (progress.declined_by or is_all_there_is):
            fetched.local, fetched.is_selective = seen.guess.probabilities[0], True
            if fetcher.ledger is not None and not fetched.calls:
                fetcher.ledger.note_kept(item.data)
        return fetched

    def _is_disputed(self, guess: Guesses, fetched: FetchResult) -> bool:
        """A required provider's other opinion is a reason to ask the rest after all."""
        return any(
            vector[span][label] < vector[span].max()
            for vector in fetched.vectors.values()
            for span, label in zip(self._settings.task.spans.values(), guess.labels[0], strict=True)
        )

    async def learn(
        self, fetched: FetchResult, decisions: Mapping[str, Decision], *, bulk: bool
    ) -> None:
        seen, questions = fetched.sighting, self._settings.task.questions
        if seen is None or fetched.fingerprint is None:
            return
        labels = None
        if all(each.label is not None for each in decisions.values()):
            seen.served = np.array(
                [p for x in decisions.values() for p in x.probabilities.values()]
            )
            seen.is_local = fetched.local is not None
            if not seen.is_local:
                seen.vectors = fetched.vectors
                labels = [q.classes.index(str(decisions[q.name].label)) for q in questions]
        self.stream.note(fetched.fingerprint.hex(), seen, labels)
        await self.stream.train_if_due(waits=bulk)

    def recent(self, question: str) -> tuple[Floats, Floats]:
        """Return the latest results' probabilities: the providers', and the local model's."""
        span, latest = self._settings.task.spans[question], list(self.stream.recent.values())
        asked, local = (
            np.reshape(
                [x.served[span] for x in latest if x.served is not None and x.is_local == is_local],
                (-1, span.stop - span.start),
            )
            for is_local in (False, True)
        )
        return asked, local
