"""Version 2 had layouts of its own for a crowd and for several questions."""

import json
import shutil
from pathlib import Path

import pytest

from aggregator import Aggregator, OnlineEnsemble, StateError, TableFit
from aggregator.storage.state import load_states
from tests.frames.making import crowd
from tests.questions import QUESTIONS, providers

HERE = Path(__file__).parent


def test_a_crowd_decides_as_it_did():
    frame = crowd(n_items=300, n_workers=20)[0]
    found = TableFit.predict_saved(HERE / "v2/crowd.npz", frame[:50])
    expected = json.loads((HERE / "v2/crowd.json").read_text())
    assert found["confidence"].tolist() == pytest.approx(expected)
    with pytest.raises(StateError, match="pooled crowd"):
        OnlineEnsemble.load(HERE / "v2/crowd.npz")


def test_several_questions_open_whole_and_are_saved_again(tmp_path):
    path = shutil.copy(HERE / "v2/questions.npz", tmp_path)
    expected = json.loads((HERE / "v2/questions.json").read_text())
    for _ in range(2):
        agg = Aggregator(questions=QUESTIONS, providers=providers("both"), state=path)
        for name, card in agg.scorecard().questions.items():
            weights = {provider: score.weight for provider, score in card.providers.items()}
            assert (card.items, card.labels, weights) == (40, 10, pytest.approx(expected[name]))
        agg.save(path)


def test_the_correction_of_the_first_release_is_fitted_again():
    (state,) = load_states(HERE / "v1/state.npz").values()
    assert (state.model.correction, state.schedule.is_due) == (None, True)
    assert [len(label.providers) for label in state.labels] == [5] * 30
