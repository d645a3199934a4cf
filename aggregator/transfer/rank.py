"""Exact TETOT, on answers in hand or through live providers."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aggregator._errors import ConfigError, InputError
from aggregator._results import BudgetError, Result
from aggregator._validation import check_classes, check_names
from aggregator.config.task import Task
from aggregator.encoders import EncoderSpec
from aggregator.ensemble.answers import Floats
from aggregator.ensemble.table import AnswerTable, BadAnswerError
from aggregator.live.aggregator import Aggregator
from aggregator.live.engine import Engine
from aggregator.transfer.comparison import (
    SAMPLE_SIZE,
    Comparison,
    Ranking,
    Scaling,
    TransportSettings,
)
from aggregator.transfer.sampling import LabelledItems


def rank_models(
    answers: Mapping[str, ArrayLike],
    *,
    source: LabelledItems | Mapping[str, LabelledItems],
    target: Iterable[Any] | Mapping[str, Iterable[Any]],
    classes: Iterable[str] | None = None,
    encoder: EncoderSpec = None,
    label_weight: float = 1.0,
    scaling: Scaling = "standard",
    sample_size: int = SAMPLE_SIZE,
    seed: int = 0,
) -> Ranking:
    """Predict which answers are most accurate, with no labels for the target.

    >>> ranking = rank_models(
    ...     {"right": [[1, 0], [0, 1]], "backwards": [[0, 1], [1, 0]]},
    ...     source=([[0.0], [1.0]], [0, 1]),
    ...     target=[[0.1], [0.9]],
    ... )
    >>> list(ranking.scores)
    ['right', 'backwards']

    Args:
        answers: For each model's name, its answers on the target. They are probabilities shaped
            (items, classes) with NaN for a gap, or votes shaped (items,) with -1.
        source: `(items, labels)` from the domain that the models were trained on, or such a pair
            for each name.
        target: The items that you want to classify, or such items for each name.
        classes: The names of the answers' columns. By default they are "0", "1" and so on.
        encoder: How items become features, as for the `encoder` setting.
        label_weight: How much a difference in labels counts, beside a difference in features.
        scaling: "standard" standardises each side's features separately, which hides a plain shift
            or stretch. "unit" scales each item to length 1, and "none" keeps the numbers.
        sample_size: The most items that are taken from each domain, up to 2,000.
        seed: The seed that picks those items.
    """
    settings = TransportSettings(
        label_weight=label_weight, scaling=scaling, sample_size=sample_size, seed=seed
    )
    if not isinstance(answers, Mapping) or not answers:
        raise InputError(
            "answers must be {name: a model's answers on the target}, with at least one entry"
        )
    names = check_names(list(answers), "the names in answers")
    arrays, classes = _as_arrays(answers, classes)
    comparison = Comparison(names, source, target, classes, settings)
    sampled = {}
    for name, array in arrays.items():
        place = comparison.target_of[name]
        sample = comparison.targets[place]
        if len(array) != sample.drawn_from:
            raise InputError(
                f"answers[{name!r}] has {len(array)} rows and {place} has "
                f"{sample.drawn_from} items; give one row for each, with NaN for no answer"
            )
        try:
            table = AnswerTable(array[:, None], len(classes))
            sampled[name] = table.rows(sample.positions[: comparison.size]).dense()[:, 0]
        except BadAnswerError as error:
            raise InputError(f"answers[{name!r}][{error.item}] {error.problem}") from None
        if (knows := sampled[name].sum(axis=0) > 0).any():
            comparison.check_classes(name, knows)
    comparison.measure(encoder)
    return comparison.rank(sampled)


async def rank_providers(
    aggregator: Aggregator,
    *,
    source: LabelledItems | Mapping[str, LabelledItems],
    target: Iterable[Any] | Mapping[str, Iterable[Any]],
    encoder: EncoderSpec = None,
    label_weight: float = 1.0,
    scaling: Scaling = "standard",
    sample_size: int = SAMPLE_SIZE,
    seed: int = 0,
) -> Ranking:
    """Rank an aggregator's providers for a target, or several targets for its one provider.

    A sample of the target goes through `classify_many`, like any other items. The source is never
    sent. The arguments are otherwise those of `rank_models`.
    """
    settings = TransportSettings(
        label_weight=label_weight, scaling=scaling, sample_size=sample_size, seed=seed
    )
    if not isinstance(aggregator, Aggregator):
        raise ConfigError(
            f"rank_providers takes an Aggregator, not a {type(aggregator).__name__}; "
            "use `async with Aggregator(classes, providers) as aggregator`"
        )
    engine = aggregator._engine  # noqa: SLF001
    provider_of = _candidates(engine, target)
    classes = aggregator.classes
    if isinstance(target, Mapping) and isinstance(source, Mapping):
        raise InputError("to compare targets, give one source, as (items, labels)")
    comparison = Comparison(list(provider_of), source, target, classes, settings)
    for name, provider in provider_of.items():
        comparison.check_classes(name, engine.fetcher.registry.handles[provider].aligner.covers)
    # Before any call, so that a mistake in the data costs nothing.
    await asyncio.to_thread(comparison.measure, encoder)

    answers = {}
    for place, sample in comparison.targets.items():
        results = await _ask(aggregator, sample.items[: comparison.size])
        for name, provider in provider_of.items():
            if comparison.target_of[name] == place:
                answers[name] = _answers_of(provider, results, classes)
                for gap in _gaps_of(provider, results, comparison.size):
                    comparison.note(name, gap)
    return await asyncio.to_thread(comparison.rank, answers)


def check_one_question(task: Task) -> None:
    if not task.is_single:
        raise ConfigError(
            "a source's labels are for one question, and there are several; rank the providers "
            "with a configuration that has only that question's `classes`"
        )


def _candidates(engine: Engine, target: object) -> dict[str, str]:
    """Return the provider that answers for each name in the ranking."""
    check_one_question(engine.settings.task)
    if engine.settings.frugal:
        raise ConfigError(
            "a frugal aggregator asks some providers only about hard items, which would "
            "bias their scores; rank with one that has frugal=False"
        )
    providers = list(engine.fetcher.registry.handles)
    if not providers:
        raise ConfigError("there are no providers to rank; add one")
    if not isinstance(target, Mapping):
        return {name: name for name in providers}
    if len(providers) > 1:
        raise ConfigError(
            f"targets are compared for one provider, and there are {len(providers)}; "
            "keep one provider, or give one target"
        )
    if not target:
        raise InputError("target is empty; give at least one")
    return dict.fromkeys(check_names(list(target), "the names in target"), providers[0])


async def _ask(aggregator: Aggregator, items: Sequence[Any]) -> list[Result]:
    results = []
    with suppress(BudgetError):  # What was paid for is still scored.
        async with aclosing(aggregator.classify_many(items)) as stream:
            async for result in stream:
                results.append(result)
    return results


def _answers_of(provider: str, results: Sequence[Result], classes: Sequence[str]) -> Floats:
    answers = [result.answers.get(provider, {}) for result in results]
    return np.array([[answer.get(name, 0.0) for name in classes] for answer in answers], ndmin=2)


def _gaps_of(provider: str, results: Sequence[Result], size: int) -> list[str]:
    """Say why a provider left gaps, with one example of each kind."""
    reasons = defaultdict(list)
    for result in results:
        if failure := result.failures.get(provider):
            reasons[str(failure.kind)].append(failure.message)
        elif provider not in result.answers:
            why = result.skipped.get(provider) or result.error or "it was removed"
            reasons["not asked"].append(why)
    notes = [f"{kind} for {len(why)} of {size} items: {why[0]}" for kind, why in reasons.items()]
    if len(results) < size:
        notes.append(f"the budget was spent after {len(results)} of {size} items")
    return notes


def _as_arrays(
    answers: Mapping[str, ArrayLike], classes: Iterable[str] | None
) -> tuple[dict[str, NDArray[Any]], tuple[str, ...]]:
    names = None if classes is None else check_classes(classes)
    arrays = {}
    for name, given in answers.items():
        try:
            array = np.asanyarray(given)
        except ValueError:
            array = np.empty(())
        are_votes = array.ndim == 1 and array.dtype.kind in "iu"
        are_probabilities = array.ndim == 2 and array.dtype.kind in "iuf"
        if not (are_votes or are_probabilities) or not array.size:
            raise InputError(
                f"answers[{name!r}] must be probabilities shaped (items, classes) or integer "
                "votes shaped (items,), for at least one item"
            )
        if names is None and are_votes:
            raise InputError(f"answers[{name!r}] holds bare votes, so give `classes` too")
        names = names or tuple(map(str, range(max(array.shape[1], 2))))
        if are_probabilities and array.shape[1] != len(names):
            raise InputError(
                f"the last axis of answers[{name!r}] has length {array.shape[1]}, but needs one "
                f"entry for each of {len(names)} classes"
            )
        arrays[name] = array
    return arrays, names or ()
