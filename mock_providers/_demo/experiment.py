"""Leave one domain out, through HTTP and the aggregator's public interface alone.

The held-out domain's labels only score the outcome; they are never given to the aggregator.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from aggregator import (
    Aggregator,
    DomainStatistics,
    Item,
    Provider,
    Recording,
    combine,
    combine_by_distance,
    meta_select,
    read_recording,
)
from aggregator.ensemble.methods import METHODS
from mock_providers._digits import CLASSES, Digits
from mock_providers._experts import expert_names
from mock_providers._server import Server

KEEP = 5
SELECTION_SAMPLES = 200
# Generous, so that a busy machine changes the demo's speed and not its figures.
DEADLINE = 60.0


class Domain(Protocol):
    @property
    def images(self) -> Iterable[Any]: ...

    @property
    def labels(self) -> list[str]: ...


@dataclass(frozen=True)
class _Part:
    images: list[Item]
    labels: list[str]


@dataclass(frozen=True)
class Run:
    """What a stream of images gave. Classes are indices."""

    answers: NDArray[np.float64]  # (items, providers, classes); NaN where there was none
    covers: NDArray[np.bool_]  # (providers, classes): those that each knows
    decisions: NDArray[np.int64]  # online SML's, as each item went by
    truth: NDArray[np.int64]
    weights: dict[str, float]  # at the end, in the order of `answers`
    failures: dict[str, str]  # each failing provider's last kind of failure

    def expert_accuracies(self) -> dict[str, float]:
        """Return each provider's accuracy, counting a missing answer as wrong."""
        right = (self.answers.argmax(axis=2) == self.truth[:, None]) & self.answered()
        return dict(zip(self.weights, right.mean(axis=0).tolist(), strict=True))

    def answered(self) -> NDArray[np.bool_]:
        return np.isfinite(self.answers[:, :, 0])

    def accuracies(self) -> dict[str, float]:
        return self._single_experts() | {
            "Vote": self.combined("vote"),
            "Average": self.combined("average"),
            "SML": self._accuracy(self.decisions),
        }

    def comparison(
        self, items: Iterable[Any], sources: Mapping[str, DomainStatistics]
    ) -> dict[str, float]:
        """Return every method's accuracy. `items` are numbers, like those behind `sources`."""
        accuracies = self._single_experts() | {"sml, online": self._accuracy(self.decisions)}
        accuracies |= {method: self.combined(method) for method in METHODS}
        homes = [sources[name.rpartition("-")[0]] for name in self.weights]
        for method in ("csm", "l2sm"):
            fit = combine_by_distance(
                self.answers, method, items=items, sources=homes, covers=self.covers
            )
            accuracies[method] = self._accuracy(fit.labels)
        return accuracies

    def _single_experts(self) -> dict[str, float]:
        experts = list(self.expert_accuracies().values())
        return {"Mean expert": float(np.mean(experts)), "Best expert": max(experts)}

    def combined(self, method: str) -> float:
        return self._accuracy(combine(self.answers, method, covers=self.covers).labels)

    def _accuracy(self, labels: NDArray[np.integer]) -> float:
        return float(np.mean(labels == self.truth))


@dataclass(frozen=True)
class Churn:
    """One stream in three parts: before a domain joins, after, and with one provider down."""

    joined: list[str]
    down: str
    runs: tuple[Run, Run, Run]
    recording: Recording


async def select(server: Server, digits: dict[str, Digits], target: str) -> list[Provider]:
    """Keep each source domain's best experts. The target takes no part."""
    sources = {name: data for name, data in digits.items() if name != target}
    selection = await meta_select(
        candidates={
            source: [_provider(server, name) for name in expert_names(source)] for source in sources
        },
        samples={
            source: (list(data.images[:SELECTION_SAMPLES]), data.labels[:SELECTION_SAMPLES])
            for source, data in sources.items()
        },
        classes=list(CLASSES),
        keep=KEEP,
        deadline=DEADLINE,
    )
    return list(selection.providers)


async def classify(
    providers: Sequence[Provider],
    domain: Domain,
    on_item: Callable[[], None] = lambda: None,
    classes: Sequence[str] = CLASSES,
) -> Run:
    async with Aggregator(classes, providers, method="sml", deadline=DEADLINE) as agg:
        return await _stream(agg, domain, on_item)


async def churn(
    server: Server,
    providers: Sequence[Provider],
    late_domain: str,
    digits: Digits,
    on_item: Callable[[], None] = lambda: None,
) -> Churn:
    """Let `late_domain` join a third of the way in, then take down the most trusted provider."""
    # With retries, `classify_many` would wait the whole deadline for the outage to end.
    providers = [_provider(server, provider.name, retries=0) for provider in providers]
    late = [provider for provider in providers if provider.name in expert_names(late_domain)]
    early = [provider for provider in providers if provider not in late]
    first, second, third = (
        _Part([Item(digits.images[row], id=row) for row in rows], [digits.labels[r] for r in rows])
        for rows in (part.tolist() for part in np.array_split(np.arange(len(digits.labels)), 3))
    )
    with TemporaryDirectory() as folder:
        path = Path(folder, "answers.db")
        async with Aggregator(
            list(CLASSES), early, method="sml", deadline=DEADLINE, record=path
        ) as agg:
            before = await _stream(agg, first, on_item)
            for provider in late:
                agg.add_provider(provider)
            after = await _stream(agg, second, on_item)
            down = max(after.weights, key=after.weights.__getitem__)
            server.set_faults(down, outage=True)
            try:
                degraded = await _stream(agg, third, on_item)
            finally:
                server.set_faults(down)
        recording = read_recording(path)
    # Items are recorded as they finish, so each one's id finds its label.
    truth = np.array([CLASSES.index(label) for label in digits.labels])[np.array(recording.ids)]
    names = [provider.name for provider in late]
    return Churn(names, down, (before, after, degraded), replace(recording, truth=truth))


def mean_accuracies(runs: Sequence[Run]) -> dict[str, float]:
    rows = [run.accuracies() for run in runs]
    return {method: float(np.mean([row[method] for row in rows])) for method in rows[0]}


def _provider(server: Server, name: str, **settings: Any) -> Provider:
    # Flat tensors in large batches cost least, and one server gains nothing from more lanes.
    return server.provider(name, "open-inference", batch_size=128, concurrency=1, **settings)


async def _stream(agg: Aggregator, domain: Domain, on_item: Callable[[], None]) -> Run:
    classes = agg.classes
    columns = {name: column for column, name in enumerate(agg.weights)}
    answers = np.full((len(domain.labels), len(columns), len(classes)), np.nan)
    decisions: list[int] = []
    failures: dict[str, str] = {}
    async for result in agg.classify_many(domain.images):
        for name, answer in result.answers.items():
            answers[len(decisions), columns[name]] = [answer.get(label, 0) for label in classes]
        failures |= {name: str(failure.kind) for name, failure in result.failures.items()}
        decisions.append(-1 if result.label is None else classes.index(result.label))
        on_item()
    labels = {provider.name: provider.labels or classes for provider in agg.providers}
    return Run(
        answers=answers,
        covers=np.array([np.isin(classes, labels[name]) for name in columns]),
        decisions=np.array(decisions),
        truth=np.array([classes.index(label) for label in domain.labels]),
        weights={name: agg.weights[name] for name in columns},
        failures=failures,
    )
