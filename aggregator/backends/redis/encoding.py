"""Counts and true labels as Redis holds them."""

import io
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from aggregator._validation import check_classes, check_names
from aggregator.ensemble.class_changes import Renames
from aggregator.ensemble.labels import LabelSet, TrueLabel
from aggregator.storage.array_file import ArrayFormat, with_prefix
from aggregator.storage.old_arrays import upgrade_shared_counts, upgrade_shared_labels
from aggregator.storage.state_format import decode_counts
from aggregator.stream.by_name import read_answers
from aggregator.stream.named_counts import NamedCounts

VERSION = 3
_COUNTS = ArrayFormat(
    name="smee-aggregator counts",
    version=VERSION,
    what="shared state",
    advice="It was left as it is; to start afresh, end the URL with another #name",
    upgrade=upgrade_shared_counts,
)


def encode_label(label: TrueLabel, classes: Sequence[str]) -> bytes:
    answers = {
        name: {classes[k]: float(vector[k]) for k in vector.nonzero()[0]}
        for name, vector in zip(label.providers, label.vectors, strict=True)
    }
    about = [label.ticket, label.time, label.served, label.draw_weight]
    return json.dumps([answers, label.label, label.is_random, *about]).encode()


def encode_times(labels: LabelSet) -> bytes:
    """Encode when labels were taken back, and when items were skipped."""
    return json.dumps([labels.taken_back, labels.skipped]).encode()


def decode_labels(
    contents: list[bytes], times: bytes | None, classes: Sequence[str], renames: Renames
) -> LabelSet:
    """Raise `TypeError` or `ValueError` for damage."""
    labels = []
    for answers, label, is_random, ticket, time, served, weight in upgrade_shared_labels(contents):
        if renames:
            answers = {
                name: _renamed(dict(shares), renames) for name, shares in dict(answers).items()
            }
            label, served = renames.get(label, label), renames.get(served, served)
        if label not in classes:
            raise ValueError("the label is not a class")
        vectors = read_answers(answers, classes)
        decoded = TrueLabel.of(str(ticket), float(time), label, is_random, vectors)
        labels.append(
            replace(decoded, served=served and str(served), draw_weight=abs(float(weight)))
        )
    taken_back, skipped = (
        {ticket: float(time) for ticket, time in dict(each).items()}
        for each in json.loads(times or "[{}, {}]")
    )
    return LabelSet(labels, taken_back, skipped)


def encode_named_counts(named: NamedCounts) -> bytes:
    header = {
        "classes": named.classes,
        "coding": named.coding,
        "providers": named.providers,
        "n_items": named.n_items,
    }
    arrays: dict[str, Any] = {}
    for position, counts in enumerate(named.counts):
        arrays |= with_prefix(f"{position}.", vars(counts))
    buffer = io.BytesIO()
    _COUNTS.dump(buffer, header, arrays)
    return buffer.getvalue()


def decode_named_counts(content: bytes, place: str) -> NamedCounts:
    with _COUNTS.reading(place, content) as (header, arrays):
        classes, providers = check_classes(header["classes"]), check_names(header["providers"], "")
        counts = [decode_counts(arrays, "0.", len(classes), len(providers))]
        if header["coding"]:
            counts.append(decode_counts(arrays, "1.", None, len(providers)))
        return NamedCounts(
            classes, header["coding"], providers, int(header["n_items"]), tuple(counts)
        )


def _renamed(shares: dict[str, float], renames: Renames) -> dict[str, float]:
    """Classes that were merged add up their shares."""
    totals: defaultdict[str, float] = defaultdict(float)
    for name, share in shares.items():
        totals[renames.get(name, name)] += share
    return totals
