"""Put the parts together, in the same way for the library, file jobs, `check` and the service."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import httpx

from aggregator._audit import Audit
from aggregator._errors import AggregatorError, ConfigError
from aggregator._results import LOCAL_MODEL, DriftAlert, Scorecard
from aggregator._tickets import new_ticket
from aggregator.backends.base import Backend
from aggregator.backends.local import LocalBackend
from aggregator.backends.redis.backend import RedisBackend
from aggregator.backends.redis.limits import RedisLimitsBackend
from aggregator.client.asking import providers_by_question
from aggregator.client.pricing import flat_price
from aggregator.client.session import ClientSession
from aggregator.config.redis_address import RedisAddress
from aggregator.config.settings import Settings
from aggregator.ensemble.labels import LabelSet
from aggregator.live.fetch_result import FetchResult
from aggregator.live.fetcher import Fetcher
from aggregator.live.learner import Learner, OnDrift
from aggregator.live.local_first import LocalFirst, local_parts
from aggregator.live.overview import overall_audit, overall_scorecard, overall_weights
from aggregator.live.session import Session
from aggregator.local.stream import LocalStream
from aggregator.privacy.redaction import Redactor
from aggregator.storage.answer_store import AnswerStore
from aggregator.stream.stream import Vectors

# A label is dated before its writer has waited for the file.
_WRITE_SECONDS = 15


@dataclass
class Core:
    settings: Settings
    backend: Backend
    learners: dict[str, Learner]
    """By question."""
    fetcher: Fetcher
    store: AnswerStore | None
    transport: httpx.AsyncBaseTransport | None
    local: LocalFirst | None = None
    _session: Session | None = None
    _pulled_at: float = field(default_factory=time.time)

    def session(self) -> Session:
        """Return the session on the running event loop, and start one if there is none."""
        session = self._session
        if session is not None and session.is_open:
            if session.loop is asyncio.get_running_loop():
                return session
            if session.loop.is_running():
                raise AggregatorError(
                    "this aggregator is in use on another event loop or in a parent process; close "
                    "it there first, or call blocking() once and share that between threads"
                )
        backend = self.backend
        client = ClientSession(self.transport, backend.budget, self.fetcher.ledger, backend.limiter)
        self._session = Session(backend, client, self.pull_labels, self.close_files)
        return self._session

    def record(self, fetched: FetchResult, served: str | None) -> str | None:
        """Return the item's ticket, unless the budget kept it from being asked about."""
        if fetched.is_over_budget and not fetched.calls and fetched.local is None:
            return None
        fingerprint = fetched.fingerprint
        ticket = new_ticket(fingerprint, served, fetched.is_selective, time.time())
        if self.store is not None:
            calls, selective = fetched.call_records, fetched.is_selective
            self.store.add_item(ticket, fetched.id, fingerprint, calls, selective=selective)
        return ticket

    async def learn(self, parts: Mapping[str, FetchResult]) -> None:
        """Take one item's answers, by question."""
        for name, fetched in parts.items():
            item = None if fetched.is_selective else fetched.fingerprint
            if item and self.learners[name].learn_once(item, fetched.vectors, fetched.cached):
                self.begin_anew("a provider has drifted")
        await self.refit_if_due()
        await self.fetcher.replan_if_due()

    def begin_anew(self, reason: str) -> None:
        """Ask everyone again, since the savings relied on the providers as they were."""
        self.fetcher.planner.warm_up()
        if self.local is not None:
            self.local.stream.step_back(reason)

    async def refit_if_due(self) -> None:
        for n, learner in enumerate(self.learners.values()):
            if n and learner.online.is_due:  # Many small refits in a row would hold up the loop.
                await asyncio.sleep(0)
            await learner.refit_if_due()

    def teach(
        self,
        vectors: Mapping[str, Vectors],
        labels: Mapping[str, str],
        is_random: bool,
        ticket: str | None,
        served: Mapping[str, str | None],
    ) -> None:
        """The mappings are by question. A question that nobody answered has nothing to learn."""
        for name in [name for name in labels if vectors[name]] or labels:
            learner = self.learners[name]
            taught = learner.teach(vectors[name], labels[name], is_random, ticket, served.get(name))
            if self.store is not None and ticket is not None:
                self.store.add_label(taught, name)
        if self.local is not None and ticket is not None:
            self.local.stream.note_label(ticket)

    async def pull_labels(self) -> None:
        """Learn the labels that others, such as `aggregator review`, have put in the recording."""
        began = time.time()
        for name, stored in self.store.questions.items() if self.store else ():
            online = self.backend.models[name]
            for label in await asyncio.to_thread(stored.labels, self._pulled_at - _WRITE_SECONDS):
                known = online.state.labels.find(label.ticket)
                if label.providers and (known is None or known.time < label.time):
                    online.teach(label)
                    if self.local is not None:
                        self.local.stream.note_label(label.ticket)
        self._pulled_at = began

    def weights(self) -> dict[str, float]:
        return overall_weights(model.weights() for model in self.backend.models.values())

    def alerts(self) -> dict[str, DriftAlert]:
        models = self.backend.models.values()
        return {name: alert for model in models for name, alert in model.state.alerts.items()}

    def scorecard(self, cards: Mapping[str, Scorecard]) -> Scorecard:
        """Add the providers' health to each question's card, and sum them up."""
        with_health = {name: self._with_health(card) for name, card in cards.items()}
        card = overall_scorecard(self.settings.task, with_health)
        problem = self.local.stream.problem if self.local else None
        return replace(card, warnings=[*card.warnings, problem]) if problem else card

    def auditor(self, level: float, *, as_served: bool) -> Callable[[Learner], Audit]:
        """Return what audits one question's learner, or a copy of it on another thread."""
        prices = self.prices
        recent = {name: self.local.recent(name) for name in self.learners} if self.local else {}
        return lambda learner: learner.audit(
            level, prices, as_served=as_served, recent=recent.get(learner.question)
        )

    def audit(self, audits: dict[str, Audit]) -> Audit:
        return overall_audit(self.settings.task, audits, self.prices)

    @property
    def prices(self) -> dict[str, float | None]:
        return {name: each.pricing.per_call for name, each in self.fetcher.registry.handles.items()}

    def _with_health(self, card: Scorecard) -> Scorecard:
        scores = dict(card.providers)
        for name in scores.keys() & (handles := self.fetcher.registry.handles):
            health = handles[name].health
            scores[name] = replace(
                scores[name],
                availability=health.availability,
                latency=health.latency(50),
                latency_p95=health.latency(95),
            )
        return replace(card, providers=scores)

    def describe_providers(self) -> None:
        if self.local is not None:
            self.local.stream.set_providers(self.fetcher.registry.handles)
            if self.store is not None:
                self.store.describe_local_model()
        for name, handle in self.fetcher.registry.handles.items():
            if self.store is not None:
                provider = handle.provider
                self.store.describe(
                    name, handle.aligner.covers, provider.family, flat_price(provider)
                )

    def close_files(self) -> None:
        if self.local is not None:
            self.local.stream.close()
        self.fetcher.close_files()
        if self.store is not None:
            self.store.close()


