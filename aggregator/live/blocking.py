"""The aggregator without `await`."""

from collections.abc import Awaitable, Callable, Generator, Iterable
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

from aggregator._errors import AggregatorError, InputError
from aggregator._results import Result
from aggregator.live.aggregator import Aggregator
from aggregator.live.concurrency import check_iterable
from aggregator.live.loop_thread import LoopThread

Owner = TypeVar("Owner")
P = ParamSpec("P")
T = TypeVar("T")
_Method = Callable[Concatenate[Owner, P], T]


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
    classify_table = _blocking(Aggregator.classify_table)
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

    def draw(self, results: Iterable[Result], count: int = 100) -> list[Result]:
        return _blocking(Aggregator.draw)(self, list(results), count)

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
