"""CSM and L2SM: trust most, item by item, the providers whose source domain is nearest."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aggregator._errors import ConfigError, InputError
from aggregator._validation import suggest
from aggregator.config.learning import LearningSettings
from aggregator.encoders import EncoderSpec, make_encoder
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.arrays import numbered
from aggregator.fit.dataset import Dataset, Panel, Predictions
from aggregator.fit.evidence import gather
from aggregator.fit.fit import Fit
from aggregator.transfer.distances import DISTANCES, inverse_square_shares
from aggregator.transfer.domains import DomainStatistics, check_alike
from aggregator.transfer.encoding import (
    check_encoders,
    check_name,
    check_widths,
    encode_in_batches,
    name_of,
)
from aggregator.transfer.sampling import as_rows


def combine_by_distance(
    answers: ArrayLike,
    method: str = "csm",
    *,
    items: Iterable[Any],
    sources: Sequence[DomainStatistics],
    encoder: EncoderSpec = None,
    encoder_name: str | None = None,
    n_classes: int | None = None,
    covers: ArrayLike | None = None,
) -> Fit:
    """Weight each answer by the inverse square of the item's distance from its provider's source.

    The distance, to the source's mean features, is cosine for "csm" and Euclidean for "l2sm".
    `answers`, `n_classes` and `covers` are as for `combine`. `items` has an item for each row,
    and `sources` has statistics for each provider. The fit's `weights` are means over the items.
    """
    if not isinstance(method, str) or method not in DISTANCES:
        raise ConfigError(f"method {method!r} is unknown; {suggest(method, DISTANCES)}")
    table = AnswerTable(answers, n_classes, covers)
    if not isinstance(sources, Sequence) or len(sources) != table.n_providers:
        raise InputError(
            f"sources must list a DomainStatistics for each of {table.n_providers} providers, "
            "in the order of the answers"
        )
    check_alike({f"sources[{j}]": source for j, source in enumerate(sources)})
    check_name(encoder, encoder_name)
    encoder = make_encoder(encoder)
    items = as_rows(items, "items")
    uneven = InputError(f"answers has {table.n_items} rows; give exactly one item for each")
    if isinstance(items, Sized) and len(items) != table.n_items:
        raise uneven
    remaining = iter(items)
    if first := list(islice(remaining, 1)):
        name = encoder_name or name_of(encoder, first[0])
        check_encoders("items", name, "sources", sources[0].encoder_name)

    # This checks every answer before any item is encoded.
    panel = Panel.of(numbered(table.n_providers), table.n_classes, covers=table.covers)
    data = Dataset.of(table, numbered(table.n_classes), panel)
    settings = LearningSettings(method="average")
    evidence = gather(data, settings)
    means = np.array([source.mean for source in sources])
    probabilities = np.empty((table.n_items, table.n_classes))
    totals, done = np.zeros(table.n_providers), 0
    for features in encode_in_batches(chain(first, remaining), encoder, "items"):
        check_widths("items", features.shape[1], "sources", means.shape[1])
        rows = np.arange(done, done := done + len(features))
        if done > table.n_items:
            raise uneven
        chunk = table.rows(rows)
        weights = inverse_square_shares(DISTANCES[method](features, means), chunk.answered)
        scores = chunk.weighted_sum(weights, table.covers)
        scores[~scores.any(axis=1)] = 1
        probabilities[rows] = scores / scores.sum(axis=1, keepdims=True)
        totals += weights.sum(axis=0)
    if done < table.n_items:
        raise uneven
    totals = totals if totals.any() else np.ones(table.n_providers)
    predictions = Predictions(lambda rows: (probabilities[rows], None), totals / totals.sum())
    return Fit(replace(data, predictions=predictions), settings, evidence)
