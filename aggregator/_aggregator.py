"""Gather answers, learn from them, decide: the three steps, tied together."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import httpx

from aggregator._blocking import BlockingAggregator
from aggregator._config import Settings, check_setting_names, read_config
from aggregator._errors import AggregatorError, ConfigError, InputError, StateError
from aggregator._items import Item, snapshot
from aggregator._learner import Learner, OnDrift
from aggregator._pipeline import check_iterable, in_order
from aggregator._provider import Provider
from aggregator._results import Decision, Result, TooFewAnswersError
from aggregator._scorecard import Scorecard
from aggregator._session import Session
from aggregator._validation import suggest
from aggregator.client.calls import Call
from aggregator.client.fanout import Fanout
from aggregator.client.peer import Peer
from aggregator.ensemble.answers import Floats
from aggregator.ensemble.by_name import read_answers
from aggregator.ensemble.memory import Learning, Memory, Refresh
from aggregator.ensemble.stream import Stream
from aggregator.storage.recorder import Outcome, Recorder
from aggregator.storage.state import load_memory, save_memory

_MIN_WINDOW, _MAX_WINDOW = 32, 4096


@dataclass
class _Gathered:
    id: str | int | None
    peers: Mapping[str, Peer] = field(default_factory=dict)
    calls: Mapping[str, Call] = field(default_factory=dict)
    refusal: str | None = None


class Aggregator:
    """Asks every provider about an item at once, and learns from their agreement whom to trust.

    Every setting is described in docs/reference.md. A `transport` of your own carries all HTTP
    requests, and is left open.
    """

    def __init__(
        self,
        classes: Iterable[str],
        providers: Iterable[Provider | Mapping[str, Any]] = (),
        *,
        method: str = "sml",
        refresh: Refresh = "growing",
        half_life: float | None = None,
        review_below: float | None = None,
        deadline: float = 10.0,
        min_answers: int = 1,
        enough_answers: int | None = None,
        state: str | PathLike[str] | None = None,
        save_interval: float = 60.0,
        record: str | PathLike[str] | None = None,
        on_drift: OnDrift | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._settings = settings = Settings(
            classes=classes,
            providers=providers,
            method=method,
            refresh=refresh,
            half_life=half_life,
            review_below=review_below,
            deadline=deadline,
            min_answers=min_answers,
            enough_answers=enough_answers,
            state=state,
            save_interval=save_interval,
            record=record,
        )
        if not isinstance(transport, httpx.AsyncBaseTransport | None):
            raise ConfigError(
                f"transport must be an httpx.AsyncBaseTransport, not a {type(transport).__name__}"
            )
        self._transport = transport
        self._state = settings.state.expanduser().absolute() if settings.state else None
        self._session: Session | None = None
        self._stream = self._open_stream()
        self._learner = Learner(self._stream, on_drift)
        self._recorder: Recorder | None = None
        # Replaced, never changed, so an item in flight keeps the providers that it began with.
        self._peers: Mapping[str, Peer] = {}
        self._admit(settings.providers)
        if settings.record is not None:  # Last, so that a wrong setting leaves no file behind.
            self._recorder = Recorder(settings.record.expanduser(), self.classes)
            self._describe(self._peers.values())

    @classmethod
    def from_config(cls, path: str | PathLike[str], **overrides: Any) -> Self:
        """Read a TOML file. Keyword arguments take the place of its settings."""
        try:
            objects = {name: overrides.pop(name, None) for name in ("on_drift", "transport")}
            settings = read_config(Path(path)) | overrides
            check_setting_names(settings)
            return cls(**settings, **objects)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None

    @property
    def classes(self) -> tuple[str, ...]:
        return self._settings.classes

    @property
    def providers(self) -> tuple[Provider, ...]:
        return tuple(peer.provider for peer in self._peers.values())

    @property
    def weights(self) -> dict[str, float]:
        """Each current provider's weight. Absolute values sum to 1."""
        return self._learner.weights()

    async def classify(self, item: Any) -> Result:
        """Classify one item, or raise `TooFewAnswersError`. Concurrent calls share batches."""
        fanout = self._current_session().fanout
        result = await self._conclude(await self._gather(fanout, _checked(item), patient=False))
        if result.label is None:
            raise TooFewAnswersError(result)
        return result

    async def classify_many(
        self, items: Iterable[Any] | AsyncIterable[Any]
    ) -> AsyncGenerator[Result, None]:
        """Classify many items concurrently, in bounded memory, and yield results in input order.

        An item that can't be decided yields a result whose `label` is None.
        """
        check_iterable(items)
        fanout = self._current_session().fanout

        def start(item: Any) -> asyncio.Task[_Gathered]:
            return fanout.spawn(self._gather_in_bulk(fanout, _checked_or_refused(item)))

        async with aclosing(in_order(items, start, self._window, fanout.spawn)) as outcomes:
            async for gathered in outcomes:
                yield await self._conclude(gathered)

    def scorecard(self) -> Scorecard:
        """Rank the current providers, and say how far to believe it."""
        card = self._learner.scorecard()
        scores = {}
        for name, score in card.providers.items():
            health = self._peers[name].health
            scores[name] = replace(
                score,
                availability=health.availability,
                latency=health.latency(50),
                latency_p95=health.latency(95),
            )
        return replace(card, providers=scores)

    def teach(self, result: Result, label: str, *, chosen_at_random: bool = True) -> None:
        """Give a result's true label, whether or not the result was right.

        Say `chosen_at_random=False` if the item was suggested, or picked for being doubtful.
        """
        self._learner.teach(self._vectors_of(result), label, chosen_at_random)
        if self._recorder is not None and result._ticket is not None:
            self._recorder.set_truth(result._ticket, label, chosen_at_random=chosen_at_random)

    def suggest_labels(self, results: Iterable[Result], count: int = 20) -> list[Result]:
        """Return those of `results` that are most worth labelling, the most useful first."""
        listed = list(results)
        picks = self._learner.most_worth_labelling([*map(self._vectors_of, listed)], count)
        return [listed[pick] for pick in picks]

    def add_provider(self, provider: Provider) -> None:
        """Ask this provider too, from the next item on. A known name keeps its history."""
        if not isinstance(provider, Provider):
            raise ConfigError(f"add_provider takes a Provider, not a {type(provider).__name__}")
        self._admit([provider])

    async def remove_provider(self, name: str) -> None:
        """Stop asking a provider. Returns once the items already under way have its answer."""
        if name not in self._peers:
            raise ConfigError(f"there is no provider {name!r}; {suggest(name, self._peers)}")
        fanout, leaving = self._current_session().fanout, self._peers[name]
        self._peers = {key: peer for key, peer in self._peers.items() if peer is not leaving}
        self._stream.deactivate(name)
        await asyncio.shield(fanout.spawn(fanout.retire(leaving)))

    def reset_provider(self, name: str) -> None:
        """Forget what was learnt about one provider, for instance when its model has changed."""
        self._stream.reset(name)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the state now. The `state` setting does so periodically and on closing."""
        save_memory(self._stream.memory, Path(path))

    def blocking(self) -> BlockingAggregator:
        """For scripts and notebooks: `with agg.blocking() as sync: sync.classify(item)`."""
        return BlockingAggregator(self)

    async def aclose(self) -> None:
        """Close the connections and save the state. Using the aggregator again reopens it."""
        await self._current_session().aclose()

    async def __aenter__(self) -> Self:
        self._current_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Aggregator(classes={list(self.classes)}, providers={list(self._peers)})"

    async def _gather(self, fanout: Fanout, item: Item, *, patient: bool) -> _Gathered:
        peers, settings = self._peers, self._settings
        calls = await fanout.ask(
            peers.values(),
            item.data,
            settings.deadline,
            patient=patient,
            enough=settings.enough_answers,
        )
        return _Gathered(item.id, peers, calls)

    async def _gather_in_bulk(self, fanout: Fanout, item: Item | _Gathered) -> _Gathered:
        if isinstance(item, _Gathered):
            return item
        return await self._gather(fanout, item, patient=True)

    async def _conclude(self, gathered: _Gathered) -> Result:
        calls = gathered.calls
        vectors = {name: call.vector for name, call in calls.items() if call.vector is not None}
        if vectors:
            self._learner.learn(vectors)
        ticket = self._record(gathered)
        await self._learner.refit_if_due()
        error = gathered.refusal or self._shortfall(gathered, len(vectors))
        decision = self._no_decision() if error else self._stream.decide(vectors)
        return Result(
            **vars(decision),
            id=gathered.id,
            answers={
                name: gathered.peers[name].aligner.by_class(vector)
                for name, vector in vectors.items()
            },
            failures={name: call.failure for name, call in calls.items() if call.failure},
            skipped={
                name: "enough others had answered"
                for name, call in calls.items()
                if call.vector is None and call.failure is None
            },
            error=error,
            _ticket=ticket,
        )

    def _record(self, gathered: _Gathered) -> str | None:
        if self._recorder is None:
            return None
        outcomes = {
            name: Outcome(call.vector, call.failure, call.seconds)
            for name, call in gathered.calls.items()
        }
        return self._recorder.append(gathered.id, outcomes)

    def _vectors_of(self, result: Result) -> dict[str, Floats]:
        if not isinstance(result, Result):
            raise InputError(f"expected a Result from classify, not a {type(result).__name__}")
        return read_answers(result.answers, self.classes)

    def _shortfall(self, gathered: _Gathered, n_answers: int) -> str | None:
        if not gathered.peers:
            return "there are no providers; add one"
        for name, peer in gathered.peers.items():
            if peer.provider.required and gathered.calls[name].vector is None:
                return f"the required provider {name!r} did not answer"
        if n_answers < (needed := self._settings.min_answers):
            return (
                f"{n_answers} of {len(gathered.peers)} providers answered; min_answers is {needed}"
            )
        return None

    def _no_decision(self) -> Decision:
        return Decision(
            label=None,
            probabilities={},
            confidence=0.0,
            needs_review=True,
            weights=self._stream.weights(),
            fallback=None,
        )

    def _admit(self, providers: Iterable[Provider]) -> None:
        peers = dict(self._peers)
        for provider in providers:
            if provider.name in peers:
                raise ConfigError(
                    f"there is already a provider {provider.name!r}; remove it first, "
                    "or choose another name"
                )
            _check_account(provider, peers.values())
            peers[provider.name] = Peer(provider, self.classes)
        self._peers = peers
        self._stream.activate(peers, exclusively=True)
        self._describe(peers.values())
        if not any(self._stream.weights().values()):  # Nothing to decide with meanwhile.
            self._stream.refit_if_due()

    def _describe(self, peers: Iterable[Peer]) -> None:
        for peer in peers:
            facts = peer.provider.name, peer.aligner.covers, peer.provider.family
            self._stream.describe(*facts)
            if self._recorder is not None:
                self._recorder.describe(*facts)

    def _open_stream(self) -> Stream:
        settings, path = self._settings, self._state
        learning = Learning(**{name: getattr(settings, name) for name in Learning.model_fields})
        if path is not None and path.exists():
            stream = Stream(load_memory(path, settings.classes))
            stream.configure(learning)
            return stream
        if path is not None and not path.parent.is_dir():
            raise StateError(f"the folder for the state file {path} doesn't exist; create it")
        return Stream(Memory.empty(settings.classes, learning))

    def _current_session(self) -> Session:
        session = self._session
        if session is not None and session.is_open:
            if session.loop is asyncio.get_running_loop():
                return session
            if session.loop.is_running():
                raise AggregatorError(
                    "this aggregator is in use on another event loop; close it there first, or "
                    "call blocking() once and share what it returns between threads"
                )
        interval = self._settings.save_interval
        self._session = Session(
            self._stream, self._state, interval, self._recorder, self._transport
        )
        return self._session

    def _window(self) -> int:
        """Enough items under way to fill every lane, and to have the next batches ready."""
        fullest = max(
            (p.concurrency * p.provider.batch_size for p in self._peers.values()), default=0
        )
        return min(max(2 * fullest, _MIN_WINDOW), _MAX_WINDOW)


def _checked(item: Any) -> Item:
    if isinstance(item, Item):
        return Item(snapshot(item.data), id=item.id)
    return Item(snapshot(item))


def _checked_or_refused(item: Any) -> Item | _Gathered:
    try:
        return _checked(item)
    except InputError as error:
        return _Gathered(item.id if isinstance(item, Item) else None, refusal=str(error))


def _check_account(provider: Provider, others: Iterable[Peer]) -> None:
    for other in (peer.provider for peer in others):
        is_shared = provider.account and provider.account == other.account
        if is_shared and provider.rate_limit != other.rate_limit:
            raise ConfigError(
                f"providers {other.name!r} and {provider.name!r} share the account "
                f"{provider.account!r}; give them the same rate_limit"
            )
