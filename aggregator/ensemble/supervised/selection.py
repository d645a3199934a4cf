"""Allow for how the labelled items were chosen.

Three things can mislead a learner. Labels may miss whole kinds of item, such as the easy ones or a
rare class. Labels picked for having come out wrong teach that every decision is wrong. And labels
picked for their class teach that every item is of that class.
"""

import numpy as np

from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints
from aggregator.ensemble.labels import LabelledAnswers

_MOSTLY_WRONG, _NEARLY_ALL_WRONG, _UNUSUAL = 0.75, 0.85, 0.1
_OTHER_SHARE, _BEYOND_LUCK = 0.1, 2.5
_FEWEST_TO_TEST, _N_DRAWS, _MOST_DRAWN = 40, 400, 500
# Each kind of item gets at least this part of its fair share of labels, and at least so many.
FAIR_PART, FEWEST_OF_A_KIND = 0.3, 1.5


def share_wrong(labelled: LabelledAnswers, decided: Floats) -> float:
    is_wrong = (labelled.served != labelled.truth) & (labelled.served != GAP) | (
        decided.argmax(axis=1) != labelled.truth
    )
    return float(is_wrong.sum() / max(len(is_wrong), 1))


def are_corrections(
    picked: LabelledAnswers, decided: Floats, sample: Answers, sample_decided: Floats
) -> bool:
    """Say whether the labels look like corrections: the decisions do worse on them than a guess.

    Poor providers do that on any items, so many labels whose items look usual are believed.
    """
    share = share_wrong(picked, decided)
    if share <= min(1.15 - 1 / decided.shape[1], _MOSTLY_WRONG):
        return False
    if share > _NEARLY_ALL_WRONG or min(len(decided), len(sample_decided)) < _FEWEST_TO_TEST:
        return True
    return _how_usual(picked.answers, decided, sample, sample_decided) < _UNUSUAL


def were_picked_by_class(truth: Ints, decided: Floats, sample_decided: Floats) -> bool:
    """Say whether the labels look like known examples of some classes, or a sorted file's top.

    Random labels can also lack a class that providers name too often. But then the providers
    name it as often for the labelled items as for any others.
    """
    if len(sample_decided) < _FEWEST_TO_TEST:
        return False
    # Doubtful rows were picked by their answers, which misleads no learner.
    usual_confidence = np.median(sample_decided.max(axis=1))
    if (decided.max(axis=1) < usual_confidence - 1e-9).all():
        return False
    n_classes, count = decided.shape[1], len(decided)
    shares = np.bincount(sample_decided.argmax(axis=1), minlength=n_classes) / len(sample_decided)
    is_lacking = np.bincount(truth, minlength=n_classes) <= FAIR_PART * count * shares
    usual, own = shares[is_lacking].sum(), is_lacking[decided.argmax(axis=1)].mean()
    luck = np.sqrt(abs(usual * (1 - usual)) / count)
    return bool(usual >= _OTHER_SHARE and usual - own > _BEYOND_LUCK * luck)


def cannot_be_random(
    labelled: LabelledAnswers,
    decided: Floats,
    sample: Answers,
    sample_decided: Floats,
    *,
    ordinal: bool = False,
) -> bool:
    """Say whether labels that were given as random are only a user's corrections.

    The labels can't settle that, since providers may really be wrong on nearly every item. But
    random items get the same answers as any others do, and mistakes don't.
    """
    share, count = share_wrong(labelled, decided), min(len(decided), _MOST_DRAWN)
    if share <= _NEARLY_ALL_WRONG:
        return False
    # Judges who are all too harsh are wrong on every item, but always in the same direction.
    is_shifted = ordinal and np.ptp(np.sign(labelled.truth - decided.argmax(axis=1))) < 2
    is_plain = share == 1 and not is_shifted
    if len(sample_decided) < _FEWEST_TO_TEST or (is_plain and count < _FEWEST_TO_TEST):
        return bool(is_plain)
    chance = _how_usual(labelled.answers, decided, sample, sample_decided)
    return chance < (0.03 if is_plain else 0.002)


