"""Check one item's answers, given by provider and class name."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from aggregator._errors import InputError
from aggregator._validation import check_names, suggest
from aggregator.ensemble.answers import Floats, probability_problem

Answer = ArrayLike | Mapping[str, float] | str | None


def read_answers(answers: Mapping[str, Answer], classes: Sequence[str]) -> dict[str, Floats]:
    """Return a vector that sums to 1 for each provider that answered."""
    if not isinstance(answers, Mapping):
        raise InputError(f"answers must be {{provider: answer}}, not {type(answers).__name__}")
    check_names(list(answers), "providers")
    vectors = {}
    for name, answer in answers.items():
        if answer is not None and (vector := _as_vector(name, answer, classes)) is not None:
            vectors[name] = vector
    return vectors


def _as_vector(provider: str, answer: Answer, classes: Sequence[str]) -> Floats | None:
    place = f"the answer from {provider!r}"
    if isinstance(answer, str):
        answer = {answer: 1.0}
    if isinstance(answer, Mapping):
        for name in answer.keys() - set(classes):
            raise InputError(f"{place} names the class {name!r}; {suggest(name, classes)}")
        answer = [answer.get(name, 0.0) for name in classes]
    try:
        vector = np.asarray(answer).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{place} must be a list of numbers, a mapping or a class") from None
    if vector.shape != (len(classes),):
        raise InputError(
            f"{place} has shape {vector.shape}; give {len(classes)} numbers, one a class"
        )
    if problem := probability_problem(vector):
        if np.isnan(vector).all():
            return None
        raise InputError(f"{place} {problem}; give probabilities, or None for no answer")
    normalised: Floats = vector / vector.sum()
    return normalised
