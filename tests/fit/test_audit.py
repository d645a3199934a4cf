import numpy as np
import pytest

from aggregator import AggregatorError, Estimate, OnlineEnsemble, combine
from aggregator.fit import subsets
from tests.simulation import as_stream, class_names, feed, simulate

DATA = simulate([0.85, 0.75, 0.7, 0.25], 2000)
LABELS = dict(enumerate(DATA.truth[:300]))


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.slow
def test_intervals_usually_hold_the_truth():
    hits = []
    for seed in range(30):
        data = simulate([0.7, 0.6, 0.6], 1000, 3, seed=seed)
        fit = combine(
            data.probabilities, labels=dict(enumerate(data.truth[:150])), chosen_at_random=True
        )
        audit, is_first = fit.audit(), data.truth == 0
        hits.append(
            [
                holds(audit.accuracy, np.mean(fit.labels[150:] == data.truth[150:])),
                holds(audit.class_shares["0"], is_first.mean()),
                holds(audit.recall["0"], np.mean(fit.labels[150:][is_first[150:]] == 0)),
                holds(audit.provider_accuracy["0"], np.mean(data.votes[:, 0] == data.truth)),
            ]
        )
    assert np.mean(hits, axis=0).min() >= 0.75
    assert 0.8 < np.mean(hits) < 1


def test_no_label_is_scored_by_a_model_that_saw_it():
    noise = np.random.default_rng(1).integers(4, size=300)
    accuracy = (
        combine(DATA.probabilities, labels=dict(enumerate(noise)), chosen_at_random=True)
        .audit()
        .accuracy
    )
    assert holds(accuracy, 0.25)


def test_class_shares_undo_the_providers_bias():
    rng = np.random.default_rng(0)
    truth = (rng.random(4000) < 0.15).astype(int)
    votes = truth[:, None] | (rng.random((4000, 1)) < 0.15) ^ (rng.random((4000, 3)) < 0.03)
    fit = combine(votes, "vote", labels=dict(enumerate(truth[:300])), chosen_at_random=True)
    share = fit.audit(classes=["no", "yes"]).class_shares["yes"]
    assert (holds(share, truth.mean()), holds(share, fit.labels.mean())) == (True, False)


def test_a_rare_class_with_no_positive_label():
    rng = np.random.default_rng(0)
    truth = (rng.random(5000) < 0.01).astype(int)
    truth[:200] = 0
    votes = truth[:, None] ^ (rng.random((5000, 5)) < 0.03)
    audit = combine(
        votes, "refined", labels=dict(enumerate(truth[:200])), chosen_at_random=True
    ).audit()
    assert holds(audit.class_shares["1"], truth.mean())
    assert audit.class_shares["1"].high < 0.04
    assert audit.recall["1"] is None


def test_it_finds_what_can_be_dropped():
    fit = combine(DATA.probabilities, labels=LABELS, chosen_at_random=True)
    audit = fit.audit(list("abcd"), prices=[1, 1, 1, 7])
    assert (audit.best_provider, audit.beats_best_provider) == ("a", True)
    assert audit.without["d"].cost_saved == pytest.approx(0.7)
    assert audit.without["a"].accuracy_change.high < 0
    assert audit.cheapest.providers == ["a", "b", "c"]
    assert audit.labels_to_halve == 900


@pytest.mark.parametrize(("labels", "is_random"), [({}, True), ({0: 1}, True), (LABELS, False)])
def test_without_enough_random_labels_it_says_so_and_gives_the_rest(labels, is_random):
    audit = combine(DATA.probabilities, labels=labels, chosen_at_random=is_random).audit()
    assert "picked at random" in audit.cannot_tell
    assert (audit.accuracy, audit.class_shares, audit.cheapest) == (None, {}, None)
    assert audit.without["0"].labels_changed > 2 * audit.without["3"].labels_changed
    assert audit.without["0"].cost_saved == 0.25


