import json
from pathlib import Path

import numpy as np
import pytest

from aggregator import combine, read_recording
from tests.job import panel
from tests.job.panel import DATA, configure, read_output, write_input


def assert_decided_as(rows, fit):
    assert [row["label"] for row in rows] == [f"c{k}" for k in fit.labels]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(fit.confidence)
    assert [float(row["p_c1"]) for row in rows] == pytest.approx(fit.probabilities[:, 1])


def test_a_sorted_file_is_decided_on_all_its_answers(classify):
    order = np.argsort(DATA.truth[:200])
    write_input(order)
    code, printed = classify()
    rows = read_output()
    assert (code, "200 of 200 rows have a label" in printed, "600 calls" in printed) == (
        0,
        True,
        True,
    )
    assert [row["id"] for row in rows] == list(map(str, order))
    assert_decided_as(rows, combine(DATA.probabilities[order, :3]))
    np.testing.assert_allclose(
        read_recording("out.csv.journal.db").answers, DATA.probabilities[order, :3]
    )
    for file in Path().glob("out.csv*"):
        assert file.stat().st_mode & 0o777 == 0o600
        assert file.name == "out.csv" or b"item 1" not in file.read_bytes()


def test_another_method_or_order_of_classes_makes_no_calls(classify):
    classify()
    configure(classes=panel.CLASSES[::-1])
    assert classify("--method", "refined")[0] == 0
    assert not panel.calls
    assert_decided_as(read_output(), combine(DATA.probabilities[:60, :3], "refined"))
    configure(5)
    assert classify("--no-calls", "--journal", "out.csv.journal.db", output="more.jsonl")[0] == 1
    assert not panel.calls
    assert json.loads(Path("more.jsonl").read_text().splitlines()[0])["label"] in panel.CLASSES


def test_rows_with_nothing_to_send_say_why_and_the_rest_go_on(classify):
    Path("in.csv").write_text("id,text\n1,item 1\n2,\n3,item 3\n")
    assert classify()[0] == 0
    assert [(bool(row["label"]), "empty" in row["error"]) for row in read_output()] == [
        (True, False),
        (False, True),
        (True, False),
    ]
    Path("in.csv").write_text(f"id,text\n1,item 1\n2,{'x' * 4_000_001}\n3,item 4\n")
    code, printed = classify(output="long.jsonl")
    assert (code, "1 not sent" in printed, len(panel.calls)) == (1, True, 6)


def test_failures_are_named_and_set_the_exit_code(classify):
    panel.down.add("p1")
    assert classify()[0] == 1
    assert read_output()[0]["failures"] == "p1: server_error"
    configure(head="min_answers = 3\nreview_below = 0.5")
    code, printed = classify()
    row = read_output()[0]
    assert (code, row["label"], row["needs_review"].lower()) == (1, "", "true")
    assert row["error"].startswith("2 of 3 providers answered (p1: ")
    assert "the function raised ConnectionError" in printed


def test_a_clash_loses_neither_column_and_true_labels_only_reach_the_journal(classify, run):
    lines = [f"item {n},{'' if n % 2 else f' C{DATA.truth[n]}'}" for n in range(60)]
    Path("in.csv").write_text("\n".join(["text,label", *lines]))
    assert "'label' is now 'input_label'" in classify("--truth-column", "label")[1]
    assert read_output()[0]["input_label"] == f" C{DATA.truth[0]}"
    assert_decided_as(read_output(), combine(DATA.probabilities[:60, :3]))
    assert read_recording("out.csv.journal.db").truth[::2].tolist() == DATA.truth[:60:2].tolist()
    assert json.loads(run("evaluate", "out.csv.journal.db", "--json")[1])["labelled"] == 30


