"""Try each provider once, and keep what a user needs to put it right."""

import asyncio
import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aggregator._aggregator import Aggregator
from aggregator._config import Settings, check_setting_names, read_config
from aggregator._errors import ConfigError
from aggregator._items import Item
from aggregator._provider import Provider
from aggregator._results import Failure
from aggregator._safeguards import Safeguards
from aggregator.client.alignment import is_quotable
from aggregator.client.budget import Budget
from aggregator.client.fanout import Fanout
from aggregator.client.peer import Peer
from aggregator.privacy.gate import NOT_CLEARED
from aggregator.privacy.release import Release

_HIDDEN = "(not shown)"


@dataclass(frozen=True)
class LabelReading:
    label: str
    value: str
    becomes: str


@dataclass(frozen=True)
class Checkup:
    provider: str
    problem: str | None = None
    seconds: float | None = None
    kind: str | None = None
    readings: list[LabelReading] = field(default_factory=list)
    answer: dict[str, float] = field(default_factory=dict)


def read_settings(path: Path) -> Settings:
    """Check a configuration file without reading any key or state."""
    parameters = inspect.signature(Aggregator).parameters
    defaults = {name: parameters[name].default for name in Settings.model_fields}
    try:
        table = read_config(path)
        check_setting_names(table)
        return Settings(**(defaults | table))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


async def check_config(path: Path, sample: Item, *, is_real: bool) -> list[Checkup]:
    """One provider's missing key doesn't hide the others, and nothing is learnt or cached.

    A sample that `is_real` is the user's own, and so falls under `max_providers`.
    """
    settings = read_settings(path).model_copy(update={"cache": None})
    if is_real and (settings.max_providers or math.inf) < len(settings.providers):
        raise ConfigError(
            f"max_providers is {settings.max_providers}, and check sends its sample to every "
            "provider; add --not-private if this sample is made up"
        )
    guards = Safeguards(settings, redactor=None)
    guards.open_files()
    fanout = Fanout(None, Budget(settings.max_calls, settings.max_cost), guards.ledger)

    async def check(provider: Provider) -> Checkup:
        try:
            peer = Peer(provider.model_copy(update={"retries": 0}), settings.classes)
            guards.gate.prepare_for(provider)
        except ConfigError as error:
            return Checkup(provider.name, str(error).removeprefix(f"provider {provider.name!r}: "))
        verdict = (await guards.release(sample, [provider], None)).get(provider.name)
        if not isinstance(verdict, Release):
            return Checkup(provider.name, str(verdict or NOT_CLEARED))
        with fanout.inquiry(settings.deadline, patient=True) as inquiry:
            if refusal := await inquiry.send({peer: verdict}):
                return Checkup(provider.name, refusal)
            await inquiry.settle()
        (call,) = inquiry.calls.values()
        return Checkup(
            provider.name,
            problem=str(call.failure) if call.failure else None,
            seconds=call.seconds,
            kind=peer.aligner.kind,
            readings=_readings(call.raw, peer, settings.classes),
            answer={} if call.vector is None else peer.aligner.by_class(call.vector),
        )

    try:
        return await asyncio.gather(*map(check, settings.providers))
    finally:
        await fanout.aclose()
        await guards.aclose()


def _readings(raw: Any, peer: Peer, classes: Sequence[str]) -> list[LabelReading]:
    if raw is None or isinstance(raw, Failure):
        return []
    outcomes = [*classes, "(dropped)"]
    readings = []
    for label, value in _pairs(raw.tolist() if hasattr(raw, "tolist") else raw, peer):
        target = peer.aligner.target_of(label)
        is_safe = target is not None or is_quotable(str(label), peer.secrets)
        readings.append(
            LabelReading(
                label=str(label) if is_safe else _HIDDEN,
                value=f"{value:.3g}" if isinstance(value, float) else "",
                becomes="(unmapped)" if target is None else outcomes[target],
            )
        )
    return readings


def _pairs(raw: Any, peer: Peer) -> list[tuple[Any, Any]]:
    labels = peer.aligner.labels
    if isinstance(raw, Mapping):
        return list(raw.items())
    if not isinstance(raw, list | tuple):
        return [(raw, None)]
    if raw and (isinstance(raw[0], str) or len(raw) == 1 < len(labels)):
        return [(raw[0], raw[1] if len(raw) > 1 else None)]
    return list(zip(labels, raw, strict=True)) if len(raw) == len(labels) else []
