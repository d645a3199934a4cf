"""Start a stream from what was learnt on answers that were all in hand."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from aggregator.config.learning import LearningSettings
from aggregator.ensemble.labels import LabelSet, TrueLabel
from aggregator.fit.dataset import Panel
from aggregator.fit.fit import Fit, fit
from aggregator.stream.named_counts import NamedCounts
from aggregator.stream.state import ModelState
from aggregator.stream.stream import Stream


def new_stream(classes: tuple[str, ...], panel: Panel, learning: LearningSettings) -> Stream:
    stream = Stream(ModelState.empty(classes, learning))
    stream.activate(panel.names)
    for name, covers, family in zip(panel.names, panel.covers, panel.families, strict=True):
        stream.describe(name, covers, family)
    return stream


def taught_labels(fitted: Fit, tickets: Iterable[str], now: float) -> list[TrueLabel]:
    """Return the labels that can teach, as a stream keeps them. `tickets` has one for each."""
    rows, names = fitted.roles.teachable, fitted.evidence.panel.names
    labelled, weights = fitted.roles.labelled_answers(rows), fitted.roles.weights[rows]
    is_uniform = not labelled.are_drawn and len(np.unique(weights[weights > 0])) == 1
    labels = []
    for ticket, k, weight, item in zip(
        tickets, labelled.truth, weights.tolist(), labelled.answers.dense(), strict=True
    ):
        answers = {name: vector for name, vector in zip(names, item, strict=True) if vector.any()}
        label = TrueLabel.of(
            ticket, now, fitted.data.classes[k], is_uniform and weight > 0, answers
        )
        labels.append(replace(label, draw_weight=0.0 if is_uniform else weight))
    return labels


def state_of(fitted: Fit, labels: Iterable[TrueLabel], others: LabelSet) -> ModelState:
    """Return a state that decides as the fit does, unless `others` has more labels to learn."""
    if fitted.data.features is not None:  # A state decides items that it has never seen.
        fitted = fit(replace(fitted.data, features=None), fitted.settings)
    evidence, classes = fitted.evidence, fitted.data.classes
    panel, data = evidence.panel, evidence.unlabelled
    learning = fitted.settings.model_copy(update={"method": fitted.method.name})
    stream = new_stream(classes, panel, learning)
    counts = (data.counts, data.coded_counts) if data.coded_counts else (data.counts,)
    n_items = int(data.counts.items)
    stream.replace_counts(NamedCounts(classes, stream.method.coding, panel.names, n_items, counts))
    # The items may be sorted by class, and a stream keeps only its latest ones.
    for item in np.random.default_rng(0).permutation(data.sample.answers.dense()):
        stream.state.recent.add(item, n_items)
    # Without the skips, the stream would promise more than the fit did.
    skipped = {f"skip {n}": 0.0 for n in range(fitted.roles.n_skipped)}
    kept = {ticket: at for ticket, at in others.skipped.items() if not ticket.startswith("skip ")}
    stream.replace_labels(LabelSet([*others, *labels], others.taken_back, kept | skipped))
    # A refit sees fewer items than the fit did, and so decides a little differently.
    refit = stream.plan_refit()
    stream.adopt(refit, refit.run() if others else fitted.model)
    if evidence.crowd is not None:
        stream.state.crowd, stream.state.workers = evidence.crowd, fitted.data.panel.names
    return stream.state
