"""Meta-selection through the providers' APIs alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from aggregator._errors import AggregatorError, ConfigError, InputError
from aggregator._validation import check_classes, check_names
from aggregator.config.provider import Provider
from aggregator.live.aggregator import Aggregator
from aggregator.transfer.sampling import MOST_READ, LabelledItems, LabelledSample, draw_labelled


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The outcome of `meta_select`."""

    providers: list[Provider]
    """The providers that were kept, source by source, best first."""
    scores: dict[str, float]
    """Every candidate's mean accuracy on the other sources. No answer counts as a miss."""


async def meta_select(
    candidates: Mapping[str, Sequence[Provider]],
    samples: Mapping[str, LabelledItems],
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
    if not isinstance(keep, int) or keep < 1:
        raise ConfigError(f"keep must be a whole number, at least 1, not {keep!r}")
    names = check_names([p.name for group in candidates.values() for p in group], "candidates")
    for home in candidates:
        if not samples.keys() - {home}:
            raise InputError(
                f"the candidates of {home!r} need a sample from another source to be judged on; "
                "add one to `samples`"
            )
    checked = {
        source: draw_labelled(sample, classes, MOST_READ, 0, f"samples[{source!r}]")
        for source, sample in samples.items()
    }
    accuracies: dict[str, list[float]] = {name: [] for name in names}
    for source, sample in checked.items():
        # Every candidate does well at home, so its own source is left out of its score.
        visitors = [p for home, group in candidates.items() if home != source for p in group]
        if visitors:
            async with Aggregator(classes, visitors, method="average", deadline=deadline) as agg:
                for name, accuracy in (await _measure(agg, source, sample)).items():
                    accuracies[name].append(accuracy)
    scores = {name: fmean(values) for name, values in accuracies.items()}
    kept = []
    for group in candidates.values():
        kept += sorted(group, key=lambda provider: (-scores[provider.name], provider.name))[:keep]
    return Selection(providers=kept, scores=scores)


async def _measure(aggregator: Aggregator, source: str, sample: LabelledSample) -> dict[str, float]:
    labels = iter(sample.labels.tolist())
    hits = {provider.name: 0 for provider in aggregator.providers}
    anyone_answered, trouble = False, ""
    async for result in aggregator.classify_many(sample.items):
        label = aggregator.classes[next(labels)]
        trouble = str(next(iter(result.failures.values()), result.error))
        for name, answer in result.answers.items():
            anyone_answered = True
            if max(answer, key=answer.__getitem__) == label:
                hits[name] += 1
    if not anyone_answered:
        raise AggregatorError(f"no candidate answered any item of {source!r} (last: {trouble})")
    return {name: count / len(sample.items) for name, count in hits.items()}
