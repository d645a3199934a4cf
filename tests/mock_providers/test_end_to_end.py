"""The aggregator against the torch experts, over real sockets."""

import asyncio
import re
import runpy
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import mock_providers
from aggregator import Aggregator, TooFewAnswersError, combine, rank_models
from mock_providers import Digits
from mock_providers._demo import display, experiment
from mock_providers._experts import digit_experts

CLASSES = list("0123456789")
EXAMPLES = Path(__file__).parents[2] / "examples"


async def ask(providers, image, **settings):
    async with Aggregator(classes=CLASSES, providers=providers, **settings) as agg:
        return await agg.classify(image)


@pytest.fixture
def image(digits):
    return digits["mnist"].images[0]


@pytest.fixture(scope="module")
def demo(running_server, digits):
    """The whole demo, on a quarter of the digits."""
    fewer = {name: Digits(data.images[:500], data.labels[:500]) for name, data in digits.items()}
    with (
        pytest.MonkeyPatch.context() as patch,
        display.progress_bars(Console(quiet=True)) as progress,
    ):
        patch.setattr(display, "load_digits", lambda: fewer)
        patch.setattr(experiment, "SELECTION_SAMPLES", 50)
        return asyncio.run(display._run(running_server, progress))


async def test_both_protocols_give_the_same_answers(server, digits):
    providers = [
        server.provider("mfeat-3", protocol, name=protocol, batch_size=8)
        for protocol in ("instances", "open-inference")
    ]
    async with Aggregator(classes=CLASSES, providers=providers) as agg:
        results = [result async for result in agg.classify_many(digits["mnist"].images[:20])]
    assert len({result.label for result in results}) > 3
    for result in results:
        answers = result.answers
        assert answers["instances"] == pytest.approx(answers["open-inference"], abs=1e-5)


@pytest.mark.parametrize("key", [None, "wrong-key"])
async def test_the_key_is_required(server, image, key):
    with pytest.raises(TooFewAnswersError) as raised:
        await ask([server.provider("mnist-0", api_key=key)], image)
    assert raised.value.failures["mnist-0"].kind == "auth"


@pytest.mark.parametrize(
    ("faults", "kind", "status", "requests"),
    [
        ({"latency": 30}, "timeout", None, 1),
        ({"error_rate": 1}, "server_error", 500, 2),
        ({"throttle_rate": 1, "retry_after": 0}, "rate_limited", 429, 2),
        ({"throttle_rate": 1, "retry_after": 60}, "rate_limited", 429, 1),
        ({"outage": True}, "server_error", 503, 2),
    ],
)
async def test_a_fault_costs_only_that_providers_answer(
    server, image, faults, kind, status, requests
):
    providers = [server.provider(name, retries=1) for name in ("mnist-0", "mnist-1")]
    before = server.request_count("mnist-0")
    server.set_faults("mnist-0", **faults)
    result = await ask(providers, image, deadline=1 if "latency" in faults else 10)
    assert result.answers.keys() == {"mnist-1"}
    assert (result.failures["mnist-0"].kind, result.failures["mnist-0"].status) == (kind, status)
    assert server.request_count("mnist-0") - before == requests

    server.set_faults("mnist-0")
    assert not (await ask(providers, image)).failures


@pytest.mark.slow
def test_five_experts_of_each_other_domain_answer_everything(demo, digits):
    runs, _ = demo
    for target, run in runs.items():
        sources = sorted(name.rsplit("-", 1)[0] for name in run.weights)
        assert sources == sorted(5 * [domain for domain in digits if domain != target])
        assert run.answered().all()


@pytest.mark.slow
def test_sml_beats_averaging_and_voting_over_the_four_domains(demo):
    runs, _ = demo
    means = experiment.mean_accuracies(list(runs.values()))
    assert means["SML"] > max(means["Average"], means["Vote"], means["Mean expert"])


def test_online_and_offline_labels_nearly_agree(demo):
    runs, _ = demo
    differences = [
        np.mean(combine(run.answers, "sml").labels != run.decisions) for run in runs.values()
    ]
    assert np.mean(differences) <= 0.02


def test_the_stream_goes_on_as_providers_come_and_go(demo):
    _, churn = demo
    _, joined, degraded = churn.runs
    assert [run.answered().all(axis=0).sum() for run in churn.runs] == [10, 15, 14]
    assert all(joined.weights[name] > 0 for name in churn.joined)
    assert degraded.failures.keys() == {churn.down}
    assert (degraded.decisions >= 0).all()


def test_the_demos_recording_matches_its_stream(demo):
    recording, last = demo[1].recording, demo[1].runs[-1]
    rows = np.argsort(recording.ids)[-len(last.truth) :]
    assert (recording.truth[rows] == last.truth).all()
    assert (recording.failures[rows, recording.providers.index(demo[1].down)] >= 0).all()


@pytest.fixture
def run_example(server, monkeypatch, capsys):
    def run(script):
        monkeypatch.setattr(mock_providers, "serve", lambda: nullcontext(server))
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_the_combining_example_runs(run_example):
    assert "of 500 digits right" in run_example("combine_apis.py")


@pytest.mark.slow
def test_the_added_provider_earns_its_weight(run_example):
    lines = run_example("add_provider.py").splitlines()
    early, middle, late = (float(line.partition("optdigits-0 ")[2]) for line in lines)
    equal_share = 1 / 4
    assert early < middle < equal_share < late


@pytest.mark.slow
def test_the_ranking_example_puts_each_domain_first_at_home(run_example):
    names = [line.split()[0] for line in run_example("rank_by_transport.py").splitlines()]
    assert (len(names), names[1], names[6]) == (10, "mfeat-0", "pendigits")


def test_the_seeding_example_favours_the_lower_score(run_example):
    better, worse = (line.split() for line in run_example("seed_two_providers.py").splitlines())
    assert float(better[-1]) > 0.5 > float(worse[-1])


def test_the_statistics_example_ranks_three_domains(run_example):
    distances = [float(word) for word in run_example("publish_statistics.py").split()[1::2]]
    assert 0 < distances[0] < distances[1] < distances[2]


@pytest.mark.slow
def test_the_nearest_source_example_is_mostly_right(run_example):
    csm, l2sm = (int(s) for s in re.findall(r"(\d+)% right", run_example("nearest_source.py")))
    assert min(csm, l2sm) > 50


@pytest.mark.slow
def test_tetot_tracks_accuracy_more_closely_than_entropy(server, digits):
    models, by_score, by_entropy = digit_experts(), [], []
    for target, data in digits.items():
        homes = {name: digits[name.rpartition("-")[0]] for name in models if target not in name}
        answers = {name: models[name].predict(list(data.images)) for name in homes}
        sources = {name: (home.images, home.labels) for name, home in homes.items()}
        ranking = rank_models(answers, source=sources, target=data.images)
        truth = np.array(data.labels, dtype=int)
        accuracies = [np.mean(answers[name].argmax(axis=1) == truth) for name in ranking.scores]
        by_score.append(np.corrcoef([*ranking.scores.values()], accuracies)[0, 1])
        by_entropy.append(np.corrcoef([*ranking.entropies.values()], accuracies)[0, 1])
    assert np.mean(by_score) < np.mean(by_entropy) < 0
