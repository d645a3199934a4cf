"""Which provider was sent which item, written down before it leaves."""

import asyncio
import itertools
import json
import logging
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import httpx

from aggregator._errors import StateError
from aggregator._items import as_bytes
from aggregator._results import LOCAL_MODEL
from aggregator.config.provider import Provider
from aggregator.privacy.payload import Payload
from aggregator.storage.hashed_store import HashedStore
from aggregator.storage.ledger import FORMAT, NOT_SENT, Entry, write_entries

_log = logging.getLogger("aggregator")


class Ledger:
    def __init__(self, path: Path, key_file: Path | None) -> None:
        self._store = HashedStore(FORMAT, path, key_file, write_entries)
        self._run, self._serial = secrets.token_hex(8), itertools.count()

    def hash_of(self, data: Any) -> bytes:
        return self._store.key.hash(as_bytes(data, exact=False))

    def draft(self, provider: Provider, payloads: Sequence[Payload]) -> list[Entry]:
        host = httpx.URL(provider.url).netloc.decode() if provider.url else None
        return [
            Entry(
                ticket=self._ticket(),
                time=time.time(),
                provider=provider.name,
                host=host,
                item=payload.item_hash,
                fields=json.dumps(list(payload.data)) if isinstance(payload.data, dict) else None,
                redacted=json.dumps(payload.redacted),
            )
            for payload in payloads
        ]

    async def announce(self, entries: Sequence[Entry]) -> StateError | None:
        """Write the entries and wait until they are on the disk. Return the error if that fails."""
        return await asyncio.shield(asyncio.wrap_future(self._store.submit(entries)))

    def settle(self, entries: Sequence[Entry], outcomes: Sequence[str]) -> None:
        settled = [e._replace(outcome=o) for e, o in zip(entries, outcomes, strict=True)]
        self._store.submit(settled).add_done_callback(_log_trouble)

    def note_kept(self, data: Any) -> None:
        """Enter an item that the local model answered. Nothing left, so nothing waits for this."""
        ticket, item = self._ticket(), self.hash_of(data)
        self.settle([Entry(ticket, time.time(), LOCAL_MODEL, None, item, None, "[]")], [NOT_SENT])

    def _ticket(self) -> str:
        return f"{self._run}{next(self._serial):010x}"

    def close(self) -> None:
        self._store.close()


def _log_trouble(written: Future[StateError | None]) -> None:
    if error := written.result():
        _log.error("Some outcomes will stay unknown in the ledger: %s", error)
