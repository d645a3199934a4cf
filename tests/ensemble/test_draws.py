import numpy as np
import pytest

from aggregator.ensemble.acceptance import RISK, risk_of_look
from aggregator.ensemble.draws import Choice, Draws, Stage, count_reached, uniform_chances

STAGES = {"+": Stage.LABELLED, "-": Stage.UNLABELLED, "o": Stage.KNOWN, "?": Stage.UNSEEN}


@pytest.mark.parametrize(
    ("rows", "reached"),
    [
        ("+++---", 3),
        ("++-++--", 5),
        ("+++------+", 3),
        ("+o+oo--", 3),
        ("++?++", 2),
        ("---+", 0),
        ("", 0),
    ],
)
def test_a_draw_ends_where_the_reviewer_stopped(rows, reached):
    assert count_reached(np.array([STAGES[each] for each in rows], int)) == reached


def reviewed(numbers, sizes, offers, count):
    """Label so many more rows of the last draw."""
    draws = Draws(numbers, sizes, tuple(range(1, len(sizes) + 1)))
    order = draws.order()
    offers[order[offers[order] == 0][:count]] = len(sizes)
    nothing = np.zeros(len(offers))
    return Choice(draws=draws, offers=offers, is_random=nothing > 0, uniform=nothing)


def test_weights_are_unbiased_through_several_draws_and_repeated_items():
    n_rows, rng, totals = 200, np.random.default_rng(0), []
    first = np.where(np.arange(n_rows) < 120, rng.uniform(0.4, 4, n_rows), 0).astype(np.float16)
    second = rng.uniform(0.4, 4, n_rows).astype(np.float16)
    items = np.where(np.arange(n_rows) < 10, 0, np.arange(n_rows))
    for _ in range(1500):
        numbers, offers = rng.random(n_rows, np.float32), np.zeros(n_rows, int)
        reviewed(numbers, (first,), offers, 30)
        choice = reviewed(numbers, (first, second), offers, 50)
        sample = choice.sample(offers > 0, offers > 0, items)
        assert sample.chances.all()
        totals.append(sample.weights)
    means = np.mean(totals, axis=0)
    means /= means.mean()  # The audit scales the weights to the number of rows.
    for is_kind in items == 0, first > 2, first == 0, second < 1, second > 3:
        assert means[is_kind].mean() == pytest.approx(1, abs=0.03)


def test_new_rows_are_covered_only_once_they_have_labels():
    rng, is_old = np.random.default_rng(0), np.arange(3000) < 1000
    numbers, offers = rng.random(3000, np.float32), np.zeros(3000, int)
    sizes = is_old.astype(np.float16), np.ones(3000, np.float16)
    reviewed(numbers, sizes[:1], offers, 100)
    for count, is_covered in (0, is_old), (19, is_old), (1, np.ones(3000, bool)):
        choice = reviewed(numbers, sizes, offers, count)
        assert ((choice.sample(offers > 0, offers > 0).chances > 0) == is_covered).all()


def test_a_small_pilots_labels_still_count_in_the_whole_file():
    numbers, offers = np.random.default_rng(0).random(3000, np.float32), np.zeros(3000, int)
    sizes = (np.arange(3000) < 50).astype(np.float16), np.ones(3000, np.float16)
    reviewed(numbers, sizes[:1], offers, 15)
    sample = reviewed(numbers, sizes, offers, 40).sample(offers > 0, offers > 0)
    assert sample.is_drawn.sum() == 55
    assert sample.weights[:50].sum() == pytest.approx(50, rel=0.4)


@pytest.mark.parametrize(
    ("n_rows", "n_labels", "chances"),
    [
        ([100, 900], [50, 0], [0.5, 0]),
        ([100, 900], [100, 90], [1, 0.1]),
        ([1000, 3, 1000], [100, 0, 100], [200 / 2003] * 3),
        ([1000, 2000, 100], [100, 0, 10], [0.1, 0, 0.1]),
    ],
)
def test_a_users_sample_speaks_only_for_the_batches_that_it_reached(n_rows, n_labels, chances):
    is_random = np.concatenate([np.arange(n) < k for n, k in zip(n_rows, n_labels, strict=True)])
    batches = np.repeat(np.arange(len(n_rows)), n_rows)
    assert uniform_chances(is_random, batches) == pytest.approx(np.array(chances)[batches])


@pytest.mark.parametrize("limit", [0.02, 0.1, 0.3])
def test_all_the_looks_together_keep_within_the_risk(limit):
    """The error is just at the limit, and the reviewer looks after every label."""
    from scipy.stats import binom

    mistakes, passed = np.arange(400), 0.0
    chances, risks = (mistakes == 0) * 1.0, risk_of_look(mistakes)
    for n_labels in range(1, int(300 / limit)):
        chances = chances * (1 - limit) + np.append(0, chances[:-1]) * limit
        fewest = int(np.argmax(chances > 0))
        if binom.cdf(fewest, n_labels, limit) <= risks[fewest]:
            passed, chances[fewest] = passed + chances[fewest], 0
    assert 0.8 * RISK < passed <= RISK
