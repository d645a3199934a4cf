import pickle

import numpy as np
import pytest

from aggregator import InputError, OnlineEnsemble, combine
from tests.simulation import class_names, feed, simulate

ACCURACIES = [0.6, 0.9, 0.5, 0.75]
DATA = simulate(ACCURACIES, 1500)


def warnings_for(votes):
    return " ".join(combine(votes).scorecard().warnings)


@pytest.mark.parametrize("method", ["sml", "refined", "vote"])
def test_planted_accuracies_are_recovered(method):
    fit = combine(DATA.probabilities, method)
    card = fit.scorecard(providers=list("abcd"), classes=list("wxyz"))
    assert [(s.name, s.rank) for s in card.providers.values()] == [
        *zip("bdac", [1, 2, 3, 4], strict=True)
    ]
    assert (card.cannot_tell, card.warnings, card.near_copies) == (None, [], [])
    for j, name in enumerate("abcd"):
        score, others = card.providers[name], np.delete(DATA.votes, j, axis=1)
        assert score.estimated_accuracy == pytest.approx(ACCURACIES[j], abs=0.04)
        assert score.estimated_accuracy_by_class["x"] == pytest.approx(ACCURACIES[j], abs=0.08)
        assert score.agreement == pytest.approx(np.mean(others == DATA.votes[:, [j]]))
        assert (score.weight, score.answers) == (fit.weights[j], 1500)
    assert "about 10 points off" in str(card)


def test_a_blind_spot_shows_by_class():
    votes = DATA.votes.copy()
    votes[DATA.truth == 2, 1] = 3
    by_class = combine(votes).scorecard().providers["1"].estimated_accuracy_by_class
    assert by_class["2"] < 0.15
    assert by_class["0"] > 0.8


@pytest.mark.parametrize(
    ("votes", "reason"),
    [
        (DATA.votes[:, :2], "fewer than three independent"),
        (DATA.votes[:, [0, 1, 1, 1]], "fewer than three independent"),
        (DATA.votes[:20], "the count is 20"),
    ],
)
def test_it_says_when_it_cannot_tell(votes, reason):
    card = combine(votes).scorecard()
    assert card.cannot_tell.startswith("cannot tell")
    assert reason in card.cannot_tell
    assert card.cannot_tell in str(card)
    assert {(s.rank, s.estimated_accuracy) for s in card.providers.values()} == {(None, None)}


def test_identical_providers_are_reported_however_good():
    assert combine(DATA.votes[:, [1] * 16 + [0, 2, 3]]).scorecard().near_copies == [
        list(map(str, range(16)))
    ]


def test_an_empty_stream_has_a_scorecard():
    assert "cannot tell" in str(OnlineEnsemble(["x", "y"]).scorecard())


def test_a_newcomer_is_unranked_and_not_called_unavailable():
    online = OnlineEnsemble(class_names(4))
    gappy = DATA.probabilities[:200, :3].copy()
    gappy[1::4, 0] = np.nan
    feed(online, gappy)
    feed(online, DATA.probabilities[200:210])
    scores = online.scorecard().providers
    assert list(scores) == ["p1", "p0", "p2", "p3"]
    assert (scores["p3"].rank, scores["p3"].availability) == (None, 1)
    assert scores["p0"].availability == pytest.approx(160 / 210)


def test_shared_mistakes_are_warned_of():
    data = simulate([0.8] * 6, 1500)
    is_fooled = np.random.default_rng(1).random(1500) < 0.4
    data.votes[is_fooled, :2] = (data.truth[is_fooled, None] + 1) % 4
    assert "dependent: '0' and '1' agree with each other far more than with '2'" in warnings_for(
        data.votes
    )


def test_guessing_is_warned_of():
    assert "most providers agree no more" in warnings_for(simulate([0.25] * 4, 1000).votes)
    assert "contradict '4'" in warnings_for(np.c_[DATA.votes, (DATA.votes[:, 1] + 1) % 4])
    assert "the others and '4'" in warnings_for(np.c_[DATA.votes, DATA.votes[::-1, 1]])
    assert "always comes from '4'" in warnings_for(np.c_[DATA.votes, np.zeros(1500, int)])


def test_unbalanced_classes_are_warned_of():
    rows = (DATA.truth == 0) | (np.arange(1500) < 40)
    assert "balanced classes" in warnings_for(DATA.votes[rows])


def test_only_a_stream_minds_being_sorted():
    answers = DATA.probabilities[np.argsort(DATA.truth[:300])]
    online = OnlineEnsemble(class_names(4))
    feed(online, answers)
    assert "sorted by class" in " ".join(online.scorecard().warnings)
    assert "sorted by class" not in warnings_for(answers)


def test_names_are_checked_and_printed_as_text():
    fit = combine(DATA.votes)
    with pytest.raises(InputError, match="providers has 2 names; give 4"):
        fit.scorecard(["a", "b"])
    assert "\x1b" not in str(fit.scorecard(["a\x1b[2J", "b", "c", "d"]))


def test_a_fit_can_go_to_another_process():
    fit = combine(DATA.votes)
    assert pickle.loads(pickle.dumps(fit)).scorecard() == fit.scorecard()


@pytest.mark.parametrize("is_labelled", [False, True])
def test_precision_recall_and_f1(is_labelled):
    data = simulate([0.9, 0.85, 0.85, 0.8, 0.8], 3000, 2)
    data.votes[::3, 4] = 1
    card = combine(data.votes, labels=data.truth if is_labelled else None).scorecard()
    hits = np.sum(data.votes[:, 4] & data.truth)
    n_named, n_true = data.votes[:, 4].sum(), data.truth.sum()
    score = card.providers["4"]
    assert [score.precision["1"], score.recall["1"], score.f1["1"]] == pytest.approx(
        [hits / n_named, hits / n_true, 2 * hits / (n_named + n_true)],
        abs=1e-9 if is_labelled else 0.02,
    )
    assert f"{score.precision['1']:.0%} / {score.recall['1']:.0%}" in str(card)
