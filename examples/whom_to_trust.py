"""Rank three providers without labels, check that with a few, and notice when one drifts."""

import numpy as np

from aggregator import OnlineEnsemble

CLASSES = ["negative", "neutral", "positive"]
rng = np.random.default_rng(0)


def simulated_item(accuracies: dict[str, float]) -> tuple[dict[str, str], str]:
    truth, *others = rng.permutation(CLASSES).tolist()
    answers = {
        name: truth if rng.random() < accuracy else others[rng.integers(2)]
        for name, accuracy in accuracies.items()
    }
    return answers, truth


accuracies = {"steady": 0.8, "changing": 0.9, "weak": 0.6, "fair": 0.75}
online = OnlineEnsemble(CLASSES, half_life=2000, on_drift=lambda alert: print(alert))
items = [simulated_item(accuracies) for _ in range(500)]
for answers, _ in items:
    online.update(answers)
print(online.scorecard(), end="\n\n")

for answers, truth in items[:60]:
    online.teach(answers, truth, chosen_at_random=True)
print(online.scorecard(), end="\n\n")

accuracies["changing"] = 0.4
for _ in range(200):
    online.update(simulated_item(accuracies)[0])
print(online.scorecard())
