"""A row that a rare class keeps has a label that is not its likeliest class."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from aggregator.config.settings import Settings
from aggregator.job.corrections import read_given_labels
from aggregator.report.source import open_subjects
from aggregator.tables import ReadOptions, open_table
from tests.ensemble.test_no_harm import screening
from tests.job.panel import write_rows

CLASSES, N_ROWS = ["a", "b", "c"], 300
FORMATS = ["{!r}", "{:.4f}", "{:.2f}", "{:.1f}", "{:.0f}", "{:.0%}", "{:.3g}", "{:.9g}"]


@pytest.fixture
def combine(run):
    votes, truth = screening(0)
    frame = pd.DataFrame(np.array(["fine", "toxic"])[votes], columns=list("abcd"))
    frame["text"] = [f"item {n}" for n in range(len(frame))]
    frame["size"] = np.random.default_rng(0).integers(1000, size=len(frame))
    frame["known"] = np.where(frame.index < 600, np.array(["fine", "toxic"])[truth], "")
    frame.to_csv("in.csv", index=False)

    def combine(*more, source="in.csv", output="out.csv"):
        code, printed = run("combine", source, "--providers", "a,b,c,d", "--output", output, *more)
        assert code == 0, printed
        return pd.read_csv(output)

    return combine


def test_only_the_edit_of_a_kept_row_is_imported(combine, run):
    frame = combine("--labels-column", "known")
    kept = frame.index[(frame.label == "toxic") & (frame.p_toxic < 0.5)]
    assert len(kept) > 20
    frame.to_csv("edited.csv", index=False, float_format="%.2f")
    assert "Read 0 labels" in run("review", "out.csv", "--import", "edited.csv")[1]
    frame.loc[kept[0], "label"] = "fine"
    frame.to_csv("edited.csv", index=False, float_format="%.2f")
    assert "Read 1 labels" in run("review", "out.csv", "--import", "edited.csv")[1]
    again = combine(source="edited.csv", output="again.csv")
    assert again.index[again.reviewed].tolist() == [*range(600), kept[0]]


def test_a_journal_remembers_the_rows_that_were_kept_with_features(combine, run):
    frame = combine("--labels-column", "known", "--features", "size")
    assert ((frame.label == "toxic") & (frame.p_toxic < 0.5)).sum() > 20
    with open_subjects(Path("out.csv.journal.db")) as (_, subjects):
        fit = next(subjects).fit
        assert fit.data.predictions is not None
        assert [fit.data.classes[k] for k in fit.labels] == frame.label.tolist()


def written(is_multi_label):
    """Return probabilities, and labels of which about a fifth are not the likeliest."""
    rng = np.random.default_rng(0)
    if is_multi_label:
        shares = rng.beta(0.3, 1, (N_ROWS, 3))
        labels = (shares > 0.5) ^ (rng.random(shares.shape) < 0.1)
        return shares, labels, np.where(labels, shares, 1 - shares).min(axis=1)
    shares = rng.dirichlet([0.7] * 3, N_ROWS)
    labels = np.where(rng.random(N_ROWS) < 0.3, rng.integers(3, size=N_ROWS), shares.argmax(axis=1))
    return shares, labels, shares[np.arange(N_ROWS), labels]


def read(shares, labels, confidence, formats=("{!r}", "{!r}")):
    """Mark the corrections and the unclear labels. Both arrays are shaped as `labels`."""
    rows, is_multi_label = [], labels.ndim == 2
    for own, label, sureness in zip(shares.tolist(), labels, confidence.tolist(), strict=True):
        if is_multi_label:
            row = {"labels": json.dumps(np.array(CLASSES)[label].tolist())}
        else:
            row = {"label": CLASSES[label]}
        row["confidence"] = formats[0].format(sureness)
        rows.append(
            row | {f"p_{n}": formats[1].format(x) for n, x in zip(CLASSES, own, strict=True)}
        )
    write_rows("edited.csv", rows)
    task = Settings(classes=CLASSES, multi_label=is_multi_label).task
    with open_table(Path("edited.csv"), ReadOptions(["confidence"])) as table:
        given = read_given_labels(table, task, lambda _: None).values()
    found = np.array([(each.is_correction, each.is_unclear) for each in given])
    return found[:, 0].T.reshape(labels.shape), found[:, 1].T.reshape(labels.shape)


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("is_multi_label", [False, True])
@pytest.mark.parametrize("of_confidence", [*FORMATS, ""])
def test_no_rounding_makes_a_correction(is_multi_label, of_confidence):
    for of_shares in FORMATS:
        is_correction, _ = read(*written(is_multi_label), (of_confidence, of_shares))
        assert not is_correction.any(), of_shares


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("step", [1, 2])
def test_every_edit_of_a_label_is_a_correction(step):
    shares, labels, confidence = written(is_multi_label=False)
    assert not read(shares, labels, confidence)[1].any()
    assert read(shares, (labels + step) % 3, confidence)[0].all()


@pytest.mark.usefixtures("run")
def test_every_edit_of_a_list_is_a_correction_or_is_listed():
    shares, labels, confidence = written(is_multi_label=True)
    is_edited = np.arange(N_ROWS)[:, None] % 3 == np.arange(3)
    is_correction, is_unclear = read(shares, labels ^ is_edited, confidence)
    assert not is_correction[~is_edited].any()
    assert (is_correction | is_unclear)[is_edited].all()
    # The confidence hides a class only if another one, which was kept, is less sure.
    is_hidden = np.minimum(shares, 1 - shares) > confidence[:, None] + 1e-9
    assert (is_unclear == is_hidden).all()
