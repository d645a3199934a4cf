"""Correct labels never erase a class, and never cost much."""

import numpy as np
import pytest

from aggregator import OnlineEnsemble, combine

N_ITEMS = 2000


def screening(seed):
    """The providers flag most of a 1.5% class, and share four times as many false alarms."""
    rng = np.random.default_rng(seed)
    truth = rng.random(N_ITEMS) < 0.015
    is_suspect = rng.random(N_ITEMS) < np.where(truth, 0.9, 0.055)
    flags = rng.random((N_ITEMS, 4)) < np.where(is_suspect, 0.9, 0.02)[:, None]
    return flags.astype(int), truth.astype(int)


def taught(votes, truth, rows, **settings):
    return combine(votes, labels={int(row): int(truth[row]) for row in rows}, **settings)


@pytest.mark.parametrize("is_random", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_class_whose_flags_are_mostly_false_keeps_its_rows(seed, is_random):
    votes, truth = screening(seed)
    before, after = combine(votes), taught(votes, truth, range(400), chosen_at_random=is_random)
    assert (after.labels @ truth - truth[:400].sum()) > 0.5 * (before.labels[400:] @ truth[400:])
    assert after.labels[400:].sum() <= before.labels[400:].sum()
    assert (after.confidence == after.probabilities[np.arange(N_ITEMS), after.labels]).all()


def test_the_rows_that_a_class_keeps_have_honest_probabilities():
    stated, right, expected, true = np.zeros(4)
    for seed in range(6):
        votes, truth = screening(seed)
        fit = taught(votes, truth, range(600), chosen_at_random=True, review_below=0.5)
        kept = 600 + np.flatnonzero(fit.labels[600:] == 1)
        assert fit.needs_review[kept].all()
        stated, right = stated + fit.confidence[kept].sum(), right + truth[kept].sum()
        expected, true = expected + fit.probabilities[600:, 1].sum(), true + truth[600:].sum()
    assert right > 50
    assert stated == pytest.approx(right, rel=0.3)
    assert expected == pytest.approx(true, rel=0.3)


@pytest.mark.slow
def test_the_audit_describes_the_rows_that_the_class_keeps():
    n_covered = 0
    for seed in range(10):
        votes, truth = screening(seed)
        fit = taught(votes, truth, range(600), chosen_at_random=True)
        audit, labels, rest = fit.audit(), fit.labels[600:], truth[600:]
        figures = [
            (audit.accuracy, np.mean(labels == rest)),
            (audit.recall["1"], labels[rest == 1].mean()),
            (audit.precision["1"], rest[labels == 1].mean()),
            (audit.class_shares["1"], truth.mean()),
        ]
        n_covered += sum(figure.low <= true <= figure.high for figure, true in figures)
    assert n_covered >= 34


def test_a_stream_and_its_saved_state_keep_the_class(tmp_path):
    votes, truth = screening(0)
    rows = [{f"p{j}": str(vote) for j, vote in enumerate(row)} for row in votes[:1000]]
    online = OnlineEnsemble(["0", "1"])
    for row in rows:
        online.update(row)
    for row, label in zip(rows[:400], truth, strict=False):
        online.teach(row, str(label), chosen_at_random=True)
    flagged = dict.fromkeys(rows[0], "1")
    decision = online.predict(flagged)
    assert decision.label == "1"
    assert decision.confidence == decision.probabilities["1"] < 0.4
    online.save(tmp_path / "state.npz")
    assert OnlineEnsemble.load(tmp_path / "state.npz", ["1", "0"]).predict(flagged).label == "1"


@pytest.mark.parametrize("n_labels", [10, 30, 100])
def test_a_few_labels_cost_independent_providers_nothing(n_labels):
    losses = []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        truth = (rng.random(600) < 0.17).astype(int)
        votes = (rng.random((600, 3)) < np.where(truth, 0.8, 0.05)[:, None]).astype(int)
        fits = combine(votes), taught(votes, truth, range(n_labels), chosen_at_random=True)
        before, after = (np.mean((fit.labels == truth)[n_labels:]) for fit in fits)
        losses.append(before - after)
    # With eight such classes, that is two points of the rows that are wholly right.
    assert np.mean(losses) < 0.0025


@pytest.mark.parametrize("n_negatives", [0, 8])
def test_known_positives_do_not_make_every_row_positive(n_negatives):
    rng = np.random.default_rng(0)
    truth = (rng.random(N_ITEMS) < 0.08).astype(int)
    is_seen = rng.random(N_ITEMS) < np.where(truth, 0.6, 0.005)
    votes = (rng.random((N_ITEMS, 3)) < np.where(is_seen, 0.9, 0.002)[:, None]).astype(int)
    rows = [*np.flatnonzero(truth)[:60], *np.flatnonzero(truth == 0)[:n_negatives]]
    assert np.mean(taught(votes, truth, rows).labels == truth) > 0.93


def test_the_top_of_a_sorted_file_erases_no_class():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1], N_ITEMS // 2)
    is_misread = rng.random((N_ITEMS, 1)) < 0.25
    votes = truth[:, None] ^ is_misread ^ (rng.random((N_ITEMS, 4)) < 0.1)
    recall = np.mean(taught(votes, truth, range(150)).labels[truth == 1])
    assert recall > np.mean(combine(votes).labels[truth == 1]) - 0.03


def test_two_unusual_positives_do_not_decide_which_rows_keep_the_class():
    votes, truth = screening(0)
    votes[:2], truth[:2] = [1, 1, 1, 0], 1
    rows = [0, 1, *np.flatnonzero(truth == 0)[:200]]
    fit = taught(votes, truth, rows, chosen_at_random=True)
    assert np.delete(fit.labels, rows)[np.delete(votes, rows, axis=0).all(axis=1)].all()


def test_many_labels_can_show_that_a_class_is_not_there():
    votes = np.concatenate([screening(seed)[0] for seed in range(3)])
    fit = taught(votes, np.zeros(len(votes)), range(5000), chosen_at_random=True)
    assert not fit.labels.any()
