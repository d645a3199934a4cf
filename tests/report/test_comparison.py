import csv
from dataclasses import replace

import numpy as np
import pytest

from aggregator import InputError, combine
from aggregator.report.comparison import Scores, score
from aggregator.storage.reader import read_recording
from tests.report.making import evaluate_recording
from tests.storage.making import noisy_answers, record, save


def test_scores_worked_by_hand():
    probabilities = np.array([[0.9, 0.1, 0], [0.9, 0.1, 0], [0.5, 0.5, 0], [1, 0, 0], [0, 0, 1]])
    scores = score(probabilities, np.array([0, 1, 0, 0, -1]))
    assert scores.accuracy == pytest.approx(2.5 / 4)
    assert scores.balanced_accuracy == pytest.approx((2.5 / 3 + 0) / 2)
    assert scores.calibration_error == pytest.approx(2 / 4 * (0.9 - 0.5))
    assert score(probabilities, np.full(5, -1)) == Scores(None, None, None)


def test_the_truth_changes_only_the_scores(tmp_path):
    recording = read_recording(record(tmp_path / "r", *noisy_answers()))
    told, blind = (evaluate_recording(r) for r in (recording, replace(recording, truth=None)))
    unknown = dict.fromkeys(["precision", "recall", "f1"], dict.fromkeys("abc"))
    unknown["accuracy_interval"] = None
    for name, report in told.methods.items():
        assert report.accuracy > 0.7
        assert replace(report, **vars(Scores()), **unknown) == blind.methods[name]


def test_covers_and_families_reach_the_method(tmp_path):
    answers, _ = noisy_answers()
    answers[:, 1] = answers[:, 1] * [1, 1, 0] / answers[:, 1, :2].sum(axis=1, keepdims=True)
    declared = {"covers": np.ones((5, 3), bool), "families": (None, None, "f", "f", None)}
    declared["covers"][1, 2] = False
    recording = replace(read_recording(record(tmp_path / "r", answers)), **declared)
    weights = list(evaluate_recording(recording, ["refined"]).methods["refined"].weights.values())
    assert weights == combine(answers, "refined", **declared).weights.tolist()
    for key, value in declared.items():
        assert weights != combine(answers, "refined", **{key: value}).weights.tolist()


def test_a_small_file_cannot_ask_for_all_of_memory(tmp_path):
    with pytest.raises(InputError, match="too many to evaluate"):
        evaluate_recording(read_recording(save(tmp_path / "r", classes=np.arange(20_000))))


@pytest.mark.slow
def test_the_marks_of_real_recordings_are_reproduced(recordings):
    marks = list(csv.DictReader((recordings / "marks.csv").read_text().splitlines()))
    assert marks
    for mark in marks:
        recording = read_recording(recordings / f"{mark['recording']}.npz")
        # The marks count stated votes, which can contradict a provider's own probabilities.
        stated = replace(recording, probabilities=None)
        # They also treat pairs of providers that share few items differently.
        is_sparse = np.mean(recording.votes < 0) > 0.5
        for name, source, points in [
            ("vote", stated, 0.1),
            ("average", recording, 0.1),
            ("sml", recording, 2 if is_sparse else 0.1),
        ]:
            found = 100 * evaluate_recording(source, [name]).methods[name].accuracy
            assert found == pytest.approx(float(mark[name]), abs=points), (mark["recording"], name)
