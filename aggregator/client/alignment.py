"""Turn a provider's answer, of its declared kind, into a vector over the user's classes."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from aggregator._errors import ConfigError
from aggregator._results import Failure, FailureKind
from aggregator._validation import suggest
from aggregator.config.label_map import LabelMap
from aggregator.config.provider import Provider
from aggregator.ensemble.answers import SUM_TOLERANCE, Floats, Ints, probability_problem
from aggregator.protocols.base import AnswerKind
from aggregator.protocols.grades import NO_VERDICT, graded_label, numbers_in
from aggregator.protocols.reply_text import FENCE

_LONGEST_QUOTED_LABEL = 40

_LIKE_A_NAME = re.compile(r"-?\w+|[^\W\d]+[ /-][^\W\d]+")
_NUMBERS = frozenset({float, int})


class Unusable(Exception):
    def __init__(self, message: str, kind: FailureKind = FailureKind.BAD_REPLY) -> None:
        self.failure = Failure(kind, message)


class _Unmapped(Exception):
    def __init__(self, label: str) -> None:
        self.label = label


class Aligner:
    def __init__(
        self, provider: Provider, classes: Sequence[str], kind: AnswerKind, instruction: str = ""
    ) -> None:
        self.kind, self._instruction = kind, instruction
        self.labels = provider.labels or tuple(classes)
        self.label_map = LabelMap(provider, classes)
        self._n_classes = len(classes)
        self._otherwise = self._find_otherwise(provider.otherwise, classes)
        self._positions = np.array([self.label_map.require(label) for label in self.labels])
        self._is_numbered = any(label.lstrip("-").isdigit() for label in self.labels)
        reached = np.bincount(self._positions, minlength=len(classes) + 1)[:-1] > 0
        if self._otherwise is not None:
            reached[self._otherwise] = True
        self.covers = reached
        self._cuts, self.scale = self._check_cuts(provider), provider.scale or 1
        self._is_plain = (
            kind == "probabilities" and reached.sum() == len(self.labels) and not provider.scale
        )
        places = {k: n for n, k in enumerate(self._positions.tolist())}
        self._sources = [places.get(k, -1) for k in range(len(classes))]
        """For each class, its place in a plain answer."""
        if reached.sum() < 2:
            raise ConfigError(
                "labels must reach at least two classes; "
                "add to `labels`, or name a second class with `otherwise`"
            )

    def align_all(
        self, answers: Sequence[Any], items: Sequence[Any], secrets: object
    ) -> Sequence[Floats | Failure]:
        """Align all the answers in one step, if they are all valid lists of probabilities."""
        if self._is_plain and (vectors := self._plain_vectors(answers)) is not None:
            return vectors
        return [self.align(raw, (item, secrets)) for raw, item in zip(answers, items, strict=True)]

    def align(self, raw: Any, secrets: object) -> Floats | Failure:
        """Align one answer. An error quotes a label only if it shares no word with `secrets`."""
        if isinstance(raw, Failure):
            return raw
        raw = without_numpy(raw)
        try:
            if self.kind == "label":
                totals = self._one_hot(raw)
            elif self.kind == "score":
                totals = self._between_cuts(raw)
            else:
                totals = self._totals(raw)
            return self._without_dropped(totals)
        except Unusable as unusable:
            return unusable.failure
        except _Unmapped as unmapped:
            is_reply = self._is_numbered and not _LIKE_A_NAME.fullmatch(unmapped.label)
            return NO_VERDICT if is_reply else unmapped_label(unmapped.label, secrets)

    def target_of(self, label: Any) -> int | None:
        """Return the label's class, K if it is dropped, or None if it is unmapped."""
        try:
            return self._find(label)
        except (_Unmapped, Unusable):
            return None

    def _plain_vectors(self, rows: Sequence[Any]) -> list[Floats] | None:
        """Take lists of probabilities, where each label has a class to itself."""
        if not all(type(row) is list and len(row) == len(self.labels) for row in rows):
            return None
        numbers = list(chain.from_iterable(rows))
        if not _NUMBERS.issuperset(map(type, numbers)):
            return None
        if not 0 <= min(numbers) <= max(numbers) <= 1 + SUM_TOLERANCE:
            return None
        totals = list(map(sum, rows))
        if not all(abs(total - 1) <= SUM_TOLERANCE for total in totals):
            return None
        if len(rows) == 1:  # For one short row, plain Python is quicker than numpy.
            return [np.array([0.0 if k < 0 else numbers[k] / totals[0] for k in self._sources])]
        shares = np.reshape(numbers, (len(rows), -1)) / np.array(totals)[:, None]
        return list(np.column_stack([shares, np.zeros(len(rows))]).take(self._sources, axis=1))

    def _one_hot(self, raw: Any) -> Floats:
        """A confidence is ignored: vendors' scales differ, and some put a winner under 0.5."""
        is_pair = isinstance(raw, tuple) and len(raw) == 2 and not isinstance(raw[0], float)
        if is_pair or (isinstance(raw, list) and (len(raw) == 1 or _is_named_pair(raw))):
            raw = raw[0]
        totals = np.zeros(self._n_classes + 1)
        if isinstance(raw, Mapping) and len(raw) == 1:
            totals[self._find(next(iter(raw)))] = 1
        elif isinstance(raw, Mapping | list | tuple):
            targets, numbers = self._numbers(raw)
            totals[targets[numbers == numbers.max()]] = 1
        else:
            totals[self._find(raw)] = 1
        return totals

    def _between_cuts(self, raw: Any) -> Floats:
        values = list(raw.values()) if isinstance(raw, Mapping) else raw
        values = values if isinstance(values, list | tuple) else [values]
        if len(values) != 1:
            raise Unusable(f'answer = "score" takes one number, and the answer has {len(values)}')
        totals = np.zeros(self._n_classes + 1)
        totals[self._positions[bisect_right(self._cuts, as_numbers(values)[0] / self.scale)]] = 1
        return totals

    def _totals(self, raw: Any) -> Floats:
        if self._otherwise is not None and isinstance(raw, Mapping | list | tuple) and not raw:
            return self._from_scores(np.zeros(0, np.int64), np.zeros(0))
        targets, numbers = self._numbers(raw)
        numbers /= self.scale
        if self.kind == "scores":
            return self._from_scores(targets, numbers)
        if self.kind == "logits":
            with np.errstate(over="ignore"):
                numbers = np.exp(numbers - numbers.max())
            numbers /= numbers.sum()
        totals = np.bincount(targets, numbers, self._n_classes + 1).astype(np.float64, copy=False)
        if self.kind == "top-k":
            require_between_zero_and_one(numbers)
            if numbers.sum() > 1 + SUM_TOLERANCE:
                raise Unusable(
                    "the scores sum to over 1; "
                    'if each class is scored independently, set answer = "scores"'
                )
            if (unnamed := self._unnamed(targets)).size:
                totals[unnamed] = max(0.0, 1 - numbers.sum()) / unnamed.size
        elif targets is not self._positions and self._unnamed(targets).size:
            raise Unusable(
                "the answer leaves out some classes; list the ones that this provider knows in "
                '`labels`, or set answer = "top-k"'
            )
        elif problem := probability_problem(numbers):
            raise Unusable(
                f'the answer {problem}; set answer = "logits", "scores" or "top-k" if that is '
                "what this provider gives, or scale = 100 for percentages"
            )
        return totals

    def _from_scores(self, targets: Ints, numbers: Floats) -> Floats:
        require_between_zero_and_one(numbers)
        # Independent scores don't add up: a class is as likely as its likeliest label.
        totals = np.zeros(self._n_classes + 1)
        np.maximum.at(totals, targets, numbers)
        totals[-1] = 0
        if self._otherwise is not None:
            totals[self._otherwise] = max(totals[self._otherwise], 1 - totals.max())
        return totals

    def _without_dropped(self, totals: Floats) -> Floats:
        kept = totals[:-1].sum()
        if kept <= totals[-1]:
            reason = (
                "chose a dropped label (one in `drop_labels`)"
                if totals[-1]
                else "gave every class zero"
            )
            raise Unusable(f"the provider {reason}", FailureKind.NO_VOTE)
        vector: Floats = totals[:-1] / kept
        return vector

    def _numbers(self, raw: Any) -> tuple[Ints, Floats]:
        if isinstance(raw, float | int) and not isinstance(raw, bool) and len(self.labels) == 1:
            raw = [raw]
        if isinstance(raw, Mapping):
            if not raw:
                raise Unusable("the provider named no label", FailureKind.NO_VOTE)
            targets = np.array([self._find(label) for label in raw])
            return targets, self._kept_numbers(targets, list(raw.values()))
        if not isinstance(raw, list | tuple) or (len(raw) == 1 and len(self.labels) > 1):
            raise Unusable(
                'expected a number for each label; if it gives only a label, set answer = "label", '
                'or if it gives one score, set answer = "score" and `cuts`'
            )
        if len(raw) != len(self.labels):
            raise Unusable(
                f"the answer has {len(raw)} numbers for {len(self.labels)} labels; check `labels`"
            )
        return self._positions, self._kept_numbers(self._positions, raw)

    def _kept_numbers(self, targets: Ints, values: Sequence[Any]) -> Floats:
        """A vendor may give null for a category. That is harmless if the category is dropped."""
        if any(value is None for value in values) and self.kind != "logits":
            pairs = zip(targets == self.label_map.dropped, values, strict=True)
            values = [0 if value is None and is_dropped else value for is_dropped, value in pairs]
        return as_numbers(values)

    def _find(self, label: Any) -> int:
        if isinstance(label, np.generic):
            label = label.item()
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        if not isinstance(label, str | int):
            message = "expected a label, as text or a whole number"
            if isinstance(label, float):
                message += '; for a score, set answer = "score" and `cuts`'
            raise Unusable(message)
        target = self.label_map.find(str(label))
        if target is None and self.kind == "label" and isinstance(label, str):
            # A function or a template may pass on a judge's reply just as it came.
            is_scale = numbers_in(self.labels)
            grade = graded_label(label, self.labels, self._instruction) if is_scale else None
            target = self.label_map.find(grade or FENCE.sub("", label).strip("`*[] \r\n"))
        # A number is a position in `labels`, unless the labels are numbers themselves.
        is_position = type(label) is int and not self._is_numbered
        if target is None and is_position and 0 <= int(label) < len(self.labels):
            return int(self._positions[int(label)])
        if target is None or (target != self.label_map.dropped and not self.covers[target]):
            raise _Unmapped(str(label))
        return target

    def _unnamed(self, targets: Ints) -> Ints:
        is_named = np.bincount(targets, minlength=self._n_classes + 1)[:-1] > 0
        return np.flatnonzero(self.covers & ~is_named)

    def _find_otherwise(self, name: str | None, classes: Sequence[str]) -> int | None:
        if name is None:
            return None
        if self.kind != "scores":
            raise ConfigError('`otherwise` applies to independent scores; set answer = "scores"')
        found = classes.index(name) if name in classes else self.label_map.find(name)
        if found in (None, self.label_map.dropped):
            raise ConfigError(
                f"otherwise: {name!r} is not a class ({suggest(name, classes)}); "
                "if it is a preset's own name, add it to `label_map`"
            )
        return found

    def _check_cuts(self, provider: Provider) -> tuple[float, ...]:
        cuts, wanted = provider.cuts or (), len(self.labels) - 1
        if self.kind != "score" and provider.cuts is not None:
            raise ConfigError('`cuts` applies to a single score; set answer = "score"')
        if self.kind == "score" and (len(cuts) != wanted or list(cuts) != sorted(set(cuts))):
            raise ConfigError(
                f"cuts: give {wanted} rising numbers, which divide the score among "
                f"{', '.join(self.labels)}, from the lowest up"
            )
        if provider.scale and any(abs(cut) > 1 for cut in cuts):
            raise ConfigError(
                "`cuts` apply to the score once `scale` has divided it; remove `scale`"
            )
        if self.kind == "label" and provider.scale:
            raise ConfigError('`scale` divides numbers, so it does nothing for answer = "label"')
        return cuts


