"""Start a stream from what was learnt on answers that were all in hand."""

from collections.abc import Iterable, Sequence

import numpy as np

from aggregator.config.learning import LearningSettings
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.labels import LabelledAnswers, TrueLabel
from aggregator.stream.named_counts import NamedCounts
from aggregator.stream.state import ModelState
from aggregator.stream.stream import Stream


def seeded_stream(
    data: FitData,
    names: tuple[str, ...],
    families: Sequence[str | None],
    classes: tuple[str, ...],
    learning: LearningSettings,
) -> Stream:
    """Return a stream with the counts and a sample of the items. It has no labels or model yet."""
    online = Stream(ModelState.empty(classes, learning))
    online.activate(names)
    for name, covers, family in zip(names, data.covers, families, strict=True):
        online.describe(name, covers, family)
    counts = (data.counts, data.coded_counts) if data.coded_counts else (data.counts,)
    n_items = int(data.counts.items)
    online.replace_counts(NamedCounts(classes, online.method.coding, names, n_items, counts))
    # The items may be sorted by class, and a stream keeps only its latest ones.
    for item in np.random.default_rng(0).permutation(data.sample.answers.dense()):
        online.state.recent.add(item, n_items)
    return online


def true_labels(
    labelled: LabelledAnswers,
    tickets: Iterable[str],
    time: float,
    names: Sequence[str],
    classes: Sequence[str],
) -> list[TrueLabel]:
    """Return the labels as a stream keeps them, each under its ticket."""
    return [
        TrueLabel.of(
            ticket,
            time,
            classes[k],
            is_random,
            {name: vector for name, vector in zip(names, item, strict=True) if vector.any()},
        )
        for ticket, k, is_random, item in zip(
            tickets, labelled.truth, labelled.is_random, labelled.answers.dense(), strict=True
        )
    ]
