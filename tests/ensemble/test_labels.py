import numpy as np
import pytest
from numpy.testing import assert_array_equal

from aggregator import ConfigError, InputError, OnlineEnsemble, combine
from tests.simulation import as_stream, class_names, feed, labels_of, simulate


def misleading_majority(n_items=800):
    """Four providers take class 1 for 0, and 3 for 2. Only the last knows better."""
    data = simulate([0.85] * 5, n_items)
    fooled = data.probabilities[np.isin(data.truth, [1, 3]), :4]
    data.probabilities[np.isin(data.truth, [1, 3]), :4] = np.roll(fooled, -1, axis=2)
    return data.probabilities, data.truth


ANSWERS, TRUTH = misleading_majority()
KNOWN = dict(enumerate(TRUTH[:100]))


@pytest.mark.parametrize("method", ["sml", "refined"])
def test_a_few_labels_overturn_a_misleading_majority(method):
    bare, taught = combine(ANSWERS, method), combine(ANSWERS, method, labels=KNOWN)
    assert np.mean(bare.labels == TRUTH) < 0.6
    assert np.mean(taught.labels[100:] == TRUTH[100:]) > 0.82
    assert_array_equal(taught.labels[:100], TRUTH[:100])
    assert taught.weights[4] > 2 * taught.weights[:4].max()
    assert taught.scorecard().providers["4"].rank == 1


@pytest.mark.parametrize("method", ["sml", "refined"])
def test_a_stream_learns_from_labels_and_keeps_them(method, tmp_path):
    online = OnlineEnsemble(class_names(4), method)
    feed(online, ANSWERS[:200])
    for answers, truth in zip(as_stream(ANSWERS[:100]), TRUTH, strict=False):
        online.teach(answers, f"c{truth}")
    online.save(tmp_path / "due")
    assert online.scorecard().providers["p4"].rank == 1
    online.save(tmp_path / "fitted")
    decisions = feed(online, ANSWERS[200:400])
    assert np.mean(labels_of(decisions) == TRUTH[200:400]) > 0.8
    assert feed(OnlineEnsemble.load(tmp_path / "due"), ANSWERS[200:400]) == decisions
    mirrored = OnlineEnsemble.load(tmp_path / "fitted", class_names(4)[::-1])
    for ours, theirs in zip(feed(mirrored, ANSWERS[200:240, :, ::-1]), decisions, strict=False):
        assert ours.probabilities == pytest.approx(theirs.probabilities)


def test_labels_can_come_before_any_other_item():
    online = OnlineEnsemble(class_names(4))
    for answers, truth in zip(as_stream(ANSWERS[:100]), TRUTH, strict=False):
        online.teach(answers, f"c{truth}")
    assert max(online.weights, key=online.weights.get) == "p4"
    assert online.scorecard().providers["p4"].rank == 1


def test_labels_do_no_harm_where_agreement_was_right():
    data = simulate([0.85, 0.75, 0.7, 0.6], 1500)
    labels = np.where(np.arange(1500) < 100, data.truth, -1)
    bare, taught = (combine(data.votes, "refined", labels=each).labels for each in (None, labels))
    assert (
        np.mean(taught[100:] == data.truth[100:]) > np.mean(bare[100:] == data.truth[100:]) - 0.005
    )


def test_corrections_alone_do_not_teach_that_everything_is_wrong():
    data = simulate([0.8, 0.75, 0.7, 0.7], 1500, 2)
    bare = combine(data.probabilities)
    mistakes = np.flatnonzero(bare.labels != data.truth)[:50]
    taught = combine(data.probabilities, labels={item: data.truth[item] for item in mistakes})
    assert np.mean(taught.labels == data.truth) > np.mean(bare.labels == data.truth) - 0.02
    assert "corrections" in " ".join(taught.scorecard().warnings)


