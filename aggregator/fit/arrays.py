"""`combine`: the public face of `fit`, for answers in an array."""

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from aggregator.config.learning import USUAL_METHOD, LearningSettings
from aggregator.ensemble.arguments import read_amounts, read_families, read_labels, read_mask
from aggregator.ensemble.class_shares import read_class_shares
from aggregator.ensemble.features.space import read_features
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.dataset import Dataset, Panel
from aggregator.fit.drawing import Draw, labels_of
from aggregator.fit.fit import Fit, fit


def combine(
    answers: ArrayLike,
    method: str = USUAL_METHOD,
    *,
    n_classes: int | None = None,
    covers: ArrayLike | None = None,
    families: Sequence[str | None] | None = None,
    seed_weights: ArrayLike | None = None,
    labels: ArrayLike | Mapping[int, int] | None = None,
    chosen_at_random: Draw | ArrayLike = False,
    learn_from: ArrayLike = True,
    review_below: float | None = None,
    class_shares: ArrayLike | Mapping[str, float] | Mapping[int, float] | None = None,
    max_error: float | None = None,
    ordinal: bool = False,
    features: ArrayLike | None = None,
) -> Fit:
    """Learn whom to trust from all the answers, then decide every item.

    >>> combine([[0, 0, 1], [1, 1, 1], [2, 2, 0], [0, 1, 0]]).labels
    array([0, 1, 2, 0])

    `method`, `review_below`, `class_shares`, `max_error` and `ordinal` are as for `Aggregator`. The
    classes are named "0", "1" and so on.

    Args:
        answers: Probabilities shaped (items, providers, classes), with a row of NaN for a gap. Each
            vector must sum to within 0.05 of 1. Or integer votes shaped (items, providers), with
            -1, NaN or None for a gap.
        n_classes: The number of classes, if the highest one may be missing from the votes.
        covers: Booleans shaped (providers, classes), for the classes that each provider knows.
        families: For each provider, the name of its family or None.
        seed_weights: For each provider, a starting weight or NaN.
        labels: Each item's true class, with -1 where it is unknown, or `{item: class}`. These items
            keep their true labels.
        chosen_at_random: The `Draw` that the labelled items came from. Or True if you picked them
            at random from all the items yourself, as one value or one for each item. Other labels
            teach, but measure nothing.
        learn_from: False for each item that should be decided but not learnt from.
        features: Numbers shaped (items, width) that describe the items, so that similar ones lend
            each other evidence. A row of NaN marks an item that has none.
    """
    table = AnswerTable(answers, n_classes, covers)
    n_items, n_providers, classes = table.n_items, table.n_providers, numbered(table.n_classes)
    settings = LearningSettings(
        method=method,
        review_below=review_below,
        class_shares=read_class_shares(class_shares, classes),
        max_error=max_error,
        ordinal=ordinal,
    )
    panel = Panel.of(
        numbered(n_providers),
        len(classes),
        covers=table.covers,
        families=read_families(families, n_providers),
        seeds=read_amounts(seed_weights, n_providers, "seed weights"),
    )
    if not isinstance(chosen_at_random, Draw):
        chosen_at_random = read_mask(chosen_at_random, "chosen_at_random", n_items)
    data = Dataset.of(
        table,
        classes,
        panel,
        labels=labels_of(
            read_labels(labels, n_items, len(classes)), chosen_at_random, range(n_items)
        ),
        is_selective=~read_mask(learn_from, "learn_from", n_items),
        features=None if features is None else read_features(features, n_items),
    )
    fitted = fit(data, settings)
    # The caller may reuse an array of probabilities, so those are decided now. Votes can wait, and
    # with many classes the weights alone cost far less.
    _ = fitted.labels if table.has_probabilities or features is not None else fitted.weights
    return fitted


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))
