import tracemalloc

import numpy as np
import pytest

from aggregator import InputError, combine
from aggregator.ensemble.features.graph import N_NEIGHBOURS

N = 900


def noisy(truth, accuracy, rng, k=3):
    shape = len(truth), 5
    return (truth[:, None] + (rng.random(shape) > accuracy) * rng.integers(1, k, shape)) % k


def clustered(groups, rng, width=16):
    centres = 1.5 * rng.normal(size=(groups.max() + 1, width))
    return centres[groups] + rng.normal(size=(len(groups), width))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def case(rng):
    truth = rng.integers(3, size=N)
    return noisy(truth, 0.6, rng), truth, clustered(truth, rng)


def gain(votes, truth, features, method="refined", **options):
    before, after = (combine(votes, method, features=x, **options) for x in (None, features))
    return np.mean(after.labels == truth) - np.mean(before.labels == truth)


def note(fit):
    (found,) = (each for each in fit.scorecard().warnings if each.startswith("features"))
    return found


@pytest.mark.parametrize("method", ["sml", "refined", "vote", "average", "entropy", "sml-tree"])
def test_similar_items_help_every_method(case, method):
    assert gain(*case, method) > 0.08


def test_the_scorecard_says_how_far_they_were_trusted(case):
    votes, _, features = case
    assert "times the weight" in note(combine(votes, features=features))


@pytest.mark.parametrize("kind", ["noise", "constant", "shuffled", "other grouping"])
def test_features_that_say_nothing_of_the_class_change_nothing(case, rng, kind):
    votes, _, features = case
    useless = {
        "noise": rng.normal(size=(N, 8)),
        "constant": np.ones((N, 3)),
        "shuffled": rng.permutation(features),
        "other grouping": clustered(rng.integers(4, size=N), rng),
    }[kind]
    fit = combine(votes, features=useless)
    assert np.array_equal(fit.probabilities, combine(votes).probabilities)
    assert "not used" in note(fit)


def test_good_providers_are_not_overruled_by_nearly_pure_clusters(rng):
    truth = rng.integers(3, size=N)
    groups = np.where(rng.random(N) < 0.93, truth, rng.integers(3, size=N))
    assert gain(noisy(truth, 0.92, rng), truth, clustered(groups, rng)) > -0.003


def test_a_rare_class_among_the_others_is_kept(rng):
    common = rng.integers(2, size=2000)
    truth = np.where(rng.random(2000) < 0.02, 2, common)
    votes, features = noisy(truth, 0.9, rng), clustered(common, rng)
    before, after = (combine(votes, features=x).labels[truth == 2] == 2 for x in (None, features))
    assert after.sum() >= before.sum() > 30


def test_copies_of_an_item_are_no_evidence_for_it(case, rng):
    votes, rows = case[0], np.repeat(np.arange(100), 12)
    assert "not used" in note(combine(votes[rows], features=rng.normal(size=(100, 8))[rows]))


def test_a_column_in_large_units_does_not_drown_the_rest(case, rng):
    votes, truth, features = case
    assert gain(votes, truth, np.column_stack([features, rng.normal(1e12, 1e6, N)])) > 0.08


def test_wide_features_are_reduced(case, rng):
    votes, truth, _ = case
    assert gain(votes, truth, clustered(truth, rng, width=600)) > 0.08


def test_an_item_that_nobody_answered_gets_no_label(case, rng):
    votes, truth, features = case
    votes = np.where(rng.random(votes.shape) < 0.4, -1, votes)
    is_empty = (votes < 0).all(axis=1)
    assert is_empty.any()
    assert np.array_equal(combine(votes, features=features).labels == -1, is_empty)
    assert gain(votes, truth, features) > 0.05


def test_an_item_without_features_is_decided_by_its_answers(case):
    votes, truth, features = case
    features[::3] = np.nan
    plain, helped = combine(votes), combine(votes, features=features)
    assert np.allclose(helped.probabilities[::3], plain.probabilities[::3])
    assert np.mean(helped.labels[1::3] == truth[1::3]) > 0.85
    taught = combine(votes, features=features, labels=dict(enumerate(truth[:90].tolist())))
    assert np.isfinite(taught.probabilities).all()
    assert np.mean(taught.labels[91::3] == truth[91::3]) > 0.9


def test_one_provider_s_bare_votes_are_never_overturned(case):
    votes, _, features = case
    assert np.array_equal(combine(votes[:, :1], features=features).labels, votes[:, 0])


