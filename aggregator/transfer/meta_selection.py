"""Meta-selection through the providers' APIs alone."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from aggregator._errors import AggregatorError, ConfigError, InputError
from aggregator._validation import check_classes, check_names, suggest
from aggregator.config.provider import Provider
from aggregator.live.aggregator import Aggregator

Sample = tuple[Collection[Any], Collection[str]]


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The outcome of `meta_select`."""

    providers: list[Provider]
    """The providers that were kept, source by source, best first."""
    scores: dict[str, float]
    """Every candidate's mean accuracy on the other sources. No answer counts as a miss."""


async def meta_select(
    candidates: Mapping[str, Sequence[Provider]],
    samples: Mapping[str, Sample],
    *,
    classes: Iterable[str],
    keep: int = 5,
    deadline: float = 10.0,
) -> Selection:
    """Keep each source domain's best candidates, judged on the other sources' labelled items.

    `candidates` maps a source to the providers trained on it, and `samples` maps a source to
    `(items, labels)`. The domain that you mean to classify takes no part.
    """
    classes = check_classes(classes)
    _check(candidates, samples, classes, keep)
    by_name = {provider.name: provider for group in candidates.values() for provider in group}
    accuracies: dict[str, dict[str, float]] = {name: {} for name in by_name}
    for source, sample in samples.items():
        visitors = [p for home, group in candidates.items() if home != source for p in group]
        if visitors:
            async with Aggregator(classes, visitors, method="average", deadline=deadline) as agg:
                for name, accuracy in (await _measure(agg, source, sample)).items():
                    accuracies[name][source] = accuracy
    names = {home: [provider.name for provider in group] for home, group in candidates.items()}
    kept, scores = _keep_best(names, accuracies, keep)
    return Selection(providers=[by_name[name] for name in kept], scores=scores)


async def _measure(aggregator: Aggregator, source: str, sample: Sample) -> dict[str, float]:
    items, labels = sample
    truths = iter(labels)
    hits: Counter[str] = Counter()
    anyone_answered, trouble = False, ""
    async for result in aggregator.classify_many(items):
        truth = next(truths)
        anyone_answered |= bool(result.answers)
        trouble = str(next(iter(result.failures.values()), result.error))
        for name, answer in result.answers.items():
            hits[name] += max(answer, key=answer.__getitem__) == truth
    if not anyone_answered:
        raise AggregatorError(f"no candidate answered any item of {source!r} (last: {trouble})")
    return {provider.name: hits[provider.name] / len(items) for provider in aggregator.providers}


def _check(
    candidates: Mapping[str, Sequence[Provider]],
    samples: Mapping[str, Sample],
    classes: Sequence[str],
    keep: int,
) -> None:
    if not isinstance(keep, int) or keep < 1:
        raise ConfigError(f"keep must be a whole number, at least 1, not {keep!r}")
    check_names([p.name for group in candidates.values() for p in group], "candidates")
    for home in candidates:
        if not samples.keys() - {home}:
            raise InputError(
                f"the candidates of {home!r} need a sample from another source to be judged on; "
                "add one to `samples`"
            )
    for source, sample in samples.items():
        is_pair = isinstance(sample, Sequence) and len(sample) == 2
        if not is_pair or any(isinstance(p, str) or not isinstance(p, Collection) for p in sample):
            raise InputError(f"samples[{source!r}] must be a pair of lists, (items, labels)")
        items, labels = sample
        if len(items) != len(labels) or len(items) == 0:
            raise InputError(
                f"samples[{source!r}] has {len(items)} items and {len(labels)} labels; "
                "give at least one item, and one label for each"
            )
        for label in set(labels) - set(classes):
            raise InputError(
                f"samples[{source!r}] has the label {label!r}; {suggest(label, classes)}"
            )


def _keep_best(
    candidates: Mapping[str, Sequence[str]],
    accuracies: Mapping[str, Mapping[str, float]],
    keep: int,
) -> tuple[list[str], dict[str, float]]:
    """Return the best `keep` of each source's candidates, and every candidate's score.

    `accuracies[candidate][source]` is its accuracy on that source's labelled items. Its own
    source is left out of its score: every candidate does well at home.
    """
    scores = {
        name: fmean(value for source, value in accuracies[name].items() if source != home)
        for home, names in candidates.items()
        for name in names
    }
    kept = [
        name
        for names in candidates.values()
        for name in sorted(names, key=lambda name: (-scores[name], name))[:keep]
    ]
    return kept, scores
