"""Keep true labels from erasing a class.

If most of a rare class's flags are false alarms, it is never the likeliest class, however well the
providers find it. Such a class is favoured: it becomes the label wherever its probability comes
near enough to that of the likeliest class.
"""

import numpy as np

from aggregator.ensemble.answers import Floats, Ints

# A class is favoured if it would keep less than this part of its rows.
_MOSTLY_LOST = 0.5
# The rows that it gets must be this many times as likely to be of it as any row is.
_ENRICHMENT = 3.0
# Where no rows are, it still gets this part of its expected number.
_LEAST_PART = 0.1
# The last few hundredths of F1 take many rows, nearly all of them false alarms.
_NEARLY_BEST = 0.95
_SAME_RATIO, _LEAD = 1e-6, 0.02


def fit_favours(probabilities: Floats, importance: Floats, label_free: Ints) -> Floats:
    """Return a factor for each class's probability, from a sample of items. It is 1 for most.

    It gives nearly the best expected F1, among no more rows than the class had without true labels.
    """
    n_classes, expected = probabilities.shape[1], importance @ probabilities
    n_before = np.bincount(label_free, importance, n_classes)
    n_now = np.bincount(probabilities.argmax(axis=1), importance, n_classes)
    favours, top = np.ones(n_classes), probabilities.max(axis=1)
    for k in np.flatnonzero(n_now < _MOSTLY_LOST * np.minimum(expected, n_before)):
        order = np.argsort(-probabilities[:, k] / top, kind="stable")
        logs = np.log((probabilities[:, k] / top)[order])
        counts = importance[order].cumsum()[:-1]
        hits = (importance * probabilities[:, k])[order].cumsum()[:-1]
        is_enriched = hits / counts >= _ENRICHMENT * expected[k] / importance.sum()
        can_cut = (np.diff(logs) < -_SAME_RATIO) & (counts <= n_before[k] + 1e-9)
        can_cut &= is_enriched | (counts <= _LEAST_PART * expected[k] + 1)
        if can_cut.any():
            scores = can_cut * hits / (counts + expected[k])
            last = np.argmax(scores >= _NEARLY_BEST * scores.max())
            favours[k] = np.exp(-logs[last : last + 2].mean())
    return favours


def with_favours(probabilities: Floats, favours: Floats) -> Floats:
    """Raise a favoured class to just above the likeliest, in the rows that it wins.

    So a label is always the class of the highest probability, and no other row changes.
    """
    winners = (probabilities * favours).argmax(axis=1)
    rows = np.flatnonzero(winners != probabilities.argmax(axis=1))
    raised, top = probabilities.copy(), probabilities[rows].max(axis=1)
    # Among those rows, the likelier ones stay ahead.
    raised[rows, winners[rows]] = top * (1 + _LEAD) + _LEAD * probabilities[rows, winners[rows]]
    raised[rows] /= raised[rows].sum(axis=1, keepdims=True)
    return raised
