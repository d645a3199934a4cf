"""Choose the next rows to label. The review page, the service and Python all draw this way."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from aggregator._errors import InputError
from aggregator._validation import check_count
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.draws import FEWEST_LABELS, Choice, Draws, Stage, count_reached
from aggregator.ensemble.labels import MOST_LABELS
from aggregator.fit.dataset import Labels
from aggregator.fit.sizes import RowTraits

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

_BELOW_ONE = 1 - 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class Draw:
    """Items that were drawn for true labels. Give it as `chosen_at_random`, beside the labels."""

    items: list[Any]
    """The items to label, from the first on: their positions, or in a frame their index or ids."""
    _names: Sequence[Hashable]
    _choice: Choice

    def __repr__(self) -> str:
        return f"Draw({len(self.items):,} of {len(self._names):,} items)"

    def _outcome(self, names: Sequence[Hashable], is_labelled: Bools) -> Choice:
        """Describe a table's items, which may have been sorted, cut or added to since the draw."""
        if isinstance(names, range) and len(names) < len(self._names):
            raise InputError(
                f"the draw was made from {len(self._names):,} items, and the table has only "
                f"{len(names):,}. Items are known by their positions, so give the whole table"
            )
        before, now = places_by_name(self._names), places_by_name(names)
        choice = self._choice.of_rows(np.array([before.get(name, -1) for name in names], np.int64))
        rows = np.array([now[name] for name in self.items if name in now], np.int64)
        n_reached = count_reached(np.where(is_labelled[rows], Stage.LABELLED, Stage.UNLABELLED))
        choice.offers[rows[:n_reached]] = max(choice.draws.serials, default=0)
        return choice


def places_by_name(names: Sequence[Hashable]) -> dict[Hashable, int]:
    places = {name: place for place, name in enumerate(names)}
    if len(places) < len(names):
        raise InputError("the frame's index has repeats; reset it, so that it names the items")
    return places


def next_draw(
    fits: Sequence["Fit"], can_show: Bools, seed: int, *, keeps_sizes: bool = False
) -> Draws | None:
    """Return a draw from the rows that can be shown, or None if the latest one still serves."""
    draws = fits[0].data.labels.draws
    assert draws is not None
    if fits[0].data.is_pilot:
        return None
    n_rows, is_new = len(draws.numbers), draws.numbers == 1
    has_label, is_counted = np.zeros(n_rows, bool), is_new.copy()
    for fit in fits:
        has_label |= fit.roles.has_label[:n_rows]
        # A row that has its label before any draw has covered it needs no drawing.
        is_counted &= ((fit.data.labels.holders != GAP) & ~fit.data.labels.is_covered)[:n_rows]
    pool = can_show & has_label & ~is_counted
    latest = draws.sizes[-1] if draws.sizes else np.zeros(n_rows, np.float16)
    sizes, numbers = np.where(pool, latest, np.float16(0)), draws.numbers.copy()
    n_labels = len(fits[0].roles.random)
    # The labels teach where the doubt really lies. A stream's labels keep the weights that they
    # were given, so its sizes must stay.
    has_doubled = n_labels >= max(2 * draws.n_labels, FEWEST_LABELS)
    if fits[0].data.is_whole and has_doubled and not keeps_sizes:
        sizes[:] = 0
    else:
        n_labels = draws.n_labels
    if len(rows := np.flatnonzero(pool & (sizes == 0))):
        rng = np.random.default_rng([seed, int(np.sum(~is_new))])
        fresh = draw_among([(fit, rows) for fit in fits], rng)
        sizes[rows] = fresh.sizes[0]
        numbers[rows] = np.where(is_new[rows], fresh.numbers, numbers[rows])
    return None if np.array_equal(sizes, latest) else Draws(numbers, (sizes,), n_labels=n_labels)


def draw_among(questions: Sequence[tuple["Fit", Ints]], rng: np.random.Generator) -> Draws:
    """Return a fresh draw of some items. Each question gives its fit, and their rows in it."""
    traits = [RowTraits.of(fit, rows) for fit, rows in questions]
    sizes = np.mean([x.sizes(fit) for x, (fit, _) in zip(traits, questions, strict=True)], axis=0)
    numbers = traits[0].numbers(rng).clip(1e-12, _BELOW_ONE)
    return Draws(numbers.astype(np.float32), (sizes.astype(np.float16),))


def labels_of(classes: Ints, chosen: Bools | Draw, names: Sequence[Hashable]) -> Labels:
    """Describe the labels of a table in memory, whose items have these names."""
    is_labelled = classes != GAP
    if isinstance(chosen, Draw):
        return _labels_by(classes, chosen._outcome(names, is_labelled))  # noqa: SLF001
    return _labels_by(classes, Choice.of_user(chosen & is_labelled))


def _labels_by(classes: Ints, choice: Choice) -> Labels:
    is_labelled = classes != GAP
    sample = choice.sample(is_labelled, is_labelled)
    return Labels.of(
        classes,
        weights=sample.weights,
        is_covered=sample.chances > 0,
        n_offered=int(is_labelled.sum()) if choice.draws.sizes else 0,
        draws=choice.draws,
        choice=choice,
    )


def with_more_labels(
    labels: Labels, new: Ints, draw: Draw | None, names: Sequence[Hashable], *, is_random: bool
) -> Labels:
    """Add to a table's labels. `draw` is its latest, and `is_random` describes the `new` ones."""
    assert labels.choice is not None
    classes, choice = np.where(new == GAP, labels.classes, new), labels.choice
    if draw is not None:
        choice = draw._outcome(names, classes != GAP)  # noqa: SLF001
    if is_random and (is_new := (new != GAP) & (choice.offers == 0)).any():
        own = Choice.of_user(labels.choice.is_random | is_new)
    else:
        own = labels.choice
    return _labels_by(classes, replace(choice, is_random=own.is_random, uniform=own.uniform))


def check_seed(seed: object) -> None:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number that is not negative, not {seed!r}")


def draw_from(fits: Sequence["Fit"], count: int, seed: int, names: Sequence[Hashable]) -> Draw:
    """Several `fits` are the classes of a multi-label task, whose items are labelled whole."""
    count, labels = check_count(count, "count", MOST_LABELS), fits[0].data.labels
    check_seed(seed)
    places_by_name(names)
    assert labels.choice is not None
    draws = labels.choice.draws
    if new := next_draw(fits, np.ones(len(names), bool), seed):
        draws = draws.followed_by(new, np.arange(len(names)))
    # A row that was skipped is not offered again, but the empty end of the last draw is.
    order = draws.order()
    rows = order[labels.holders[order] == GAP][:count]
    choice = replace(labels.choice, draws=draws)
    return Draw([names[row] for row in rows.tolist()], names, choice)
