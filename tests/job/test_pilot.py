import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.job import panel
from tests.job.panel import CLASSES, DATA, read_output, write_rows
from tests.review.sitting import give_labels, on_page

SORTED = np.argsort(DATA.truth, kind="stable").tolist()
KEY = 'key_file = "key"'


@pytest.fixture(autouse=True)
def _a_sorted_file(classify):
    """The key decides which rows a pilot takes."""
    Path("key").write_text("k" * 64)
    panel.configure(head=KEY, each="price = 0.01")
    panel.write_input(SORTED)


def truth_of(row):
    return CLASSES[DATA.truth[int(row["text"].split()[1])]]


def review(run, count=1000, label_of=truth_of, delimiter=","):
    assert (
        run("review", "out.csv", "--export", "sheet.csv", "--count", count, "--overwrite")[0] == 0
    )
    with Path("sheet.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file, delimiter=delimiter))
    write_rows("sheet.csv", [row | {"true_label": label_of(row)} for row in rows])
    assert run("review", "out.csv", "--import", "sheet.csv")[0] == 0
    return [row["text"] for row in rows]


def audit(run):
    printed = run("evaluate", "out.csv.journal.db", "--json", "--method", "refined")[1]
    return json.JSONDecoder().raw_decode(printed)[0]["audit"]


def asked():
    return {text for _, text in panel.calls}


@pytest.mark.slow
def test_a_pilot_asks_about_rows_from_all_over_the_file_and_never_pays_again(classify):
    code, printed = classify("--pilot", 100)
    first = asked()
    assert code == 0, printed
    assert len(first) == 100
    assert {row["text"] for row in read_output()} == first
    assert {truth_of(row) for row in read_output()} == set(CLASSES)
    assert "takes 3,300 calls" in printed
    assert "cost about 33.00, which makes 36.00 for the whole file" in printed
    assert "They would take about" in printed

    assert classify("--pilot", 100)[0] == 0
    assert not panel.calls
    classify("--pilot", 150)
    second = asked()
    assert len(second) == 50
    assert classify()[0] == 0
    assert len(asked()) == 1050
    assert asked().isdisjoint(first | second)
    assert len(read_output()) == 1200

    assert "No other row needs a call" in classify("--pilot", 100)[1]
    assert len(read_output()) == 1200


def test_a_dry_run_counts_only_the_pilot(classify):
    assert "In all, 120 calls" in classify("--pilot", 40, "--dry-run")[1]
    assert not Path("out.csv.journal.db").exists()


@pytest.mark.slow
def test_the_reviews_of_a_pilot_measure_the_whole_file(classify, run):
    classify("--pilot", 100)
    piloted = asked()
    assert set(review(run)) == piloted
    before = audit(run)
    assert before["labels"] == 100
    assert before["accuracy"]["high"] - before["accuracy"]["low"] > 0.03
    for k, name in enumerate(CLASSES):
        share = before["class_shares"][name]
        assert share["high"] - share["low"] > 0.1
        assert share["value"] == pytest.approx(np.mean(DATA.truth == k), abs=0.12)

    printed = classify()[1]
    after = audit(run)
    right = [row["label"] == truth_of(row) for row in read_output() if row["reviewed"] == "false"]
    assert "by 100 random labels" in printed
    assert after["unmeasured"] == 0
    n_right = 100 * after["accuracy"]["value"]  # Each label of an even draw counts the same.
    assert n_right == pytest.approx(round(n_right))
    assert after["accuracy"]["low"] <= np.mean(right) <= after["accuracy"]["high"]
    assert piloted.isdisjoint(review(run, 60))
    assert audit(run)["labels"] > 100


def test_the_report_of_a_pilot_blames_nobody_for_the_other_rows(classify, run):
    classify("--pilot", 60)
    review(run)
    run("report", "out.csv.journal.db", "--output", "report.html")
    page = " ".join(Path("report.html").read_text().split())
    assert "Nobody answered" not in page
    assert "We labelled 60 of 1,200 items" in page
    assert "60 items came from simple random sampling" in page


def test_the_page_offers_only_the_pilots_rows_and_writes_only_those(classify, run):
    classify("--pilot", 30)

    def work(client):
        figures = give_labels(client, lambda row: CLASSES[DATA.truth[SORTED[row]]], 30)
        return figures, client.get("next").json(), client.post("output")

    (figures, card, written), _ = on_page(run, work)
    assert figures["random"] == 30
    assert "what to expect of all 1,200" in " ".join(figures["findings"])
    assert not card or card.get("row") is None
    assert written.is_success
    assert [row["reviewed"] for row in read_output()] == ["true"] * 30


def test_a_column_of_truth_measures_a_pilot_as_a_sample(classify, run):
    rows = [{"text": f"item {n}", "truth": CLASSES[DATA.truth[n]]} for n in SORTED]
    write_rows("in.csv", rows)
    printed = classify("--pilot", 80, "--truth-column", "truth")[1]
    assert re.search(r"right [\d.]+% \([\d.]+% to [\d.]+%\) of the time, by 80 random", printed)


def test_a_common_item_counts_by_its_rows(classify, run):
    common = int(np.flatnonzero(DATA.truth == 0)[0])
    panel.write_input([*SORTED, *[common] * 1200])
    classify("--pilot", 100)
    assert len(asked()) == 100
    review(run)
    true_share = (np.sum(DATA.truth == 0) + 1200) / 2400
    assert audit(run)["class_shares"][CLASSES[0]]["value"] == pytest.approx(true_share, abs=0.08)


@pytest.mark.slow
def test_a_budget_that_stops_the_rest_leaves_a_random_sample(classify, run):
    classify("--pilot", 60)
    review(run)
    panel.configure(head=f"{KEY}\nmax_calls = 600", each="price = 0.01")
    assert classify()[0] == 1
    assert {truth_of({"text": text}) for text in asked()} == set(CLASSES)
    assert len(read_output()) == 1200
    assert len(review(run)) == 200
    assert audit(run)["labels"] == 260


def test_rows_from_before_a_pilot_are_not_accepted_on_its_word(classify, run):
    panel.configure(head=f"{KEY}\nmax_calls = 600")
    classify()
    top = asked()
    classify("--pilot", 150)
    piloted = set(review(run))
    classify("--pilot", 150, "--max-error", 0.3)
    others = [row for row in read_output() if row["text"] in top - piloted]
    assert len(others) > 100
    assert {row["needs_review"] for row in others} == {"true"}


@pytest.mark.slow
def test_labels_stop_measuring_if_the_other_rows_are_decided_in_another_way(classify, run):
    panel.configure(5, head=f"{KEY}\nfrugal = 0.1")
    assert "won't measure them" in classify("--pilot", 60)[1]
    assert len(panel.calls) == 300
    review(run)
    printed = classify()[1]
    assert "teach but no longer measure" in printed
    assert "Reviewed: 60 rows" in printed
    assert audit(run)["labels"] == 0
    review(run, 50)
    assert audit(run)["labels"] == 50


def test_a_pilot_never_cuts_a_whole_output_down(classify):
    classify()
    whole = Path("out.csv").read_text()
    panel.configure(head=KEY, each='answer = "scores"')
    code, printed = classify("--pilot", 50, "--ask-again")
    assert code == 2
    assert "aggregator compare" in printed
    assert Path("out.csv").read_text() == whole


def test_a_silent_provider_leaves_no_forecast(classify):
    panel.down.add("p1")
    code, printed = classify("--pilot", 30, "--max-wait", 0)
    assert code == 1
    assert "no forecast for the whole file until p1 has answered" in printed


@pytest.mark.parametrize("n_rows", [1, 20])
def test_a_pilot_may_be_larger_than_the_file(classify, n_rows):
    panel.write_input(range(n_rows))
    assert classify("--pilot", 100)[0] == 0
    assert len(read_output()) == n_rows
