"""What the server serves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Model:
    """A classifier to put behind HTTP.

    Attributes:
        predict: Takes a list of inputs and returns a row of probabilities for each. An input is
            text, bytes, an array or any JSON value. A `ValueError` becomes a 400 reply with its
            message. Calls to one model never overlap.
        labels: The class of each column.
    """

    predict: Callable[[list[Any]], ArrayLike]
    labels: Sequence[str]