def test_a_dry_run_counts_what_is_left_and_touches_nothing(classify):
    configure(each="price = 0.01")
    code, printed = classify("--dry-run")
    assert (code, "180 calls, costing 1.80" in printed, not panel.calls) == (0, True, True)
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "providers.toml"]
    classify()
    configure(4, head="max_cost = 0.5", each="price = 0.01")
    printed = classify("--dry-run")[1]
    assert "60 calls, costing 0.60" in printed
    assert "more than the budget" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "in.csv"], "would overwrite the input"),
        (["--output", "missing/out.csv"], "missing"),
        (["--output", "out.docx"], "--output-format"),
        (["--column", "txet"], "text"),
        (["--method", "refine"], "did you mean 'refined'"),
        (["--no-calls"], "no journal"),
        (["--sensitivity", "1"], "`trust`"),
        (["--truth-column", "id"], "data row 1 is not a class"),
        (["--journal", "providers.toml"], "left as it is"),
    ],
)
def test_bad_usage_costs_nothing(classify, arguments, message):
    code, printed = classify(*arguments)
    assert (code, not panel.calls, Path("out.csv").exists()) == (2, True, False)
    assert message in printed


def test_a_file_with_only_a_header_gives_one_too(classify):
    write_input([])
    assert classify()[0] == 0
    assert Path("out.csv").read_text().startswith("id,text,label,confidence")


@pytest.mark.slow
def test_frugal_mode_saves_on_a_sorted_file_and_then_has_nothing_to_repeat(classify):
    order = np.argsort(DATA.truth)
    write_input(order)
    configure(5, head="frugal = true")
    assert classify()[0] == 0
    asked = set(panel.calls)
    assert len(asked) < 0.7 * 5 * 1200
    everyone = combine(DATA.probabilities[order])
    assert (
        np.mean(
            [row["label"] != f"c{k}" for row, k in zip(read_output(), everyone.labels, strict=True)]
        )
        < 0.04
    )
    classify()
    assert not panel.calls
    configure(5)
    classify()
    assert (len(panel.calls), asked & set(panel.calls)) == (6000 - len(asked), set())
    assert_decided_as(read_output(), everyone)


def test_the_privacy_policy_holds_across_runs(classify, run):
    configure(4, head='max_providers = 2\nledger = "ledger.db"', each="breaker_failures = 999")
    panel.down.add("p0")
    classify()
    first = set(panel.calls)
    panel.down.clear()
    configure(5, head='max_providers = 2\nledger = "ledger.db"')
    classify()
    assert set(panel.calls) == {call for call in first if call[0] == "p0"} != set()
    summary = json.loads(run("ledger", "--json")[1])
    assert sum(exposure["items"] for exposure in summary.values()) == len(first) == 120


@pytest.mark.slow
def test_max_error_marks_rows_by_the_truth_column(classify, run):
    lines = (f"item {n},{f'c{DATA.truth[n]}' * (n < 300)}\n" for n in range(1200))
    Path("in.csv").write_text("text,truth\n" + "".join(lines))
    assert "every item needs review" in classify("--max-error", "0.05")[1]
    assert {row["needs_review"] for row in read_output()} == {"true"}
    flags = "--max-error", "0.05", "--truth-column", "truth", "--chosen-at-random"
    assert "at most 5%" in classify(*flags)[1]
    is_right = [
        row["label"] == f"c{truth}"
        for row, truth in zip(read_output(), DATA.truth, strict=True)
        if row["needs_review"] == "false"
    ]
    assert (len(is_right) > 600, np.mean(is_right) > 0.95) == (True, True)
    audit = json.loads(run("evaluate", "out.csv.journal.db", "--json")[1])["audit"]
    assert (audit["labels"], audit["best_provider"]) == (300, "p0")


def test_rows_without_most_of_the_weight_need_review_until_the_answers_come(classify):
    panel.down.update(["p0", "p1"])
    code, printed = classify()
    assert code == 1
    assert "60 rows need it" in printed
    assert {row["needs_review"] for row in read_output()} == {"true"}
    panel.down.clear()
    assert classify()[0] == 0
    assert "needs_review" not in read_output()[0]
