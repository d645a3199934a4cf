"""Several reviewers, on the page's server and in sheets."""

import json
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pytest

from aggregator import read_recording
from tests import questions
from tests.job.panel import DATA, configure, read_output, write_input, write_rows
from tests.review.sitting import give, give_labels, on_page
from tests.review.test_spreadsheet import read

JOURNAL = "out.csv.journal.db"
FIRST, SECOND = {"tab": "1", "reviewer": "first"}, {"tab": "2", "reviewer": "second"}
UNNAMED_TABS = {"tab": "1"}, {"tab": "2"}


def right(position):
    return f"c{DATA.truth[position]}"


def wrong(position):
    return f"c{(DATA.truth[position] + 1) % 4}"


def stored():
    truth = read_recording(JOURNAL).truth
    return {} if truth is None else {int(n): f"c{truth[n]}" for n in np.flatnonzero(truth >= 0)}


def next_card(page, who):
    return page.get("next", params=who).json()


def look_up(page, position):
    return page.get(f"numbers/{position + 1}").json()


def listed(page, **wanted):
    return [entry["number"] - 1 for entry in page.get("rows", params=wanted).json()["rows"]]


@pytest.fixture
def job(classify):
    write_input(range(400))
    classify()


@pytest.fixture
def export(run, job):
    def export(name, count, *flags):
        flags = [*flags, *(["--reviewer", name] if name else [])]
        path = f"{name or 'todo'}.csv"
        code, printed = run("review", "out.csv", "--export", path, "--count", count, *flags)
        assert code == 0, printed
        return [int(row["id"]) for row in read(path)]

    return export


@pytest.fixture
def hand_in(run):
    def hand_in(name, label_of, *flags, count=None):
        rows = read(path := f"{name or 'todo'}.csv")
        for row in rows[:count]:
            row["true_label"] = label_of(int(row["id"]))
        write_rows(path, rows)
        return run("review", "out.csv", "--import", path, *flags)

    return hand_in


@pytest.mark.slow
@pytest.mark.parametrize("tabs", [UNNAMED_TABS, (FIRST, SECOND), (FIRST, FIRST | {"tab": "2"})])
def test_sixty_presses_in_two_tabs_make_sixty_labels_that_measure(run, job, tabs):
    def work(page):
        cards = {who["tab"]: next_card(page, who) for who in tabs}
        for who in islice(cycle(tabs), 60):
            card = cards[who["tab"]]
            assert give(page, card, right(card["row"]), **who)["is_stored"]
            cards[who["tab"]] = next_card(page, who)
        return page.get("progress").json()

    progress, _ = on_page(run, work)
    assert progress["random"] == len(stored()) == 60
    assert "by 60 random labels" in progress["findings"][0]


def test_an_idle_tab_keeps_no_label_from_measuring(run, job, monkeypatch):
    def work(page):
        idle = next_card(page, SECOND)
        findings = " ".join(give_labels(page, right, 30, **FIRST)["findings"])
        page.delete("hold", params=SECOND)
        assert next_card(page, FIRST)["row"] == idle["row"]
        return findings

    findings, _ = on_page(run, work)
    assert "by 30 random labels" in findings
    assert "skipped, or removed after their review: 1." in findings


@pytest.mark.parametrize("tabs", [UNNAMED_TABS, (FIRST, SECOND)])
def test_undo_and_redo_touch_only_ones_own_actions_also_after_a_restart(run, job, tabs):
    one, other = tabs

    def label(page):
        card = next_card(page, one)
        give(page, card, "c0", **one)
        give(page, page.get(f"rows/{card['row']}", params=one).json(), "c1", **one)
        give(page, theirs := next_card(page, other), "c2", **other)
        return card["row"], theirs["row"]

    (mine, theirs), _ = on_page(run, label)

    def go_back_and_forth(page):
        for command, own in [("undo", "c0"), ("undo", None), ("undo", None), ("redo", "c0")]:
            page.post(command, params=one)
            assert stored() == {theirs: "c2"} | ({mine: own} if own else {})
        give(page, next_card(page, one), None, **one)
        assert page.post("redo", params=one).json() is None

    on_page(run, go_back_and_forth)
    assert read_recording(JOURNAL).draw_weights[mine] > 0


def test_a_repeated_request_undoes_only_one_label(run, job):
    def work(page):
        give_labels(page, right, 3, **FIRST)
        return [page.post("undo", params=FIRST | {"request": "a"}).json() for _ in range(2)]

    (reply, again), _ = on_page(run, work)
    assert reply == again
    assert len(stored()) == 2


