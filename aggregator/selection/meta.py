"""Meta-selection: keep the candidates that travel best to the other source domains."""

from collections.abc import Mapping, Sequence
from statistics import fmean


def keep_best(
    candidates: Mapping[str, Sequence[str]],
    accuracies: Mapping[str, Mapping[str, float]],
    keep: int,
) -> tuple[list[str], dict[str, float]]:
    """Return the best `keep` of each source's candidates, and every candidate's score.

    `accuracies[candidate][source]` is its accuracy on that source's labelled items. Its own
    source is left out of its score: every candidate does well at home.
    """
    scores = {
        name: fmean(value for source, value in accuracies[name].items() if source != home)
        for home, names in candidates.items()
        for name in names
    }
    kept = [
        name
        for names in candidates.values()
        for name in sorted(names, key=lambda name: (-scores[name], name))[:keep]
    ]
    return kept, scores
