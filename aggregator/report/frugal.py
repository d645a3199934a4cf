"""Play a recording through the frugal policy, to see the saving before switching it on."""

from dataclasses import dataclass

import numpy as np

from aggregator._errors import InputError
from aggregator._validation import ChangeRate, Validated
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import Floats
from aggregator.fit.fit import Fit
from aggregator.report.comparison import random_truth, score
from aggregator.routing.planner import Planner
from aggregator.routing.routes import Candidate
from aggregator.stream.dataset import Vectors
from aggregator.stream.seeding import new_stream
from aggregator.stream.stream import Stream


@dataclass(frozen=True, kw_only=True)
class FrugalReport:
    """Frugal mode, compared with a stream that asks everyone about the same items in order."""

    method: str
    items: int
    allowed_change_rate: float
    share_of_calls: float
    change_rate: float
    accuracy: float | None
    accuracy_asking_all: float | None
    cost: float | None
    cost_asking_all: float | None
    mean_rounds: float


class _Dial(Validated):
    change_rate: ChangeRate


def replay_frugally(fitted: Fit, change_rate: float) -> FrugalReport:
    """A gap in the recording plays as a call that failed, and is counted as a call.

    Repeats are left out, and so are items that frugal mode has already thinned out.
    """
    data, settings = fitted.data, fitted.settings
    names, prices, k = data.panel.names, data.panel.prices, len(data.classes)
    frugal, full = (new_stream(data.classes, data.panel, settings) for _ in range(2))
    planner = Planner(
        Task.of(data.classes),
        {UNNAMED: frugal},
        _Dial(change_rate=change_rate).change_rate,
        seed=0,
    )
    priced = {name: price for name, price in zip(names, prices, strict=True) if not np.isnan(price)}
    planner.set_candidates([Candidate(name) for name in names], priced.get)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(data.is_own))
    rows = rows[data.is_learnt[rows]]
    if not (n_items := len(rows)):
        raise InputError("the recording has no item that went to every provider")
    truth, weights = (each[rows] for each in random_truth(fitted))
    n_rounds, calls = 0, dict.fromkeys(names, 0)
    ours, theirs = np.full((2, n_items, k), 1 / k)
    for n, row in enumerate(rows):
        item = data.answers.rows(np.array([row])).dense()[0]
        recorded = {name: vector for name, vector in zip(names, item, strict=True) if vector.any()}
        route, vectors = planner.route(names), dict[str, Floats]()
        while asked := route.next_round(vectors):
            n_rounds += 1
            for name in asked:
                calls[name] += 1
            vectors |= {name: recorded[name] for name in asked if name in recorded}
        if recorded:
            theirs[n] = _conclude(full, recorded, learns=True)
            ours[n] = _conclude(frugal, vectors, learns=not route.is_selective)
            (planner.note_selective if route.is_selective else planner.check)(UNNAMED, vectors)
        planner.plan_if_due()
    counts, is_priced = np.array(list(calls.values())), not np.isnan(prices).any()
    return FrugalReport(
        method=settings.method,
        items=n_items,
        allowed_change_rate=change_rate,
        share_of_calls=float(counts.mean() / n_items),
        change_rate=float(np.mean(ours.argmax(axis=1) != theirs.argmax(axis=1))),
        accuracy=score(ours, truth, weights=weights).accuracy,
        accuracy_asking_all=score(theirs, truth, weights=weights).accuracy,
        cost=float(counts @ prices) if is_priced else None,
        cost_asking_all=float(prices.sum() * n_items) if is_priced else None,
        mean_rounds=n_rounds / n_items,
    )


def _conclude(stream: Stream, vectors: Vectors, *, learns: bool) -> Floats:
    if learns:
        stream.learn(vectors)
    stream.refit_if_due()
    on_top: Floats = stream.rule.predict_on_top(stream.as_answers([vectors]))[0]
    return on_top
