"""Fit a model on a store's rows, their true labels, and whatever earlier files add."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._audit import Audit
from aggregator.config.learning import method_for
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints
from aggregator.ensemble.class_shares import as_array
from aggregator.ensemble.features.space import read_features
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.fitting import acceptance_of, fit_model, labels_are_not_random, left_out
from aggregator.ensemble.labels import MOST_LABELS
from aggregator.ensemble.missing_weight import lacks_weight
from aggregator.ensemble.near_copies import declared_groups
from aggregator.ensemble.repeats import find_repeats
from aggregator.ensemble.table import CELLS_PER_CHUNK, AnswerSource
from aggregator.fit.arrays import MOST_SAMPLED_ITEMS, collect_fit_data, taught_rows
from aggregator.fit.audit.estimates import make_audit
from aggregator.fit.local_answers import LocalAnswers
from aggregator.job.earlier import Earlier
from aggregator.job.rows import Rows

# With this many random labels of its own, a file is no longer measured by earlier files' labels.
ENOUGH_OWN_LABELS = 50
_ABOVE_ANY_CONFIDENCE = 2


class _Source(AnswerSource):
    """The rows, and after them the earlier files' rows."""

    def __init__(self, rows: Rows, earlier: Earlier, covers: Bools) -> None:
        self._rows, self._earlier, self.covers = rows, earlier.answers, covers
        self.n_items, (self.n_providers, self.n_classes) = (
            len(rows) + len(earlier.truth),
            covers.shape,
        )
        is_small = len(rows) * covers.size <= CELLS_PER_CHUNK
        self._held = rows.answers(slice(None)) if is_small else None

    def cells(self, items: slice | Ints) -> NDArray[Any]:
        wanted = np.arange(*items.indices(self.n_items)) if isinstance(items, slice) else items
        is_own = wanted < len(self._rows)
        own, cells = wanted[is_own], np.empty((len(wanted), *self.covers.shape))
        cells[is_own] = self._rows.answers(own) if self._held is None else self._held[own]
        cells[~is_own] = self._earlier[wanted[~is_own] - len(self._rows)]
        return cells


