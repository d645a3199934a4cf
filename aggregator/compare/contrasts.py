"""Decide what a candidate is set against, and share the risk of a false verdict among the pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from aggregator.compare.candidates import Proposal
from aggregator.compare.reviewed import Reviewed
from aggregator.fit.paired import Difference, Labelling


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """One thing that the job has, against what would take its place."""

    subject: str
    rival: str
    is_combination: bool
    difference: Difference
    cost: tuple[float | None, float | None]
    """That of a thousand rows, before and after. It is None where a price is missing."""
    labellings: tuple[Labelling, Labelling]


def contrasts(
    reviewed: Reviewed,
    proposal: Proposal,
    incumbents: Sequence[str],
    stored_names: Mapping[str, str],
    risk: float,
) -> list[Contrast]:
    """The last is the whole proposal's. It gets half of the `risk`, since it decides the matter."""
    judge, votes, is_unasked = reviewed.judge, cache(reviewed.votes), cache(reviewed.is_unasked)
    today, names = reviewed.combined(incumbents), list(stored_names)
    has_own_combinations = len(names) > 1 or bool(proposal.dropped)
    n_others = len(names) * (2 if has_own_combinations else 1)
    small_risk = risk / 2 / max(n_others, 1)

    def alone(name: str, changes: list[str]) -> Contrast:
        own, rival, n_rivals = stored_names[name], name, 1
        subject, title = f"{name} with its new {' and '.join(changes)}", "its present settings"
        if not changes:
            rivals = [each for each in incumbents if votes(each).keys() & votes(own).keys()]
            rival = max(rivals, key=lambda each: judge.accuracy(votes(each), is_unasked(each)))
            n_rivals = len(rivals)
            subject, title = name, f"the best present provider, {rival}"
        return Contrast(
            subject=subject,
            rival=title,
            is_combination=False,
            # The best of several looks better than it is, so the interval allows for each.
            difference=judge.without(is_unasked(rival)).compare(
                votes(rival), votes(own), small_risk / n_rivals, is_unasked(own)
            ),
            cost=(reviewed.cost([rival]), reviewed.cost([own])),
            labellings=(votes(rival), votes(own)),
        )

    def combination(added: list[str], dropped: list[str], risk: float) -> Contrast:
        providers = {name: name for name in incumbents if name not in dropped}
        providers |= {name: stored_names[name] for name in added}
        labels = reviewed.combined(list(providers.values()))
        unasked = np.zeros(len(reviewed.rows), bool)
        for name in added:
            unasked |= is_unasked(stored_names[name])
        parts = [f"with {_listed(added, incumbents)}"] if added else []
        parts += [f"without {', '.join(dropped)}"] if dropped else []
        return Contrast(
            subject=f"The combination {', and '.join(parts)}",
            rival="the present one",
            is_combination=True,
            difference=judge.compare(today, labels, risk, unasked),
            cost=(reviewed.cost(incumbents), reviewed.cost(list(providers.values()))),
            labellings=(today, labels),
        )

    found = []
    for candidate in proposal.candidates:
        found.append(alone(name := candidate.provider.name, candidate.changes))
        if has_own_combinations:
            found.append(combination([name], [], small_risk))
    return [*found, combination(names, proposal.dropped, risk / 2 if found else risk)]


def _listed(names: Sequence[str], incumbents: Sequence[str]) -> str:
    *firsts, last = (f"the new {name}" if name in incumbents else name for name in names)
    return f"{', '.join(firsts)} and {last}" if firsts else last
