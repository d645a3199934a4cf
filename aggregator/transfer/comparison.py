"""Rank by exact TETOT: sample the domains, encode each once, and score every candidate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import Field

from aggregator._errors import InputError
from aggregator._validation import Validated, suggest
from aggregator.encoders import EncoderSpec, make_encoder
from aggregator.ensemble.answers import Bools, Floats
from aggregator.transfer.distances import inverse_square_shares
from aggregator.transfer.encoding import check_encoders, check_widths, encode_in_batches, name_of
from aggregator.transfer.sampling import Seed, draw, draw_labelled
from aggregator.transfer.transport import feature_costs, mean_entropy, transport_cost

T = TypeVar("T")
Scaling = Literal["standard", "unit", "none"]

SAMPLE_SIZE = 300
# Solving takes cubic time, which here is about a second for each candidate.
MOST_SAMPLED = 2000


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """Candidates by how well they should transfer, best first."""

    scores: dict[str, float]
    """Each candidate's score. Lower is better, and only the scores of one ranking can be compared.
    """
    entropies: dict[str, float] = field(default_factory=dict)
    """The mean entropy of the answers that were scored, in nats."""
    sample_size: int | None = None
    """The items taken from each domain; None for a ranking from statistics."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """A candidate's failures and unknown classes, and why it has no score, if it has none."""

    @property
    def weights(self) -> dict[str, float]:
        """Weights for `seed_weights`, in proportion to the inverse square of the scores."""
        if not self.scores:
            return {}
        shares = inverse_square_shares(np.array(list(self.scores.values())))
        return dict(zip(self.scores, shares.tolist(), strict=True))


def best_first(scores: Mapping[str, float]) -> dict[str, float]:
    return dict(sorted(scores.items(), key=lambda pair: (pair[1], pair[0])))


class TransportSettings(Validated):
    label_weight: Annotated[float, Field(ge=0, le=1e12, strict=True)]
    scaling: Scaling
    sample_size: Annotated[int, Field(ge=1, le=MOST_SAMPLED, strict=True)]
    seed: Seed


class Comparison:
    """The named candidates' sources and targets, sampled.

    A transport cost falls as the samples grow, so every domain is cut to the smallest one's size.
    """

    def __init__(
        self,
        names: Sequence[str],
        source: Any,
        target: Any,
        classes: Sequence[str],
        settings: TransportSettings,
    ) -> None:
        self._classes, self._settings = classes, settings
        size, seed = settings.sample_size, settings.seed
        self._source_of, self._sources = _each_once(
            names, source, "source", lambda it, place: draw_labelled(it, classes, size, seed, place)
        )
        self.target_of, self.targets = _each_once(
            names, target, "target", lambda it, place: draw(it, size, seed, place)
        )
        self._items = {place: sample.items for place, sample in self._sources.items()}
        self._items |= {place: sample.items for place, sample in self.targets.items()}
        self.size = min(map(len, self._items.values()))
        self._distances: dict[tuple[str, str], Floats] = {}
        self._notes: dict[str, list[str]] = {name: [] for name in names}

    def check_classes(self, name: str, knows: Bools) -> None:
        """`knows` marks the classes that a candidate can answer with."""
        place = self._source_of[name]
        has_class = self._sources[place].has_class
        if missing := self._listed(knows & ~has_class):
            raise InputError(
                f"{place} has no item labelled {missing}, which {name!r} can answer; "
                "add some, or leave the class out"
            )
        if unknown := self._listed(has_class & ~knows):
            self.note(name, f"it never answers {unknown}, which counts against it")

    def measure(self, spec: EncoderSpec) -> None:
        encoder = make_encoder(spec)
        names = {place: name_of(encoder, items[0]) for place, items in self._items.items()}
        features = {
            place: np.concatenate(list(encode_in_batches(items[: self.size], encoder, place)))
            for place, items in self._items.items()
        }
        for name, source in self._source_of.items():
            if (source, target := self.target_of[name]) not in self._distances:
                first, second = features[source], features[target]
                check_encoders(source, names[source], target, names[target])
                check_widths(source, first.shape[1], target, second.shape[1])
                self._distances[source, target] = feature_costs(
                    first, second, self._settings.scaling
                )

    def note(self, name: str, text: str) -> None:
        self._notes[name].append(text)

    def rank(self, answers: Mapping[str, Floats]) -> Ranking:
        """`answers` are (items, K), in the order of the target's sample, with zeros in a gap."""
        scores, entropies = {}, {}
        for name, rows in answers.items():
            answered = np.flatnonzero(rows.any(axis=1))
            count = len(answered)
            if 2 * count < self.size:
                self.note(name, f"no score: it answered only {count} of {self.size} items")
                continue
            if count < self.size:
                self.note(name, f"scored on the {count} of {self.size} items that it answered")
            source = self._source_of[name]
            scores[name] = transport_cost(
                self._distances[source, self.target_of[name]][:count, answered],
                self._sources[source].labels[:count],
                rows[answered],
                self._settings.label_weight,
            )
            entropies[name] = mean_entropy(rows[answered])
        scores = best_first(scores)
        return Ranking(
            scores=scores,
            entropies={name: entropies[name] for name in scores},
            sample_size=self.size,
            notes={name: notes for name, notes in self._notes.items() if notes},
        )

    def _listed(self, is_marked: Bools) -> str:
        names = [repr(self._classes[k]) for k in np.flatnonzero(is_marked).tolist()]
        return ", ".join(names[:10]) + (f" or {len(names) - 10} more" if names[10:] else "")


def _each_once(
    names: Sequence[str], given: Any, what: str, sample: Callable[[Any, str], T]
) -> tuple[dict[str, str], dict[str, T]]:
    """Return each name's place, and each place's sample. Names that share data share a place."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, f"the {what}"), {f"the {what}": sample(given, f"the {what}")}
    place_of, samples = {}, {}
    seen: dict[tuple[int, ...], str] = {}
    for name in names:
        if name not in given:
            raise InputError(
                f"{what} has no entry for {name!r}; add one ({suggest(name, map(str, given))})"
            )
    domains = {name: given[name] for name in names}  # Kept alive, so that no id is used twice.
    for name, domain in domains.items():
        parts = domain if isinstance(domain, tuple) and len(domain) == 2 else [domain]
        place = place_of[name] = seen.setdefault(tuple(map(id, parts)), f"{what}[{name!r}]")
        if place not in samples:
            samples[place] = sample(domain, place)
    return place_of, samples