def without_numpy(raw: Any) -> Any:
    """Turn an array or a tensor into lists, and leave anything else as it is."""
    return raw.tolist() if hasattr(raw, "tolist") else raw


def _is_named_pair(raw: list[Any]) -> bool:
    return len(raw) == 2 and isinstance(raw[0], str) and not isinstance(raw[1], str)


def as_numbers(values: Sequence[Any]) -> Floats:
    # numpy would take "0.5" and true for numbers.
    for kind in set(map(type, values)):
        if kind is bool or not issubclass(kind, int | float | np.integer | np.floating):
            raise Unusable(f"the answer holds a {kind.__name__} where a number belongs")
    try:
        numbers = np.array(values, dtype=np.float64)
    except OverflowError:
        raise Unusable("the answer holds a number that is far too large") from None
    if not np.isfinite(numbers).all():
        raise Unusable("the answer holds NaN or infinity")
    return numbers


def require_between_zero_and_one(numbers: Floats) -> None:
    if numbers.min(initial=0) < 0 or numbers.max(initial=0) > 1 + SUM_TOLERANCE:
        raise Unusable(
            'a score is outside 0 to 1; if they are logits, set answer = "logits", '
            "or if they run to 100, set scale = 100"
        )


def unmapped_label(label: str, secrets: object) -> Failure:
    shown = repr(label) if is_quotable(label, secrets) else "(which may echo the request)"
    return Failure(
        FailureKind.UNMAPPED_LABEL,
        f"the label {shown} is none of this provider's classes; "
        "add it to `label_map` and `labels`, or to `drop_labels`",
    )


def is_quotable(label: str, secrets: object) -> bool:
    """Say whether a message may quote this label, which could be an echoed item or key."""
    if len(label) > _LONGEST_QUOTED_LABEL or not label.isprintable():
        return False
    text = str(secrets).casefold()
    return not any(word in text for word in re.findall(r"\w{3,}", label.casefold()))
