import numpy as np
import pytest

from aggregator import OnlineEnsemble, combine
from tests.simulation import class_names, feed, labels_of, simulate
from tests.stream.test_online import join_midstream

DOMAINS = ["mfeat", "mnist", "optdigits", "pendigits"]


def shuffled_digits(recordings, domain, seed=0):
    with np.load(recordings / f"digits__{domain}.npz") as file:
        order = np.random.default_rng(seed).permutation(len(file["truth"]))
        return file["probs"][order], file["truth"][order]


@pytest.mark.parametrize("task", ["mosi", "tusas", "tweeteval", "wos"])
def test_labels_agree_with_the_authors_code(recordings, task):
    with np.load(recordings / f"testensemble__{task}.npz") as file:
        assert np.mean(combine(file["votes"], "sml").labels == file["authors_smlovr"]) >= 0.975


@pytest.mark.slow
def test_online_and_offline_labels_rarely_differ(recordings):
    differing = []
    for domain in DOMAINS:
        answers, _ = shuffled_digits(recordings, domain)
        online = labels_of(feed(OnlineEnsemble(class_names(10), "sml"), answers))
        differing.append(np.mean(online != combine(answers, "sml").labels))
    assert np.mean(differing) <= 0.02


@pytest.mark.slow
@pytest.mark.parametrize("domain", DOMAINS)
def test_a_random_newcomer_among_real_experts(recordings, domain):
    answers, truth = shuffled_digits(recordings, domain)
    guesses = simulate([0.1], len(truth), 10, seed=1).probabilities
    cost, weights = join_midstream(np.concatenate([answers, guesses], axis=1), truth, 150)
    assert cost <= 1
    assert weights.argmin() == 15
