"""A new job or state uses `refined`, and a stored one keeps its own method."""

import shutil
from pathlib import Path

import pytest

from aggregator import Aggregator, OnlineEnsemble, combine
from aggregator.storage.state import load_states
from tests.frames.making import pets
from tests.job.panel import DATA, read_output
from tests.job.test_classify import assert_decided_as

ANSWERS = DATA.probabilities[:60, :3]


def test_a_job_keeps_its_method_until_another_is_named(classify):
    assert "keeps its method" not in classify()[1]
    assert_decided_as(read_output(), combine(ANSWERS, "refined"))
    classify("--method", "sml")
    assert "The job keeps its method, sml. For the default, add --method refined." in classify()[1]
    assert_decided_as(read_output(), combine(ANSWERS, "sml"))
    config = Path("providers.toml")
    config.write_text('method = "vote"\n' + config.read_text())
    assert "keeps its method" not in classify()[1]
    assert_decided_as(read_output(), combine(ANSWERS, "vote"))


def test_combine_keeps_its_method(run):
    pets()[0].to_csv("in.csv", index=False)

    def output(name, *more):
        assert run("combine", "in.csv", "--providers", "a,b,c,d", "--output", name, *more)[0] == 0
        return Path(name).read_text()

    by_sml = output("old.csv", "--method", "sml")
    assert output("old.csv") == by_sml
    assert output("new.csv") == output("old.csv", "--method", "refined") != by_sml


def saved_methods(path, **settings):
    aggregator = Aggregator(state=path, **settings).blocking()
    with aggregator:
        aggregator.save(path)
    return [state.learning.method for state in load_states(path).values()]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_earlier_release_s_state_keeps_its_method(tmp_path, version):
    path = Path(
        shutil.copy(Path(__file__).parents[1] / "formats" / version / "state.npz", tmp_path)
    )
    (state,) = load_states(path).values()
    assert saved_methods(path, classes=state.classes) == [state.learning.method]


def test_a_state_keeps_its_method_until_another_is_named(tmp_path):
    path, classes = tmp_path / "state.npz", ["a", "b"]
    assert saved_methods(tmp_path / "new.npz", classes=classes) == ["refined"]
    OnlineEnsemble(classes, "sml").save(path)
    assert saved_methods(path, classes=classes) == ["sml"]
    (config := tmp_path / "providers.toml").write_text('classes = ["a", "b"]\nstate = "state.npz"')
    with Aggregator.from_config(config).blocking() as aggregator:
        aggregator.save(path)
    assert saved_methods(path, classes=classes) == ["sml"]
    assert saved_methods(path, classes=classes, method="refined") == ["refined"]


def test_a_question_s_own_method_does_not_spread_to_the_others(tmp_path):
    path = tmp_path / "state.npz"
    questions = [
        {"name": "x", "classes": ["a", "b"], "method": "vote"},
        {"name": "y", "classes": ["a", "b"]},
    ]
    assert saved_methods(path, questions=questions, method="sml") == ["vote", "sml"]
    assert saved_methods(path, questions=questions) == ["vote", "sml"]
