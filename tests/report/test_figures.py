from dataclasses import replace

import numpy as np
import pytest

from aggregator import combine
from aggregator.ensemble.methods import METHODS
from aggregator.report import figures
from aggregator.report.findings import better_method
from aggregator.storage.recording import Recording
from tests.report.making import evaluate_recording, simulated, summarise
from tests.storage.making import noisy_answers

NAN = np.nan


def test_figures_worked_by_hand():
    recording = Recording(
        providers=("p", "q"),
        classes=("a", "b"),
        votes=np.array([[0, 0], [1, -1], [1, -1], [-1, -1]]),
        truth=np.array([0, 1, 0, -1]),
        failures=np.array([[-1, -1], [-1, 1], [-1, -1], [0, -1]]),
        failure_kinds=("timeout", "auth"),
        seconds=np.array([[1, NAN], [2, 9], [3, NAN], [60, NAN]]),
        cost=np.array([[1, NAN], [1, NAN], [1, NAN], [2, NAN]]),
    )
    report = summarise(recording, "r")
    p, q = report.calls.values()
    assert (p.failures, p.failure_rate, p.latency, p.cost) == ({"timeout": 1}, 1 / 4, 2, 5)
    # It wasn't asked about two of the items.
    assert (q.failures, q.failure_rate, q.latency, q.cost) == ({"auth": 1}, 1 / 2, None, None)
    assert (report.coverage("p"), report.coverage("q")) == (3 / 4, 1 / 4)
    assert (report.unanswered, report.labelled) == (1, 3)
    assert (report.measured, report.methods) == ({}, {})
    assert [band.items for band in report.confidence] == [0] * 7 + [2, 0, 1]
    assert not any(band.right for band in report.confidence)
    assert (report.failure_rate, report.cost) == (2 / 6, 5)


def test_prices_stand_in_for_costs_and_absurd_numbers_are_ignored():
    seconds = np.tile(np.array([[np.inf], [-1], [0.5]], np.float16), (200, 3))
    recording = simulated(cost=None, prices=np.array([0.5, NAN, 1e308]), seconds=seconds)
    report = summarise(recording, "r")
    assert report.is_cost_estimated
    assert [service.cost for service in report.calls.values()] == [300, None, None]
    assert {service.latency_p95 for service in report.calls.values()} == {0.5}


def test_the_history_is_what_combine_learns_from_each_beginning():
    answers, _ = noisy_answers(480)
    families, selective = ("f", "f", None, None, None), np.arange(480) % 7 == 0
    votes = np.where(np.isnan(answers[..., 0]), -1, answers.argmax(axis=2))
    recording = simulated(
        480, 5, votes=votes, probabilities=answers, families=families, selective=selective
    )
    history = summarise(recording, "r", "vote").history
    assert (len(history.items), history.items[-1]) == (48, 480)
    for point, n in enumerate(history.items):
        expected = combine(answers[:n], "sml", families=families, learn_from=~selective[:n]).weights
        assert [weights[point] for weights in history.weights.values()] == pytest.approx(expected)


def test_the_grids_match_direct_counts():
    recording = simulated()
    report, (first, _, last), truth = summarise(recording, "r"), recording.votes.T, recording.truth
    same = np.mean((first == last)[last >= 0])
    assert report.agreement["vendor-0"]["vendor-2"].value == pytest.approx(same)
    recall = np.mean(last[(truth == 1) & (last >= 0)] == 1)
    assert report.strengths["vendor-2"]["class-1"].value == pytest.approx(recall)


@pytest.mark.parametrize("method", ["sml", "refined"])
def test_labels_that_only_measure_change_nothing_that_is_learnt(method):
    recording = simulated(teaches=np.zeros(600, bool))
    blind = summarise(replace(recording, truth=None), "r", method)
    misled = summarise(replace(recording, truth=(recording.truth + 1) % 3), "r", method)
    assert (misled.weights, misled.history) == (blind.weights, blind.history)
    assert [band.items for band in misled.confidence] == [band.items for band in blind.confidence]
    assert max(scores.accuracy for scores in misled.methods.values()) < 0.2
    assert misled.strengths["vendor-0"]["class-0"].high < 0.2
    assert blind.strengths["vendor-0"]["class-0"].value > 0.7


def test_selective_items_judge_nobody():
    selective, teaches = np.arange(1200) >= 600, np.zeros(1200, bool)
    recording = simulated(1200, failures=None, selective=selective, teaches=teaches)
    spoilt = recording.votes.copy()
    spoilt[600:, 0], spoilt[600:, 1] = 0, -1
    ours, theirs = (summarise(r, "r") for r in (recording, replace(recording, votes=spoilt)))
    for part in ("scorecard", "history", "agreement", "strengths", "measured"):
        assert getattr(ours, part) == getattr(theirs, part)
    assert (theirs.selective, theirs.scorecard.items, theirs.unanswered < 100) == (600, 600, True)


def test_methods_score_as_evaluate_scores_them():
    recording = simulated()
    report, evaluation = summarise(recording, "r", "vote"), evaluate_recording(recording)
    for name in METHODS:
        assert report.methods[name].accuracy == evaluation.methods[name].accuracy


def test_a_sample_for_the_methods_keeps_rare_labels(monkeypatch):
    monkeypatch.setattr(figures, "MOST_COMPARED", 100)
    recording = simulated()
    truth = np.where(np.arange(600) % 20 == 0, recording.truth, -1)
    recording = replace(recording, truth=truth)
    report, on_all = summarise(recording, "r", "vote"), evaluate_recording(recording, ["vote"])
    assert report.compared_on == 100
    assert report.methods["vote"].accuracy == on_all.methods["vote"].accuracy


def test_another_method_is_advised_only_when_it_clearly_leads():
    report = summarise(simulated(), "r")
    for lead, advised in [(0.01, None), (0.09, "vote")]:
        scores = report.methods["refined"]
        methods = {"refined": scores, "vote": replace(scores, accuracy=scores.accuracy + lead)}
        assert better_method(replace(report, methods=methods)) == advised
