"""Pick what the reader should conclude. The page puts it into words."""

from collections import Counter
from dataclasses import dataclass

from aggregator._results import ProviderScore
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.intervals import proportion, quantile
from aggregator.report.data import Report

_TOO_CLOSE = 0.02


@dataclass(frozen=True, kw_only=True)
class Findings:
    ranked: list[ProviderScore]
    are_alike: bool
    """The estimates are too close to favour anyone."""
    order: list[str]
    """Every provider, as in the scorecard."""
    measured: set[str]
    """The providers that have enough true labels to be ranked by them."""
    better_method: str | None
    """The most accurate method, if it clearly leads the chosen one."""
    doubtful: int
    """Decisions with a confidence under one half."""
    failure_kinds: list[tuple[str, int]]
    """The commonest first."""
    failure_rate: float
    cost: float | None


def find(report: Report) -> Findings:
    scores = report.scorecard.providers.values() if report.scorecard else ()
    estimates = [s.estimated_accuracy for s in scores if s.estimated_accuracy is not None]
    services = report.calls.values()
    kinds: Counter[str] = Counter()
    for service in services:
        kinds.update(service.failures)
    costs = [service.cost for service in services if service.cost is not None]
    return Findings(
        ranked=[score for score in scores if score.rank is not None],
        are_alike=bool(estimates) and max(estimates) - min(estimates) < _TOO_CLOSE,
        order=[score.name for score in scores],
        measured={name for name, hits in report.measured.items() if hits.out_of >= FEWEST_LABELS},
        better_method=_better_method(report),
        doubtful=sum(band.items for band in report.confidence[: len(report.confidence) // 2]),
        failure_kinds=kinds.most_common(),
        failure_rate=kinds.total() / max(kinds.total() + sum(s.answers for s in services), 1),
        cost=sum(costs) if costs else None,
    )


def _better_method(report: Report) -> str | None:
    accuracies = {name: scores.accuracy or 0 for name, scores in report.methods.items()}
    n_labels = min(report.labelled, report.compared_on)
    if report.method not in accuracies or n_labels < FEWEST_LABELS:
        return None
    chosen = accuracies[report.method]
    # Also compare with the accuracy after true labels have taught.
    if report.audit and report.audit.accuracy:
        chosen = max(chosen, report.audit.accuracy.value)
    best = max(accuracies, key=accuracies.__getitem__)
    interval = proportion(chosen * n_labels, n_labels, quantile(0.95))
    return best if interval and accuracies[best] > interval.high else None
