"""Prometheus metrics. Every label comes from the code or the configuration, never a caller."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from aggregator._results import Result
from aggregator.client.status import State
from aggregator.live.engine import Engine
from aggregator.service.admission import Queue
from aggregator.service.results import ItemReply
from aggregator.service.status import ServiceNow, Verdict, read_status

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_CONFIDENCES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)


class Metrics(Collector):
    def __init__(self, engine: Engine, queue: Queue) -> None:
        self._engine, self._queue = engine, queue
        self.registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"aggregator_{name}", meaning, labels, registry=registry)

        self._requests = counter("requests", "HTTP requests.", "route", "status")
        self._items = counter("items", "Items, labelled or not.", "outcome")
        self._answers = counter("answers", "Items put to providers.", "provider", "outcome")
        self._labels = counter("labels", "Labels given, by class.", "label")
        self._local = counter("local_items", "Items that the local model answered.")
        self._reviews = counter("needs_review", "Labelled items that need review.")
        self._confidence = Histogram(
            "aggregator_confidence", "Of the labels.", buckets=_CONFIDENCES, registry=registry
        )
        self.reloads = counter("reloads", "Reloads of the configuration.", "outcome")
        self._seconds = Histogram(
            "aggregator_request_seconds",
            "Time to answer a request.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def note_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def note_item(self, reply: ItemReply) -> None:
        result = reply.result
        self._items.labels(reply.error_kind or "labelled").inc()
        if reply.error_kind is None:
            for label in _labels_of(result):
                self._labels.labels(label).inc()
            if result.local:
                self._local.inc()
            if result.needs_review:
                self._reviews.inc()
            self._confidence.observe(result.confidence)
        for name in result.answers:
            self._answers.labels(name, "cached" if name in result.cached else "answered").inc()
        for name, failure in result.failures.items():
            self._answers.labels(name, failure.kind).inc()

    def collect(self) -> Iterator[Metric]:
        weights = GaugeMetricFamily("aggregator_weight", "Current weights.", labels=["provider"])
        for name, weight in self._engine.weights().items():
            weights.add_metric([name], weight)
        yield weights
        if local := self._engine.local:
            is_on = local.stream.is_answering
            yield GaugeMetricFamily(
                "aggregator_local_model_up", "0 while it answers nothing.", is_on
            )
        now = read_status(self._engine)
        yield from _of_service(now)
        yield from _of_providers(now)
        spent, queue = self._engine.backend.budget.spent, self._queue
        # Gauges, because a reserved call that never leaves is refunded.
        yield GaugeMetricFamily("aggregator_spent_calls", "Calls to providers.", spent.calls)
        yield GaugeMetricFamily("aggregator_spent_cost", "Their prices.", spent.cost)
        yield GaugeMetricFamily("aggregator_queue_items", "Items under way.", queue.items)
        yield GaugeMetricFamily("aggregator_queue_bytes", "Their bodies' size.", queue.size)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"aggregator_{name}", meaning, labels=labels)


def _of_service(now: ServiceNow) -> Iterator[Metric]:
    status = _gauge("status", "1 for the status that /health gives.", "status")
    for verdict in Verdict:
        status.add_metric([verdict], verdict is now.verdict)
    used = _gauge("budget_used", "What counts against the limit.", "setting")
    most = _gauge("budget_limit", "The limit.", "setting")
    for limit in now.limits:
        used.add_metric([limit.setting], limit.used)
        most.add_metric([limit.setting], limit.most)
    yield from (status, used, most)


def _of_providers(now: ServiceNow) -> Iterator[Metric]:
    up = _gauge("provider_up", "0 while it is failing or down.", "provider")
    states = _gauge("provider_state", "1 for the state that /report shows.", "provider", "state")
    failed = _gauge("provider_failed_ratio", "Of its recent calls.", "provider")
    drifted = _gauge("provider_drift", "1 from a drift alert until it is reset.", "provider")
    latency = _gauge("provider_latency_seconds", "Of its latest answers.", "provider", "quantile")
    for name, row in now.rows.items():
        up.add_metric([name], row.cause is None)
        for state in State:
            states.add_metric([name, state], state == row.state)
        if row.failed_share is not None:
            failed.add_metric([name], row.failed_share)
        drifted.add_metric([name], row.drift is not None)
        for quantile, seconds in ("0.5", row.latency), ("0.95", row.latency_p95):
            if seconds is not None:
                latency.add_metric([name, quantile], seconds)
    yield from (up, states, failed, drifted, latency)


def _labels_of(result: Result) -> list[str]:
    if result.labels is not None:
        return result.labels
    if result.label is not None:
        return [result.label]
    return [f"{name}.{own.label}" for name, own in result.questions.items() if own.label]
