"""How well do label-free scores predict the digit experts' accuracy on unseen handwriting?

Needs the `mock` extra. The target's labels only judge the scores; no method sees them.
"""

import argparse
from itertools import combinations
from statistics import correlation, fmean

import numpy as np
from common import markdown

from aggregator import DomainStatistics, combine, rank_domains, rank_models
from mock_providers import load_digits
from mock_providers._experts import digit_experts

STATISTICS, ENTROPY = "From statistics", "Mean entropy"

DIGITS = load_digits()
TRUTH = {domain: np.array(digits.labels, dtype=int) for domain, digits in DIGITS.items()}
SUMMARIES = {domain: DomainStatistics.from_items(d.images) for domain, d in DIGITS.items()}
ANSWERS = {
    (expert, target): model.predict(list(digits.images))
    for expert, model in digit_experts().items()
    for target, digits in DIGITS.items()
    if not expert.startswith(target)
}
ACCURACY = {key: np.mean(p.argmax(axis=1) == TRUTH[key[1]]) for key, p in ANSWERS.items()}


def home(expert):
    return expert.rpartition("-")[0]


def experts_on(target):
    return [expert for expert, domain in ANSWERS if domain == target]


def rankings(target, seed):
    """Every form of the score, for the thirty experts that never saw `target`."""
    experts = experts_on(target)
    exact = rank_models(
        {expert: ANSWERS[expert, target] for expert in experts},
        source={e: (DIGITS[home(e)].images, DIGITS[home(e)].labels) for e in experts},
        target=DIGITS[target].images,
        seed=seed,
    )
    sources = {expert: SUMMARIES[home(expert)] for expert in experts}
    return {"TETOT": exact, STATISTICS: rank_domains(sources, against=SUMMARIES[target])}


def scores_of(run):
    """Return {method: {(expert, target): score}}."""
    scores = {}
    for target, ranked in run.items():
        figures = {name: ranking.scores for name, ranking in ranked.items()}
        for name, by_expert in (figures | {ENTROPY: ranked["TETOT"].entropies}).items():
            scores.setdefault(name, {}).update({(e, target): s for e, s in by_expert.items()})
    return scores


def correlations(scores):
    """Return Pearson's r between score and accuracy on each target, and their mean."""
    by_target = [
        correlation([scores[e, t] for e in experts_on(t)], [ACCURACY[e, t] for e in experts_on(t)])
        for t in DIGITS
    ]
    return [*by_target, fmean(by_target)]


def seeding_gains(target, weights):
    """Points gained over plain averaging, for each pair of experts from different domains."""
    gains = []
    for pair in combinations(experts_on(target), 2):
        if home(pair[0]) != home(pair[1]):
            answers = np.stack([ANSWERS[expert, target] for expert in pair], axis=1)
            seeded = combine(answers, seed_weights=[weights[expert] for expert in pair]).labels
            averaged = answers.sum(axis=1).argmax(axis=1)
            gains.append(
                100 * (np.mean(seeded == TRUTH[target]) - np.mean(averaged == TRUTH[target]))
            )
    return gains


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="How many samples to average over.")
    runs = [{t: rankings(t, seed) for t in DIGITS} for seed in range(parser.parse_args().seeds)]

    by_seed = [{name: correlations(s) for name, s in scores_of(run).items()} for run in runs]
    rows = []
    for name in by_seed[0]:
        figures = np.array([table[name] for table in by_seed])
        means = figures[:, len(DIGITS)]
        cells = [f"{r:+.2f}" for r in figures.mean(axis=0)]
        rows.append([name, *cells, f"{means.min():+.2f} to {means.max():+.2f}"])
    print("Pearson's r with accuracy; the more negative, the better.\n")
    print(markdown(["", *DIGITS, "Mean", "Mean, by seed"], rows))

    rows = []
    seeds = {name: {t: runs[0][t][name].weights for t in DIGITS} for name in ("TETOT", STATISTICS)}
    seeds["True accuracy, for comparison"] = {
        t: {expert: ACCURACY[expert, t] for expert in experts_on(t)} for t in DIGITS
    }
    for name, weights in seeds.items():
        gains = np.array([seeding_gains(t, weights[t]) for t in DIGITS])
        cells = [f"{gain:+.2f}" for gain in (*gains.mean(axis=1), gains.mean())]
        rows.append([name, *cells, f"{(gains > 0).mean():.0%}", f"{(gains < 0).mean():.0%}"])
    print(f"\nPoints over plain averaging from seeding {gains.size:,} pairs, with seed 0.\n")
    print(markdown(["", *DIGITS, "Mean", "Pairs better", "Pairs worse"], rows))


if __name__ == "__main__":
    main()
