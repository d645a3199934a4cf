"""Try each provider once, and keep what a user needs to put it right."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from aggregator._errors import ConfigError
from aggregator._items import Item
from aggregator._results import Failure
from aggregator._validation import suggest
from aggregator.client.alignment import Aligner, Unusable, is_quotable, without_numpy
from aggregator.client.asking import ProviderConfigError
from aggregator.client.handle import ProviderHandle
from aggregator.client.splitting import ByClass, ByQuestion
from aggregator.config.settings import Settings
from aggregator.config.task import YES, Task
from aggregator.ensemble.answers import Floats
from aggregator.live.assembly import build_engine
from aggregator.live.fetch_result import FetchResult
from aggregator.live.fetcher import FetchProgress

_ONE_BY_ONE = {"providers": (), "cache": None, "frugal": None, "max_providers": None}
_HIDDEN = "(not shown)"
UNMAPPED = "(unmapped)"
_MAY_BE_A_SCORE = (
    "Its answer was a number, and was read as a position in `labels`. If it is a score, set "
    'answer = "score" and `cuts`. To be sure, give an --example of each class.'
)


class LabelReading(NamedTuple):
    label: str
    value: str
    becomes: str


@dataclass(frozen=True)
class Diagnosis:
    provider: str
    problem: str | None = None
    seconds: float | None = None
    kind: str | None = None
    readings: list[LabelReading] = field(default_factory=list)
    answer: dict[str, float] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    """Signs that its answers are misread, though they can be read."""


async def diagnose(
    settings: Settings, sample: Item, examples: Sequence[tuple[str, Item]]
) -> list[Diagnosis]:
    """One provider's missing key doesn't hide the others, and nothing is learnt or cached.

    Each of the `examples` is an item with its class.
    """
    task = settings.task
    for name, _ in examples:
        if name not in task.outputs:
            raise ConfigError(f"--example: {name!r} is not a class; {suggest(name, task.outputs)}")
    engine = build_engine(settings.changed(**_ONE_BY_ONE), keeps_learning=False)
    session, fetcher = engine.session(), engine.fetcher
    items, classes = [item for _, item in examples] or [sample], [name for name, _ in examples]

    async def check(name: str) -> Diagnosis:
        if name in problems:
            return Diagnosis(name, problems[name])
        progress, tried = FetchProgress(), []
        progress.not_to_ask = fetcher.registry.handles.keys() - {name}
        for item in items:
            fetched = await fetcher.fetch(session, item, bulk=True, progress=progress)
            tried.append(_of_reply(name, fetched, task))
        return _judged(tried, classes, task) if examples else tried[0]

    try:
        problems = {}
        for provider in settings.providers:
            try:
                fetcher.registry.add([provider.model_copy(update={"retries": 0})])
            except ProviderConfigError as error:
                problems[provider.name] = error.problem
            except ConfigError as error:
                problems[provider.name] = str(error)
        return await asyncio.gather(*(check(provider.name) for provider in settings.providers))
    finally:
        await session.aclose()


def _of_reply(name: str, fetched: FetchResult, task: Task) -> Diagnosis:
    if name not in fetched.calls:
        why = fetched.skipped.get(name)
        if fetched.is_over_budget:
            why = fetched.shortfall(task.questions[0])
        return Diagnosis(name, str(fetched.withheld.get(name) or why))
    call, handle = fetched.calls[name], fetched.handles[name]
    parts = _parts(call.raw, handle)
    may_be_a_score = any(_may_be_a_score(raw, aligner, handle) for _, raw, aligner in parts)
    return Diagnosis(
        name,
        problem=str(call.cause) if call.cause else None,
        seconds=call.seconds,
        kind=handle.aligner.kind,
        readings=[each for part in parts for each in _readings(*part, handle, task)],
        answer={} if call.vector is None else _by_output(call.vector, handle, task),
        doubts=[_MAY_BE_A_SCORE] if may_be_a_score else [],
    )


def _judged(tried: list[Diagnosis], classes: list[str], task: Task) -> Diagnosis:
    """Any provider makes mistakes, but one that misses half of the examples is being misread."""
    if failed := [each for each in tried if each.problem]:
        return failed[0]
    pairs = [
        (name, _rivals(name, each.answer, task))
        for name, each in zip(classes, tried, strict=True)
        if name in each.answer
    ]
    misses = [
        f"The example of {name!r} was read as {max(answer, key=answer.__getitem__)!r}."
        for name, answer in pairs
        if answer[name] < max(answer.values())
    ]
    problem = (
        f"it missed {len(misses)} of {len(pairs)} examples; check the order of `labels`, "
        'and `label_map`, or if it gives a score, set answer = "score" and `cuts`'
    )
    is_misread = bool(misses) and 2 * len(misses) >= len(pairs)
    doubts = tried[0].doubts if len(pairs) < 2 else []
    return replace(tried[0], problem=problem if is_misread else None, doubts=[*misses, *doubts])


def _by_output(vector: Floats, handle: ProviderHandle, task: Task) -> dict[str, float]:
    parts = {name: vector[task.spans[name]] for name in handle.covers}
    answers = {name: handle.by_class(name, part) for name, part in parts.items() if part.any()}
    return {
        output: answers[question][name]
        for output, (question, name) in task.outputs.items()
        if name in answers.get(question, ())
    }


def _rivals(output: str, answer: dict[str, float], task: Task) -> dict[str, float]:
    """Keep the part of an answer that belongs to the same question as `output`."""
    if task.is_multi_label:
        return {output: answer[output], f"not {output}": 1 - answer[output]}
    return {n: p for n, p in answer.items() if task.outputs[n][0] == task.outputs[output][0]}


def _parts(raw: Any, handle: ProviderHandle) -> list[tuple[str, Any, Aligner | ByClass]]:
    """Return each question with its part of the reply, and what reads that."""
    raw, aligner = without_numpy(raw), handle.aligner
    if raw is None or isinstance(raw, Failure):
        return []
    if isinstance(aligner, ByQuestion):
        found = [
            (name, without_numpy(aligner.find(name, raw)), own)
            for name, own in aligner.aligners.items()
        ]
        return [part for part in found if not isinstance(part[1], Failure)]
    return [("", raw, aligner)]


def _may_be_a_score(raw: Any, aligner: Aligner | ByClass, handle: ProviderHandle) -> bool:
    value = raw[0] if isinstance(raw, list | tuple) and len(raw) == 1 else raw
    is_number = aligner.kind == "label" and type(value) in (int, float)
    if not is_number or not math.isfinite(value):
        return False
    # A whole number is the usual form of a position, unless a template has picked it out.
    is_usual = type(value) is int and handle.provider.protocol != "json"
    return not is_usual and aligner.label_map.find(f"{value:g}") is None


def _readings(
    question: str, raw: Any, aligner: Aligner | ByClass, handle: ProviderHandle, task: Task
) -> list[LabelReading]:
    own = (output for output, (name, _) in task.outputs.items() if name == question or not question)
    outcomes = [*own, "(dropped)"]
    if aligner.kind == "score" and not task.is_multi_label:
        if type(raw) not in (int, float):
            return []
        return [LabelReading("(one score)", f"{raw:.3g}", "by `cuts`")]
    readings = []
    for label, value in _pairs(raw, aligner):
        target = aligner.target_of(label)
        is_safe = target is not None or is_quotable(str(label), handle.secrets)
        readings.append(
            LabelReading(
                label=str(label) if is_safe else _HIDDEN,
                value=f"{value:.3g}" if isinstance(value, float) else "",
                becomes=UNMAPPED if target is None else outcomes[target],
            )
        )
    return readings


def _pairs(raw: Any, aligner: Aligner | ByClass) -> list[tuple[Any, Any]]:
    if isinstance(aligner, ByClass):
        with suppress(Unusable):
            return aligner.pairs(raw)
    labels = aligner.labels
    if isinstance(raw, bool | float) and aligner.target_of(raw) is None and YES in labels:
        return [(YES, raw)]
    if isinstance(raw, Mapping):
        return list(raw.items())
    if not isinstance(raw, list | tuple):
        return [(raw, None)]
    if raw and (isinstance(raw[0], str) or len(raw) == 1 < len(labels)):
        return [(raw[0], raw[1] if len(raw) > 1 else None)]
    return list(zip(labels, raw, strict=True)) if len(raw) == len(labels) else []