def build_core(
    settings: Settings,
    *,
    keeps_learning: bool = True,
    redactor: Redactor | None = None,
    on_drift: OnDrift | None = None,
    transport: httpx.AsyncBaseTransport | None = None,
) -> Core:
    """Unless it `keeps_learning`, it leaves `record` alone, and `state` but for Redis's limits."""
    if not isinstance(transport, httpx.AsyncBaseTransport | None):
        raise ConfigError(
            f"transport must be an httpx.AsyncBaseTransport, not a {type(transport).__name__}"
        )
    backend = _backend(settings, keeps_learning)
    learners = {name: Learner(model, on_drift, name) for name, model in backend.models.items()}
    fetcher = Fetcher(settings, backend.models, redactor)
    providers_by_question(settings.providers, settings.task)
    core = Core(settings, backend, learners, fetcher, None, transport)
    if keeps_learning and settings.local_model is not None:
        parts, names = local_parts(settings, settings.local_model_file), fetcher.registry.handles
        stream = LocalStream(settings.local_model, settings.task, backend.models, *parts, names)
        core.local = LocalFirst(settings, stream, fetcher)
        for model in backend.models.values():
            model.enrol([LOCAL_MODEL])  # It gets no weight, but true labels may name its answers.
    with ExitStack() as on_error:  # Files come last, so that a wrong setting leaves none behind.
        on_error.callback(core.close_files)
        fetcher.open_files()
        for model in backend.models.values():
            model.state.seen.is_lasting = settings.has_lasting_key
        if keeps_learning and settings.record is not None:
            core.store = AnswerStore(settings.record, settings.task)
            core.describe_providers()
            core.store.flush()
            for name in learners:
                _share_labels(core.store, backend, name)
        on_error.pop_all()
    fetcher.planner.plan_if_due()  # Saved state saves calls from the first item.
    return core


def _backend(settings: Settings, keeps_learning: bool) -> Backend:
    place = settings.state
    if not isinstance(place, RedisAddress):
        return LocalBackend(settings, place) if place and keeps_learning else Backend(settings)
    if keeps_learning:
        return RedisBackend(settings, place)
    if settings.has_budget or any(provider.rate_limit for provider in settings.providers):
        return RedisLimitsBackend(settings, place)
    return Backend(settings)


def _share_labels(store: AnswerStore, backend: Backend, question: str) -> None:
    """The model starts with the store's labels, and the store gets those of other replicas."""
    online, stored = backend.models[question], store.questions[question]
    held = online.state.labels
    # A version 1 state holds the same labels as its recording, with no tickets to match them by.
    may_hold_them = any(label.time == 0 for label in held)
    if isinstance(backend, RedisBackend):
        backend.shared[question].on_label = partial(store.add_label, question=question)
        may_hold_them = True
    merged = LabelSet([*stored.labels(after=0 if may_hold_them else -1), *held])
    if list(merged) != list(held):
        online.replace_labels(merged)
