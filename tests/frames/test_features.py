import numpy as np
import pytest

from aggregator import InputError, TableFit, combine_table
from tests.frames.making import KINDS, as_lists, crowd, described_pets

PROVIDERS = list("abcd")


def accuracy(fit, truth):
    return np.mean(np.array(as_lists(fit.frame)["label"]) == truth)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("features", ["text", ["x", "y"], ["text", "x"]])
def test_columns_of_text_and_numbers_help(kind, features):
    frame, truth = described_pets()
    frame.loc[::20, ["text", "x"]] = None
    given = KINDS[kind](as_lists(frame))
    helped, plain = (combine_table(given, PROVIDERS, features=x) for x in (features, None))
    assert accuracy(helped, truth) > accuracy(plain, truth) + 0.03


def test_an_array_a_frame_and_a_column_of_vectors_are_as_good_as_names():
    frame = described_pets()[0].drop(columns="text")
    named, array = combine_table(frame, features=["x", "y"]), frame[["x", "y"]].to_numpy()
    frame["vector"] = list(array)
    for features in (array, frame[["x", "y"]], "vector"):
        assert combine_table(frame, PROVIDERS, features=features).frame.label.equals(
            named.frame.label
        )


def test_a_pooled_crowd_s_item_takes_the_first_cell_that_is_filled_in():
    frame, truth, _ = crowd(n_items=600)
    frame["x"] = np.where(frame.index % 5 == 3, (truth + np.arange(600) / 1200)[frame.task], None)
    long = "task", "worker", "label"
    helped, plain = (combine_table(frame, long=long, features=x) for x in ("x", None))
    assert "pooled" in helped.fallback
    assert accuracy(helped, truth) > accuracy(plain, truth) + 0.05


def test_new_rows_are_decided_by_their_answers_alone(tmp_path):
    frame, truth = described_pets()
    labels = dict(enumerate(truth[:60]))
    helped, plain = (
        combine_table(frame, PROVIDERS, labels=labels, features=x) for x in ("text", None)
    )
    helped.save(tmp_path / "state.npz")
    assert helped.predict(frame).equals(plain.predict(frame))
    saved = TableFit.predict_saved(tmp_path / "state.npz", frame)
    assert saved.label.equals(plain.predict(frame).label)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("key", "holds answers or true labels"),
        (["x", "a"], "give each column one role"),
        ("txet", "no column 'txet'"),
        ("empty", "are all empty"),
        ("huge", "infinity"),
        ("spaced", "mostly numbers"),
        ("commas", "either thousands or decimals"),
        ("uneven", "same number"),
        (np.ones((7, 2)), r"shaped \(300, width\)"),
    ],
)
def test_bad_features_are_refused(features, message):
    frame, truth = described_pets()
    uneven = [[0.5, 1.5]] * 256 + [[0.5]] * 44
    frame = frame.assign(key=truth, empty=None, huge=np.inf, uneven=uneven)
    commas = [f"{n:,}" for n in range(900, 1200)]
    frame = frame.assign(commas=commas, spaced=[text.replace(",", " ") for text in commas])
    with pytest.raises(InputError, match=message):
        combine_table(frame, PROVIDERS, labels="key", features=features)
