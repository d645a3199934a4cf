"""A store's rows as a `Dataset`. Jobs, the review page and reports all make theirs here."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aggregator.config.task import Question, Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.draws import Draws
from aggregator.ensemble.features.space import read_features
from aggregator.ensemble.repeats import find_among, first_of_each
from aggregator.ensemble.table import CELLS_PER_CHUNK, AnswerSource, LazyAnswers
from aggregator.fit.dataset import (
    USUAL_LEVEL,
    Dataset,
    Groups,
    Labels,
    LocalAnswers,
    MissingAnswers,
    Panel,
    Predictions,
    Ratings,
)
from aggregator.fit.fit import Fit, fit
from aggregator.job.earlier import EarlierRows
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.draws import read_sample
from aggregator.storage.items import NARROW, number_items
from aggregator.storage.packed import PackedAnswers
from aggregator.storage.question import StoredQuestion
from aggregator.storage.reader import find_repeated
from aggregator.storage.verdicts import independent


@dataclass(frozen=True, kw_only=True)
class Rows:
    """One question's side of them. In the dataset, the earlier files' rows follow these."""

    question: Question
    stored: StoredQuestion
    providers: Sequence[str]
    ids: Ints
    fingerprints: NDArray[np.bytes_]
    items: Ints
    """The same as numbers below the count of rows, which are quicker to sort."""
    has_item: Bools
    is_selective: Bools
    is_repeat: Bools
    earlier: EarlierRows
    required: Collection[str] = ()
    is_crowd: bool = False
    is_whole: bool = True
    held_answers: AnswerSource | None = None
    """The same answers as the store's, if the caller has them in memory."""
    features: NDArray[Any] | None = None
    predictions: Predictions | None = None
    groups: Groups | None = None
    level: float = USUAL_LEVEL

    @classmethod
    def by_question(
        cls,
        store: AnswerStore,
        task: Task,
        providers: Mapping[str, Sequence[str]],
        ids: Ints,
        fingerprints: NDArray[np.bytes_],
        earlier: Mapping[str, EarlierRows] | None = None,
        **shared: Any,
    ) -> dict[str, Self]:
        """`shared` gives any of the other fields, for every question."""
        is_selective = store.items.are_selective(store.items.holders(ids))
        shared.setdefault("has_item", np.ones(len(ids), bool))
        shared["items"] = number_items(fingerprints)
        shared["is_repeat"] = find_repeated(store, ids, fingerprints, shared["items"])
        return {
            name: cls(
                question=question,
                stored=store.questions[name],
                providers=providers[name],
                ids=ids,
                fingerprints=fingerprints,
                is_selective=is_selective,
                earlier=(earlier or {}).get(name)
                or EarlierRows.none(len(ids), len(providers[name]), len(question.classes)),
                **shared,
            )
            for name, question in task.by_name.items()
        }

    def __len__(self) -> int:
        return len(self.ids)

    def sample(self, rows: Ints, features: NDArray[Any] | None) -> "Rows":
        """Keep only these rows, whose `features` are given if they are to be used."""
        by_row = ("ids", "fingerprints", "has_item", "is_selective", "is_repeat")
        parts = {name: getattr(self, name)[rows] for name in by_row}
        parts["items"] = number_items(parts["fingerprints"])
        earlier = self.earlier.for_rows(rows)
        return replace(
            self, **parts, earlier=earlier, features=features, groups=None, is_whole=False
        )

    def pack(self) -> None:
        """Make the answers quick to read again, if they are too many to hold."""
        ids = self.ids if self._is_long else self.ids[:0]
        PackedAnswers(self.stored, self.providers).write(ids)

    def fit(self) -> Fit:
        return fit(self.dataset(), self.question.learning)

    def dataset(self) -> Dataset:
        earlier, classes = self.earlier, self.question.classes
        covers, families, _ = self.stored.describe(self.providers)
        is_here = np.isin(np.arange(len(earlier.truth)), earlier.places)
        labels, is_table = self.labels(), self.is_whole and self.stored.store.is_journal
        is_unasked = self._unasked(labels.draws) if is_table else None
        return Dataset(
            classes=classes,
            panel=Panel.of(
                self.providers,
                len(classes),
                covers=covers | (earlier.answers > 0).any(axis=0),
                families=tuple(families),
                prices=self.stored.prices(self.providers),
                is_required=np.array([name in self.required for name in self.providers]),
            ),
            answers=self._answers(),
            labels=labels,
            is_own=self._padded(np.ones(len(self), bool), False),
            is_selective=np.append(self.is_selective, earlier.is_selective),
            is_repeat=np.append(self.is_repeat, is_here),
            is_whole=is_table and is_unasked is None,
            is_unasked=is_unasked,
            is_crowd=self.is_crowd,
            min_answers=self.question.min_answers,
            gaps=self._gaps(),
            local=self._local(),
            features=None if self.features is None else read_features(self.features, len(self)),
            predictions=self.predictions,
            groups=self.groups,
            level=self.level,
        )

    def labels(self) -> Labels:
        """Read the true labels as they are now, and give each item only one."""
        own, earlier = self.stored.true_labels(self.ids), self.earlier
        kept = self.spread(own.classes, own.is_reviewed)
        kept = np.where(kept == GAP, self.spread(own.classes, own.teaches), kept)
        kept = np.where(kept == GAP, earlier.inherited, kept)

        labelled = np.flatnonzero(own.classes != GAP)
        prefer = (mask[labelled] for mask in (own.is_reviewed, own.teaches, own.is_random))
        chosen = labelled[first_of_each(self.items[labelled], prefer=tuple(prefer))]
        classes = np.full(len(self), GAP, NARROW)
        classes[chosen] = own.classes[chosen]
        # A label that taught, even from an earlier file, leaves its item nothing to measure.
        classes[~own.teaches & (kept != GAP)] = GAP
        is_replaced = np.isin(np.arange(len(earlier.truth)), earlier.places[own.teaches])
        truth = np.append(classes, np.where(is_replaced, GAP, earlier.truth).astype(NARROW))
        sample = read_sample(self.stored, self.ids, self.items, own, earlier.inherited != GAP)
        is_disputed = (self.spread_marks(own.is_disputed) | earlier.is_disputed) & (kept == GAP)
        holders = self._holders(truth, kept, sample.weights > 0)
        return Labels.of(
            truth,
            holders=self._padded(holders, GAP),
            weights=np.append(sample.weights, earlier.weights),
            is_covered=self._padded(sample.is_covered, False),
            n_offered=own.n_offered,
            draws=sample.draws,
            teaches=self._padded(own.teaches, True),
            kept=self._padded(kept, GAP),
            is_disputed=self._padded(is_disputed, False),
            ratings=self._ratings(),
            served=self._padded(self.stored.served(self.ids), GAP),
            n_skipped=sample.n_skipped,
        )

    def _unasked(self, draws: Draws | None) -> Bools | None:
        if not (draws and draws.pilot):
            return None
        store = self.stored.store
        has_answer = store.outcomes.count_answers(store.items.holders(self.ids)) > 0
        return self._padded(~(draws.is_asked | has_answer), False)

    def _ratings(self) -> Ratings | None:
        records, question = self.stored.store.reviews.every_record(), self.question
        said = {item: independent(own.get(question.name, [])) for item, own in records.items()}
        said = {item: labels for item, labels in said.items() if labels}
        if not said or not len(rows := np.flatnonzero(np.isin(self.ids, list(said)))):
            return None
        by_row = [said[item] for item in self.ids[rows].tolist()]
        names = sorted({name for labels in by_row for name in labels})
        places = {label: k for k, label in enumerate(question.classes)}
        classes = [[places[own[name]] if name in own else GAP for name in names] for own in by_row]
        return Ratings(tuple(names), rows, np.array(classes))

    def _holders(self, truth: Ints, kept: Ints, is_drawn: Bools) -> Ints:
        """Find each row's label in a row of its item, or else in an earlier file's row."""
        rows, places = np.arange(len(self), dtype=NARROW), self.earlier.places
        holders = self.spread(rows, truth[: len(self)] != GAP)
        heirs = np.flatnonzero((holders == GAP) & (places >= 0))
        heirs = heirs[truth[len(self) + places[heirs]] != GAP]
        holders[heirs] = len(self) + places[heirs]
        is_open = (holders == GAP) & (is_drawn | (kept != GAP))
        firsts = np.flatnonzero(is_open)
        holders[firsts] = firsts[find_among(self.items[firsts], self.items[firsts])]
        return holders

    def spread(self, values: Ints, is_given: Bools) -> Ints:
        """Give a row's value to the other rows that hold the same item. The rest get `GAP`."""
        known = np.flatnonzero(is_given & self.has_item)
        firsts = known[first_of_each(self.items[known], prefer=())]
        by_item = np.full(len(self), GAP, NARROW)
        by_item[self.items[firsts]] = values[firsts]
        return np.where(is_given, values, by_item[self.items])

    def spread_marks(self, is_marked: Bools) -> Bools:
        """Mark the other rows that hold the same items too."""
        is_reached: Bools = self.spread(np.zeros(len(self), NARROW), is_marked) != GAP
        return is_reached

    def local_answers(self, rows: Ints) -> Floats:
        """Return (rows, classes). The local model must have answered each of these rows."""
        return np.nan_to_num(self.stored.local_answers(self.ids[rows]))

    def _answers(self) -> AnswerSource:
        shape = len(self.providers), len(self.question.classes)
        own = self.held_answers or LazyAnswers(self._reader(), (len(self), *shape))
        if not len(self.earlier.truth):
            return own
        own_rows = find_among(np.arange(len(self.earlier.truth)), self.earlier.places)

        def read_both(rows: Ints) -> Floats:
            is_own, cells = rows < len(self), np.empty((len(rows), *shape))
            cells[is_own] = own.probabilities(rows[is_own])
            cells[~is_own] = self.earlier.answers[rows[~is_own] - len(self)]
            # Our own row of the same item fills the gaps, such as those of a new provider.
            twins = np.where(is_own, -1, own_rows[(rows - len(self)).clip(0)])
            if len(shared := np.flatnonzero(twins >= 0)):
                ours = own.probabilities(twins[shared])
                cells[shared] = np.where(np.isnan(cells[shared]), ours, cells[shared])
            return cells

        return LazyAnswers(read_both, (len(self) + len(self.earlier.truth), *shape))

    def _reader(self) -> Callable[[Ints], Floats]:
        if self._is_long:
            packed = PackedAnswers(self.stored, self.providers)
            return lambda rows: packed.read(self.ids[rows])
        return self.stored.read_answers(self.ids, self.providers).__getitem__

    @property
    def _is_long(self) -> bool:
        return len(self) * len(self.providers) * len(self.question.classes) > CELLS_PER_CHUNK

    def _gaps(self) -> MissingAnswers | None:
        masks = self.stored.gaps(self.ids, self.providers)
        if not any(mask.any() for mask in masks):
            return None
        return MissingAnswers(*(self._padded(mask, False) for mask in masks))

    def _local(self) -> LocalAnswers | None:
        is_local, is_unsure = (self._padded(mask, False) for mask in self.stored.local(self.ids))
        return LocalAnswers(is_local, is_unsure, self.local_answers) if is_local.any() else None

    def _padded(self, values: NDArray[Any], filling: int) -> NDArray[Any]:
        """Add an entry for each of the earlier files' rows."""
        if not len(self.earlier.truth):
            return values
        shape = len(self.earlier.truth), *values.shape[1:]
        return np.concatenate([values, np.full(shape, filling, values.dtype)])
