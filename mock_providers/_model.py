"""What the server serves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Model:
    """A classifier to put behind HTTP.

    Attributes:
        predict: Takes a list of inputs and returns a row of probabilities for each. An input is
            text, bytes, an array or any JSON value. A `ValueError` becomes a 400 reply with its
            message. Calls to one model never overlap.
        labels: The class of each column.
        zero_shot: Whether a request may name the columns. `predict` then also gets the keyword
            `candidate_labels`, which defaults to `labels`, and `hypothesis_template` and
            `multi_label` if the request has them.
        prompted: Whether `predict` gets the keyword `prompt`, which holds the system prompt of a
            language-model request.
    """

    predict: Callable[..., ArrayLike]
    labels: Sequence[str]
    zero_shot: bool = False
    prompted: bool = False
