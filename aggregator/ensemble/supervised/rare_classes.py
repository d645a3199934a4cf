"""Keep true labels from erasing a class.

If most of a rare class's flags are false alarms, it is never the likeliest class, however well the
providers find it. Such a class keeps the surest of the rows that it had without true labels. The
labels only say how many, since a handful of them would rank the rows by luck. Only the label is
kept: the row's probabilities stay as the true labels have corrected them.
"""

import numpy as np

from aggregator.ensemble.answers import GAP, Floats, Ints

# A class is in danger if it would get less than this part of its rows.
_MOSTLY_LOST = 0.5
# The rows that it keeps must be this many times as likely to be of it as any row is.
_ENRICHMENT = 3.0
# Where no rows are, it still keeps this part of its expected number.
_LEAST_PART = 0.1
# A yes-or-no question with so few of one class is a screening, where a miss costs most.
_SCREENING_SHARE, _SCREENING_BETA = 0.05, 2.0
# Below these, the labels have shown that the class is hardly there.
_LEAST_PRECISION, _SCREENING_PRECISION = 0.1, 0.01
# The last few hundredths of the F-score take many rows, nearly all of them false alarms.
_NEARLY_BEST = 0.95
_NEVER, _SAME = 2.0, 1e-6


def fit_cuts(corrected: Floats, label_free: Floats, importance: Floats) -> Floats | None:
    """Return the label-free confidence above which each class keeps a row, if any class needs to.

    The arrays describe a sample of items. A cut gives nearly the best expected F-score.
    """
    n_classes, total, expected = corrected.shape[1], importance.sum(), importance @ corrected
    before, after = label_free.argmax(axis=1), corrected.argmax(axis=1)
    cuts = np.full(n_classes, _NEVER)
    for k in np.unique(before):
        is_screening = n_classes == 2 and expected[k] < _SCREENING_SHARE * total
        is_given = (after == k) & (before == k) if is_screening else after == k
        rows = np.flatnonzero(before == k)
        if importance @ is_given >= _MOSTLY_LOST * min(expected[k], importance[rows].sum()):
            continue
        rows = rows[np.argsort(-label_free[rows, k], kind="stable")]
        confidence = np.append(label_free[rows, k], 0)
        counts, hits = importance[rows].cumsum(), (importance[rows] * corrected[rows, k]).cumsum()
        can_cut = np.diff(confidence) < -_SAME
        if is_screening:
            can_cut &= hits / counts >= _SCREENING_PRECISION
        else:
            least = max(_ENRICHMENT * expected[k] / total, _LEAST_PRECISION)
            can_cut &= (hits / counts >= least) | (counts <= _LEAST_PART * expected[k] + 1)
        if can_cut.any():
            beta = _SCREENING_BETA if is_screening else 1
            scores = can_cut * hits / (counts + beta**2 * expected[k])
            last = np.argmax(scores >= _NEARLY_BEST * scores.max())
            cuts[k] = confidence[last : last + 2].mean()
    return cuts if (cuts < _NEVER).any() else None


def keeping_classes(label_free: Floats, cuts: Floats) -> Ints:
    """Return the class that keeps each row, or `GAP`."""
    before = label_free.argmax(axis=1)
    return np.where(label_free.max(axis=1) > cuts[before], before, GAP)
