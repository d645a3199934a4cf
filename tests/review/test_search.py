"""`aggregator review --find`."""

from pathlib import Path

import numpy as np
import pytest

from aggregator import Aggregator, Item, read_recording
from tests import questions
from tests.job import panel
from tests.review.sitting import give, on_page
from tests.review.test_spreadsheet import JOURNAL, read, write

N, FIND = 300, ("--find", "spam", "--min-recall", 0.9)
IS_SPAM = np.arange(2 * N) % 12 == 0
VOTES = IS_SPAM[:, None] ^ (np.random.default_rng(0).random((2 * N, 3)) < 0.02)
NAMES = np.array(["ham", "spam"])


def label_of(n):
    return str(NAMES[int(IS_SPAM[int(n)])])


def filled(rows):
    return [row | {"true_label": label_of(row["text"].split()[1])} for row in rows]


@pytest.fixture
def combine(run):
    def combine(rows=range(N)):
        lines = (f"{n},mail {n},{','.join(NAMES[VOTES[n].astype(int)])}\n" for n in rows)
        Path("in.csv").write_text("id,text,a,b,c\n" + "".join(lines))
        code, printed = run("combine", "in.csv", "--providers", "a,b,c", "--output", "out.csv")
        assert code == 0, printed
        return printed

    combine()
    return combine


@pytest.fixture
def export(run):
    def export(count, *flags):
        code, printed = run("review", "out.csv", "--export", "todo.csv", "--count", count, *flags)
        assert code == 0, printed
        return printed

    return export


@pytest.fixture
def take_in(run):
    def take_in(rows):
        write(rows)
        code, printed = run("review", "out.csv", "--import", "todo.csv")
        assert code == 0, printed
        return printed

    return take_in


def test_sheets_until_the_reader_may_stop(combine, export, take_in):
    assert "To show a recall of 90%, expect to read about" in export(50, *FIND)
    assert "Found 25 of 'spam'" in take_in(filled(read()))
    export(180, *FIND)
    assert "You may stop" in take_in(filled(read())[::-1])
    assert "unchecked" in combine()
    recording = read_recording(JOURNAL)
    assert np.sum(recording.truth >= 0) == 230
    assert not recording.chosen_at_random[recording.truth >= 0].any()


def test_a_sorted_sheet_that_is_partly_filled_in(combine, export, take_in):
    export(230, *FIND)
    rows = filled(sorted(read(), key=lambda row: row["id"]))
    printed = take_in(rows[:200])
    assert "You may stop" not in printed
    assert "left empty count as missed" in printed
    export(30, *FIND)
    assert "You may stop" in take_in(rows)


def test_rows_on_a_drawn_sheet_too_do_not_count_as_drawn(combine, export, take_in):
    export(200)
    export(100, *FIND)
    assert "count as skipped" not in take_in(filled(read()))
    assert "unchecked" in combine()


def test_other_reading_is_no_evidence(combine, export, take_in):
    export(100)
    take_in(filled(read()))
    export(100, "--find", "ham")
    take_in(filled(read()))
    n_found = int(np.sum(read_recording(JOURNAL).truth == 1))
    assert f"at least {100 * n_found // (n_found + 100)}%" in export(1, *FIND)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (range(N - 1, -1, -1), "You may stop"),
        (range(N + 20), "added during the search count as missed until they have labels: 20."),
        (range(2 * N), "The recall is at least 6%"),
    ],
    ids=["sorted", "a few added", "many added"],
)
def test_the_input_changes(combine, export, take_in, rows, expected):
    export(230, *FIND)
    take_in(filled(read()))
    combine(rows)
    assert expected in export(1, *FIND)


def test_removed_rows_may_have_been_hits(combine, export, take_in):
    export(230, *FIND)
    take_in(rows := filled(read()))
    combine(sorted(set(range(N)) - {int(row["id"]) for row in rows[-20:]}))
    assert "You may stop" not in export(1, *FIND)


