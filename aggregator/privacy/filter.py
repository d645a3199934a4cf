"""Apply each provider's policy to an item. Whatever can't be checked is withheld."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from aggregator._errors import AggregatorError, ConfigError
from aggregator._items import Item
from aggregator._results import Failure, FailureKind
from aggregator.config.provider import Provider
from aggregator.config.redaction import RedactionSettings
from aggregator.privacy.cleaner import Cleaner, may_hold_images
from aggregator.privacy.payload import Payload
from aggregator.privacy.redaction import FieldRedactor, Redactor, make_redactor

NOT_CLEARED = "its `trust` is below the item's sensitivity"
_CLEANING = "redacting the item, or removing its image metadata,"


class PrivacyFilter:
    def __init__(self, settings: RedactionSettings, redactor: Redactor | None) -> None:
        if not isinstance(redactor, Redactor | None):
            raise ConfigError("redactor must be an object with a redact(text) method")
        self._settings, self.has_own_redactor = settings, redactor is not None
        self._redactor = None if redactor is None else FieldRedactor(redactor)
        self._thread: ThreadPoolExecutor | None = None

    def prepare_for(self, provider: Provider) -> None:
        """Load the redactor now, so that neither its errors nor its start-up fall on an item."""
        if provider.redact and self._redactor is None:
            redactor = make_redactor(self._settings)
            redactor.redact("Loading")
            self._redactor = FieldRedactor(redactor)

    async def apply(
        self,
        item: Item,
        providers: Sequence[Provider],
        item_hash: bytes | None,
        seconds: float | None,
    ) -> dict[str, Payload | Failure]:
        """Return what each cleared provider may be sent. Cleaning may take up to `seconds`."""
        cleared = [provider for provider in providers if provider.trust >= item.sensitivity]
        whole = Payload(item.data, item_hash)
        has_images = may_hold_images(item.data)
        slow = [p for p in cleared if p.redact or (has_images and not p.keep_image_metadata)]
        outcomes: dict[str, Payload | Failure] = {}
        if slow:
            late = Failure(FailureKind.WITHHELD, f"{_CLEANING} took too long")
            outcomes = {provider.name: late for provider in slow}
            # One thread, so that a user's redactor need not be safe in several.
            self._thread = self._thread or ThreadPoolExecutor(1, "aggregator-privacy")
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    work = self._thread.submit(self._clean_for_each, whole, slow)
                    outcomes = await asyncio.wrap_future(work)
        return {p.name: outcomes.get(p.name) or _select(whole, p) for p in cleared}

    def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            thread.shutdown(wait=False)

    def _clean_for_each(
        self, whole: Payload, providers: Sequence[Provider]
    ) -> dict[str, Payload | Failure]:
        done: dict[Any, Any] = {}
        return {provider.name: self._clean(whole, provider, done) for provider in providers}

    def _clean(self, whole: Payload, provider: Provider, done: dict[Any, Any]) -> Payload | Failure:
        selected = _select(whole, provider)
        if isinstance(selected, Failure):
            return selected
        try:
            cleaner = Cleaner(provider, self._redactor, done)
            data = cleaner.clean(selected.data)
        except AggregatorError as error:
            return Failure(FailureKind.WITHHELD, str(error))
        except Exception as error:  # Only our own messages are sure not to quote the item.
            return Failure(FailureKind.WITHHELD, f"{_CLEANING} raised {type(error).__name__}")
        return Payload(data, whole.item_hash, tuple(sorted(cleaner.kinds)))


def _select(whole: Payload, provider: Provider) -> Payload | Failure:
    if provider.fields is None:
        return whole
    if not isinstance(whole.data, dict):
        return Failure(
            FailureKind.WITHHELD,
            "this provider may see only some `fields`, but the item is not a dict of fields",
        )
    if kept := {name: whole.data[name] for name in provider.fields if name in whole.data}:
        return Payload(kept, whole.item_hash)
    return Failure(
        FailureKind.WITHHELD, "the item has none of the `fields` that this provider may see"
    )
