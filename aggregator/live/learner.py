"""A stream as users meet it: by name, with alerts, a scorecard and true labels."""

import asyncio
import logging
import time
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._results import Decision, DriftAlert, Scorecard
from aggregator._tickets import new_ticket, served_label
from aggregator._validation import check_count, check_names, suggest
from aggregator.ensemble.acceptance import ALWAYS_REVIEW
from aggregator.ensemble.answers import Floats, Ints
from aggregator.ensemble.arguments import read_amounts
from aggregator.ensemble.labels import MOST_LABELS, TrueLabel
from aggregator.ensemble.supervised.suggestions import MOST_CANDIDATES, most_worth_labelling
from aggregator.fit.audit import measure
from aggregator.fit.drawing import draw_among
from aggregator.fit.fit import Fit, fit
from aggregator.fit.measurement import Measurement
from aggregator.fit.scorecard import make_scorecard
from aggregator.live.offers import Offers
from aggregator.stream.dataset import Vectors, stream_dataset
from aggregator.stream.stream import Stream

OnDrift = Callable[[DriftAlert], object]

_log = logging.getLogger("aggregator")
# About two milliseconds of work.
_COST_WORTH_A_THREAD = 1e7


class Learner:
    def __init__(self, stream: Stream, on_drift: OnDrift | None, question: str = "") -> None:
        if on_drift is not None and (
            not callable(on_drift) or asyncio.iscoroutinefunction(on_drift)
        ):
            raise ConfigError("on_drift must be a plain function that takes a DriftAlert")
        self.stream, self.question = stream, question
        self.offers = Offers()
        self._on_drift = on_drift
        self._latest_items: deque[bytes] = deque(maxlen=100)
        self._local_threshold: tuple[object, float] = None, 0
        self._refitting: asyncio.Task[None] | None = None

    def weights(self) -> dict[str, float]:
        self.stream.refit_if_due()
        return self.stream.weights()

    def learn_once(
        self, fingerprint: bytes, vectors: Vectors, cached: Collection[str] = ()
    ) -> list[DriftAlert]:
        """Learn whatever these answers add to what is known about their item."""
        stream, state = self.stream, self.stream.state
        counted = set(state.seen.note(fingerprint, vectors))
        # One item that comes again and again, such as a health check, must not look like drift.
        is_frequent = fingerprint in self._latest_items
        self._latest_items.append(fingerprint)
        if len(counted) < len(vectors):
            return self.learn(vectors, counted)
        if cached or is_frequent or not vectors:
            return []
        return self._announce(stream.watch_repeat(vectors))

    def learn(self, vectors: Vectors, counted: Collection[str] = ()) -> list[DriftAlert]:
        return self._announce(self.stream.learn(vectors, counted))

    def seed_weights(self, weights: Mapping[str, float], *, known_only: bool = False) -> None:
        if not isinstance(weights, Mapping):
            raise InputError(
                f"weights must be {{provider: weight}}, not a {type(weights).__name__}"
            )
        if known_only:
            weights = {name: x for name, x in weights.items() if self.stream.knows([name])}
        names = check_names(list(weights), "providers")
        self.stream.seed(names, read_amounts(list(weights.values()), len(names), "seed weights"))
        self.stream.refit_if_due()

    async def refit_if_due(self) -> None:
        """A large refit runs on a thread. Only its caller waits: others use the model as it is."""
        if not self.stream.is_due or self._is_refitting():
            return
        if self.stream.refit_cost() < _COST_WORTH_A_THREAD:
            self.stream.refit_if_due()
        else:
            self._refitting = asyncio.create_task(self._refit_on_a_thread())
            await asyncio.shield(self._refitting)

    def teach(
        self,
        vectors: Vectors,
        label: str,
        is_random: bool,
        ticket: str | None,
        served: str | None = None,
        draw_weight: float | None = None,
        all_questions: Iterable[str] = (),
    ) -> TrueLabel:
        """Unless `draw_weight` is given, an item that was drawn here counts as drawn."""
        classes = self.stream.state.classes
        if not isinstance(label, str) or label not in classes:
            raise InputError(f"the true label is not a class; {suggest(label, classes)}")
        if not vectors:
            raise InputError("no provider answered this item, so its label teaches nothing")
        ticket = ticket or new_ticket()
        # A correction must stand even if the earlier label's clock was ahead of ours.
        now = max(time.time(), self.stream.state.labels.changed_at(ticket) + 1e-3)
        self.stream.enrol(vectors)
        served = served_label(ticket, self.question, classes, all_questions) or served
        served = served or self.stream.decide(vectors).label
        if draw_weight is None:
            earlier = self.stream.state.labels.find(ticket)
            draw_weight = (earlier and earlier.draw_weight) or self.offers.weight_of(ticket)
        taught = TrueLabel.of(ticket, now, label, is_random and not draw_weight, vectors)
        self.stream.teach(taught := replace(taught, served=served, draw_weight=draw_weight))
        return taught

    def note_skips(self, ticket: str) -> list[str]:
        """After an item's label, count those that were drawn before it and have none."""
        if skipped := self.offers.newly_skipped(ticket, self.stream.state.labels):
            self.stream.note_skips(skipped, time.time())
        return skipped

    def count_again(self, weights: Mapping[str, float]) -> list[TrueLabel]:
        """A draw has picked items that already have labels, so those count for more."""
        changed = []
        for ticket, weight in weights.items():
            if (label := self.stream.state.labels.find(ticket)) and not label.is_random:
                now = max(time.time(), label.time + 1e-3)
                changed.append(replace(label, time=now, draw_weight=label.draw_weight + weight))
                self.stream.teach(changed[-1])
        return changed

    def suggest_labels(self, items: Sequence[Vectors], count: int) -> list[int]:
        stream, count = self.stream, check_count(count, "count", MOST_CANDIDATES)
        stream.refit_if_due()
        known = [{n: v for n, v in item.items() if stream.knows([n])} for item in items]
        positions = np.flatnonzero([bool(item) for item in known])
        if not len(positions):
            return []
        positions = np.sort(np.random.default_rng(0).permutation(positions)[:MOST_CANDIDATES])
        candidates = stream.as_answers([known[position] for position in positions])
        taught = self.fit(with_window=False, slots=np.arange(len(stream.state.providers)))
        decided = stream.rule.predict_on_top(candidates)
        known_answers = taught.roles.labelled_answers(taught.roles.teachable).answers
        picks = most_worth_labelling(candidates, decided, known_answers, count)
        chosen: list[int] = positions[picks].tolist()
        return chosen

    def fit(self, *, slots: Ints | None = None, **options: Any) -> Fit:
        """Fit afresh, by default among the active providers. `options` are for `stream_dataset`."""
        state = self.stream.state
        slots = np.flatnonzero(state.active) if slots is None else slots
        return fit(stream_dataset(state, slots, **options), state.learning)

    def scorecard(self) -> Scorecard:
        state, weights = self.stream.state, self.weights()
        card = make_scorecard(self.fit(since_drift=True), np.array(list(weights.values())))
        alerts = {name: alert for name, alert in state.alerts.items() if name in weights}
        refusal = state.model.acceptance.problem if state.model.acceptance else None
        return replace(
            card,
            providers={n: replace(s, drift=alerts.get(n)) for n, s in card.providers.items()},
            warnings=[*map(str, alerts.values()), *card.warnings, *filter(None, [refusal])],
        )

    def decide_locally(self, probabilities: Floats, caveat: str | None, is_sure: bool) -> Decision:
        """Make a decision of the local model's probabilities."""
        stream, state = self.stream, self.stream.state
        mark = state.labels, state.labels.revision, state.drifted_at
        if mark != self._local_threshold[0]:
            of_local_model = self.fit(slots=np.zeros(0, np.int64), with_window=False)
            self._local_threshold = mark, of_local_model.local_threshold
        threshold = np.array([self._local_threshold[1] if is_sure else ALWAYS_REVIEW])
        decisions = stream.rule.conclude(stream.method.label(probabilities[None]), threshold)
        return stream.by_name(decisions, caveat)

    def measure(
        self,
        level: float,
        prices: Mapping[str, float | None],
        *,
        as_served: bool,
        latest: Sequence[Vectors] = (),
    ) -> Measurement:
        """It fits afresh, since the model in use doesn't keep its left-out predictions."""
        return measure(self.fit(prices=prices, latest=latest, level=level), as_served=as_served)

    async def snapshot(self) -> "Learner":
        """Return a copy that a thread can work on, while the stream goes on."""
        buffers = await asyncio.to_thread(self.stream.make_buffers, with_items=True)
        return Learner(
            Stream(buffers.fill(self.stream.state, with_items=True)), None, self.question
        )

    def _announce(self, alerts: list[DriftAlert]) -> list[DriftAlert]:
        for alert in alerts:
            if self.question:
                alert = replace(alert, question=self.question)
                self.stream.state.alerts[alert.provider] = alert
            self.stream.note_drift(time.time())
            _log.warning("Provider %s", alert)
            try:
                if self._on_drift is not None:
                    self._on_drift(alert)
            except Exception:
                _log.exception("on_drift raised, and was ignored")
        return alerts

    def _is_refitting(self) -> bool:
        task = self._refitting
        return task is not None and not task.done() and task.get_loop().is_running()

    async def _refit_on_a_thread(self) -> None:
        refit = self.stream.plan_refit(await asyncio.to_thread(self.stream.make_buffers))
        self.stream.adopt(refit, await asyncio.to_thread(refit.run))


