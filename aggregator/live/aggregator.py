"""Fetch answers, learn from them, decide: the three steps, tied together."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Collection,
    Generator,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import aclosing, suppress
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

import httpx

from aggregator._audit import Audit
from aggregator._errors import AggregatorError, ConfigError, InputError, StateError
from aggregator._items import Item, checked
from aggregator._results import (
    BudgetError,
    Result,
    Scorecard,
    Spending,
    TooFewAnswersError,
    is_decided,
)
from aggregator._tickets import new_ticket
from aggregator._validation import suggest
from aggregator.config.learning import Refresh
from aggregator.config.provider import Provider
from aggregator.config.settings import SETTING_NAMES, Settings, blaming, load_settings
from aggregator.config.task import UNNAMED
from aggregator.encoders import EncoderSpec
from aggregator.ensemble.answers import Floats
from aggregator.ensemble.supervised.suggestions import in_turns
from aggregator.live.assembly import Core, build_core
from aggregator.live.concurrency import InOrder, check_iterable
from aggregator.live.fetch_result import FetchResult
from aggregator.live.learner import OnDrift
from aggregator.live.loop_thread import LoopThread
from aggregator.live.overview import overall_weights
from aggregator.live.results import decide, overall_result, result_of
from aggregator.privacy.redaction import Redactor
from aggregator.stream.by_name import read_answers

Owner = TypeVar("Owner")
P = ParamSpec("P")
T = TypeVar("T")
_Method = Callable[Concatenate[Owner, P], T]
_DEFAULTS = Settings.model_construct()
_PYTHON_ONLY = ("redactor", "on_drift", "transport")


class Aggregator:
    """Asks every provider about an item at once, and learns from their agreement whom to trust.

    >>> providers = [Provider(name=name, function=lambda text: [0.2, 0.8]) for name in "abc"]
    >>> with Aggregator(["ham", "spam"], providers).blocking() as agg:
    ...     agg.classify("Win a prize").label
    'spam'

    Use it in an `async with` block, or call `blocking`. It takes every setting of a configuration
    file as a keyword argument, and three more.

    Args:
        redactor: Your own `Redactor`, in place of Presidio.
        on_drift: A plain function that is called with each `DriftAlert`.
        transport: An httpx transport that carries all requests. It is left open.
    """

    def __init__(
        self,
        classes: Iterable[str] = (),
        providers: Iterable[Provider | Mapping[str, Any]] = (),
        *,
        questions: Iterable[Mapping[str, Any]] = (),
        multi_label: bool = False,
        ordinal: bool = False,
        method: str = _DEFAULTS.learning.method,
        refresh: Refresh = _DEFAULTS.learning.refresh,
        half_life: float | None = None,
        review_below: float | None = None,
        class_shares: Mapping[str, float] | Sequence[float] | None = None,
        max_error: float | None = None,
        renamed_classes: Mapping[str, str] | None = None,
        deadline: float = _DEFAULTS.deadline,
        min_answers: int = _DEFAULTS.min_answers,
        enough_answers: int | None = None,
        frugal: bool | float | None = None,
        local_model: bool | float | Mapping[str, Any] | None = None,
        encoder: EncoderSpec = None,
        max_calls: int | None = None,
        max_cost: float | None = None,
        state: str | PathLike[str] | None = None,
        state_password_env: str | None = None,
        save_interval: float | None = None,
        record: str | PathLike[str] | None = None,
        max_providers: int | None = None,
        redaction: Mapping[str, Any] | None = None,
        ledger: str | PathLike[str] | None = None,
        cache: str | PathLike[str] | None = None,
        cache_size: int = _DEFAULTS.cache_size,
        cache_max_age: float = _DEFAULTS.cache_max_age,
        key_file: str | PathLike[str] | None = None,
        redactor: Redactor | None = None,
        on_drift: OnDrift | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in SETTING_NAMES}
        self._settings = Settings(**given)
        self._core = core = build_core(
            self._settings, redactor=redactor, on_drift=on_drift, transport=transport
        )
        self._task, self._fetcher = self._settings.task, core.fetcher
        self._registry, self._fetch = core.fetcher.registry, (core.local or core.fetcher).fetch

    @classmethod
    def from_config(cls, path: str | PathLike[str], **overrides: Any) -> Self:
        """Read a TOML file. Keyword arguments take the place of its settings."""
        objects = {name: overrides.pop(name, None) for name in _PYTHON_ONLY}
        settings = load_settings(Path(path), **overrides)
        with blaming(Path(path)):
            return cls(**settings.by_name(), **objects)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes."""
        return self._settings.classes

    @property
    def providers(self) -> tuple[Provider, ...]:
        """The current providers."""
        return tuple(handle.provider for handle in self._registry.handles.values())

    @property
    def weights(self) -> dict[str, float]:
        """Each current provider's weight. Absolute values sum to 1."""
        return overall_weights(learner.weights() for learner in self._core.learners.values())

    @property
    def spent(self) -> Spending:
        """All that this object has spent, including the calls that are about to leave."""
        return self._core.backend.budget.spent

    async def classify(self, item: Any) -> Result:
        """Classify one item, or raise `TooFewAnswersError`. Concurrent calls share batches."""
        return await self._classify(item, bulk=False)

    async def classify_many(
        self, items: Iterable[Any] | AsyncIterable[Any]
    ) -> AsyncGenerator[Result, None]:
        """Classify many items concurrently, in bounded memory, and yield results in input order.

        An item that can't be decided yields a result whose `label` is None. A spent budget raises
        `BudgetError`, after the last result that anything was spent on.
        """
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

    def scorecard(self) -> Scorecard:
        """Rank the current providers, and say how far to believe it."""
        learners = self._core.learners
        return self._core.scorecard({name: each.scorecard() for name, each in learners.items()})

    def audit(self, *, level: float = 0.9) -> Audit:
        """Estimate how right the labels are, with intervals that hold `level` of the time."""
        audit, learners = self._core.auditor(level, as_served=False), self._core.learners
        return self._core.audit({name: audit(each) for name, each in learners.items()})

    def teach(
        self,
        result: Result,
        label: str | Collection[str] | Mapping[str, str | bool],
        *,
        chosen_at_random: bool = True,
    ) -> None:
        """Give a result's true label, whether or not the result was right.

        A later label for the same item replaces an earlier one.

        Args:
            label: The true class. With several questions, give `{question: class}` for any of them.
                With `multi_label`, list the classes that hold.
            chosen_at_random: Give False if the item was suggested, or was picked for being doubtful
                or wrong.
        """
        parts = self._parts_of(result)
        is_one_of_several = not (result.questions or self._task.is_single)
        labels = self._task.read_label(dict.fromkeys(parts, label) if is_one_of_several else label)
        if result.ticket is None:  # As in one that release 0.1.0 pickled.
            vars(result)["_ticket"] = f"unrecorded:{new_ticket()}"
        vectors = {name: self._vectors_of(parts, name) for name in labels}
        served = {name: part.label for name, part in parts.items()}
        self._core.teach(vectors, labels, chosen_at_random, result.ticket, served)

    def suggest_labels(self, results: Iterable[Result], count: int = 20) -> list[Result]:
        """Return those of `results` that are most worth labelling, the most useful first."""
        parts = list(map(self._parts_of, listed := list(results)))
        picks = [
            learner.suggest_labels([self._vectors_of(each, name) for each in parts], count)
            for name, learner in self._core.learners.items()
        ]
        return [listed[pick] for pick in in_turns(picks)[:count]]

    def seed_weights(self, weights: Mapping[str, float]) -> None:
        """Give starting weights, as `{provider: weight}`. They fade as agreement is learnt."""
        for name in weights if isinstance(weights, Mapping) else ():
            self._check_known(name)
        for learner in self._core.learners.values():
            learner.seed_weights(weights, known_only=True)

    def add_provider(self, provider: Provider) -> None:
        """Ask this provider too, from the next item on. A known name keeps its history."""
        if not isinstance(provider, Provider):
            raise ConfigError(f"add_provider takes a Provider, not a {type(provider).__name__}")
        self._registry.add([provider])
        self._core.describe_providers()

    async def remove_provider(self, name: str) -> None:
        """Stop asking a provider. Returns once the items already under way have its answer."""
        client = self._core.session().client
        leaving = self._registry.remove(name)
        self._core.describe_providers()
        await asyncio.shield(client.spawn(client.retire(leaving)))

    async def replace_providers(self, providers: Iterable[Provider]) -> None:
        """Switch to these providers in one step, or if any is wrong, change nothing.

        Returns once the items under way have the answers of those that left.
        """
        listed = self._settings.changed(providers=providers).providers
        for provider in filter(lambda provider: provider.redact, listed):
            await asyncio.to_thread(self._fetcher.privacy_filter.prepare_for, provider)
        client, leaving = self._core.session().client, self._registry.replace(listed)
        self._core.describe_providers()
        await asyncio.shield(asyncio.gather(*(client.spawn(client.retire(p)) for p in leaving)))

    def reset_provider(self, name: str) -> None:
        """Forget what was learnt about one provider, for instance when its model has changed."""
        self._check_known(name)
        for model in self._core.backend.models.values():
            if model.knows([name]):
                model.reset(name)
        self._core.begin_anew(f"{name!r} was reset")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the state now. The `state` setting does so periodically and on closing."""
        self._core.backend.save_to(Path(path))

    def blocking(self) -> "BlockingAggregator":
        """Return the same aggregator without `await`, for scripts, notebooks and threads."""
        return BlockingAggregator(self)

    async def aclose(self) -> None:
        """Close the connections and save the state. Using the aggregator again reopens it."""
        await self._core.session().aclose()

    async def __aenter__(self) -> Self:
        self._core.session()
        try:
            await self._core.backend.open()
        except BaseException:
            with suppress(StateError):
                await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        asked = f"classes={list(self.classes)}"
        asked = asked if self.classes else f"questions={list(self._task.by_name)}"
        return f"Aggregator({asked}, providers={list(self._registry.handles)})"

    async def _classify(self, item: Any, *, bulk: bool) -> Result:
        client = self._core.session().client
        with client.track_task():
            fetched = await self._fetch(client, checked(item), bulk=bulk)
            result = await self._conclude(fetched, bulk=bulk)
        if not is_decided(result):
            raise (BudgetError if fetched.is_over_budget else TooFewAnswersError)(result)
        return result

    def _fetch_many(
        self, items: Iterable[Any] | AsyncIterable[Any]
    ) -> AsyncGenerator[FetchResult, None]:
        check_iterable(items)
        client = self._core.session().client

        async def refused(id_: str | int | None, reason: str) -> FetchResult:
            return FetchResult(id_, refusal=reason)

        def start(item: Any) -> asyncio.Task[FetchResult]:
            try:
                work = self._fetch(client, checked(item), bulk=True)
            except InputError as error:
                work = refused(item.id if isinstance(item, Item) else None, str(error))
            return client.spawn(work)

        def ends_reading(fetched: FetchResult) -> bool:
            return fetched.is_over_budget and all(
                part.shortfall(self._task.by_name[name])
                for name, part in fetched.by_question(self._task).items()
            )

        window, most_held = self._fetcher.window, self._fetcher.most_held
        return InOrder(start, window, most_held, client.spawn, ends_reading).outcomes(items)

    async def _conclude(self, fetched: FetchResult, *, bulk: bool) -> Result:
        task, core = self._task, self._core
        parts, served = fetched.by_question(task), None
        try:
            await core.learn(parts)
            verdicts = {n: decide(task.by_name[n], x, core.learners[n]) for n, x in parts.items()}
            served = verdicts[UNNAMED][0].label if task.is_single else None
        finally:  # Answers that were paid for are recorded even if the caller has gone.
            ticket = core.record(fetched, served)
        if core.local is not None:
            await core.local.learn(fetched, {n: each[0] for n, each in verdicts.items()}, bulk=bulk)
        results = {
            name: result_of(name, part, verdicts[name], ticket, has_local=core.local is not None)
            for name, part in parts.items()
        }
        return overall_result(task, fetched, results)

    def _parts_of(self, result: Result) -> Mapping[str, Result]:
        if not isinstance(result, Result):
            raise InputError(f"expected a Result from classify, not a {type(result).__name__}")
        parts = result.questions or {vars(result).get("_question", UNNAMED): result}
        if parts.keys().isdisjoint(self._task.by_name):
            raise InputError("this result comes from an aggregator that asks other questions")
        return parts

    def _vectors_of(self, parts: Mapping[str, Result], question: str) -> dict[str, Floats]:
        answers = parts[question].answers if question in parts else {}
        return read_answers(answers, self._task.by_name[question].classes)

    def _check_known(self, name: str) -> None:
        models = self._core.backend.models.values()
        known = dict.fromkeys(each for model in models for each in model.state.providers)
        if name not in known:
            raise ConfigError(f"there is no provider {name!r}; {suggest(name, known)}")


@overload
def _blocking(method: "_Method[Aggregator, P, Awaitable[T]]") -> "_Method[Any, P, T]": ...
@overload
def _blocking(method: "_Method[Aggregator, P, T]") -> "_Method[Any, P, T]": ...
def _blocking(method: Any) -> Any:
    @wraps(method)
    def wait(self: "BlockingAggregator", /, *given: Any, **named: Any) -> Any:
        return self._thread.run(lambda: method(self._aggregator, *given, **named))

    return wait


class BlockingAggregator:
    """It has the members of `Aggregator`, without `await`. `Aggregator.blocking` makes one.

    Use it in a `with` block, or call `close`. It runs on a thread of its own, so it also works in a
    notebook. Several threads may call it at once, and they then share batches. It can't be used in
    a forked process, so make a new one there.
    """

    def __init__(self, aggregator: Aggregator) -> None:
        self._aggregator, self._thread = aggregator, LoopThread()

    classes = property(lambda self: self._aggregator.classes)
    providers = property(lambda self: self._aggregator.providers)
    weights = property(_blocking(lambda aggregator: aggregator.weights))
    spent = property(_blocking(lambda aggregator: aggregator.spent))
    classify = _blocking(Aggregator.classify)
    scorecard = _blocking(Aggregator.scorecard)
    audit = _blocking(Aggregator.audit)
    teach = _blocking(Aggregator.teach)
    seed_weights = _blocking(Aggregator.seed_weights)
    add_provider = _blocking(Aggregator.add_provider)
    remove_provider = _blocking(Aggregator.remove_provider)
    replace_providers = _blocking(Aggregator.replace_providers)
    reset_provider = _blocking(Aggregator.reset_provider)
    save = _blocking(Aggregator.save)

    def classify_many(self, items: Iterable[Any]) -> Generator[Result, None, None]:
        check_iterable(items)
        if not isinstance(items, Iterable):
            raise InputError("an async iterable needs the aggregator's own async classify_many")
        yield from self._thread.iterate(self._aggregator.classify_many, iter(items))

    def suggest_labels(self, results: Iterable[Result], count: int = 20) -> list[Result]:
        # A generator of our own results can't be read on our thread.
        return _blocking(Aggregator.suggest_labels)(self, list(results), count)

    def close(self) -> None:
        """Close the connections, save the state and end the thread."""
        self._thread.close(self._aggregator.aclose)

    def __enter__(self) -> Self:
        try:
            self._thread.run(self._aggregator.__aenter__)
        except BaseException:
            with suppress(AggregatorError):
                self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def core_of(aggregator: Aggregator) -> Core:
    """For our own front ends. An attribute would become part of the public interface."""
    return aggregator._core  # noqa: SLF001


def classifier_for(aggregator: Aggregator, n_items: int) -> Callable[[Any], Awaitable[Result]]:
    """For one request's items. If they must queue behind each other, they are bulk work."""
    fetcher = core_of(aggregator).fetcher
    if all(n_items <= handle.capacity for handle in fetcher.registry.handles.values()):
        return aggregator.classify
    places = asyncio.Semaphore(fetcher.window())  # Other requests must not wait for all of it.

    async def classify(item: Any) -> Result:
        async with places:
            return await aggregator._classify(item, bulk=True)  # noqa: SLF001

    return classify