def test_a_label_that_came_unseen_is_replaced_only_on_purpose(run, job):
    def work(page):
        card = look_up(page, 7)
        give(page, card, "c0", **FIRST)
        reply = give(page, card, "c1", **SECOND)
        assert not reply["is_stored"]
        assert reply["card"]["opinions"] == [{"reviewer": "first", "label": "c0"}]
        give(page, reply["card"], "c1", **SECOND)
        assert stored() == {7: "c1"}
        page.post("undo", params=SECOND)

    on_page(run, work)
    assert stored() == {7: "c0"}
    assert not read_recording(JOURNAL).chosen_at_random[7]


def test_undo_restores_a_columns_label_and_its_place_in_the_sample(run, classify):
    Path("in.csv").write_text("text,known\n" + "".join(f"item {n},{right(n)}\n" for n in range(60)))
    classify("--truth-column", "known")
    before = read_recording(JOURNAL)

    def work(page):
        give(page, look_up(page, 3), wrong(3), **FIRST)
        assert stored()[3] == wrong(3)
        page.post("undo", params=FIRST)

    on_page(run, work)
    after = read_recording(JOURNAL)
    for name in ("truth", "teaches", "chosen_at_random"):
        assert np.array_equal(getattr(after, name), getattr(before, name))


@pytest.mark.slow
def test_second_opinions_are_blind_and_a_disagreement_waits_to_be_settled(run, job, classify):
    def label(page):
        assert "type your name" in page.get("next", params={"tab": "3"}).json()["error"]
        give_labels(page, right, 100, **FIRST)
        seconds = []
        while (card := next_card(page, SECOND))["kind"] == "second":
            assert (card["label"], card["answers"], card["opinions"]) == (None, None, [])
            seconds.append(card["row"])
            give(page, card, (wrong if len(seconds) <= 5 else right)(card["row"]), **SECOND)
        assert next_card(page, {"tab": "3", "reviewer": "third"})["kind"] == "drawn"
        assert listed(page, show="disputed") == seconds[:5]
        return seconds, page.get("progress", params=FIRST).json()

    (seconds, progress), _ = on_page(run, label, "--overlap", 0.3)
    assert 18 <= len(seconds) <= 42
    assert (progress["disputed"], progress["random"], progress["own"]) == (5, 95, 100)
    assert not stored().keys() & seconds[:5]
    classify()
    output = read_output()
    assert {output[n]["needs_review"] for n in seconds[:5]} == {"true"}
    assert {output[n]["reviewed"] for n in seconds[:5]} == {"false"}

    def settle(page):
        for position in seconds[:5]:
            card = look_up(page, position)
            assert card["disputed"] == [""]
            assert [x["label"] for x in card["opinions"]] == [right(position), wrong(position)]
            give(page, card, right(position), **FIRST)
        return page.get("progress", params=FIRST).json()

    progress, _ = on_page(run, settle)
    assert progress["disputed"] == 0
    assert "by 100 random labels" in progress["findings"][0]


def test_a_name_is_one_person_however_it_is_typed(run, job):
    def work(page):
        give_labels(page, right, 10, **FIRST)
        return next_card(page, {"tab": "2", "reviewer": " FIRST "})["kind"]

    assert on_page(run, work, "--overlap", 1)[0] == "drawn"


def test_named_sheets_share_out_the_rows_and_come_back_in_any_order(export, hand_in, classify):
    first, second = export("first", 60, "--overlap", 0.25), export("second", 60)
    shared = set(first) & set(second)
    assert 6 <= len(shared) <= 24
    assert export("first", 60)[:40] == first[:40]
    assert "60 labels by 'second'" in hand_in("second", right)[1]
    slips = sorted(shared & {int(row["id"]) for row in read("first.csv")})[:3]
    code, printed = hand_in("first", lambda n: (wrong if n in slips else right)(n))
    assert code == 0
    assert "3 of them disagree" in printed
    assert not stored().keys() & slips
    assert f"by {len(stored())} random labels" in classify()[1]
    assert "0 are new or changed" in hand_in("second", right, "--overwrite")[1]
    assert not stored().keys() & slips


def test_the_empty_end_of_a_sheet_goes_to_the_next_person(export, hand_in, classify):
    first = export("first", 60)
    export("second", 30)
    hand_in("second", right)
    assert "The last 20 rows have no label" in hand_in("first", right, count=40)[1]
    assert export("second", 20) == first[40:]
    hand_in("second", right)
    printed = classify()[1]
    assert "by 90 random labels" in printed
    assert "skipped" not in printed


def test_the_page_leaves_a_colleagues_sheet_alone_and_says_so(run, export):
    on_sheet = export("second", 30)
    progress, _ = on_page(run, lambda page: give_labels(page, right, 25, **FIRST))
    assert not stored().keys() & on_sheet
    assert "30 rows are out on the sheet of 'second'" in " ".join(progress["team"])


