"""Precision, recall and F1 for each class."""

from collections.abc import Sequence

import numpy as np

from aggregator.ensemble.answers import Floats, Ints

Counts = Floats | Ints
ByClass = dict[str, float | None]


def class_scores(
    hits: Counts, n_named: Counts, n_true: Counts, classes: Sequence[str], least: float = 1e-9
) -> dict[str, ByClass]:
    """Take three (K,) counts of items. A figure that rests on under `least` items is None."""
    fractions = {
        "precision": (hits, n_named),
        "recall": (hits, n_true),
        "f1": (hits, (n_named + n_true) / 2),
    }
    return {
        kind: {
            name: float(np.clip(part / whole, 0, 1)) if whole >= least else None
            for name, part, whole in zip(classes, *counts, strict=True)
        }
        for kind, counts in fractions.items()
    }
