"""Fetch answers, learn from them, decide: the three steps, tied together."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import httpx

from aggregator._audit import Audit
from aggregator._errors import AggregatorError, ConfigError, InputError, StateError
from aggregator._items import Item, checked
from aggregator._results import (
    BudgetError,
    DriftAlert,
    Result,
    Scorecard,
    TooFewAnswersError,
    is_decided,
)
from aggregator._tickets import new_ticket
from aggregator._validation import suggest
from aggregator.backends.base import Backend
from aggregator.client.pricing import flat_price
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings
from aggregator.config.task import NO, UNNAMED
from aggregator.fit.measurement import Measurement
from aggregator.fit.overview import overall_audit, overall_scorecard, overall_weights
from aggregator.live.concurrency import InOrder, check_iterable
from aggregator.live.fetch_result import FetchResult
from aggregator.live.fetcher import Fetcher
from aggregator.live.learner import Learner, draw_items
from aggregator.live.local_first import LocalFirst
from aggregator.live.recorded_labels import RecordedLabels
from aggregator.live.results import decide, overall_result, result_of
from aggregator.live.session import LoopSession
from aggregator.storage.recorder import Recorder
from aggregator.stream.dataset import Vectors

_log = logging.getLogger("aggregator")


@dataclass
class Engine:
    """What the library, the service, file jobs and `check` all drive. `build_engine` makes one."""

    settings: Settings
    backend: Backend
    learners: dict[str, Learner]
    """By question."""
    fetcher: Fetcher
    store: Recorder | None
    transport: httpx.AsyncBaseTransport | None
    local: LocalFirst | None = None
    recorded_labels: RecordedLabels | None = None
    _session: LoopSession | None = None

    def session(self) -> LoopSession:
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
        self._session = LoopSession(
            self.backend, self.fetcher.ledger, self.transport, self.pull_labels, self.close_files
        )
        return self._session

    async def __aenter__(self) -> Self:
        self.session()
        try:
            await self.backend.open()
        except BaseException:
            with suppress(StateError):
                await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self.session().aclose()

    async def classify(self, item: Any, *, bulk: bool = False) -> Result:
        """Classify one item. Bulk work may queue for as long as it takes."""
        session = self.session()
        with session.track_task():
            fetched = await (self.local or self.fetcher).fetch(session, checked(item), bulk=bulk)
            result = await self._conclude(fetched, bulk=bulk)
        if is_decided(result):
            return result
        raise BudgetError(result) if fetched.is_over_budget else TooFewAnswersError(result)

    async def classify_many(
        self, items: Iterable[Any] | AsyncIterable[Any]
    ) -> AsyncGenerator[Result, None]:
        unaffordable: list[Result] = []
        error: BudgetError | None = None
        async with aclosing(self._fetch_many(items)) as outcomes:
            async for fetched in outcomes:
                result = await self._conclude(fetched, bulk=True)
                if fetched.is_over_budget and not is_decided(result):
                    error = error or BudgetError(result)
                if error and not fetched.calls and not is_decided(result):
                    unaffordable.append(result)
                    continue
                for earlier in unaffordable:  # So that results and items still pair up.
                    yield earlier
                unaffordable.clear()
                yield result
        if error:
            raise error

    def _fetch_many(
        self, items: Iterable[Any] | AsyncIterable[Any]
    ) -> AsyncGenerator[FetchResult, None]:
        check_iterable(items)
        session = self.session()

        async def refused(id_: str | int | None, reason: str) -> FetchResult:
            return FetchResult(id_, refusal=reason)

        def work(item: Any) -> Coroutine[Any, Any, FetchResult]:
            try:
                return (self.local or self.fetcher).fetch(session, checked(item), bulk=True)
            except InputError as error:
                return refused(item.id if isinstance(item, Item) else None, str(error))

        def ends_reading(fetched: FetchResult) -> bool:
            return fetched.is_over_budget and all(
                part.shortfall(self.settings.task.by_name[name])
                for name, part in fetched.by_question(self.settings.task).items()
            )

        window, most_held = self.fetcher.window, self.fetcher.most_held
        return InOrder(work, window, most_held, session.spawn, ends_reading).outcomes(items)

    async def _conclude(self, fetched: FetchResult, *, bulk: bool) -> Result:
        task = self.settings.task
        parts, served = fetched.by_question(task), {}
        try:
            await self.learn(parts)
            decisions = {n: decide(task.by_name[n], x, self.learners[n]) for n, x in parts.items()}
            served = {name: decision.label for name, decision in decisions.items()}
        finally:  # Answers that were paid for are recorded even if the caller has gone.
            ticket = self._record(fetched, served)
        if self.local is not None:
            await self.local.learn(fetched, decisions, bulk=bulk)
        results = {
            name: result_of(
                task.by_name[name], part, decisions[name], ticket, has_local=self.local is not None
            )
            for name, part in parts.items()
        }
        return overall_result(task, fetched, results)

    def _record(self, fetched: FetchResult, served: Mapping[str, str | None]) -> str | None:
        """Return the item's ticket, unless the budget left it with no call and no answer."""
        has_answer = bool(fetched.cached) or fetched.local is not None
        if fetched.is_over_budget and not fetched.calls and not has_answer:
            return None
        fingerprint = fetched.fingerprint
        # With hundreds of classes that may hold, listing only those that do keeps a ticket short.
        usual = NO if self.settings.task.is_multi_label else served.get(UNNAMED)
        ticket = new_ticket(fingerprint, usual, fetched.is_selective, time.time(), served)
        if self.store is not None:
            self.store.add_item(
                ticket,
                fetched.id,
                fingerprint,
                fetched.call_records,
                selective=fetched.is_selective,
                local=fetched.local,
            )
        return ticket

    async def learn(self, parts: Mapping[str, FetchResult]) -> None:
        """Take one item's answers, by question."""
        for name, fetched in parts.items():
            if fetched.is_selective:
                self.fetcher.planner.note_selective(name, fetched.vectors)
            elif fetched.fingerprint:
                self._learn_and_check(name, fetched.fingerprint, fetched)
        await self.refit_if_due()
        await self.fetcher.replan_if_due()

    def _learn_and_check(self, question: str, item: bytes, fetched: FetchResult) -> None:
        learner, vectors = self.learners[question], fetched.vectors
        n_learnt = learner.stream.n_learnt
        if learner.learn_once(item, vectors, fetched.cached):
            self._begin_anew("a provider has drifted")
        is_news = learner.stream.n_learnt > n_learnt  # An item that keeps coming is no shift.
        if is_news and self.fetcher.planner.check(question, vectors):
            _log.warning("For now, frugal mode asks everyone, since too many labels were changing")

    def _begin_anew(self, reason: str) -> None:
        """Ask everyone again, since the savings relied on the providers as they were."""
        self.fetcher.planner.warm_up()
        if self.local is not None:
            self.local.stream.step_back(reason)

    async def refit_if_due(self) -> None:
        for n, learner in enumerate(self.learners.values()):
            if n and learner.stream.is_due:  # Many small refits in a row would hold up the loop.
                await asyncio.sleep(0)
            await learner.refit_if_due()

    def teach(
        self,
        vectors: Mapping[str, Vectors],
        labels: Mapping[str, str],
        is_random: bool,
        ticket: str | None,
        served: Mapping[str, str | None],
        draw_weight: float | None = None,
    ) -> None:
        """The mappings are by question. A question that nobody answered has nothing to learn."""
        for name in [name for name in labels if vectors[name]] or labels:
            learner = self.learners[name]
            taught = learner.teach(
                vectors[name],
                labels[name],
                is_random,
                ticket,
                served.get(name),
                draw_weight,
                self.learners,
            )
            skipped = learner.note_skips(taught.ticket)
            if self.store is not None and ticket is not None:
                self.store.add_label(taught, name)
                for each in skipped:
                    self.store.add_skip(each, name)
        if self.local is not None and ticket is not None:
            self.local.stream.note_label(ticket)

    def draw(self, items: Mapping[str, Mapping[str, Vectors]], count: int) -> list[str]:
        """Take answers by ticket and then by question. Return the tickets to label."""
        wanted, weights = draw_items(self.learners, items, count)
        for name, learner in self.learners.items():
            for label in learner.count_again(weights):
                if self.store is not None:
                    self.store.add_label(label, name)
        return wanted

    async def pull_labels(self) -> None:
        """Follow what others, such as `aggregator review`, have done to the recording's labels."""
        if self.recorded_labels is None:
            return
        for ticket in await self.recorded_labels.pull():
            if self.local is not None:
                self.local.stream.note_label(ticket)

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

    def auditor(self, level: float, *, as_served: bool) -> Callable[[Learner], Measurement]:
        """Return what audits one question's learner, or a copy of it on another thread."""
        prices, latest = self.prices, self.latest_answers()
        return lambda learner: learner.measure(
            level, prices, as_served=as_served, latest=latest[learner.question]
        )

    def latest_answers(self) -> dict[str, list[Vectors]]:
        """With a local model, return the answers of the latest items of every kind, by question."""
        return {name: self.local.latest(name) if self.local else [] for name in self.learners}

    def audit(self, measurements: dict[str, Measurement]) -> Audit:
        return overall_audit(self.settings.task, measurements)

    @property
    def prices(self) -> dict[str, float | None]:
        return {name: each.pricing.known for name, each in self.fetcher.registry.handles.items()}

    def _with_health(self, card: Scorecard) -> Scorecard:
        scores = dict(card.providers)
        for name in scores.keys() & (handles := self.fetcher.registry.handles):
            status = handles[name].health.status
            scores[name] = replace(
                scores[name],
                state=str(status.state),
                availability=status.availability,
                latency=status.latency(50),
                latency_p95=status.latency(95),
            )
        return replace(card, providers=scores)

    def add_provider(self, provider: Provider) -> None:
        self.fetcher.registry.add([provider])
        self.describe_providers()

    async def remove_provider(self, name: str) -> None:
        handles = self.fetcher.registry.handles
        if name not in handles:
            raise ConfigError(f"there is no provider {name!r}; {suggest(name, handles)}")
        await self._switch_to([each.provider for each in handles.values() if each.name != name])

    async def replace_providers(self, providers: Iterable[Provider]) -> None:
        listed = self.settings.changed(providers=providers).providers
        for provider in listed:
            if provider.redact:
                await asyncio.to_thread(self.fetcher.privacy_filter.prepare_for, provider)
        await self._switch_to(listed)

    async def _switch_to(self, providers: Iterable[Provider]) -> None:
        session = self.session()
        leaving = self.fetcher.registry.replace(providers)
        self.describe_providers()
        await asyncio.shield(asyncio.gather(*(session.spawn(session.retire(p)) for p in leaving)))

    def reset_provider(self, name: str) -> None:
        for model in self.backend.models.values():
            if model.knows([name]):
                model.reset(name)
        self._begin_anew(f"{name!r} was reset")

    def describe_providers(self) -> None:
        if self.local is not None:
            self.local.stream.set_providers(self.fetcher.registry.handles)
        if self.store is None:
            return
        for name, handle in self.fetcher.registry.handles.items():
            provider = handle.provider
            self.store.describe(name, handle.aligner.covers, provider.family, flat_price(provider))
        self.store.set_configured(self.fetcher.registry.handles)

    def close_files(self) -> None:
        if self.local is not None:
            self.local.stream.close()
        self.fetcher.close_files()
        if self.store is not None:
            self.store.close()
