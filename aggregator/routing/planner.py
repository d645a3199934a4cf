"""Give each item its route. The live client and a replay both ask here."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from aggregator.config.task import Task
from aggregator.ensemble.answers import Answers, Floats, Ints
from aggregator.ensemble.counts import TRUSTED_OVERLAP
from aggregator.ensemble.window import as_answers
from aggregator.routing.routes import Candidate, OpenQuestion, Route
from aggregator.routing.stopping import Stop, learn_stops, order_of_asking
from aggregator.stream.stream import Stream

USUAL_CHANGE_RATE = 0.02
WARM_UP = 300
RANDOM_SHARE = 0.05
# Under a cap, this many items go to random providers at first, and after that a falling share.
_RANDOM_AT_FIRST, _RANDOM_SHARE_UNDER_A_CAP = 150, 0.15
_GROWTH, _MOST_ITEMS = 0.1, 2000
# Above zero, so that free providers are still ranked by their worth.
_LEAST_COST = 1e-3
PriceOf = Callable[[str], float | None]


@dataclass(frozen=True)
class FrugalPlan:
    version: int
    """A plan that was begun before the providers changed or drifted is out of date."""
    order: list[str]
    stops: dict[str, list[Stop]]
    """By question."""


class Planner:
    """`frugal` is the share of labels that may change, or None always to ask everyone.

    `cap` is the most providers that may see one item.
    """

    def __init__(
        self,
        task: Task,
        models: Mapping[str, Stream],
        frugal: bool | float | None,
        cap: int | None = None,
        seed: int = 0,
    ) -> None:
        self._task, self._models = task, models
        self._allowed = USUAL_CHANGE_RATE if frugal is True else float(frugal or 0)
        self._cap = cap
        # Only a fresh state uses the seed, or each short run would repeat the same draws.
        self._rng = np.random.default_rng(None if self._n_items else seed)
        self._candidates: tuple[Candidate, ...] = ()
        self._plan: FrugalPlan | None = None
        self._price_of: PriceOf = lambda _: None
        self._plan_at = self._version = 0

    @property
    def _n_items(self) -> int:
        return max(model.state.n_items for model in self._models.values())

    @property
    def _n_learnt(self) -> int:
        return max(model.n_learnt for model in self._models.values())

    @property
    def is_warming_up(self) -> bool:
        return self._allowed > 0 and self._plan is None

    def set_candidates(self, candidates: Sequence[Candidate], price_of: PriceOf) -> None:
        """Ask everyone until a plan has been made for these, and any newcomer has been measured.

        Prices by the token become known only in use, so each plan asks `price_of` for them.
        """
        self._price_of = price_of
        known = {candidate.name for candidate in self._candidates}
        self._candidates, self._plan = tuple(candidates), None
        self._version += 1
        self._plan_at = max(WARM_UP, min(self._plan_at, self._n_learnt))
        for candidate in candidates:
            models = (self._models[question] for question in candidate.questions)
            n_answers = min(m.state.counts.answers_given[m.slot_of(candidate.name)] for m in models)
            if candidate.name not in known and n_answers < TRUSTED_OVERLAP:
                self.warm_up()

    def warm_up(self) -> None:
        self._plan, self._version = None, self._version + 1
        self._plan_at = max(WARM_UP, self._n_learnt + TRUSTED_OVERLAP)

    def route(
        self, names: Sequence[str], seen: Collection[str] = (), is_random: bool | None = None
    ) -> Route:
        """Route an item among `names`. Whoever has `seen` it before counts against a cap.

        `is_random` is given where the local model has already drawn the items to learn from.
        """
        room = len(names) if self._cap is None else max(self._cap - len({*seen} - {*names}), 0)
        is_capped = room < len(names)
        plan = self._plan
        if not is_capped and (plan is None or not any(plan.stops.values())):
            return Route(list(names), is_selective=is_random is False)
        if is_random is None:
            share = self._random_share_under_a_cap() if is_capped else RANDOM_SHARE
            is_random = bool(self._rng.random() < share)
        if is_random:
            route = Route(self._shuffled(names) if is_capped else list(names))
        elif plan is None:
            weights = [model.weights() for model in self._models.values()]
            best_first = sorted(
                self._shuffled(names), key=lambda name: -sum(each.get(name, 0) for each in weights)
            )
            route = Route(best_first, is_selective=True)
        else:
            order = [name for name in plan.order if name in names]
            order += [name for name in names if name not in order]
            questions = [self._open(name, plan, order) for name in self._models]
            route = Route(order, questions, is_selective=True)
        if is_capped:
            required = {candidate.name for candidate in self._candidates if candidate.required}
            ranked = self._covering_first(route.waiting)
            ranked.sort(key=lambda name: (name not in seen, name not in required))
            route.spare = ranked[room:]
            route.skip(route.spare, f"max_providers is {self._cap}")
        return route

    def _open(self, question: str, plan: FrugalPlan, order: list[str]) -> OpenQuestion:
        model, stops = self._models[question], plan.stops.get(question, [])
        # A provider that has just left may still be on this item's route.
        others = {each.name for each in self._candidates if question not in each.questions}
        planned, actual = ([n for n in x if n not in others] for x in (plan.order, order))
        first = stops[0].n_answers if stops else 0
        return OpenQuestion(
            providers=set(actual),
            stops=stops,
            decide=lambda parts: model.method.with_label_on_top(
                model.rule.predict(model.as_answers([parts]))[0]
            ),
            span=self._task.spans[question],
            n_failed=0 if actual[:first] == planned[:first] else 1,
        )

    def _covering_first(self, names: Sequence[str]) -> list[str]:
        """Bring forward the first provider of each question, so that a cap leaves none unasked."""
        answered = {each.name: each.questions for each in self._candidates}
        firsts = {q: name for name in reversed(names) for q in answered.get(name, ())}
        return sorted(names, key=lambda name: name not in firsts.values())

    def _shuffled(self, names: Sequence[str]) -> list[str]:
        return [names[position] for position in self._rng.permutation(len(names)).tolist()]

    def _random_share_under_a_cap(self) -> float:
        early = (_RANDOM_AT_FIRST / max(self._n_items, 1)) ** 2
        return max(early, _RANDOM_SHARE_UNDER_A_CAP)

    def due_work(self) -> Callable[[], FrugalPlan] | None:
        """Return the making of a new plan, if one is due. It may run on another thread."""
        if not self._allowed:
            return None
        n_learnt, candidates = self._n_learnt, self._candidates
        if n_learnt < self._plan_at or len(candidates) < 2:
            return None
        self._plan_at = n_learnt + int(_GROWTH * min(n_learnt, _MOST_ITEMS))
        costs = _costs(candidates, [self._price_of(each.name) for each in candidates])
        recent = {
            question: _Recent(model, candidates, columns)
            for question, model in self._models.items()
            if len(columns := np.flatnonzero([question in each.questions for each in candidates]))
        }
        return partial(self._make_plan, self._version, candidates, costs, recent)

    def plan_if_due(self) -> None:
        if work := self.due_work():
            self.adopt(work())

    def adopt(self, plan: FrugalPlan) -> None:
        if plan.version == self._version:
            self._plan = plan

    def _make_plan(
        self,
        version: int,
        candidates: tuple[Candidate, ...],
        costs: Floats,
        recent: dict[str, "_Recent"],
    ) -> FrugalPlan:
        """One call answers all of a provider's questions, so they share one order of asking."""
        recent = {name: each for name, each in recent.items() if len(each.answers.votes)}
        points = np.zeros(len(candidates))
        is_required = np.array([candidate.required for candidate in candidates])
        is_self_hosted = np.array([candidate.is_self_hosted for candidate in candidates])
        for each in recent.values():
            own, final = each.columns, each.decide(each.answers).argmax(axis=1)
            ranked = own[order_of_asking(each.answers, final, costs[own], is_self_hosted[own])]
            points[ranked] += 1 / np.arange(1, len(own) + 1)
        order = np.lexsort((-points, ~is_self_hosted, ~is_required))
        stops = {
            name: learn_stops(
                each.answers,
                each.decide,
                np.searchsorted(each.columns, order[np.isin(order, each.columns)]),
                costs[each.columns],
                max(self._task.by_name[name].min_answers, int(is_required[each.columns].sum())),
                self._allowed,
                gaps_are_failures=self._cap is None,
            )
            for name, each in recent.items()
        }
        return FrugalPlan(version, [candidates[j].name for j in order], stops)


