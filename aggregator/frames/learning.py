"""Learn from a table's answers, and report by name."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from aggregator._audit import Audit
from aggregator._errors import InputError
from aggregator._results import Scorecard
from aggregator._validation import suggest
from aggregator.config.learning import LearningSettings
from aggregator.ensemble.answers import Bools, Ints
from aggregator.ensemble.arguments import read_amounts, read_families
from aggregator.ensemble.crowd import POOLED, method_after_pooling
from aggregator.ensemble.fitting import without_features
from aggregator.ensemble.labels import LabelSet
from aggregator.ensemble.methods import find_method
from aggregator.fit.arrays import combine
from aggregator.fit.crowd_scores import score_workers, with_workers
from aggregator.frames.decisions import Decisions
from aggregator.frames.pooling import crowd_of, pooling_note
from aggregator.stream.seeding import seeded_stream, true_labels
from aggregator.stream.state import ModelState
from aggregator.tables.answers.reader import TableAnswers
from aggregator.tables.values import name_of


class Learnt:
    def __init__(
        self,
        table: TableAnswers,
        learning: LearningSettings,
        *,
        truth: Ints,
        is_random: Bools,
        families: Mapping[Any, str | None] | None,
        pool: bool | None,
        features: Any = None,
    ) -> None:
        self._table, self._truth, self._is_random = table, truth, is_random
        answers, self._families = table.answers, self._by_provider(families, "families", None)
        self._crowd = crowd = crowd_of(answers, learning.method, self._families, pool)
        if crowd:
            method = method_after_pooling(find_method(learning.method))
            learning = learning.model_copy(update={"method": method})
        self._learning, shares = learning, learning.class_shares or {}
        self._fit = fit = combine(
            crowd.pool(answers)[:, None] if crowd else answers.dense(),
            learning.method,
            n_classes=answers.n_classes,
            families=None if crowd else self._families,
            labels=truth,
            chosen_at_random=is_random,
            review_below=learning.review_below,
            class_shares={table.classes.index(name): share for name, share in shares.items()},
            max_error=learning.max_error,
            ordinal=learning.ordinal,
            features=features,
        )
        self.weights = (crowd or fit).weights
        self.fallback = pooling_note(answers, crowd) if crowd else fit.fallback
        self.decisions = Decisions(fit.labels, fit.probabilities, fit.needs_review)

    def scorecard(self) -> Scorecard:
        table = self._table
        if not self._crowd:
            card = self._fit.scorecard(table.providers, table.classes)
            return replace(card, warnings=[*table.notes, *card.warnings])
        card = score_workers(
            table.answers,
            self._truth,
            self._is_random,
            names=table.providers,
            classes=table.classes,
            families=read_families(self._families, len(table.providers)),
            weights=self.weights,
        )
        notes = [*table.notes, self.fallback, *self._fit._model.notes]  # noqa: SLF001
        return replace(card, warnings=[*filter(None, notes)])

    def audit(self, prices: Mapping[Any, float] | None, level: float) -> Audit:
        table = self._table
        amounts = read_amounts(
            self._by_provider(prices, "prices", np.nan), len(table.providers), "prices"
        )
        if not self._crowd:
            return self._fit.audit(table.providers, table.classes, prices=amounts, level=level)
        audit = self._fit.audit([POOLED], table.classes, level=level)
        return with_workers(audit, table.answers, self._truth, self._is_random, table.providers)

    @cached_property
    def state(self) -> ModelState:
        source, model = self._fit._source, self._fit._model  # noqa: SLF001
        data, model = source.data, without_features(source.method, model, source.data)
        table = self._table
        names, families = ((POOLED,), [None]) if self._crowd else (table.providers, self._families)
        online = seeded_stream(data, names, families, table.classes, self._learning)
        # An item's id may be its text, so no ticket is made from it.
        tickets = [secrets.token_hex(8) for _ in data.labelled.truth]
        labels = true_labels(data.labelled, tickets, time.time(), names, table.classes)
        online.replace_labels(LabelSet(labels))
        # A refit would see fewer items, and decide a little differently from the table.
        online.adopt(online.plan_refit(), model)
        return replace(
            online.state, crowd=self._crowd, workers=table.providers if self._crowd else ()
        )

    def _by_provider(self, given: Mapping[Any, Any] | None, what: str, default: Any) -> list[Any]:
        if not isinstance(given, Mapping | None):
            raise InputError(f"{what} must be a mapping by provider, not a {type(given).__name__}")
        found = dict.fromkeys(self._table.providers, default)
        for key, value in (given or {}).items():
            if (name := key if key in found else name_of(key)) not in found:
                raise InputError(f"{what}: there is no provider {name!r}; {suggest(name, found)}")
            found[name] = value
        return list(found.values())
