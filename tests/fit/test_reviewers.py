from dataclasses import replace

import numpy as np
import pytest

from aggregator import combine
from aggregator._audit import cautions, reviewer_agreement
from aggregator._display import as_json
from aggregator.config.task import Task
from aggregator.ensemble.reliability import krippendorff_alpha
from aggregator.fit.dataset import Labels, Ratings
from aggregator.fit.details import DetailReader
from aggregator.fit.fit import fit as fit_dataset
from aggregator.fit.overview import audit_of, audit_of_reviewers
from aggregator.report.figures import for_page
from aggregator.report.page import render
from aggregator.report.source import Subject
from tests.report.making import Page
from tests.simulation import simulate

N = 2000
DATA = simulate([0.9, 0.85, 0.8], N)
ROWS = np.arange(N)


def reviewed(n_both, differing=(), *, n_drawn=0, truth=DATA.truth, names=("a", "b"), **settings):
    """Both reviewers label the first rows. Only the first of them labels the other drawn rows."""
    rows, is_disputed = ROWS[: max(n_both, n_drawn)], np.isin(ROWS, differing)
    second = np.where(n_both > ROWS, (truth + is_disputed) % 4, -1)
    labels = Labels.of(
        np.where((len(rows) > ROWS) & ~is_disputed, truth, -1),
        holders=np.where(len(rows) > ROWS, ROWS, -1),
        weights=(n_drawn > ROWS) * N / max(n_drawn, 1),
        is_disputed=is_disputed,
        ratings=Ratings(names, rows, np.column_stack([truth, second])[rows, : len(names)]),
    )
    return combine(DATA.probabilities, **settings).with_labels(labels)


def sentences(fit):
    return " ".join(reviewer_agreement(audit_of_reviewers(Task.of(fit.data.classes), {"": fit})))


def test_nothing_appears_without_named_reviewers():
    audit = combine(DATA.votes, labels=dict(enumerate(DATA.truth[:50]))).audit()
    assert "reviewers" not in as_json(audit)
    assert reviewer_agreement(audit) == []


@pytest.mark.parametrize("n_drawn", [0, 100])
@pytest.mark.parametrize("ordinal", [False, True])
def test_the_audit_has_alpha_with_or_without_the_accuracy(n_drawn, ordinal):
    fit = reviewed(40, [1, 2, 3], n_drawn=n_drawn, ordinal=ordinal)
    audit = fit.audit(level=0.95)
    alpha, low, high = krippendorff_alpha(fit.data.labels.ratings.classes, 0.95, ordinal=ordinal)
    assert (audit.accuracy is not None) == (n_drawn > 0)
    assert as_json(audit)["reviewers"] == {
        "labels": {"a": max(40, n_drawn), "b": 40},
        "compared": 40,
        "agreed": 37,
        "alpha": {"value": alpha, "low": low, "high": high},
        "disputed": 3,
    }
    assert str(audit.reviewers.alpha) == f"{alpha:.2f} ({low:.2f} to {high:.2f})"
    assert f"alpha is {audit.reviewers.alpha}, with a 95% interval" in str(audit)
    assert "still disagree on 3 items" in str(audit)


def test_words_take_the_place_of_a_missing_alpha():
    assert "on 8 of the 9 items" in sentences(reviewed(9, [0]))
    assert "alpha needs at least 10" in sentences(reviewed(9, [0]))
    assert "alpha is undefined" in sentences(reviewed(30, truth=0 * ROWS))
    assert "agreement is unchecked" in sentences(reviewed(0, n_drawn=30))
    assert sentences(reviewed(0, n_drawn=30, names=("a",))) == ""


def test_an_items_copies_count_once_and_all_need_review():
    fit = reviewed(40, [1])
    labels, is_copy = fit.data.labels, np.isin(ROWS, [500, 600])
    holders, is_disputed = np.where(is_copy, 1, labels.holders), labels.is_disputed | is_copy
    fit = fit.with_labels(replace(labels, holders=holders, is_disputed=is_disputed))
    assert fit.audit().reviewers.disputed == 1
    assert np.flatnonzero(fit.needs_review).tolist() == [1, 500, 600]


def test_copies_of_an_item_that_was_not_drawn_count_once():
    plain = combine(DATA.votes)
    labels = replace(plain.data.labels, is_disputed=np.isin(ROWS, [1, 2, 500]))
    data = replace(plain.data, labels=labels, is_repeat=ROWS == 500)
    assert fit_dataset(data, plain.settings).own_audit.reviewers.disputed == 2


def test_a_disputed_drawn_row_never_counts_as_right():
    """The first reviewer agrees with the providers on the disputed rows, which are the surest."""
    differing = np.argsort(-combine(DATA.probabilities).confidence[:300])[:30]
    agreed = reviewed(300, n_drawn=300, max_error=0.1)
    fit = reviewed(300, differing, n_drawn=300, max_error=0.1)
    assert fit.own_audit.accuracy.low < 0.9 * agreed.own_audit.accuracy.value
    assert agreed.own_audit.accepted > 0.9
    assert fit.own_audit.accepted == 0
    assert not np.isin(differing, fit.roles.taught).any()
    details = DetailReader(fit).read(differing)
    assert set(details.draws) == {"skipped"}
    assert not details.weights.any()
    (caution,) = cautions(fit.own_audit)
    assert "on which reviewers disagree: 30." in caution
    assert "skipped" not in caution


def test_the_share_that_is_accepted_leaves_out_disputed_rows():
    fit = reviewed(320, range(300, 320), n_drawn=300, max_error=0.1)
    assert fit.needs_review[300:320].all()
    assert 0.5 < fit.audit().accepted == pytest.approx(np.mean(~fit.needs_review[300:]))


@pytest.mark.parametrize("overall", [audit_of, audit_of_reviewers])
def test_each_class_has_its_own_alpha_and_items_count_once(overall):
    (question,) = Task.of(["no", "yes"]).questions
    task = Task(questions=tuple(question.model_copy(update={"name": name}) for name in "xyz"))
    fits = {"x": reviewed(40, [1, 2]), "y": reviewed(40, [2, 3, 4]), "z": reviewed(5)}
    audit = overall(task, fits)
    team = audit.reviewers
    assert (team.compared, team.agreed, team.disputed, team.alpha) == (40, 36, 4, None)
    whole, lowest, second, last, _ = reviewer_agreement(audit)
    assert "wholly agreed on 36 of the 40 items" in whole
    assert lowest.startswith("For 'y', they agreed on 37 of 40.")
    assert str(fits["x"].audit().reviewers.alpha) in second
    assert "needs at least 10" in last


def test_the_report_lists_the_reviewers_as_text():
    fit = reviewed(40, [1], n_drawn=100, names=("<i onclick=x>first", "second"))
    page = Page(render(for_page(Subject(recording=None, fit=fit), "out.csv")))
    assert str(fit.own_audit.reviewers.alpha) in page.sections["summary"]
    assert "<i onclick=x>first 100 second 40" in page.sections["reviewers"]
    assert "favour doubtful rows" in page.sections["reviewers"]
    assert "onclick" not in dict(page.attributes)