def _how_usual(answers: Answers, decided: Floats, sample: Answers, sample_decided: Floats) -> float:
    """Return how often as many random items would differ from the sample as much as these do."""
    count = min(len(decided), _MOST_DRAWN)
    usual, ours = _traits(sample, sample_decided), _traits(answers, decided)[-count:]
    draws = np.random.default_rng(0).integers(len(usual), size=(_N_DRAWS, count))
    means = np.array([ours.mean(axis=0), *(usual[rows].mean(axis=0) for rows in draws)])
    distances = (np.abs(means - usual.mean(axis=0)) / (usual.std(axis=0) + 0.05)).max(axis=1)
    return float(np.mean(distances[1:] >= distances[0]))


def _traits(answers: Answers, decided: Floats) -> Floats:
    """Return each item's decision, its confidence, and who agreed with it."""
    agrees = answers.votes == decided.argmax(axis=1)[:, None]
    return np.column_stack([decided, decided.max(axis=1), agrees])


def have_other_classes(first: Ints, second: Ints) -> bool:
    """Say whether some class's share of two sets of decisions differs plainly, and not by luck."""
    n_classes = max(first.max(), second.max()) + 1
    ours, theirs = (np.bincount(each, minlength=n_classes) / len(each) for each in (first, second))
    overall = (ours * len(first) + theirs * len(second)) / (len(first) + len(second))
    luck = np.sqrt(overall * (1 - overall) * (1 / len(first) + 1 / len(second)))
    return bool((np.abs(ours - theirs) > np.maximum(3 * luck, _OTHER_SHARE)).any())


def importance_of(labelled: LabelledAnswers, decided: Floats) -> Floats:
    """Weigh down the picked labels that contradict `decided`, if its confidence expects fewer."""
    is_picked = ~labelled.is_random
    is_wrong = is_picked & (decided.argmax(axis=1) != labelled.truth)
    share = min(1.25 * (1 - decided.max(axis=1)[is_picked].mean()), _NEARLY_ALL_WRONG)
    n_allowed = share / (1 - share) * (is_picked.sum() - is_wrong.sum())
    return np.where(is_wrong, min(n_allowed / max(is_wrong.sum(), 1), 1), 1.0)


def stand_ins(decided: Floats, sample_decided: Floats, most: int) -> tuple[Ints, Floats]:
    """Pick sampled items of the kinds that the labels miss, and say how much each should count.

    Their decisions are presumed right. A kind is the surer or the less sure half of one class.
    If there are more than `most`, those of the commonest classes are kept.
    """
    classes, confidence = sample_decided.argmax(axis=1), sample_decided.max(axis=1).round(9)
    our_classes, our_confidence = decided.argmax(axis=1), decided.max(axis=1).round(9)
    rows, weights = [np.zeros(0, np.int64)], [np.zeros(0)]
    for k in np.unique(classes):
        middle = np.median(confidence[classes == k])
        for is_surer in (False, True):
            is_kind: Bools = (classes == k) & ((confidence >= middle) == is_surer)
            n_labels = np.sum((our_classes == k) & ((our_confidence >= middle) == is_surer))
            lack = max(FAIR_PART * len(decided) * is_kind.mean(), FEWEST_OF_A_KIND) - n_labels
            if lack > 0 and len(members := np.flatnonzero(is_kind)):
                count = min(len(members), int(2 * lack) + 2, 50)
                rows.append(members[np.linspace(0, len(members) - 1, count).astype(int)])
                weights.append(np.full(count, min(lack, len(members)) / count))
    found = np.concatenate(rows)
    kept = np.sort(np.argsort(-np.bincount(classes)[classes[found]], kind="stable")[:most])
    return found[kept], np.concatenate(weights)[kept]
