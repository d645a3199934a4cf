import tracemalloc

import numpy as np
import pytest
from nltk.metrics import binary_distance
from nltk.metrics.agreement import AnnotationTask

from aggregator.ensemble.reliability import krippendorff_alpha
from benchmarks.reviewers import SHARES, cases, coverage_and_width

# From Krippendorff's "Computing Krippendorff's Alpha-Reliability" (2011): a line for each observer.
PUBLISHED = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]


def by_nltk(table, ordinal):
    totals = np.bincount(table[(table >= 0) & ((table >= 0).sum(axis=1) > 1)[:, None]])

    def between(first, second):
        first, second = sorted([first, second])
        return (totals[first : second + 1].sum() - (totals[first] + totals[second]) / 2) ** 2

    labels = [(j, n, int(k)) for (n, j), k in np.ndenumerate(table) if k >= 0]
    return AnnotationTask(labels, between if ordinal else binary_distance).alpha()


@pytest.mark.parametrize(("ordinal", "expected"), [(False, 0.743), (True, 0.815)])
def test_krippendorffs_own_example(ordinal, expected):
    table = np.array([[-1 if x == "." else int(x) for x in line] for line in PUBLISHED]).T
    assert krippendorff_alpha(table, 0.9, ordinal=ordinal)[0] == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize("ordinal", [False, True])
def test_alpha_is_nltks_and_lies_in_its_interval(ordinal):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape, n_classes = (rng.integers(20, 60), rng.integers(2, 7)), rng.integers(2, 30)
        truth = rng.integers(n_classes, size=(shape[0], 1))
        table = np.where(
            rng.random(shape) < rng.random(), truth, rng.integers(n_classes, size=shape)
        )
        table[rng.random(shape) < 0.4 * rng.random()] = -1
        alpha, low, high = krippendorff_alpha(table, 0.9, ordinal=ordinal)
        assert alpha == pytest.approx(by_nltk(table, ordinal))
        assert -1 <= low <= alpha <= high <= 1


@pytest.mark.parametrize("table", [[[1, 1], [1, 1], [0, -1]], [[0, -1], [-1, 1]], np.zeros((0, 2))])
def test_alpha_is_undefined_without_two_classes_to_compare(table):
    assert krippendorff_alpha(np.array(table, int), 0.9) is None


@pytest.mark.parametrize("ordinal", [False, True])
def test_perfect_agreement_on_few_items_proves_little(ordinal):
    def low_end(n_first, n_second, level=0.9):
        table = np.repeat([[0, 0], [1, 1]], [n_first, n_second], axis=0)
        alpha, low, high = krippendorff_alpha(table, level, ordinal=ordinal)
        assert (alpha, high) == pytest.approx((1, 1))
        return low

    assert low_end(5, 5) < 0.7 < 0.9 < low_end(50, 50) < 0.97
    assert low_end(99, 1) < 0.4
    assert low_end(50, 50, level=0.99) < low_end(50, 50)


@pytest.mark.parametrize("ordinal", [False, True])
def test_reviewers_who_never_agree_get_an_interval(ordinal):
    alpha, low, high = krippendorff_alpha(np.tile([0, 1], (10, 1)), 0.9, ordinal=ordinal)
    assert -1 <= low <= alpha < high < 0


@pytest.mark.slow
@pytest.mark.parametrize("task", SHARES)
@pytest.mark.parametrize("size", [20, 200])
def test_the_interval_holds_the_truth_and_is_not_too_wide(task, size):
    rng = np.random.default_rng(0)
    found = [coverage_and_width(case, 150, rng) for case in cases(task, size, (0.6, 0.9))]
    coverage = np.transpose(found)[0]
    assert coverage.min() > 0.82  # With 150 runs, each figure may be off by seven points.
    assert coverage.mean() > 0.89
    if size == 200:  # With fewer items, counts are too coarse for any interval to be near 90%.
        assert coverage.mean() < 0.96


@pytest.mark.parametrize("ordinal", [False, True])
def test_memory_does_not_grow_with_items_times_classes(ordinal):
    table = np.random.default_rng(0).integers(1000, size=(20_000, 3))
    krippendorff_alpha(table[:20], 0.9)  # The first call imports scipy.
    tracemalloc.start()
    try:
        krippendorff_alpha(table, 0.9, ordinal=ordinal)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20 * table.nbytes