def test_labels_tell_two_providers_apart():
    data = simulate([0.5, 0.9], 600)
    fit = combine(data.probabilities, labels=dict(enumerate(data.truth[:100])))
    assert np.mean(fit.labels == data.truth) > 0.85
    assert (fit.fallback, fit.scorecard().cannot_tell) == (None, None)
    assert list(fit.scorecard().providers) == ["1", "0"]


def test_intervals_cover_the_truth_and_narrow():
    accuracies, covered = [0.95, 0.8, 0.6, 0.4], []
    for seed in range(30):
        data = simulate(accuracies, 60, seed=seed)
        for name, score in combine(data.votes, labels=data.truth).scorecard().providers.items():
            low, high = score.accuracy_interval
            assert low <= score.estimated_accuracy <= high < low + 0.22
            covered.append(low <= accuracies[int(name)] <= high)
    assert 0.85 <= np.mean(covered) < 0.98


def test_only_random_labels_give_intervals():
    def intervals(**arguments):
        scores = combine(ANSWERS, **arguments).scorecard().providers
        return [scores[str(j)].accuracy_interval for j in range(5)]

    assert intervals(labels=KNOWN, chosen_at_random=False) == [None] * 5
    is_random = np.arange(800) < 100
    assert intervals(labels=TRUTH, chosen_at_random=is_random) == intervals(labels=KNOWN)


def test_suggestions_are_doubtful_varied_and_unlabelled():
    data = simulate([0.8, 0.7, 0.7, 0.6], 400)
    fit = combine(data.votes, labels={0: 1, 1: 1})
    picks = fit.suggest_labels(20)
    assert len(np.unique(data.votes[picks], axis=0)) == 20
    assert fit.confidence[picks].mean() < fit.confidence.mean()
    assert sorted(fit.suggest_labels(1000)) == list(range(2, 400))
    assert len(combine(data.votes, labels=data.truth).suggest_labels()) == 0


def test_a_stream_suggests_positions():
    online, items = OnlineEnsemble(class_names(4)), as_stream(ANSWERS[:50])
    feed(online, ANSWERS[:50])
    first = online.suggest_labels([{}, *items], 1)[0] - 1
    for _ in range(3):
        online.teach(items[first], f"c{TRUTH[first]}", chosen_at_random=False)
    assert first not in online.suggest_labels(items, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [0, 1]}, "800 whole numbers"),
        ({"labels": TRUTH * 1.0}, "not float64"),
        ({"labels": {800: 0}}, "from 0 to 799"),
        ({"labels": {3: "c1"}}, "it has 3: 'c1'"),
        ({"labels": {3: 4}}, r"labels\[3\] is not a class from 0 to 3"),
        ({"chosen_at_random": [1, 2]}, "True, False or 800 booleans"),
        ({"families": "aabbc"}, "each of 5 providers"),
        ({"covers": np.ones((5, 3), bool)}, r"shaped \(5, 4\)"),
        ({"covers": np.eye(5, 4, dtype=bool)}, r"covers\[0\] marks fewer than two"),
        ({"review_below": 80}, "review_below"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((InputError, ConfigError), match=message):
        combine(ANSWERS, **arguments)


def test_a_misspelt_label_teaches_nothing():
    online = OnlineEnsemble(["cat", "dog"])
    with pytest.raises(InputError, match="did you mean 'cat'"):
        online.teach({"a": "cat"}, "cats")
    assert (online.weights, online.scorecard().labels) == ({}, 0)


def test_what_deciding_caches_is_not_stored(tmp_path):
    online = OnlineEnsemble(class_names(4))
    for answers, truth in zip(as_stream(ANSWERS[:100]), TRUTH, strict=False):
        online.teach(answers, f"c{truth}")
    feed(online, ANSWERS[100:110])
    online.save(tmp_path / "state")
    with np.load(tmp_path / "state") as archive:
        stored = {name for name in archive if name.startswith("correction.")}
    assert stored == {"correction.scales", "correction.anchors", "correction.pulls"}
