"""What a table taught decides new rows, from memory or from a file."""

import httpx
import numpy as np
import pandas as pd
import pytest

from aggregator import (
    Aggregator,
    InputError,
    OnlineEnsemble,
    Provider,
    StateError,
    TableFit,
    combine_table,
)
from tests import questions
from tests.frames.making import PETS, crowd, pets


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "vote"},
        {"method": "refined", "class_shares": {"cat": 0.4}},
        {"labels": dict(enumerate(pets()[1][:150])), "max_error": 0.2},
        {"ordinal": True, "classes": PETS, "review_below": 0.7},
    ],
)
def test_the_table_the_file_and_a_stream_decide_alike(settings, tmp_path):
    frame, path = pets()[0], tmp_path / "state.npz"
    fit = combine_table(frame, **settings)
    pd.testing.assert_frame_equal(fit.predict(frame)[150:], fit.frame[150:])
    fit.save(path)
    new = pets(n_items=30, seed=1)[0]
    new.loc[::3, "a"] = None
    found, online = fit.predict(new[list("dcba")]), OnlineEnsemble.load(path)
    pd.testing.assert_frame_equal(TableFit.predict_saved(path, new), found)
    assert online.weights == pytest.approx(fit.weights)
    for (_, row), (_, ours) in zip(new.iterrows(), found.iterrows(), strict=True):
        theirs = online.predict(row.dropna().to_dict())
        assert (theirs.label, theirs.confidence) == (
            ours["label"],
            pytest.approx(ours["confidence"]),
        )
        assert theirs.needs_review == ours.get("needs_review", False)
        assert theirs.score == pytest.approx(ours.get("score"))


async def test_an_aggregator_starts_from_the_file(tmp_path):
    fit = combine_table(pets()[0])
    fit.save(tmp_path / "state.npz")
    said = {"d": "dog", "c": "dog", "b": "bird", "a": "cat"}

    def reply(request):
        return httpx.Response(200, json={"predictions": [said[request.url.path[1:]]]})

    providers = [
        Provider(name=n, protocol="instances", answer="label", url=f"http://localhost/{n}")
        for n in said
    ]
    settings = {"state": tmp_path / "state.npz", "transport": httpx.MockTransport(reply)}
    async with Aggregator(list(PETS), providers, **settings) as aggregator:
        assert aggregator.weights == pytest.approx(fit.weights)
        result = await aggregator.classify("an item")
    expected = fit.predict(pd.DataFrame([said])).iloc[0]
    assert result.label == expected["label"]
    assert result.confidence == pytest.approx(expected["confidence"])


def test_new_rows_may_lack_a_provider_only_when_that_is_said():
    frame = pets()[0]
    fit = combine_table(frame)
    with pytest.raises(InputError, match="no column 'd'"):
        fit.predict(frame[list("abc")])
    assert fit.predict(frame, ["a"])["label"].tolist() == frame["a"].tolist()
    with pytest.raises(InputError, match="nothing was learnt about the provider 'e'"):
        fit.predict(frame.assign(e="cat"), ["a", "e"])
    with pytest.raises(InputError, match=r"not a class \(it is 'fish'\)"):
        fit.predict(frame.assign(a="fish"))


@pytest.mark.parametrize("pool", [True, False])
def test_a_new_worker_is_heard_and_reported(pool, caplog):
    fit = combine_table(crowd(n_items=300, n_workers=20)[0], pool=pool)
    new = pd.DataFrame({"task": ["p", "q"], "worker": ["newcomer", 3], "label": [2, None]})
    assert fit.predict(new)["label"].tolist() == [2, pd.NA]
    assert "1 of the 2 providers are new" in caplog.text


@pytest.mark.parametrize("settings", [{}, {"method": "vote"}, {"ordinal": True}])
def test_a_pooled_crowd_is_saved_too(settings, tmp_path):
    (frame, truth, _), path = crowd(), tmp_path / "crowd.npz"
    fit = combine_table(frame, labels=dict(enumerate(truth[:100])), **settings)
    fit.save(path)
    fit.save(path)
    found = TableFit.predict_saved(path, frame)
    pd.testing.assert_frame_equal(found[100:], fit.frame[100:], atol=1e-3)
    with pytest.raises(StateError, match="pooled crowd"):
        OnlineEnsemble.load(path)
    with np.load(path) as saved:
        np.savez(tmp_path / "cut.npz", **{**saved, "0/crowd.skills": saved["0/crowd.skills"][1:]})
    with pytest.raises(StateError, match="damaged"):
        TableFit.predict_saved(tmp_path / "cut.npz", frame)


def test_a_crowd_and_a_stream_do_not_overwrite_each_other(tmp_path):
    fit = combine_table(crowd()[0])
    stream = OnlineEnsemble(map(str, fit.classes))
    fit.save(tmp_path / "crowd.npz")
    stream.save(tmp_path / "stream.npz")
    with pytest.raises(StateError, match="was learnt for a pooled crowd"):
        stream.save(tmp_path / "crowd.npz")
    with pytest.raises(StateError, match="was learnt for a stream"):
        fit.save(tmp_path / "stream.npz")


def test_a_file_of_several_questions_is_not_called_damaged(tmp_path):
    path, frame = tmp_path / "state.npz", pets()[0]
    Aggregator(questions=questions.QUESTIONS, providers=questions.providers("both")).save(path)
    with pytest.raises(StateError, match=r"several questions, \['tone', 'stars'\].*an Aggregator"):
        TableFit.predict_saved(path, frame)
    with pytest.raises(StateError, match="was learnt for the questions"):
        combine_table(frame).save(path)


def test_saving_overwrites_nothing_else(tmp_path):
    fit, path = combine_table(pets()[0]), tmp_path / "other"
    path.write_text("mine")
    with pytest.raises(StateError, match="left as it is"):
        fit.save(path)
    assert path.read_text() == "mine"
    OnlineEnsemble(["x", "y"]).save(tmp_path / "state.npz")
    with pytest.raises(StateError, match="was learnt for"):
        fit.save(tmp_path / "state.npz")
