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
        online.teach(answers, f"c{truth}", chosen_at_random=True)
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
    taught = combine(
        data.probabilities,
        labels={item: data.truth[item] for item in mistakes},
        chosen_at_random=True,
    )
    assert np.mean(taught.labels == data.truth) > np.mean(bare.labels == data.truth) - 0.02
    assert "corrections" in " ".join(taught.scorecard().warnings)


def test_labels_tell_two_providers_apart():
    data = simulate([0.5, 0.9], 600)
    fit = combine(
        data.probabilities, labels=dict(enumerate(data.truth[:100])), chosen_at_random=True
    )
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

    assert intervals(labels=KNOWN) == [None] * 5
    is_random = np.arange(800) < 100
    mixed = intervals(labels=dict(enumerate(TRUTH[:130])), chosen_at_random=is_random)
    assert np.allclose(mixed, intervals(labels=KNOWN, chosen_at_random=True), atol=0.02)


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


def shifted(n_items=1500):
    """Every provider takes each class for the next one, so agreement is almost never right."""
    data = simulate([0.9, 0.85, 0.8, 0.8], n_items)
    return (data.votes + 1) % 4, data.truth


def test_random_labels_are_believed_even_if_they_contradict_every_decision():
    votes, truth = shifted()
    fit = combine(votes, "refined", labels=dict(enumerate(truth[:100])), chosen_at_random=True)
    assert np.mean(fit.labels == truth) > 0.9
    assert "corrections" not in " ".join(fit.scorecard().warnings)


def test_one_provider_alone_may_be_best():
    data = simulate([0.97, 0.6], 1500, 2)
    votes = data.votes[:, [0, 1, 1, 1, 1]]
    votes[:, 2:] ^= np.random.default_rng(0).random((1500, 3)) < 0.1
    fit = combine(votes, labels=dict(enumerate(data.truth[:100])))
    assert np.mean(fit.labels[100:] == votes[100:, 0]) > 0.99


def test_an_outage_of_the_one_trusted_provider_leaves_the_others_to_decide():
    data = simulate([0.99, 0.7, 0.7, 0.7], 1500)
    data.votes[1000:, 0] = -1
    fit, bare = combine(data.votes, labels=dict(enumerate(data.truth[:300]))), combine(data.votes)
    accuracies = [np.mean(each.labels[1000:] == data.truth[1000:]) for each in (fit, bare)]
    assert accuracies[0] > accuracies[1] - 0.03


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sml", "refined"])
@pytest.mark.parametrize("is_said_to_be_random", [False, True])
def test_a_user_who_only_corrects_a_stream_does_no_harm(method, is_said_to_be_random):
    gains = []
    for seed in range(3):
        data = simulate([0.8, 0.75, 0.7, 0.7, 0.6], 600, 2, seed=seed)
        online, is_right = OnlineEnsemble(class_names(2), method), []
        for n, answers in enumerate(as_stream(data.probabilities)):
            is_right.append(online.update(answers).label == f"c{data.truth[n]}")
            if not is_right[-1] and n < 150:
                online.teach(answers, f"c{data.truth[n]}", chosen_at_random=is_said_to_be_random)
        bare = labels_of(feed(OnlineEnsemble(class_names(2), method), data.probabilities))
        gains.append(np.mean(is_right) - np.mean(bare == data.truth))
    assert np.mean(gains) > -0.01


def test_correcting_every_mistake_of_one_kind_cures_it():
    bare = combine(ANSWERS)
    mistakes = {n: TRUTH[n] for n in np.flatnonzero(bare.labels[:700] != TRUTH[:700])}
    fit = combine(ANSWERS, labels=mistakes, chosen_at_random=False)
    assert np.mean(fit.labels[700:] == TRUTH[700:]) > np.mean(bare.labels == TRUTH) + 0.15


def test_labels_for_doubtful_items_leave_the_sure_ones_alone():
    votes = np.array([[0, 0, 0]] * 900 + [[0, 0, 1]] * 40 + [[0, 1, 1]] * 60)
    labels = dict.fromkeys(range(930, 1000), 1)
    assert not combine(votes, labels=labels, chosen_at_random=False).labels[:900].any()


@pytest.mark.parametrize("n_labels", [100, 1000])
def test_labels_calibrate_the_confidence(n_labels):
    data = simulate([0.7, 0.6, 0.6, 0.5, 0.5], 4000)
    truth = np.where(np.arange(4000) % 4 == 0, (data.truth + 1) % 4, data.truth)
    for right in (data.truth, truth):
        fit = combine(data.votes, "refined", labels=dict(enumerate(right[:n_labels])))
        accuracy = np.mean(fit.labels[n_labels:] == right[n_labels:])
        assert fit.confidence[n_labels:].mean() == pytest.approx(accuracy, abs=1 / n_labels**0.5)


def test_thousands_of_labels_are_all_used():
    """Only the first labels are of items on which the last provider knows better."""
    online, votes = OnlineEnsemble(["a", "b", "c"]), dict.fromkeys("pq", "a")
    for n in range(3000):
        truth = "c" if n < 30 else "ab"[n % 2]
        online.teach(votes | {"r": "c"} if n < 30 else dict.fromkeys("pqr", truth), truth)
    assert (online.scorecard().labels, online.predict(votes | {"r": "c"}).label) == (3000, "c")


def test_a_large_table_is_decided_as_a_small_one_is():
    answers, truth = misleading_majority(6000)
    settings = {"labels": dict(enumerate(truth[:200])), "learn_from": np.arange(6000) < 1000}
    large = combine(answers, **settings).probabilities
    small = combine(answers[:1000], labels=settings["labels"]).probabilities
    np.testing.assert_allclose(large[:1000], small, atol=1e-4)


def test_labels_of_unknown_origin_still_teach_poor_providers():
    data = simulate([0.9, 0.85, 0.8], 1500)
    votes = np.where(data.votes == 0, 0, data.votes % 3 + 1)  # Three classes of four are mixed up.
    fit = combine(votes, labels=dict(enumerate(data.truth[:200])))
    assert np.mean(combine(votes).labels[:200] != data.truth[:200]) > 0.75
    assert np.mean(fit.labels[200:] == data.truth[200:]) > 0.85
    assert fit.audit().accuracy is None


@pytest.mark.slow
def test_a_hundred_labels_find_the_good_provider_among_many_classes():
    rng, n_items, n_classes = np.random.default_rng(0), 2000, 100
    truth = rng.integers(n_classes, size=(n_items, 1))
    wrong = (truth + rng.integers(1, n_classes, (n_items, 5))) % n_classes
    votes = np.where(rng.random((n_items, 5)) < [0.5, 0.55, 0.65, 0.7, 0.88], truth, wrong)
    share_a_mistake = (rng.random((n_items, 1)) < 0.4) & (rng.random((n_items, 3)) < 0.9)
    votes[:, :3] = np.where(share_a_mistake, wrong[:, :1], votes[:, :3])
    labels = dict(enumerate(truth[:100, 0].tolist()))

    untaught = combine(votes, n_classes=n_classes)
    taught = combine(votes, n_classes=n_classes, labels=labels, chosen_at_random=True)

    assert np.mean(untaught.labels == truth[:, 0]) < 0.7
    assert np.mean(taught.labels[100:] == truth[100:, 0]) > 0.78
