import numpy as np
import pytest
from scipy.linalg import sqrtm

from aggregator import ConfigError, DomainStatistics, InputError, StateError, rank_domains
from tests.transfer.blobs import blobs, doubled

POINTS = blobs(50)[0]
summarise = DomainStatistics.from_items


def distance(first, second):
    return rank_domains({"it": summarise(first)}, against=summarise(second)).scores["it"]


def test_the_distance_is_wassersteins_between_gaussians():
    other = blobs(70, seed=1, noise=2)[0] + 1
    a, b = np.cov(POINTS.T), np.cov(other.T)
    shapes = np.trace(a + b - 2 * sqrtm(sqrtm(a) @ b @ sqrtm(a)))
    expected = np.sqrt(((POINTS.mean(axis=0) - other.mean(axis=0)) ** 2).sum() + shapes)
    assert distance(POINTS, other) == pytest.approx(expected)
    assert distance(other, POINTS) == pytest.approx(expected)


def test_singular_covariances_give_the_right_finite_distance():
    wide = np.random.default_rng(0).normal(size=(5, 100))
    assert distance(wide, wide) == pytest.approx(0, abs=1e-5)
    assert distance(wide, wide + 2) == pytest.approx(20)
    assert distance(np.zeros((3, 4)), np.ones((3, 4))) == 2
    assert distance([[1, 0], [-1, 0]], [[0, 1], [0, -1]]) == pytest.approx(2)


def test_the_nearest_domain_comes_first():
    domains = {"far": summarise(POINTS + 5), "near": summarise(POINTS + 1)}
    assert list(rank_domains(domains, against=summarise(POINTS)).scores) == ["near", "far"]


def test_only_a_sample_is_encoded():
    seen = []
    summary = summarise(range(10**9), encoder=lambda b: seen.extend(b) or b, encoder_name="same")
    assert summary.count == len(seen) == 2000


def test_a_file_holds_the_statistics_and_nothing_else(tmp_path):
    path, summary = tmp_path / "mine", summarise(POINTS, encoder=doubled, encoder_name="twice")
    summarise(POINTS).save(path)
    summary.save(path)
    loaded = DomainStatistics.load(path)
    assert (loaded.encoder_name, loaded.count) == ("twice", 50)
    np.testing.assert_allclose(loaded.mean, 2 * POINTS.mean(axis=0))
    np.testing.assert_array_equal(loaded.covariance, summary.covariance)
    with np.load(path) as archive:
        assert {*archive} == {"header", "encoder_name", "count", "mean", "covariance"}
    assert list(tmp_path.iterdir()) == [path]


def test_another_kind_of_file_is_neither_read_nor_overwritten(tmp_path):
    np.savez(path := tmp_path / "data.npz", items=POINTS)
    before = path.read_bytes()
    for action in (summarise(POINTS).save, DomainStatistics.load):
        with pytest.raises(StateError, match="not a statistics file"):
            action(path)
    assert path.read_bytes() == before


NEWER = b'{"format": "smee-aggregator statistics", "version": 3}'


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": np.frombuffer(NEWER, np.uint8)}, "version 3.*upgrade"),
        ({"mean": np.array([{}])}, "damaged"),
        ({"mean": np.zeros(3)}, "shaped"),
        ({"mean": np.full(4, np.nan)}, "NaN"),
        ({"covariance": np.tri(4)}, "symmetric"),
        ({"covariance": -np.eye(4)}, "negative"),
        ({"encoder_name": 3}, "encoder_name"),
    ],
)
def test_a_published_file_is_checked(change, message, tmp_path):
    summarise(POINTS).save(path := tmp_path / "theirs.npz")
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **(arrays | change))
    with pytest.raises(StateError, match=message):
        DomainStatistics.load(path)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (summarise(POINTS, encoder=doubled, encoder_name="twice"), "'raw' for .* but 'twice'"),
        (summarise(POINTS[:, :2]), "4 features an item and 'other' has 2"),
        (POINTS, "must be a DomainStatistics"),
    ],
)
def test_unlike_statistics_are_refused(other, message):
    with pytest.raises(InputError, match=message):
        rank_domains({"other": other}, against=summarise(POINTS))


@pytest.mark.parametrize(
    ("items", "message"), [([], "empty"), ([[1]], "two items"), (np.eye(2, 5000), "at most 4096")]
)
def test_unusable_items_are_explained(items, message):
    with pytest.raises(InputError, match=message):
        summarise(items)


def test_an_encoder_must_be_named():
    with pytest.raises(ConfigError, match="encoder_name"):
        summarise(POINTS, encoder=doubled)