def test_a_copy_of_a_sheet_needs_a_name_to_stand_beside_the_first(export, hand_in, run):
    rows = export("", 30)
    hand_in("", right)
    other = lambda n: (wrong if n == rows[0] else right)(n)  # noqa: E731
    code, printed = hand_in("", other)
    assert code == 2
    assert "add --reviewer NAME to keep both" in printed
    assert hand_in("", other, "--reviewer", "second")[0] == 0
    assert stored().keys() == set(rows[1:])
    on_page(run, lambda page: give(page, look_up(page, rows[0]), right(rows[0]), **FIRST))
    assert "1 were corrected since" in hand_in("", other, "--reviewer", "second")[1]
    assert stored()[rows[0]] == right(rows[0])


def labels_by_reviewer(run):
    audit = json.loads(run("evaluate", JOURNAL, "--json", "--method", "sml")[1])["audit"]
    return audit["reviewers"]["labels"]


def test_a_sheet_that_is_handed_over_keeps_the_first_persons_labels(export, hand_in, run):
    export("first", 60, "--overlap", 0.5)
    hand_in("first", right, count=40)
    printed = hand_in("first", right, "--reviewer", "second")[1]
    assert "40 rows of this sheet had been imported as labelled by 'first'" in printed
    assert labels_by_reviewer(run) == {"first": 40, "second": 20}


@pytest.mark.parametrize(("overlap", "copy"), [(0.5, "sorted.csv"), (1, "first.csv")])
def test_a_sheet_under_the_wrong_name_never_counts_twice(export, hand_in, run, overlap, copy):
    shared = set(export("first", 40, "--overlap", overlap)) & set(export("second", 40))
    hand_in("first", right, "--reviewer", "second")
    write_rows(copy, read("first.csv")[::-1])
    again = "review", "out.csv", "--import", copy, "--reviewer", "first"
    assert "add --overwrite to move them" in run(*again)[1]
    assert labels_by_reviewer(run) == {"second": 40}
    assert "have moved to 'first'" in run(*again, "--overwrite")[1]
    slip = min(shared)
    printed = hand_in(
        "second", lambda n: (wrong if n == slip else right)(n), "--reviewer", "second"
    )
    assert f"agreed on {len(shared) - 1} of the {len(shared)} items" in printed[1]


def test_two_people_who_agree_on_every_row_both_count(export, hand_in):
    assert export("first", 20, "--overlap", 1) == export("second", 20)
    hand_in("first", right, "--reviewer", "first")
    assert "agreed on 20 of the 20 items" in hand_in("second", right, "--reviewer", "second")[1]


def test_an_empty_sheet_gives_its_rows_back(export, hand_in, classify):
    first = export("first", 30)
    export("second", 30)
    hand_in("second", right)
    assert "import any sheet that is still out" in classify()[1]
    assert "The last 30 rows have no label" in hand_in("first", right, count=0)[1]
    assert hand_in("first", right, count=0)[0] == 2
    assert export("second", 30) == first
    hand_in("second", right, "--reviewer", "second")
    assert "by 60 random labels" in classify()[1]


def test_giving_way_settles_a_disagreement_but_is_no_agreement(export, hand_in):
    rows = export("first", 20, "--overlap", 1)
    export("second", 20)
    hand_in("first", right, "--reviewer", "first")
    hand_in("second", lambda n: (wrong if n in rows[:5] else right)(n), "--reviewer", "second")
    printed = hand_in("second", right, "--reviewer", "second", "--overwrite")[1]
    assert "agreed on 15 of the 20 items" in printed
    assert stored() == {n: right(n) for n in rows}


@pytest.mark.parametrize("count", [20, 30])
def test_rows_that_are_on_two_peoples_sheets_must_be_named(export, hand_in, count):
    assert export("first", count, "--overlap", 1)[:20] == export("second", 20)
    if count > 20:
        write_rows("first.csv", read("first.csv")[:10])
    code, printed = hand_in("first", right)
    assert code == 2
    assert "say whose labels they are" in printed
    assert not stored()


@pytest.fixture
def disputed(export, hand_in):
    """The reviewers of this row gave c0 and c1."""
    (row,) = export("first", 1)
    hand_in("first", lambda _: "c0")
    hand_in("first", lambda _: "c1", "--reviewer", "second")
    return row


def test_a_correction_in_the_output_settles_a_disagreement(disputed, classify, run):
    classify()
    rows = read_output()
    rows[disputed]["label"] = label = "c1" if rows[disputed]["label"] == "c0" else "c0"
    write_rows("edited.csv", rows)
    assert run("review", "out.csv", "--import", "edited.csv")[0] == 0
    assert stored() == {disputed: label}


