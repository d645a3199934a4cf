"""Look for signs that what SML assumes doesn't hold."""

from collections.abc import Iterator, Sequence

import numpy as np

from aggregator.ensemble.answers import Floats, Ints
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.fitting import labels_are_not_random
from aggregator.ensemble.methods import METHODS, find_method
from aggregator.ensemble.near_copies import agreements
from aggregator.ensemble.safety import NOISE_LEADS, ONE_SIDED, fit_skills, never_varies, one_sided

_HARDLY_BEYOND_CHANCE = 0.05
_EXCESS_AGREEMENT = 0.1
CHECK_ADVICE = ". That can invert the ranking, so check it with a few true labels"


def broken_assumptions(
    data: FitData,
    beliefs: Floats | None,
    names: Sequence[str],
    classes: Sequence[str],
    *,
    is_stream: bool,
) -> list[str]:
    _, kappa = agreements(data.counts)
    np.fill_diagonal(kappa, np.nan)
    warnings = [
        *_copies(data, names),
        *_shared_mistakes(data, kappa, names),
        *_guessers(data, kappa, names),
    ]
    refusal = METHODS["sml"].fit(data).fallback
    if refusal in (NOISE_LEADS, ONE_SIDED) and not data.ordinal:
        warnings.append(f"{refusal}; equal weights are used instead")
    average = find_method("average", ordinal=data.ordinal)
    if labels_are_not_random(average, average.fit(data), data):
        warnings.append(
            "the true labels look like corrections, not a random sample, which makes the "
            "accuracies and intervals far too low; give them with chosen_at_random=False"
        )
    if beliefs is not None:
        warnings += _unusual_classes(beliefs.argmax(axis=1), classes, is_stream)
    return warnings


def _copies(data: FitData, names: Sequence[str]) -> Iterator[str]:
    similar = data.near_copies.similar
    for group in np.unique(similar):
        members = np.flatnonzero(similar == group)
        if len(set(data.families[members].tolist())) > 1:
            yield (
                f"{_listed(members, names)} look like near-copies, and so outvote the others; "
                "if they are one model, give them the same `family`"
            )


def _shared_mistakes(data: FitData, kappa: Floats, names: Sequence[str]) -> Iterator[str]:
    """Independent errors would make κ the product of two skills. Three providers always fit."""
    similar = data.near_copies.similar
    is_known = np.isfinite(kappa) & (similar[:, None] != similar)
    if not is_known.any():
        return
    known = np.where(is_known, kappa, 0)
    skills = fit_skills(known, is_known.astype(float), np.full(len(kappa), 0.5), n_rounds=50)
    noise = 2 / np.sqrt(np.maximum(data.counts.shared, 1))
    excess = (known - np.outer(skills, skills) - noise) * is_known
    if excess.max() > _EXCESS_AGREEMENT:
        is_unchecked = int(not data.labelled.is_random.any())
        pair = list(np.unravel_index(excess.argmax(), excess.shape))
        is_inside = excess[pair].mean(axis=0) > excess.max() / 2
        is_inside[pair] = True
        inside, outside = np.flatnonzero(is_inside), np.flatnonzero(~is_inside)
        # Agreement looks the same whichever of the two groups it is that shares mistakes.
        rest = f"with {_listed(outside, names)}" if len(outside) else "their skill explains"
        yield (
            f"errors look dependent: {_listed(inside, names)} agree with each other far more than "
            f"{rest}, so one of these groups shares its mistakes{CHECK_ADVICE * is_unchecked}"
        )


def _guessers(data: FitData, kappa: Floats, names: Sequence[str]) -> Iterator[str]:
    counts, n_known = data.counts, np.isfinite(kappa).sum(axis=1)
    is_constant, is_rule = never_varies(counts), one_sided(counts)
    if len(stuck := np.flatnonzero(is_constant)):
        yield f"the same class always comes from {_listed(stuck, names)}"
    is_opposed = (np.sum(kappa < -_EXCESS_AGREEMENT, axis=1) > n_known / 2) & ~is_rule
    if is_opposed.any():
        yield (
            f"the others mostly contradict {_listed(np.flatnonzero(is_opposed), names)}; "
            "check whether its `labels` are swapped"
        )
    mean = np.nansum(kappa * np.where(is_opposed, -1, 1), axis=1) / np.maximum(n_known, 1)
    is_guessing = (
        (n_known > 0) & (mean < _HARDLY_BEYOND_CHANCE) & ~(is_constant | is_rule | is_opposed)
    )
    if is_guessing.sum() > np.count_nonzero(n_known) / 2:
        yield "most providers agree no more than by chance, so the weights mean little"
    elif is_guessing.any():
        yield (
            "there is no more than chance agreement between the others and "
            f"{_listed(np.flatnonzero(is_guessing), names)}; check its `labels` and their order"
        )


def _unusual_classes(labels: Ints, classes: Sequence[str], is_stream: bool) -> Iterator[str]:
    shares = np.bincount(labels) / len(labels)
    if shares.max() > min(0.8, max(4 / len(classes), 0.2)):
        yield (
            f"about {shares.max():.0%} of the items are {classes[int(shares.argmax())]!r}, "
            "and SML assumes roughly balanced classes"
        )
    changes_by_chance = 1 - shares @ shares
    if (
        is_stream
        and changes_by_chance > 0.1
        and np.diff(labels).astype(bool).mean() < (changes_by_chance * 0.6)
    ):
        yield "the items seem to arrive sorted by class, which misleads early weights; shuffle them"


def _listed(providers: Ints, names: Sequence[str]) -> str:
    *first, last = (repr(names[j]) for j in providers)
    return f"{', '.join(first)} and {last}" if first else last
