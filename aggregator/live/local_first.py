"""Let the local model answer where it is sure, and teach it from the items that were sent."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from aggregator._items import Item
from aggregator._results import LOCAL_MODEL, Decision
from aggregator.config.settings import Settings
from aggregator.encoders import make_encoder
from aggregator.ensemble.answers import Floats
from aggregator.live.fetch_result import FetchResult
from aggregator.live.fetcher import Fetcher, FetchProgress
from aggregator.live.session import LoopSession
from aggregator.local.encoding import Encoding
from aggregator.local.file import ModelFile
from aggregator.local.policy import is_disputed
from aggregator.local.stream import EncodedItem, LocalStream
from aggregator.stream.dataset import Vectors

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

    async def fetch(self, session: LoopSession, item: Item, *, bulk: bool) -> FetchResult:
        seconds = None if bulk else self._settings.deadline / 2
        # Frugal mode learns only from random items, of which it would get too few.
        may_answer = not self._fetcher.planner.is_warming_up
        encoded = await self.stream.encode(item.data, seconds, may_answer=may_answer)
        if encoded is None or encoded.guess is None:
            fetched = await self._fetcher.fetch(session, item, bulk=bulk)
        else:
            local = encoded.guess.probabilities[0]
            fetched = await self._fetch_or_answer(session, item, encoded, local, bulk=bulk)
        fetched.encoded = encoded
        return fetched

    async def _fetch_or_answer(
        self, session: LoopSession, item: Item, encoded: EncodedItem, local: Floats, *, bulk: bool
    ) -> FetchResult:
        fetcher, progress, clock = self._fetcher, FetchProgress(), asyncio.get_running_loop().time
        spared = self._optional_for(item) if encoded.is_sure and not encoded.is_random else set()
        progress.is_random, progress.not_to_ask = encoded.is_random, spared
        ends_at = clock() + self._settings.deadline
        fetched = await fetcher.fetch(session, item, bulk=bulk, progress=progress)
        if spared and self._is_disputed(local, fetched):
            spared = set()
            progress.answers, progress.not_to_ask = fetched.vectors, set(fetched.failures)
            if not bulk:
                progress.deadline = max(ends_at - clock(), _LEAST_SECONDS)
            rest = await fetcher.fetch(session, item, bulk=bulk, progress=progress)
            fetched = fetched.followed_by(rest)
        fetched.skipped |= dict.fromkeys(spared & fetched.handles.keys(), _WAS_SURE)
        reached_nobody = not (fetched.vectors or fetched.was_sent)
        if spared or fetched.is_kept_from_everyone or (encoded.is_sure and reached_nobody):
            fetched.local, fetched.is_selective = local, True
            if fetcher.ledger is not None and not fetched.calls:
                fetcher.ledger.note_kept(item.data)
        return fetched

    def _optional_for(self, item: Item) -> set[str]:
        """Return the providers that may see the item, and need not."""
        providers = (handle.provider for handle in self._fetcher.registry.handles.values())
        return {p.name for p in providers if not p.required and p.trust >= item.sensitivity}

    def _is_disputed(self, local: Floats, fetched: FetchResult) -> bool:
        if not fetched.vectors:
            return False
        task, answers = self._settings.task, np.array(list(fetched.vectors.values()))
        return any(
            is_disputed(task.by_name[name], local[None, span], answers[None, :, span])[0]
            for name, span in task.spans.items()
        )

    async def learn(
        self, fetched: FetchResult, decisions: Mapping[str, Decision], *, bulk: bool
    ) -> None:
        item, questions = fetched.encoded, self._settings.task.questions
        if item is None or fetched.fingerprint is None:
            return
        labels = None
        if all(each.label is not None for each in decisions.values()):
            item.served = np.array(
                [p for x in decisions.values() for p in x.probabilities.values()]
            )
            item.is_local = fetched.local is not None
            if not item.is_local:
                item.vectors = fetched.vectors
                labels = [q.classes.index(str(decisions[q.name].label)) for q in questions]
        self.stream.note(fetched.fingerprint.hex(), item, labels)
        await self.stream.train_if_due(waits=bulk)

    def latest(self, question: str) -> list[Vectors]:
        """Return the answers of the latest items that got a label, the local model's among them."""
        task = self._settings.task
        return [
            task.vectors_for(
                question, {LOCAL_MODEL: seen.served} if seen.is_local else seen.vectors
            )
            for seen in self.stream.recent.values()
            if seen.served is not None
        ]