def draw_items(
    learners: Mapping[str, Learner], items: Mapping[str, Mapping[str, Vectors]], count: int
) -> tuple[list[str], dict[str, float]]:
    """Draw among these items, whose answers are by ticket and then by question.

    Return the tickets to label, and the weights of all that were drawn, by ticket.
    """
    count, tickets = check_count(count, "count", MOST_LABELS), list(items)
    if not tickets:
        return [], {}
    fits = [
        learner.fit(latest=[item.get(name, {}) for item in items.values()])
        for name, learner in learners.items()
    ]
    # The fits have the same items, but each has its own number of rows before them.
    rows = [np.flatnonzero(each.data.is_own)[: len(tickets)] for each in fits]
    labels = [each.stream.state.labels for each in learners.values()]
    # A program that is run again gets the same draw, and a later draw gets other numbers.
    rng = np.random.default_rng([zlib.crc32(" ".join(tickets).encode()), *map(len, labels)])
    draws = draw_among(list(zip(fits, rows, strict=True)), rng)
    order = draws.order()
    is_open = np.array([any(x.find(tickets[n]) is None for x in labels) for n in order.tolist()])
    order = order[: np.searchsorted(is_open.cumsum(), count) + 1]
    weights = dict(
        zip((tickets[n] for n in order), draws.stream_weights(order).tolist(), strict=True)
    )
    wanted = list(compress(weights, is_open))
    for learner in learners.values():
        learner.offers.add({ticket: weights[ticket] for ticket in wanted})
    return wanted, weights