class JobFit:
    def __init__(self, rows: Rows, features: NDArray[Any] | None = None) -> None:
        """`features` has a row for each of the `rows`."""
        learning, earlier = rows.question.learning, rows.earlier
        self.rows, self.learning, self.method = rows, learning, method_for(learning)
        self._own = own = rows.stored.true_labels(rows.ids)
        by_review, by_any = (
            rows.spread(own.classes, x, GAP) for x in (own.is_reviewed, own.teaches)
        )
        reviewed = np.where(by_review == GAP, by_any, by_review)
        self.reviewed: Ints = np.where(reviewed == GAP, rows.earlier_truth, reviewed)
        """The class that each row keeps, whatever its answers say, or `GAP`."""
        covers, self.families, _ = rows.stored.describe(rows.providers)
        covers |= (earlier.answers > 0).any(axis=0)
        self.source = _Source(rows, earlier, covers)
        self.is_local, self.is_unsure = rows.stored.local(rows.ids)
        truth, is_random, teaches, is_learnt = self._each_item_once()
        self.local = self._measure_local(truth[: len(rows)], is_random[: len(rows)])
        truth[: len(rows)][self.is_local] = GAP
        data, self.is_answered = collect_fit_data(
            self.source,
            self.method,
            declared_groups(self.families),
            is_learnt=is_learnt,
            seeds=np.full(len(covers), np.nan),
            truth=np.where(teaches, truth, GAP),
            is_random=is_random,
            features=None if features is None else read_features(features, len(rows)),
        )
        self.data = replace(
            data,
            class_shares=as_array(learning.class_shares, rows.question.classes),
            is_warming_up=data.counts.items <= len(covers),
        )
        self.taught = taught_rows(self.source, self.is_answered, np.where(teaches, truth, GAP))
        self.model = fit_model(self.method, self.data)
        self._measured = self._measure(np.where(teaches, GAP, truth))
        if learning.max_error is not None:
            found = acceptance_of(self.method, self.model, self._measured, learning.max_error)
            self.model = replace(self.model, acceptance=found)

    @property
    def n_random(self) -> int:
        n_local = self.local.labelled.is_random.sum() if self.local else 0
        return int(self._measured.labelled.is_random.sum() + n_local)

    @property
    def has_label(self) -> Bools:
        """Mark the rows that a provider or the local model answered."""
        return self.is_answered[: len(self.rows)] | self.is_local

    @property
    def cannot_accept(self) -> str | None:
        both = self.model.acceptance, self.local.acceptance if self.local else None
        return next((each.problem for each in both if each and each.problem), None)

    def decide(self, places: Ints, answers: Answers) -> tuple[Floats, Floats]:
        """Return these rows' probabilities, and the confidence below which each needs review."""
        probabilities, below = self.probabilities(answers), self.learning.review_below
        least = np.full(len(places), self.model.least_confidence(below), float)
        least[self.lacks_weight(places, answers)] = _ABOVE_ANY_CONFIDENCE
        if self.local is not None:
            is_local = self.is_local[places]
            probabilities[is_local] = self.rows.local_answers(places[is_local])
            least[is_local] = self.local.least_confidence(below)
            least[self.is_unsure[places]] = _ABOVE_ANY_CONFIDENCE
        return probabilities, least

    def lacks_weight(self, places: Ints, answers: Answers) -> Bools:
        """Mark those of these rows that the providers decide without most of the usual weight."""
        if not self._may_lack_weight:
            return np.zeros(len(places), bool)
        answered, counts = answers.answered, self.data.counts
        lost, unwanted = (each[places] & ~answered for each in self._gaps)
        is_by_choice = self.rows.is_selective[places] | unwanted.any(axis=1)
        is_lacking = lacks_weight(self.model.weights, counts, answered, lost, is_by_choice)
        is_lacking &= ~self.is_local[places] & (self.reviewed[places] == GAP)
        return is_lacking

    def has_rows_that_lack_weight(self) -> bool:
        if not self._may_lack_weight:
            return False
        step = max(1, CELLS_PER_CHUNK // self.source.covers.size)
        places = np.arange(len(self.rows))
        chunks = (places[start : start + step] for start in range(0, len(places), step))
        return any(self.lacks_weight(each, self.source.rows(each)).any() for each in chunks)

    @cached_property
    def _gaps(self) -> tuple[Bools, Bools]:
        return self.rows.stored.gaps(self.rows.ids, self.rows.providers)

    @cached_property
    def _may_lack_weight(self) -> bool:
        counts = self.data.counts
        return bool(counts.answers_given.min() < counts.items or self._gaps[0].any())

    def probabilities(self, answers: Answers) -> Floats:
        return self.method.predict(self.model, answers, self.source.covers)[0]

    def audit(self, prices: Floats | None = None) -> Audit:
        """With `prices`, it also tries smaller sets of providers."""
        rows, own, source = self.rows, self._own, self.source
        is_open = self.has_label & (own.classes == GAP) & (self.reviewed == GAP)
        others = np.flatnonzero(is_open & ~rows.is_repeat)
        sampled, local = source.some_of(others, MOST_SAMPLED_ITEMS), self.local
        is_whole = rows.is_whole and len(sampled) == len(others) and not self.has_earlier_labels
        if local is not None:
            local = replace(local, unlabelled=rows.local_answers(sampled[self.is_local[sampled]]))
            sampled = sampled[~self.is_local[sampled]]
        audit = make_audit(
            self.method,
            self.model,
            self._measured,
            names=rows.providers,
            classes=rows.question.classes,
            # Those sets would be taught by every label, and so be no match for this model.
            prices=prices if len(self._measured.labelled.truth) == len(self.taught) else None,
            level=0.9,
            unlabelled=self.probabilities(source.rows(sampled)),
            is_whole=is_whole,
            local=local,
        )
        return replace(audit, skipped=int((own.is_skipped & own.is_random).sum()))

    @property
    def has_earlier_labels(self) -> bool:
        return bool((self.taught >= len(self.rows)).any())

    @property
    def is_measured_by_earlier(self) -> bool:
        is_random = self._measured.labelled.is_random[: len(self.taught)]
        return bool(is_random[self.taught >= len(self.rows)].any())

    def _each_item_once(self) -> tuple[Ints, Bools, Bools, Bools]:
        """Return each row's label, and whether it is random, teaches, and is learnt from."""
        rows, own, earlier = self.rows, self._own, self.rows.earlier
        truth = own.classes.copy()
        labelled = np.flatnonzero(truth != GAP)
        merit = 1 + own.is_random[labelled] + 2 * own.teaches[labelled]
        merit += 4 * own.is_reviewed[labelled]
        is_second = find_repeats(rows.fingerprints[labelled], merit, np.zeros(len(merit), bool))
        truth[labelled[is_second]] = GAP
        # A label that taught, even from an earlier file, leaves its item nothing to measure.
        truth[~own.teaches & (self.reviewed != GAP)] = GAP
        numbers = np.arange(len(earlier.truth))
        is_here = np.isin(numbers, rows.earlier_row)
        is_replaced = np.isin(numbers, rows.earlier_row[own.teaches])
        return (
            np.append(truth, np.where(is_replaced, GAP, earlier.truth)),
            np.append(own.is_random, earlier.is_random),
            np.append(own.teaches, np.ones(len(numbers), bool)),
            ~np.append(
                rows.is_selective | rows.is_repeat | self.is_local, earlier.is_selective | is_here
            ),
        )

    def _measure_local(self, truth: Ints, is_random: Bools) -> LocalAnswers | None:
        if not self.is_local.any():
            return None
        labelled = np.flatnonzero(self.is_local & (truth != GAP))
        labelled = self.source.some_of(labelled, MOST_LABELS, fewest=MOST_LABELS)
        parts = self.rows.local_answers(labelled), truth[labelled], is_random[labelled]
        return LocalAnswers.of_table(*parts, self.method, self.learning.max_error)

    def _measure(self, untaught: Ints) -> FitData:
        """Add the labels that only measure, with what the model says of each."""
        method = self.method
        data = self.data
        extra = taught_rows(self.source, self.is_answered, untaught)
        labelled, every = data.labelled, np.append(self.taught, extra)
        is_random = np.append(labelled.is_random, np.ones(len(extra), bool))
        is_own = every < len(self.rows)
        if len(self.taught) and labels_are_not_random(method, method.fit(data), data):
            is_random[: len(self.taught)] = False
        # An earlier file's labels say nothing of this file's local model or features.
        if (is_random & is_own).sum() >= ENOUGH_OWN_LABELS or self.local or self.model.neighbours:
            is_random &= is_own
        measured = replace(
            labelled.of(
                self.source.rows(every), np.append(labelled.truth, untaught[extra]), is_random
            ),
            is_selective=np.append(labelled.is_selective, self.rows.is_selective[extra]),
        )
        if correction := self.model.correction:
            unseen = [
                left_out(method, self.model, data),
                self.probabilities(self.source.rows(extra)),
            ]
            correction = replace(correction, left_out=np.concatenate(unseen))
            self.model = replace(self.model, correction=correction)
        return replace(data, labelled=measured, draw_sample=lambda: data.sample)
