"""Which providers to ask about one item, round by round."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress

from aggregator.config.task import UNNAMED
from aggregator.ensemble.answers import Floats
from aggregator.routing.stopping import Stop
from aggregator.stream.dataset import Vectors


@dataclass(frozen=True)
class Candidate:
    name: str
    is_self_hosted: bool = False
    required: bool = False
    questions: Collection[str] = (UNNAMED,)
    """The questions that this provider answers."""


@dataclass
class OpenQuestion:
    """A question that may still need answers. Without stops, it needs all of them."""

    providers: Collection[str]
    stops: Sequence[Stop]
    decide: Callable[[Vectors], Floats]
    span: slice
    """This question's part of a provider's vector."""
    n_failed: int = 0

    def wanted(self, asked: list[str], vectors: Vectors, waiting: list[str]) -> list[str]:
        """Return whom to ask next: nobody, once its label is safe."""
        asked, waiting = ([n for n in names if n in self.providers] for names in (asked, waiting))
        parts = {name: vectors[name][self.span] for name in asked if name in vectors}
        parts = {name: part for name, part in parts.items() if part.any()}
        # After a failure two more providers are asked, since each is weaker than the failed one.
        progress = 2 * len(parts) - len(asked) - self.n_failed
        while self.stops and waiting and progress >= self.stops[0].n_answers:
            stop, *self.stops = self.stops
            if stop.is_safe(self.decide(parts)):
                return []
        return waiting[: self.stops[0].n_answers - progress] if self.stops else waiting


@dataclass
class Route:
    """Without `questions`, everyone is asked in the first round."""

    waiting: list[str]
    """Those not yet asked, in order."""
    questions: list[OpenQuestion] | None = None
    is_selective: bool = False
    """These providers were not picked at random, so their answers would bias the weights."""
    skipped: dict[str, str] = field(default_factory=dict)
    spare: list[str] = field(default_factory=list)
    """Those that `max_providers` left out, best first."""
    replaced: dict[str, str] = field(default_factory=dict)
    """Those that never got the item, each with its stand-in."""
    _asked: list[str] = field(default_factory=list)

    def next_round(self, vectors: Vectors) -> list[str]:
        """Take the answers so far, and return whom to ask now: nobody, once the labels are safe."""
        if self.questions is None:
            return self.everyone_left()
        wanted = [each.wanted(self._asked, vectors, self.waiting) for each in self.questions]
        self.questions = list(compress(self.questions, wanted))
        if not (chosen := set().union(*wanted)):
            self.skip(self.waiting, "unlikely to change the label")
        asked = [name for name in self.waiting if name in chosen]
        self.waiting = [name for name in self.waiting if name not in chosen]
        self._asked += asked
        return asked

    def everyone_left(self) -> list[str]:
        left, self.waiting = self.waiting, []
        self._asked += left
        return left

    @property
    def chosen(self) -> list[str]:
        """Those that may get the item."""
        return [name for name in (*self._asked, *self.waiting) if name not in self.replaced]

    def replace(self, unreached: Sequence[str]) -> None:
        """These providers never got the item, so as many spare ones may have it."""
        for name in unreached:
            if self.spare and name not in self.replaced:
                self.replaced[name] = stand_in = self.spare.pop(0)
                self.waiting.append(stand_in)
                del self.skipped[stand_in]

    def stood_in_for(self, answered: Collection[str]) -> list[str]:
        """Return those for which a stand-in answered, or that stand-in's own stand-in."""
        names: list[str] = []
        for name, stand_in in reversed(self.replaced.items()):
            if stand_in in answered or stand_in in names:
                names.append(name)
        return names

    def skip(self, names: Sequence[str], reason: str) -> None:
        if names:
            self.skipped.update(dict.fromkeys(names, reason))
            self.waiting = [name for name in self.waiting if name not in self.skipped]
