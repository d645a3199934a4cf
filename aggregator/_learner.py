"""A stream as users meet it: by name, with alerts, a scorecard and true labels."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._scorecard import DriftAlert, Scorecard
from aggregator._validation import check_count, check_names, suggest
from aggregator.ensemble.answers import Answers, Floats
from aggregator.ensemble.arguments import read_seeds
from aggregator.ensemble.lessons import MOST_CANDIDATES, most_worth_labelling
from aggregator.ensemble.scoring import score_providers
from aggregator.ensemble.stream import Stream, Vectors

OnDrift = Callable[[DriftAlert], object]

_log = logging.getLogger("aggregator")
# About two milliseconds of work.
_COST_WORTH_A_THREAD = 1e7


class Learner:
    def __init__(self, stream: Stream, on_drift: OnDrift | None) -> None:
        if on_drift is not None and (
            not callable(on_drift) or asyncio.iscoroutinefunction(on_drift)
        ):
            raise ConfigError("on_drift must be a plain function that takes a DriftAlert")
        self.stream = stream
        self._on_drift = on_drift
        self._refitting: asyncio.Task[None] | None = None

    def weights(self) -> dict[str, float]:
        self.stream.refit_if_due()
        return self.stream.weights()

    def learn(self, vectors: Vectors) -> list[DriftAlert]:
        for alert in (alerts := self.stream.learn(vectors)):
            _log.warning("Provider %s", alert)
            try:
                if self._on_drift is not None:
                    self._on_drift(alert)
            except Exception:
                _log.exception("on_drift raised, and was ignored")
        return alerts

    def seed_weights(self, weights: Mapping[str, float]) -> None:
        if not isinstance(weights, Mapping):
            raise InputError(
                f"weights must be {{provider: weight}}, not a {type(weights).__name__}"
            )
        names = check_names(list(weights), "providers")
        self.stream.seed(names, read_seeds(list(weights.values()), len(names)))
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

    def teach(self, vectors: Vectors, label: str, chosen_at_random: bool) -> None:
        classes = self.stream.memory.classes
        if not isinstance(label, str) or label not in classes:
            raise InputError(f"the true label is not a class; {suggest(label, classes)}")
        if not vectors:
            raise InputError("no provider answered this item, so its label teaches nothing")
        self.stream.enrol(vectors)
        self.stream.teach(vectors, classes.index(label), bool(chosen_at_random))

    def suggest_labels(self, items: Sequence[Vectors], count: int) -> list[int]:
        stream, count = self.stream, check_count(count, "count", MOST_CANDIDATES)
        stream.refit_if_due()
        known = [{n: v for n, v in item.items() if stream.knows([n])} for item in items]
        positions = np.flatnonzero([bool(item) for item in known])
        if not len(positions):
            return []
        positions = np.sort(np.random.default_rng(0).permutation(positions)[:MOST_CANDIDATES])
        candidates = stream.as_answers([known[position] for position in positions])
        everyone = np.arange(len(stream.memory.providers))
        taught = stream.evidence(everyone, with_items=False).lessons.answers
        picks = most_worth_labelling(candidates, stream.probabilities(candidates)[0], taught, count)
        chosen: list[int] = positions[picks].tolist()
        return chosen

    def scorecard(self) -> Scorecard:
        memory, weights = self.stream.memory, self.weights()
        evidence = self.stream.evidence(np.flatnonzero(memory.active), since_drift=True)
        card = score_providers(
            evidence,
            evidence.lessons,
            names=list(weights),
            classes=memory.classes,
            weights=np.array(list(weights.values())),
            availability=_share_answered(evidence.sample.answers),
            n_items=memory.n_items,
            is_stream=True,
        )
        alerts = {name: alert for name, alert in memory.alerts.items() if name in weights}
        return replace(
            card,
            providers={n: replace(s, drift=alerts.get(n)) for n, s in card.providers.items()},
            warnings=[*map(str, alerts.values()), *card.warnings],
        )

    def _is_refitting(self) -> bool:
        task = self._refitting
        return task is not None and not task.done() and task.get_loop().is_running()

    async def _refit_on_a_thread(self) -> None:
        refit = self.stream.plan_refit(await asyncio.to_thread(self.stream.make_room))
        self.stream.adopt(refit, await asyncio.to_thread(refit.run))


def _share_answered(answers: Answers) -> Floats:
    """Count from each provider's first answer, so that joining late isn't held against it."""
    n_since_first = np.count_nonzero(answers.answered.cumsum(axis=0), axis=0)
    shares: Floats = answers.answered.sum(axis=0) / np.maximum(n_since_first, 1)
    return shares if len(answers.votes) else shares * np.nan