@pytest.mark.slow
def test_a_stream_agrees_with_a_table():
    online = OnlineEnsemble(class_names(4))
    assert online.audit().cannot_tell
    feed(online, DATA.probabilities)
    for answers, truth in zip(as_stream(DATA.probabilities[:300]), DATA.truth, strict=False):
        online.teach(answers, f"c{truth}", chosen_at_random=True)
    ours, theirs = (
        online.audit(),
        combine(DATA.probabilities, labels=LABELS, chosen_at_random=True).audit(),
    )
    assert ours.accuracy.value == pytest.approx(theirs.accuracy.value, abs=0.01)
    assert holds(ours.class_shares["c0"], np.mean(DATA.truth == 0))


@pytest.mark.parametrize("wrong", [{"level": 90}, {"prices": [1]}, {"classes": ["a"]}])
def test_bad_arguments_are_named(wrong):
    with pytest.raises(AggregatorError, match=next(iter(wrong))):
        combine(DATA.votes).audit(**wrong)


def test_notebooks_show_tables_in_which_names_stay_text():
    fit, names = (
        combine(DATA.probabilities, labels=LABELS, chosen_at_random=True),
        [f"<b>{n}" for n in range(4)],
    )
    decision = OnlineEnsemble(names).update({"<b>": "<b>0"})
    for shown in (fit.audit(names, names), fit.scorecard(names, names), decision):
        html = shown._repr_html_()
        assert ("<table>" in html, "<b>" in html, "&lt;b&gt;0" in html) == (True, False, True)
    assert fit._repr_html_().count("<tr>") == 11


def test_the_cheapest_set_keeps_a_rare_class():
    rng = np.random.default_rng(0)
    truth = (rng.random(5000) < 0.01).astype(int)
    truth[:100] = 0
    votes = truth[:, None] ^ (rng.random((5000, 5)) < [0.01, 0.02, 0.03, 0.05, 0.2])
    labels = dict(enumerate(truth[:100]))
    kept = [
        *map(int, combine(votes, labels=labels, chosen_at_random=True).audit().cheapest.providers)
    ]
    assert (
        combine(votes[:, kept], labels=labels, chosen_at_random=True).labels[truth == 1].mean()
        > 0.8
    )


def test_a_provider_is_not_blamed_for_items_that_it_was_not_asked_about():
    data = simulate([0.95, 0.6, 0.6, 0.6], 2000, gaps=0.5)
    audit = combine(
        data.votes, labels=dict(enumerate(data.truth[:400])), chosen_at_random=True
    ).audit()
    assert (audit.best_provider, holds(audit.lead, 0)) == ("0", True)


@pytest.mark.parametrize("prices", [{"P0": 1}, {"p0": -1}, {"p0": "1"}, [1]])
def test_a_streams_prices_are_checked(prices):
    online = OnlineEnsemble(class_names(4))
    feed(online, DATA.probabilities[:5])
    with pytest.raises(AggregatorError, match=r"prices|no provider"):
        online.audit(prices=prices)


def test_a_figure_that_is_nearly_all_or_none_does_not_print_as_all_or_none():
    assert str(Estimate(0.9997, 0.934, 0.9999)) == ">99.9% (93.4% to >99.9%)"
    assert str(Estimate(0.0002, 0.0, 0.02)) == "<0.1% (0.0% to 2.0%)"


@pytest.mark.slow
def test_among_many_providers_few_sets_are_fitted_and_each_drop_still_holds(monkeypatch):
    data = simulate([0.9, 0.6, 0.6, 0.55, 0.55, 0.5, 0.5, 0.45, 0.45, 0.25], 1000)
    given = {"labels": dict(enumerate(data.truth[:200])), "chosen_at_random": True}
    sizes, fit_decisions = [], subsets.fit_decisions

    def counted(method, some):
        sizes.append(len(some.covers))
        return fit_decisions(method, some)

    def accuracy(votes):
        return np.mean(combine(votes, **given).labels[200:] == data.truth[200:])

    monkeypatch.setattr(subsets, "fit_decisions", counted)
    without = combine(data.votes, **given).audit().without
    of_all = accuracy(data.votes)
    changes = [accuracy(np.delete(data.votes, j, axis=1)) - of_all for j in range(10)]

    assert sizes.count(9) == 2
    assert without["0"].accuracy_change.high < 0
    assert sum(holds(without[str(j)].accuracy_change, x) for j, x in enumerate(changes)) >= 9
