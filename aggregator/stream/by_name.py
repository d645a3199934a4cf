"""Check one item's answers, given by provider and class name."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from aggregator._errors import InputError
from aggregator._validation import check_names, suggest
from aggregator.ensemble.answers import SUM_TOLERANCE, Floats, probability_problem

Answer = ArrayLike | Mapping[str, float] | str | None


class Stacked(dict[str, Floats]):
    """Vectors by provider that are already the rows of one array."""

    def __init__(self, names: Iterable[str], rows: Floats) -> None:
        super().__init__(zip(names, rows, strict=True))
        self.rows = rows


def read_answers(answers: Mapping[str, Answer], classes: Sequence[str]) -> dict[str, Floats]:
    """Return a vector that sums to 1 for each provider that answered."""
    if not isinstance(answers, Mapping):
        raise InputError(f"answers must be {{provider: answer}}, not {type(answers).__name__}")
    _check_providers(tuple(answers))
    if (rows := _all_as_vectors(list(answers.values()), len(classes))) is not None:
        return Stacked(answers, rows)
    vectors = {}
    for name, answer in answers.items():
        if answer is not None and (vector := _as_vector(name, answer, classes)) is not None:
            vectors[name] = vector
    return vectors


def _all_as_vectors(answers: list[Answer], n_classes: int) -> Floats | None:
    """Check sound vectors together. Anything else is left to be read, or explained, one by one."""
    if not answers or not set(map(type, answers)) <= {np.ndarray, list}:
        return None
    try:
        rows = np.array(answers)
    except ValueError:
        return None
    if rows.dtype.kind != "f" or rows.shape != (len(answers), n_classes):
        return None
    if not 0 <= rows.min() <= rows.max() <= 1:
        return None
    vectors = rows.astype(np.float64, copy=False)
    totals = vectors.sum(axis=1)
    if not all(abs(total - 1) <= SUM_TOLERANCE for total in totals.tolist()):
        return None
    vectors /= totals[:, None]
    return vectors


@lru_cache(maxsize=64)
def _check_providers(names: tuple[str, ...]) -> None:
    check_names(names, "providers")


@lru_cache(maxsize=8)
def _positions(classes: tuple[str, ...]) -> dict[str, int]:
    return {name: k for k, name in enumerate(classes)}


def _as_vector(provider: str, answer: Answer, classes: Sequence[str]) -> Floats | None:
    place = f"the answer from {provider!r}"
    if isinstance(answer, str | Mapping):
        positions = _positions(tuple(classes))
        for name in [answer] if isinstance(answer, str) else answer:
            if name not in positions:
                raise InputError(f"{place} names the class {name!r}; {suggest(name, classes)}")
        if isinstance(answer, str):
            one_hot = np.zeros(len(classes))
            one_hot[positions[answer]] = 1
            return one_hot
        answer = [answer.get(name, 0.0) for name in classes]
    try:
        vector = np.asarray(answer).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{place} must be a list of numbers, a mapping or a class") from None
    if vector.shape != (len(classes),):
        raise InputError(
            f"{place} has shape {vector.shape}; give {len(classes)} numbers, one for each class"
        )
    if problem := probability_problem(vector):
        if np.isnan(vector).all():
            return None
        raise InputError(f"{place} {problem}; give probabilities, or None for no answer")
    normalised: Floats = vector / vector.sum()
    return normalised