def test_ordered_grades(rng):
    truth = rng.integers(5, size=N)
    votes = np.clip(np.round(truth[:, None] + 1.2 * rng.normal(size=(N, 4))), 0, 4).astype(int)
    assert gain(votes, truth, clustered(truth, rng), ordinal=True) > 0.01


@pytest.mark.parametrize("count", [1, 2, 12, 49])
def test_a_tiny_table_is_decided_without_neighbours(case, count):
    votes, _, features = (part[:count] for part in case)
    fit = combine(votes, "refined", n_classes=3, features=features)
    assert np.array_equal(fit.labels, combine(votes, "refined", n_classes=3).labels)
    assert "needs 50" in note(fit)


def test_the_search_finds_the_nearest(case):
    votes, _, features = case
    graph = combine(votes, features=features).evidence.unlabelled.graph
    points = graph.space.points(np.arange(N))
    distances = ((points[:, None] - points) ** 2).sum(axis=2)
    nearest = distances.argsort(axis=1)[:, 1 : N_NEIGHBOURS + 1]
    assert np.mean(np.sort(graph.neighbours) == np.sort(nearest)) > 0.999


@pytest.mark.slow
def test_a_memory_map_is_not_copied(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("aggregator.ensemble.features.graph.MOST_REFERENCES", 500)
    truth = rng.integers(3, size=60_000)
    np.save(tmp_path / "x.npy", clustered(truth, rng, width=200).astype(np.float16))
    features, votes = np.load(tmp_path / "x.npy", mmap_mode="r"), noisy(truth, 0.6, rng)
    tracemalloc.start()
    labels = combine(votes, features=features).labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * features.size
    assert np.mean(labels == truth) > 0.85


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.ones(3), r"shaped \(3, width\), not float64 shaped \(3,\)"),
        (np.ones((2, 4)), r"shaped \(2, 4\)"),
        (np.ones((3, 0)), r"shaped \(3, 0\)"),
        ([["a"], ["b"], ["c"]], "array of numbers"),
        ([[1], [2, 3], [4]], "uneven rows"),
        ([[1, 2], [3, np.nan], [5, 6]], r"features\[1, 1\] is NaN"),
        (np.array([[1], [2], [np.inf]], np.float16), r"features\[2, 0\] is NaN, infinite"),
    ],
)
def test_bad_features_are_refused(features, message):
    with pytest.raises(InputError, match=message):
        combine([[0, 1, 1], [1, 1, 0], [0, 0, 0]], features=features)


@pytest.mark.slow
def test_providers_are_judged_by_their_own_answers(case):
    votes, truth, features = case
    labels = dict(enumerate(truth[:80].tolist()))
    plain, helped = (
        combine(votes, labels=labels, features=x, chosen_at_random=True) for x in (None, features)
    )
    assert helped.audit().provider_accuracy == plain.audit().provider_accuracy
    for name, score in helped.scorecard().providers.items():
        assert score.estimated_accuracy == plain.scorecard().providers[name].estimated_accuracy
    assert len(helped.audit(prices=np.ones(5)).without) == 5


def test_labels_teach_what_only_the_features_know(case, rng):
    _, truth, features = case
    votes, labels = rng.integers(3, size=(N, 5)), dict(enumerate(truth[:100].tolist()))
    fit = combine(votes, labels=labels, features=features, chosen_at_random=True)
    assert np.mean(fit.labels[100:] == truth[100:]) > 0.9
    assert fit.audit().accuracy.value > 0.9


@pytest.mark.slow
def test_the_audit_is_not_fooled_by_features_that_could_memorise_the_labels(rng):
    truth, votes = rng.integers(3, size=N), rng.integers(3, size=(N, 5))
    labels = dict(enumerate(truth[:300].tolist()))
    fit = combine(
        votes,
        labels=labels,
        features=rng.normal(size=(N, 200)),
        max_error=0.2,
        chosen_at_random=True,
    )
    assert fit.audit().accuracy.low < 1 / 3 < fit.audit().accuracy.high
    assert fit.needs_review[300:].all()


def test_a_label_does_not_reach_its_own_left_out_prediction(case):
    votes, truth, features = case

    def predicted(label):
        labels = dict(enumerate(truth[:100].tolist())) | {0: label}
        fit = combine(votes, labels=labels, features=features)
        return fit.predict(fit.roles.taught)[0]

    wrong = (int(truth[0]) + 1) % 3
    assert predicted(wrong)[wrong] < predicted(int(truth[0]))[wrong] + 0.03
