"""Tell the labels that mean "no answer" from the classes, or else ask."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.tables.answers.forms import Form
from aggregator.tables.class_reader import NUMBER, is_missing, only_label, spelling_key

_CODE = re.compile(
    r"[-\u2013\u2014?._]*|(-\d+|9+[7-9])\.0|#[a-z/0]+[!?]|[<\[(_]*("
    r"not?[ _-]?(label+ed|label|answer|answered|response|vote|data|applicable|available|rated)"
    r"|un(label+ed|answered|rated|defined|known|k)|n\.a|nil|missing|blank|empty|abstain(ed)?"
    r"|skip(ped)?|refus(ed|al)|invalid|(parse[ _]|api[ _])?error|failed|timeout)[>\])_]*"
)
_BY_PROGRAMS = ("NA", "<NA>", "#N/A", "nan", "NaN", "null", "NULL", "None", "\\N", "-1")
_MOST_CODES, _FEWEST_PAIRS = 3, 300


def words_for_gaps(names: Collection[str]) -> list[str]:
    """Return the labels that may mean no answer. In "ok" and "error", both are classes."""
    blanks = [name for name in names if is_missing(name) or not name]
    others = [name for name in names if name not in blanks]
    codes = [name for name in others if name == "None" or _CODE.fullmatch(spelling_key(name))]
    if all(NUMBER.fullmatch(name) for name in others if name not in codes):
        codes = [name for name in codes if not NUMBER.fullmatch(name)]
    return blanks + (codes if len(others) - len(codes) >= 2 else [])


def numbers_off_the_scale(names: Collection[str]) -> list[str]:
    """Return the numbers that may be codes, such as -99 or 9 beside the grades 1 to 5."""
    if not names or not all(map(NUMBER.fullmatch, names)):
        return []
    names = sorted(names, key=float)
    scale = list(map(float, names))
    # Many tools write -1 for no answer, but it is also a class in -1, 0, 1.
    if scale[0] < 0 and (scale != [-x for x in reversed(scale)] or scale == [-1, 0, 1]):
        return [name for name in names if float(name) < 0][:_MOST_CODES]
    for n in range(max(2, len(scale) - _MOST_CODES), len(scale)):
        span, leap = scale[n - 1] - scale[0], scale[n] - scale[n - 1]
        is_survey_code = span == n - 1 >= 2 and leap > 1 and scale[-1] in (7, 8, 9, 99)
        if is_survey_code or leap >= max(span, 4 * span / (n - 1)):
            return names[n:]
    return []


def like_classes(words: Sequence[str], form: Form) -> list[str]:
    """Return those of the words that it would be unsafe to take for gaps."""
    keys, parts = [spelling_key(word) for word in words], []
    if not any(words):
        return []
    for j, each in enumerate(form.answers):
        own = [spelling_key(only_label(value)) for value in each.labels.values]
        codes = each.labels.mapped([keys.index(x) if x in keys else len(keys) for x in own])
        rows = np.flatnonzero(codes != GAP)
        parts.append([codes[rows], *form.owners(j, rows)])
    codes, items, providers = np.hstack(parts)
    found = []
    for word, code in zip(words, map(keys.index, keys), strict=True):
        is_kept = np.isin(codes, [code, len(keys)])
        is_it, own_items = codes[is_kept] == code, items[is_kept]
        n_votes = np.bincount(own_items, is_it)
        could_win = bool(((n_votes >= 2) & (3 * n_votes >= np.bincount(own_items))).any())
        if word in _BY_PROGRAMS:
            could_win = could_win and not _is_scattered(is_it, own_items, providers[is_kept])
        # Inside a list of labels, a word such as "error" is more likely a class.
        if word and (could_win or (form.given.is_multi_label and not is_missing(word))):
            found.append(word)
    return found


def _is_scattered(is_it: Bools, items: Ints, providers: Ints) -> bool:
    """Say whether providers plainly give a label independently, as they would not a class.

    The arrays have an entry for each answer.
    """

    def over_pairs(values: Floats) -> float:
        """Sum the products of the values, over the pairs of answers to one item."""
        return float(np.square(np.bincount(items, values)).sum() - np.square(values).sum()) / 2

    rates = (np.bincount(providers, is_it) / np.bincount(providers).clip(1))[providers]
    excess, variance = over_pairs(is_it - rates), over_pairs(rates * (1 - rates))
    return over_pairs(np.ones(len(items))) >= _FEWEST_PAIRS and excess < 3 * abs(variance) ** 0.5
