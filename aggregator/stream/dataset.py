"""A stream's state as a `Dataset`, so that it is fitted and measured just as a file is."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aggregator._results import LOCAL_MODEL
from aggregator._tickets import issued_at, was_selective
from aggregator.ensemble.answers import GAP, Answers, Floats, Ints
from aggregator.ensemble.draws import weights_in_stream
from aggregator.ensemble.labels import TrueLabel, most_to_fit
from aggregator.ensemble.table import AnswerSource
from aggregator.ensemble.window import as_answers
from aggregator.fit.dataset import USUAL_LEVEL, Dataset, Labels, LocalAnswers, Panel, StreamHistory
from aggregator.stream.state import ModelState

Vectors = Mapping[str, Floats]
"""One item's answers, by provider."""


class _HeldItem(NamedTuple):
    """An item that is not in the window, with its answers as (providers, K)."""

    providers: Sequence[str]
    vectors: NDArray[Any]


def stream_dataset(
    state: ModelState,
    slots: Ints,
    *,
    with_window: bool = True,
    since_drift: bool = False,
    latest: Sequence[Vectors] = (),
    prices: Mapping[str, float | None] | None = None,
    level: float = USUAL_LEVEL,
) -> Dataset:
    """Describe what is known about the providers in these slots.

    The rows are the window of recent items, then the `latest` items, and then the labelled ones.

    Args:
        with_window: The window is most of the cost, and some fits don't need it.
        since_drift: Leave out of the window what a provider answered before it drifted.
        latest: With a local model, the window holds only the items that went to every provider.
            The figures then describe these items instead, which are of every kind.
    """
    names, n_classes = [state.providers[slot] for slot in slots], len(state.classes)
    window, numbers = state.recent.contents(slots, most=None if with_window else 0)
    for column, name in enumerate(names if since_drift else ()):
        if alert := state.alerts.get(name):
            window[numbers < alert.item, column] = 0
    is_answered = window.any(axis=(1, 2))
    window, numbers = window[is_answered], numbers[is_answered]

    heard = {*names, LOCAL_MODEL}
    labelled = [label for label in state.labels if not heard.isdisjoint(label.providers)]
    entries = [_HeldItem(list(item), np.array(list(item.values()))) for item in latest]
    entries += [_HeldItem(label.providers, label.vectors) for label in labelled]
    source = _StreamAnswers(window, entries, names)
    rows, first_label = np.arange(source.n_items), len(window) + len(latest)
    is_selective = (rows >= len(window)) & (rows < first_label)
    is_selective[first_label:] = [was_selective(label.ticket) for label in labelled]
    return Dataset.of(
        source,
        state.classes,
        Panel.of(
            names,
            n_classes,
            covers=state.covers[slots],
            families=tuple(state.families[slot] for slot in slots),
            prices=np.array([prices.get(name) for name in names], float) if prices else None,
            seeds=state.seeds[slots],
        ),
        labels=_labels(state, labelled, first_label, most_to_fit(len(names), n_classes)),
        is_own=rows >= len(window) if latest else None,
        is_selective=is_selective,
        is_repeat=rows >= first_label,  # They were counted as they came.
        is_whole=False,
        level=level,
        local=source.local_answers() if LOCAL_MODEL in state.providers else None,
        history=StreamHistory(
            n_items=state.n_items,
            counts=state.counts.of_providers(slots),
            coded_counts=state.coded_counts and state.coded_counts.of_providers(slots),
            splits=state.splits,
            importance=state.fading(state.n_items - numbers),
            drifted_at=state.drifted_at,
            tickets=[label.ticket for label in labelled],
        ),
    )


def _labels(state: ModelState, labelled: list[TrueLabel], first_row: int, most: int) -> Labels:
    """Only the latest `most` of the providers' labels teach."""
    n_skipped = state.labels.count_skipped(after=state.drifted_at)
    if not labelled:  # This only saves time, in a stream that refits after every item.
        return Labels.of(np.full(first_row, GAP), n_skipped=n_skipped)
    positions = {name: k for k, name in enumerate(state.classes)}

    def column(values: list[Any], otherwise: Any) -> NDArray[Any]:
        return np.array([otherwise] * first_row + values, type(otherwise))

    by_providers = column([LOCAL_MODEL not in label.providers for label in labelled], False)
    return Labels.of(
        column([positions[label.label] for label in labelled], GAP),
        weights=weights_in_stream(
            column([label.draw_weight for label in labelled], 0.0),
            column([label.is_random for label in labelled], False),
        ),
        n_offered=sum(label.draw_weight > 0 for label in labelled),
        teaches=by_providers.sum() - by_providers.cumsum() < most,
        served=column([positions.get(label.served or "", GAP) for label in labelled], GAP),
        times=column([issued_at(label.ticket) or label.time for label in labelled], 0.0),
        n_skipped=n_skipped,
    )


class _StreamAnswers(AnswerSource):
    """The window's rows, and after them the entries, which are spread out only as they are read."""

    def __init__(
        self, window: NDArray[np.float32], entries: list[_HeldItem], names: list[str]
    ) -> None:
        self._window, self._entries = window, entries
        self._columns = {name: j for j, name in enumerate(names)}
        self.n_items = len(window) + len(entries)
        self.n_providers, self.n_classes = window.shape[1:]

    def cells(self, items: Ints) -> NDArray[Any]:
        # The spare column takes the answers of any other providers.
        cells = np.zeros((len(items), self.n_providers + 1, self.n_classes), np.float32)
        in_window = items < len(self._window)
        cells[in_window, :-1] = self._window[items[in_window]]
        for place in np.flatnonzero(~in_window).tolist():
            providers, vectors = self._entries[items[place] - len(self._window)]
            cells[place, [self._columns.get(name, -1) for name in providers]] = vectors
        return cells[:, :-1]

    def rows(self, items: Ints) -> Answers:
        return as_answers(self.cells(items), items)

    def local_answers(self) -> LocalAnswers:
        """An item counts as the local model's even if a required provider answered it too."""
        is_local = np.zeros(self.n_items, bool)
        is_local[len(self._window) :] = [LOCAL_MODEL in each.providers for each in self._entries]
        own = _StreamAnswers(
            np.zeros((0, 1, self.n_classes), np.float32), self._entries, [LOCAL_MODEL]
        )

        def read(rows: Ints) -> Floats:
            return own.rows(rows - len(self._window)).dense()[:, 0]

        return LocalAnswers(is_local, np.zeros(self.n_items, bool), read)
