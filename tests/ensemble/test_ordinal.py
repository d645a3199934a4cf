"""Classes that are in order."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

from aggregator import ConfigError, InputError, OnlineEnsemble, combine, read_recording
from aggregator._display import as_json
from aggregator.config.learning import LearningSettings, method_for
from aggregator.ensemble.grades import grades_of, rank_correlation
from aggregator.ensemble.methods import METHODS
from aggregator.storage.recording import Recording
from aggregator.storage.state import load_states
from aggregator.stream.stream import Stream
from tests.report.making import evaluate_recording

STARS = ["1", "2", "3", "4", "5"]
LEARNERS = pytest.mark.parametrize("method", ["sml", "refined"])


def judged(offsets=(-1, -0.5, 0, 0.5, 1), *, k=5, n=1000, spreads=1, noise=0.6, gaps=0, seed=0):
    rng, middle = np.random.default_rng(seed), (k - 1) / 2
    truth = rng.integers(k, size=n)
    seen = middle + (truth[:, None] - middle) * np.array(spreads) + offsets
    votes = (seen + noise * rng.normal(size=seen.shape)).round().clip(0, k - 1).astype(int)
    votes[rng.random(votes.shape) < gaps] = -1
    is_kept = (votes >= 0).any(axis=1)
    return votes[is_kept], truth[is_kept]


def error(labels, truth):
    return np.abs(labels - truth).mean()


def first(truth, count):
    return dict(enumerate(truth[:count].tolist()))


def named(row):
    return {f"p{j}": STARS[vote] for j, vote in enumerate(row) if vote >= 0}


def streamed(votes, method="sml", **settings):
    online = OnlineEnsemble(STARS, method, ordinal=True, **settings)
    for row in votes:
        online.update(named(row))
    return online


@pytest.mark.parametrize(
    ("classes", "grades"),
    [
        (["1", "2.5", "10"], [1, 2.5, 10]),
        (["3", "2", "-1"], [3, 2, -1]),
        (["1", "3", "2"], [0, 1, 2]),
        (["1", "1.0"], [0, 1]),
        (["1", "inf"], [0, 1]),
        (["low", "2"], [0, 1]),
    ],
)
def test_grades_are_the_names_only_if_those_are_numbers_in_order(classes, grades):
    assert grades_of(classes).tolist() == grades


def test_rank_correlation_is_spearmans():
    votes, truth = judged()
    expected = spearmanr(votes[:, 0], truth).statistic
    assert rank_correlation(votes[:, 0], truth) == pytest.approx(expected)
    assert rank_correlation(np.ones(len(truth)), truth) is None


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_items", [1, 60])
def test_judges_who_say_1_4_and_5_give_4(method, n_items):
    fit = combine([[0, 3, 4]] * n_items, method, ordinal=True)
    assert (fit.labels[0], fit.scores[0]) == (3, pytest.approx(7 / 3))
    decision = streamed([[0, 3, 4]] * (n_items - 1), method).update(named([0, 3, 4]))
    assert decision.label == "4"
    assert (decision.score, decision.confidence) == pytest.approx((10 / 3, 1 / 3))


@pytest.mark.parametrize("method", METHODS)
def test_the_label_is_the_median_and_unanimity_stands(method):
    votes, _ = judged((-1.5, -1.5, 0, 1.5, 1.5), gaps=0.5)
    fit = combine(votes, method, ordinal=True)
    rows, below = np.arange(len(votes)), fit.probabilities.cumsum(axis=1)
    assert (fit.labels == (below >= 0.5 - 1e-9).argmax(axis=1)).all()
    assert (fit.confidence == fit.probabilities[rows, fit.labels]).all()
    top = votes.max(axis=1)
    agree = ((votes == top[:, None]) | (votes < 0)).all(axis=1) & ((votes >= 0).sum(axis=1) > 1)
    assert agree.sum() > 50
    assert (fit.labels == top)[agree].all()


def test_topped_makes_the_median_the_largest():
    probabilities = np.array([[0.45, 0.1, 0.45], [0.5, 0, 0.5], [0, 0, 0]])
    on_top = method_for(LearningSettings(ordinal=True)).with_label_on_top(probabilities)
    assert on_top.argmax(axis=1).tolist() == [1, 0, 0]
    assert on_top.max(axis=1).tolist() == [0.1, 0.5, 0]
    assert method_for(LearningSettings()).with_label_on_top(probabilities) is probabilities


def test_scores_of_labelled_unanswered_and_unordered_items():
    votes = [[0, 1, 2], [-1, -1, -1], [0, 0, 0]]
    scores = combine(votes, ordinal=True, labels={2: 2}).scores
    np.testing.assert_allclose(scores, [1, np.nan, 2])
    with pytest.raises(ConfigError, match="ordinal=True"):
        _ = combine(votes).scores
    with pytest.raises(ConfigError, match="ordinal"):
        combine(votes, ordinal="yes")
    assert OnlineEnsemble(STARS).update({"a": "1"}).score is None


@LEARNERS
@pytest.mark.parametrize(
    "judges",
    [
        {"gaps": 0.5},
        {"offsets": (0, 0, 0, -1, -1), "noise": 0.4},
        {"spreads": (0.5, 1.4, 1, 0.6, 1.3), "gaps": 0.3},
        {"offsets": (0, 0, 0, 0, 0), "spreads": (-1, -1, 1, 1, 1)},
        {"offsets": (9, 9, 0, 0, 0)},
        {"offsets": (-2, -1, 0, 1, 2), "k": 10, "noise": 1, "gaps": 0.3},
        {"offsets": (0,) * 5, "spreads": (-1, 1, 1, 1, 1), "k": 2, "noise": 0.4},
    ],
    ids=["gaps", "harsh", "spreads", "reversed", "constant", "ten classes", "two classes"],
)
def test_aligned_judges_beat_their_median(method, judges):
    votes, truth = judged(**judges)
    fit, plain = (combine(votes, name, ordinal=True) for name in (method, "vote"))
    assert error(fit.labels, truth) < 0.9 * error(plain.labels, truth)
    assert rank_correlation(fit.scores, truth) > rank_correlation(plain.scores, truth) - 0.005


def test_probability_vectors_are_aligned():
    votes, truth = judged((-1, -1, 0, 1, 1), gaps=0.5)
    vectors = np.exp(-((votes[..., None] - np.arange(5.0)) ** 2) * 2)
    vectors = np.where(votes[..., None] < 0, np.nan, vectors / vectors.sum(axis=2, keepdims=True))
    fit, plain = (combine(vectors, name, ordinal=True) for name in ("sml", "average"))
    assert error(fit.labels, truth) < 0.8 * error(plain.labels, truth)
    np.testing.assert_allclose(fit.probabilities.sum(axis=1), 1)


@pytest.mark.slow
def test_a_judge_who_sees_only_good_items_is_not_called_lenient():
    votes, truth = judged((0,) * 4, noise=0.3)
    votes[truth < 3, 0] = -1
    online = streamed(votes)
    assert online.predict({"p0": "4"}).score == pytest.approx(4, abs=0.2)


def test_neither_the_order_of_judges_nor_the_direction_of_the_scale_matters():
    votes, _ = judged(spreads=(-1, 0.6, 1, 1, 1.3), gaps=0.2)
    fit = combine(votes, ordinal=True)
    assert fit.weights[0] < 0 < fit.weights[1:].min()
    mirrored = combine(np.where(votes < 0, -1, 4 - votes)[:, ::-1], ordinal=True)
    np.testing.assert_allclose(fit.scores, 4 - mirrored.scores, atol=1e-6)


@LEARNERS
@pytest.mark.parametrize("count", [25, 100])
def test_true_labels_correct_an_offset_that_all_judges_share(method, count):
    votes, truth = judged((-2,) * 4, k=10, noise=0.4)
    votes, truth = votes[truth >= 2], truth[truth >= 2]
    fit = combine(
        votes, method, n_classes=10, ordinal=True, labels=first(truth, count), chosen_at_random=True
    )
    assert error(fit.labels[count:], truth[count:]) < 30 / count


def test_class_shares_are_those_of_the_medians():
    shares = [0.05, 0.1, 0.15, 0.2, 0.5]
    labels = combine(judged()[0], ordinal=True, class_shares=shares).labels
    np.testing.assert_allclose(np.bincount(labels) / len(labels), shares, atol=0.04)


@pytest.mark.slow
@LEARNERS
def test_a_stream_learns_what_a_table_does_and_saves_it(method, tmp_path):
    votes, truth = judged(n=400, gaps=0.3)
    online, fit = streamed(votes, method), combine(votes, method, ordinal=True)
    scores = [online.predict(named(row)).score for row in votes]
    np.testing.assert_allclose(scores, fit.scores + 1, atol=0.05)
    for row, label in zip(votes[:30], truth, strict=False):
        online.teach(named(row), STARS[label])
    decision = online.predict(named(votes[-1]))
    online.save(tmp_path / "state")
    assert OnlineEnsemble.load(tmp_path / "state").predict(named(votes[-1])) == decision


@pytest.mark.parametrize(
    ("classes", "renames"),
    [
        (["2", "1", "3", "5", "4"], None),
        (["0", *STARS], {}),
        (STARS[1:], {"1": "2"}),
    ],
    ids=["reordered", "added", "merged"],
)
def test_a_change_of_classes_is_fitted_afresh(classes, renames, tmp_path):
    votes, _ = judged(n=300)
    streamed(votes).save(tmp_path / "state")
    loaded = OnlineEnsemble.load(tmp_path / "state", classes, renamed_classes=renames)
    places = np.array([classes.index((renames or {}).get(name, name)) for name in STARS])
    fit = combine(places[votes], n_classes=len(classes), ordinal=True)
    decision = loaded.predict({f"p{j}": classes[k] for j, k in enumerate(places[votes[0]])})
    np.testing.assert_allclose(
        list(decision.probabilities.values()), fit.probabilities[0], atol=1e-6
    )


@pytest.mark.parametrize("ordinal", [True, False])
def test_changing_the_setting_refits(ordinal, tmp_path):
    votes, _ = judged(n=300)
    before = OnlineEnsemble(STARS, "refined", ordinal=not ordinal)
    for row in votes:
        before.update(named(row))
    before.save(tmp_path / "state")
    online = Stream(load_states(tmp_path / "state")[""])
    online.configure(LearningSettings(method="refined", ordinal=ordinal))
    item = {f"p{j}": np.eye(5)[vote] for j, vote in enumerate(votes[0])}
    assert (online.decide(item).score is not None) == ordinal
    online.refit_if_due()
    expected = combine(votes, "refined", ordinal=ordinal).probabilities[0]
    np.testing.assert_allclose(
        list(online.decide(item).probabilities.values()), expected, atol=1e-6
    )


def test_streams_merge_only_on_the_same_scale():
    votes, _ = judged(n=300)
    online = streamed(votes[:150])
    online.merge(streamed(votes[150:]))
    expected = combine(votes, ordinal=True).scores[0] + 1
    assert online.predict(named(votes[0])).score == pytest.approx(expected)
    for other in (OnlineEnsemble(STARS), OnlineEnsemble(STARS[::-1], ordinal=True)):
        with pytest.raises(InputError, match="ordinal"):
            online.merge(other)


@pytest.mark.slow
def test_the_audit_covers_the_truth_and_max_error_holds():
    covered, broken, accepted = [], [], []
    for seed in range(30):
        votes, truth = judged((-1, 1), noise=0.4, seed=seed)
        fit = combine(
            votes, ordinal=True, labels=first(truth, 150), max_error=0.2, chosen_at_random=True
        )
        audit, labels, truth = fit.audit(), fit.labels[150:], truth[150:]
        mean, rank = audit.mean_absolute_error, audit.rank_correlation
        correlation = rank_correlation(fit.scores[150:], truth)
        covered.append(
            [mean.low <= error(labels, truth) <= mean.high, rank.low <= correlation <= rank.high]
        )
        is_accepted = ~fit.needs_review[150:]
        assert audit.accepted == pytest.approx(is_accepted.mean())
        accepted.append(audit.accepted)
        broken.append((labels != truth)[is_accepted].sum() > 0.2 * is_accepted.sum())
    assert np.mean(covered, axis=0).min() >= 0.8
    assert np.mean(broken) <= 0.2 < np.mean(accepted)
    assert f"mean absolute error is {mean.value:.2f} (" in str(audit)


def test_the_cheapest_set_hides_no_worse_error():
    """The free judge is right as often as the others, but its mistakes are far larger."""
    rng, truth = np.random.default_rng(0), np.tile([0, 9], 1000)
    is_hard = rng.random(len(truth)) < 0.2
    near, far = np.abs(truth - is_hard), np.where(is_hard, 9 - truth, truth)
    fit = combine(
        np.c_[far, near, near],
        "vote",
        ordinal=True,
        labels=first(truth, 1000),
        chosen_at_random=True,
    )
    audit = fit.audit(prices=[0, 1, 1])
    assert audit.cheapest.providers != ["0"]
    assert audit.cheapest.error_change.value == 0


def test_the_scorecard_ranks_judges_by_the_aligned_labels():
    votes, _ = judged((0, 0, 0, 0), noise=np.array([0.3, 0.6, 0.9, 1.5]))
    for method in ("sml", "vote"):
        assert list(combine(votes, method, ordinal=True).scorecard().providers) == list("0123")


def test_a_recording_keeps_its_order_and_is_scored_in_grades(tmp_path):
    votes, truth = judged((-1, 0, 1), n=200)
    classes = ("0", "10", "20", "30", "40")
    plain = Recording(providers=("a", "b", "c"), classes=classes, votes=votes, truth=truth)
    replace(plain, ordinal=True).save_npz(tmp_path / "r.npz")
    recording = read_recording(tmp_path / "r.npz")
    found, fit = evaluate_recording(recording, ["sml"]), combine(votes, ordinal=True)
    for report, labels, scores in [
        (found.methods["sml"], fit.labels, fit.scores),
        (found.by_provider["a"], votes[:, 0], votes[:, 0]),
    ]:
        assert report.accuracy == pytest.approx(np.mean(labels == truth))
        assert report.mean_absolute_error == pytest.approx(10 * error(labels, truth))
        assert report.rank_correlation == pytest.approx(rank_correlation(scores, truth))
    served = evaluate_recording(replace(recording, served=votes[:, 0]), ["sml"]).audit
    assert served.mean_absolute_error.value == pytest.approx(10 * error(votes[:, 0], truth))
    unordered = str(as_json(evaluate_recording(plain, ["sml"])))
    assert not any(key in unordered for key in ("absolute", "correlation", "error_change"))