class _Recent:
    """A copy of one question's latest answers, from the candidates in `columns`."""

    def __init__(self, stream: Stream, candidates: Sequence[Candidate], columns: Ints) -> None:
        state, self.columns = stream.state, columns
        self._slots = np.array([stream.slot_of(candidates[j].name) for j in columns])
        self._cells = state.recent.contents(self._slots, _MOST_ITEMS)[0]
        self._rule = stream.rule.for_a_thread()

    @cached_property
    def answers(self) -> Answers:
        return as_answers(self._cells[self._cells.any(axis=(1, 2))])

    def decide(self, answers: Answers) -> Floats:
        rows = np.zeros((len(answers.votes), *self._rule.covers.shape))
        rows[:, self._slots] = answers.dense()
        probabilities, _ = self._rule.predict(Answers.of_probabilities(rows))
        return self._rule.method.with_label_on_top(probabilities)


def _costs(candidates: Sequence[Candidate], prices: Sequence[float | None]) -> Floats:
    """Return each provider's relative cost. With no prices, all cost the same.

    If only some have a price, an unpriced self-hosted provider counts as free, and any other
    counts at the mean price.
    """
    if not any(prices):
        return np.array([1.0 if price is None else _LEAST_COST for price in prices])
    mean = float(np.mean([price for price in prices if price]))
    filled = [
        (0 if candidate.is_self_hosted else mean) if price is None else price
        for candidate, price in zip(candidates, prices, strict=True)
    ]
    return np.array([max(price / mean, _LEAST_COST) for price in filled])