def test_only_a_persons_mark_in_the_output_settles_a_disagreement(export, hand_in, classify, run):
    (row,) = export("first", 1)
    hand_in("first", lambda _: "c0")
    classify()
    write_rows("stale.csv", read_output())
    hand_in("first", lambda _: "c1", "--reviewer", "second")
    run("review", "out.csv", "--import", "stale.csv")
    assert not stored()
    classify()
    rows = [each | {"reviewed": ""} for each in read_output()]
    rows[row] |= {"reviewed": "true", "needs_review": "false"}
    write_rows("edited.csv", rows)
    assert run("review", "out.csv", "--import", "edited.csv")[0] == 0
    assert stored() == {row: rows[row]["label"]}


def test_merging_the_two_classes_ends_a_disagreement(disputed, classify):
    merged = 'renamed_classes = {c1 = "c0"}'
    configure(head=merged, each='label_map = {c1 = "c0"}', classes=["c0", "c2", "c3"])
    assert classify("--no-calls", "--keep-answers")[0] == 0
    assert read_output()[disputed]["reviewed"] == "true"


def test_a_disagreement_follows_its_item_when_the_row_goes(export, hand_in, classify, run):
    write_input([*range(400), *range(400)])
    classify()
    (number,) = export("first", 1)
    hand_in("first", lambda _: "c0")
    hand_in("first", lambda _: "c1", "--reviewer", "second")
    twins = on_page(run, lambda page: [look_up(page, n) for n in (number, number + 400)])[0]
    assert [card["disputed"] for card in twins] == [[""], [""]]
    write_input(range(400))
    classify()
    card = on_page(run, lambda page: look_up(page, number))[0]
    assert [each["reviewer"] for each in card["opinions"]] == ["first", "second"]


@pytest.mark.parametrize("flags", [("--overlap", 20), ("--reviewer", "x" * 81), ("--overlap", 0.2)])
def test_bad_flags_export_nothing(run, job, flags):
    code, printed = run("review", "out.csv", "--export", "todo.csv", *flags)
    assert code == 2
    assert "reviewer" in printed or "--overlap must be a share" in printed
    assert not Path("todo.csv").exists()


def test_the_task_is_described_on_the_page_and_with_the_sheet(run, classify):
    configure(head='instruction = "Route it."\ndescriptions = {c1 = "Invoices go here."}')
    classify()
    printed = run("review", "out.csv", "--export", "todo.csv")[1]
    for text in printed, Path("todo.guide.txt").read_text("utf-8-sig"):
        assert "Route it.\nFill in true_label with one of:\n  c0\n  c1: Invoices go here.\n" in text
    about = on_page(run, lambda page: page.get("about").json())[0]
    assert about["instruction"] == "Route it."
    assert about["questions"][0]["descriptions"] == {"c1": "Invoices go here."}


def test_only_the_disputed_question_loses_its_label(run, classify):
    questions.configure("both")
    classify()

    def work(page):
        give(page, card := next_card(page, FIRST), {"tone": "c0", "stars": "1"}, **FIRST)
        give(page, next_card(page, SECOND), {"tone": "c0", "stars": "2"}, **SECOND)
        before = look_up(page, card["row"])
        assert (before["label"], before["disputed"]) == ({"tone": "c0"}, ["stars"])
        return give(page, before, {"stars": "3"}, **FIRST)["card"]

    after, _ = on_page(run, work, "--overlap", 1)
    assert (after["label"], after["disputed"]) == ({"tone": "c0", "stars": "3"}, [])


def test_a_row_that_comes_up_for_a_new_question_keeps_its_earlier_answer(run, classify):
    questions.configure("both")
    classify()

    def work(page):
        row = next_card(page, FIRST)["row"]
        give(page, look_up(page, row), {"tone": "c1"}, **FIRST)
        card = next_card(page, FIRST)
        assert (card["row"], card["label"]) == (row, {"tone": "c1"})
        give(page, card, None, **FIRST)
        assert look_up(page, row)["label"] == {"tone": "c1"}
        page.post("undo", params=FIRST)
        assert look_up(page, row)["label"] == {"tone": "c1"}

    on_page(run, work)


@pytest.mark.slow
def test_the_lists_show_mistakes_and_a_slip_until_it_is_confirmed(run, job):
    sure = int(np.argmax([float(row["confidence"]) for row in read_output()]))

    def work(page):
        give_labels(page, right, 80, **FIRST)
        give(page, look_up(page, sure), wrong(sure), **FIRST)
        assert sure in listed(page, show="suspect")
        assert sure in listed(page, show="reviewed", label=wrong(sure), words=f"{sure} ITEM")
        pairs = page.get("mistakes").json()
        (pair,) = (x for x in pairs if sure in [entry["row"] for entry in x["rows"]])
        assert (pair["truth"], pair["given"]) == (wrong(sure), right(sure))
        give(page, look_up(page, sure), wrong(sure), **FIRST)
        assert sure not in listed(page, show="suspect")

    on_page(run, work)