@pytest.mark.slow
def test_a_skip_and_an_undo_on_the_page_and_a_restart(combine, run):
    def read_on(client, count):
        for _ in range(count):
            card = client.get("next").json()
            give(client, card, label_of(card["number"] - 1))
        return card

    def first_sitting(client):
        skipped = [card["row"] for card in skip(client, 3)]
        card = read_on(client, 1)
        assert (card["answers"], card["kind"]) == (None, "search")
        client.post("undo")
        assert read_on(client, 1) == card
        read_on(client, 225)
        assert not client.get("progress").json()["search"]["may_stop"]
        return skipped, skip(client, 3)

    def skip(client, count):
        cards = []
        for _ in range(count):
            cards.append(client.get("next").json())
            give(client, cards[-1], None)
        return cards

    def second_sitting(client):
        read_on(client, 3)
        return client.get("progress").json()

    (skipped, again), _ = on_page(run, first_sitting, *FIND)
    assert {card["row"] for card in again} == set(skipped)
    progress, _ = on_page(run, second_sitting, *FIND)
    assert (progress["search"]["found"], progress["search"]["may_stop"]) == (25, True)
    assert (progress["random"], progress["picked"]) == (0, 229)


def test_a_look_at_the_page_leaves_a_sheet_its_evidence(combine, run, export, take_in):
    export(230, *FIND)
    on_page(run, lambda client: client.get("next"), *FIND)
    assert "You may stop" in take_in(filled(read()))


def test_a_repeated_item_is_read_once(classify, export):
    panel.write_input([*range(30), *range(30)])
    classify()
    assert "the 30 unread items" in export(100, "--find", "c1")
    assert len(read()) == 30


def test_rows_that_cannot_be_shown_may_be_of_the_class(classify, export):
    classify()
    Path("part.csv").write_text("".join(Path("in.csv").read_text().splitlines(True)[:11]))
    printed = export(100, "--find", "c1", "--min-recall", 0.9, "--input", "part.csv")
    assert "too few to show a recall of 90%" in printed
    assert "can't be shown count as missed until they have labels: 50." in printed


@pytest.mark.parametrize(
    ("kind", "name", "is_wanted"),
    [
        ("tags", "spam", questions.HOLDS[:, 1]),
        ("both", "tone.c2", questions.TONE.truth == 2),
        ("both", "5", questions.STARS == 5),
    ],
)
def test_several_questions(classify, export, kind, name, is_wanted):
    questions.configure(kind)
    classify()
    export(5, "--find", name)
    assert is_wanted[[int(row["id"]) for row in read()]].all()


def test_a_recording(classify, run):
    with Aggregator.from_config("providers.toml", record="answers.db").blocking() as agg:
        list(agg.classify_many(Item(f"item {n}", id=str(n)) for n in range(60)))
    command = "review", "answers.db", "--input", "in.csv", "--id-column", "id", "--column", "text"
    run(*command, "--find", "c1", "--export", "todo.csv", "--count", 5)
    write([row | {"true_label": f"c{panel.DATA.truth[int(row['id'])]}"} for row in read()])
    assert "Found 5 of 'c1'" in run(*command, "--import", "todo.csv")[1]
    code, printed = run("review", "answers.db", "--import", "todo.csv")
    assert code == 0
    assert "The labels are saved, but" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--find", "spa"), "'spa' is not a class; did you mean 'spam'"),
        (("--min-recall", 0.9), "name it with --find"),
        (("--find", "spam", "--min-recall", 95), "such as 0.95"),
    ],
)
def test_bad_flags(combine, run, flags, message):
    code, printed = run("review", "out.csv", "--export", "todo.csv", *flags)
    assert code != 0
    assert message in printed
    assert not Path("todo.csv").exists()


def test_a_class_that_two_questions_have(classify, run):
    twins = [each | {"classes": list("12345")} for each in questions.QUESTIONS]
    questions.configure("both", questions=twins)
    classify()
    assert "may be 'tone.5' or 'stars.5'" in run("review", "out.csv", "--find", "5")[1]
