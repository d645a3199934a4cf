import pickle

import pytest

from aggregator import InputError, OnlineEnsemble, combine
from aggregator.ensemble.methods import METHODS
from tests.simulation import as_stream, class_names, feed, simulate

ANSWERS = simulate([0.9, 0.7, 0.6, 0.5], 150, gaps=0.05).probabilities


@pytest.mark.parametrize("method", METHODS)
def test_merged_ensembles_decide_as_the_whole_array_does(method):
    order = 1 if method == "sml-tree" else -1
    total, first = (OnlineEnsemble(class_names(4), method) for _ in range(2))
    second = OnlineEnsemble(class_names(4)[::order], method)
    feed(first, ANSWERS[:60])
    for item in as_stream(ANSWERS[60:, :, ::order]):
        second.update(dict(reversed(item.items())))
    for part in (first, pickle.loads(pickle.dumps(second))):
        total.merge(part)
    # `refined` learns from recent answers, which are kept in single precision.
    tolerance, fit = 1e-5 if method == "refined" else 1e-9, combine(ANSWERS, method)
    for item, expected in zip(as_stream(ANSWERS), fit.probabilities, strict=True):
        decided = total.predict(item).probabilities.values()
        assert list(decided) == pytest.approx(expected, abs=tolerance)


def test_families_and_labels_come_along():
    total, part = OnlineEnsemble(["x", "y"]), OnlineEnsemble(["y", "x"])
    for name, family in [("a", "same"), ("b", "same"), ("c", None)]:
        part.add_provider(name, family=family)
    part.teach({"a": "x", "c": "y"}, "x", chosen_at_random=True)
    total.merge(part)
    assert total.weights == {"a": 0.25, "b": 0.25, "c": 0.5}
    assert total.scorecard().providers["a"].accuracy_interval[1] == 1


def test_what_cannot_be_merged_is_refused():
    total = OnlineEnsemble(["x", "y"])
    for other in (
        total,
        "state",
        OnlineEnsemble(["x", "z"]),
        OnlineEnsemble(["x", "y"], "sml-soft"),
    ):
        with pytest.raises(InputError):
            total.merge(other)
