import numpy as np
import pytest

from aggregator import AggregatorError, DomainStatistics, combine_by_distance
from tests.transfer.blobs import CENTRES, blobs, doubled

ITEMS = blobs(150)[0]
ANSWERS = np.random.default_rng(0).dirichlet(np.ones(5), size=(150, 3))


def around(centres, name="raw"):
    return [
        DomainStatistics(encoder_name=name, count=9, mean=centre, covariance=np.eye(4))
        for centre in centres
    ]


def fit(answers=ANSWERS, method="l2sm", **changes):
    arguments = {"items": ITEMS, "sources": around(CENTRES)} | changes
    return combine_by_distance(answers, method, **arguments)


@pytest.mark.parametrize(
    ("method", "distance"),
    [
        ("l2sm", lambda x, m: np.linalg.norm(x - m)),
        ("csm", lambda x, m: 1 - x @ m / np.linalg.norm(x) / np.linalg.norm(m)),
    ],
)
def test_weights_are_inverse_square_distances(method, distance):
    weights = np.array([[distance(item, centre) ** -2 for centre in CENTRES] for item in ITEMS])
    weights /= weights.sum(axis=1, keepdims=True)
    expected = np.einsum("nm,nmk->nk", weights, ANSWERS)
    encoded = {"encoder": doubled, "encoder_name": "x2", "sources": around(2 * CENTRES, "x2")}
    for result in (fit(method=method), fit(method=method, items=iter(ITEMS), **encoded)):
        np.testing.assert_allclose(result.probabilities, expected)
        np.testing.assert_allclose(result.confidence, expected.max(axis=1))
        np.testing.assert_allclose(result.weights, weights.mean(axis=0))
        np.testing.assert_array_equal(result.labels, expected.argmax(axis=1))


@pytest.mark.parametrize("method", ["csm", "l2sm"])
def test_zero_distances_zero_vectors_and_gaps(method):
    votes = [[0, 1, 1], [-1, 1, -1], [-1, -1, -1], [0, 1, 1]]
    result = fit(votes, method, items=[CENTRES[0]] * 3 + [np.zeros(4)])
    assert result.labels.tolist() == [0, 1, -1, 1]
    np.testing.assert_allclose(result.probabilities, [[1, 0], [0, 1], [0.5, 0.5], [1 / 3, 2 / 3]])


def test_the_nearest_provider_does_not_veto_a_class_that_it_lacks():
    covers = [[True, True, False], [True] * 3, [True] * 3]
    arguments = {"answers": [[0, 2, 2]], "items": ITEMS[:1] * 0 + 0.9 * CENTRES[0]}
    assert fit(**arguments).labels == [0]
    assert fit(**arguments, covers=covers).labels == [2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "cms"}, "did you mean 'csm'"),
        ({"items": ITEMS[1:]}, "one item for each"),
        ({"items": iter(ITEMS[1:])}, "one item for each"),
        ({"items": iter([*ITEMS, *ITEMS])}, "one item for each"),
        ({"items": ITEMS[:, :2]}, "2 features an item and sources has 4"),
        ({"sources": around(CENTRES[:2])}, "each of 3 providers"),
        ({"sources": around(CENTRES, "resnet")}, "'raw' for items but 'resnet'"),
        ({"answers": np.empty((0, 3, 5))}, "empty"),
    ],
)
def test_bad_input_is_explained(changes, message):
    with pytest.raises(AggregatorError, match=message):
        fit(**changes)
