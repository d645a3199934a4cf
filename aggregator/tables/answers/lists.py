"""Count a table's labels while its classes are unknown, and find how it joins a list of them."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NoReturn

from aggregator._errors import InputError
from aggregator._text import visible
from aggregator.tables.answers.columns import ArgumentNames, Coded
from aggregator.tables.class_reader import NO_CLASS, is_missing, only_label
from aggregator.tables.names import fold, is_short
from aggregator.tables.values import name_of

_SELDOM_IN_NAMES = (";#", ";", "|", "\n", "\t", "\uff1b")
_JOINERS = (*_SELDOM_IN_NAMES, *"#,\uff0c\u3001/+&:~^\u2022\u00b7", " and ", " - ", " ")
_QUOTED = re.compile(r"""(['"])(.*)\1""")
_TICKS = re.compile(r"(?:\W*(?:[01]|true|false)\b)+\W*", re.IGNORECASE)
_ONE_WORD = re.compile(r"[\w.-]+")
_TEXTS_STUDIED = _MOST_CLASSES = 2000


class LabelCounts:
    """A plain text may join several labels, but an element of a printed list is just one."""

    def __init__(self, columns: Sequence[Coded], arguments: ArgumentNames) -> None:
        self._arguments, self._has_lists = arguments, False
        self._texts, self._elements = ([Counter[str]() for _ in columns] for _ in range(2))
        for column, texts, elements in zip(columns, self._texts, self._elements, strict=True):
            for value, count in zip(column.values, column.counts.tolist(), strict=True):
                if isinstance(value, tuple):
                    elements.update(dict.fromkeys(map(name_of, value), count))
                    self._has_lists |= len(value) > 1
                else:
                    texts[name_of(value)] += count
        self._alone = {visible(only_label(x)) for x in set().union(*self._texts, *self._elements)}
        commonest = sum(self._texts, Counter[str]()).most_common(_TEXTS_STUDIED)
        self._evidence = {joiner: self._share_of_lists(commonest, joiner) for joiner in _JOINERS}

    def whole(self) -> list[Counter[str]]:
        """Count each cell as one label."""
        if self._has_lists or max(self._evidence.values()) > 0.5:
            raise InputError(
                f"some cells seem to list several labels; give {self._arguments.multi_label} if "
                "several classes may hold. If each cell is one class or one grade, give "
                f"{self._arguments.classes}"
            )
        return [a + b for a, b in zip(self._texts, self._elements, strict=True)]

    def listed(self) -> list[Counter[str]]:
        """Count the labels that the cells list. A column has one joiner."""
        if self._alone and all(map(_TICKS.fullmatch, self._alone)):
            raise InputError(
                f"the cells tick classes, but name none; give {self._arguments.classes} in order"
            )
        needed = dict.fromkeys(_SELDOM_IN_NAMES, -1.0) | {" ": 0.5}
        joiners = [x for x in _JOINERS if self._evidence[x] > needed.get(x, 0)]
        pairs, counts = Counter[tuple[str, str, str]](), []
        for texts in self._texts:
            joiner = next((x for x in joiners if any(_is_joined(t, x) for t in texts)), ";")
            counts.append(own := Counter[str]())
            for text, count in texts.items():
                parts = [x for x in _split(text, joiner) if fold(x) != NO_CLASS]
                own.update(dict.fromkeys(parts, count))
                pairs.update({(a, joiner, b): count for a, b in pairwise(parts)})
                if len(own) > _MOST_CLASSES:
                    raise InputError(
                        f"a column lists over {_MOST_CLASSES:,} labels, so it looks like an id or "
                        f"a text; if they are labels, give {self._arguments.classes}"
                    )
        self._check_split(sum(counts, Counter[str]()), pairs)
        return [a + b for a, b in zip(counts, self._elements, strict=True)]

    def _check_split(self, names: Counter[str], pairs: Counter[tuple[str, str, str]]) -> None:
        """Refuse two labels that may be one, and one that may still be a list."""
        for (first, joiner, second), count in pairs.items():
            is_tied = count in (names[first], names[second]) and not {first, second} & self._alone
            if is_tied and joiner not in (*_SELDOM_IN_NAMES, "#"):
                self._refuse(f"{first}{joiner.rstrip()} {second}", count)
        known = self._alone | names.keys()
        for name in names:
            if any(len(known.intersection(_split(name, x))) > 1 for x in _JOINERS if x in name):
                self._refuse(name, names[name])
            # If no cell was found to list two labels, the joiner may be one that we don't know.
            if not (pairs or self._has_lists or _ONE_WORD.fullmatch(name) or is_missing(name)):
                self._refuse(name, names[name])

    def _share_of_lists(self, texts: Sequence[tuple[str, int]], joiner: str) -> float:
        """Of the cells that hold the joiner, return the share whose parts are labels elsewhere."""
        lists = [(_split(text, joiner), n) for text, n in texts if _is_joined(text, joiner)]
        firsts, others = {x[0] for x, _ in lists}, {part for x, _ in lists for part in x[1:]}
        labels = self._alone | (firsts & others)
        n_sure = sum(n for parts, n in lists if labels.issuperset(parts))
        return n_sure / max(1, sum(n for _, n in lists))

    def _refuse(self, text: str, count: int) -> NoReturn:
        shown = repr(text) if is_short(text) and count > 1 else "a cell"  # An item comes once.
        raise InputError(
            f"{shown} may be the name of one class, or a list of several; give "
            f"{self._arguments.classes} to say what the classes are, or write the lists as JSON. "
            "If its column holds no answers, leave that out"
        )


def _is_joined(text: str, joiner: str) -> bool:
    return joiner in text and len(_split(text, joiner)) > 1


def _split(text: str, joiner: str) -> list[str]:
    """A joiner between round brackets is part of a name, as in "spam (ads, links)"."""
    pattern = rf"{re.escape(joiner)}(?![^()]{{0,100}}\))"
    inner = only_label(text).replace("__label__", "")
    parts = map(visible, [text] if is_missing(text) else re.split(pattern, inner))
    return [
        quoted[2] if (quoted := _QUOTED.fullmatch(x)) else x.removeprefix("- ") for x in parts if x
    ]
