"""People pilot, append, sort, skip, undo and stop early. The figures must hold all the same."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.job.panel import DATA, read_output, write_input, write_rows
from tests.review.sitting import give, give_labels, on_page
from tests.review.test_spreadsheet import read

JOURNAL, CLASSES, LIMIT = "out.csv.journal.db", "abc", 0.12


class Project:
    """Later rows are harder and more often of one class, and so is one of the two regions."""

    def __init__(self, run, seed, n_rows=1500):
        self.run, rng = run, np.random.default_rng(seed)
        is_late, self.is_south = np.arange(n_rows) > n_rows / 2, rng.random(n_rows) < 0.5
        self.truth = np.where(rng.random(n_rows) < 0.4 * is_late, 0, rng.integers(3, size=n_rows))
        skill = 0.9 - 0.2 * is_late - 0.15 * self.is_south
        is_right = rng.random((n_rows, 3)) < skill[:, None]
        self.votes = np.where(is_right, self.truth[:, None], rng.integers(3, size=(n_rows, 3)))

    def label(self, rows, *flags):
        self.rows = list(rows)
        table = [
            {"text": f"item {n}", "region": "south" if self.is_south[n] else "north"}
            | {name: CLASSES[k] for name, k in zip("pqr", self.votes[n], strict=True)}
            for n in self.rows
        ]
        write_rows("in.csv", table)
        code, printed = self.run(
            "combine", "in.csv", "--providers", "p,q,r", "--output", "out.csv", *flags
        )
        assert code == 0, printed
        return " ".join(printed.split())

    def class_at(self, position):
        return CLASSES[self.truth[self.rows[position]]]

    def fill_in(self, count, n_filled, *flags, skips=lambda n: False):
        self.run("review", "out.csv", "--export", "todo.csv", "--count", count, *flags)
        sheet = read()
        for row in sheet[:n_filled]:
            n = int(row["text"].split()[1])
            row["true_label"] = "" if skips(n) else CLASSES[self.truth[n]]
        write_rows("todo.csv", sheet)
        code, printed = self.run("review", "out.csv", "--import", "todo.csv")
        assert code == 0, printed
        return printed

    def audit(self, source=JOURNAL, *flags):
        return json.loads(self.run("evaluate", source, "--json", "--method", "sml", *flags)[1])[
            "audit"
        ]


def holds(figure, truth):
    return figure["low"] - 1e-9 <= truth <= figure["high"] + 1e-9


def work_untidily(project):
    flags = "--max-error", LIMIT, "--by", "region"
    project.label(range(100), *flags)
    project.fill_in(60, 35)
    project.label(range(700), *flags)
    project.fill_in(60, 50, skips=lambda n: len(set(project.votes[n])) == 3 and n % 2)
    project.label(sorted(range(50, 1500), key=lambda n: tuple(project.votes[n])), *flags)

    def review(page):
        card = page.get("next").json()
        page.put(f"rows/{card['row']}", json={"label": "a"})
        page.post("undo")
        for _ in range(12):
            progress = give_labels(page, project.class_at, 25)
            if has_enough := "enough labels" in progress["promise"]:
                break
        for _ in range(80 if has_enough else 0):
            if card := page.get("next?doubtful=true").json():
                give(page, card, project.class_at(card["number"] - 1))
        return has_enough, give_labels(page, project.class_at, 0)["promise"]

    (had_enough, promise), _ = on_page(project.run, review)
    assert ("enough labels" in promise) == had_enough
    project.label(project.rows, *flags)


@pytest.mark.slow
def test_the_figures_hold_for_an_untidy_reviewer(run, monkeypatch):
    pytest.importorskip("fastapi")
    hits, n_broken, n_accepting = [], 0, 0
    for seed in range(12):
        Path(str(seed)).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(str(seed))
            work_untidily(project := Project(run, seed))
            audit, output = project.audit(), read_output()
        truth, is_south = project.truth[project.rows], project.is_south[project.rows]
        is_right = np.array([CLASSES.index(row["label"]) for row in output]) == truth
        is_open = np.array([row["reviewed"] == "false" for row in output])
        is_accepted = is_open & [row["needs_review"] == "false" for row in output]
        south = audit["groups"]["south"]
        assert audit["unmeasured"] == 0
        assert audit["accuracy"]["high"] - audit["accuracy"]["low"] < 0.25
        hits += [
            holds(audit["accuracy"], is_right[is_open].mean()),
            holds(audit["class_shares"]["a"], np.mean(truth == 0)),
            holds(south["accuracy"], is_right[is_open & is_south].mean()),
            holds(south["class_shares"]["a"], np.mean(truth[is_south] == 0)),
        ]
        n_broken += np.sum(~is_right[is_accepted]) > LIMIT * is_accepted.sum()
        n_accepting += is_accepted.any()
    assert np.mean(hits) >= 0.85
    assert n_broken <= 2
    assert n_accepting >= 9


def test_added_rows_are_unmeasured_until_they_are_reviewed(run):
    project, flags = Project(run, 0), ("--max-error", 0.2, "--details")
    project.label(range(600), *flags)
    assert "skipped" not in project.fill_in(150, 100)
    assert "leave out 900 rows" in project.label(range(1500), *flags)
    old, new = read_output()[:600], read_output()[600:]
    assert {(x["needs_review"], x["draw"], x["corrected_a"]) for x in new} == {
        ("true", "unmeasured", "")
    }
    assert {row["needs_review"] for row in old} == {"false"}
    project.fill_in(30, 30)
    assert np.mean([int(row["text"].split()[1]) >= 600 for row in read()]) > 0.7
    assert "leave out" not in project.label(range(1500), *flags)
    assert list(read()[0]) == ["review_id", "text", "region", "true_label"]


@pytest.mark.slow
def test_removing_rows_for_their_label_makes_no_promise(run):
    project, flags = Project(run, 0), ("--max-error", 0.05)
    project.label(range(1500))
    project.fill_in(200, 200)
    reviewed = [int(row["text"].split()[1]) for row in read()]
    project.label([n for n in range(1500) if n % 4], *flags)
    assert project.audit()["skipped"] == 0
    unwanted = {n for n in reviewed if project.truth[n] == 0}
    summary = project.label([n for n in range(1500) if n not in unwanted], *flags)
    assert "removed after their review" in summary
    assert holds(project.audit()["class_shares"]["a"], np.mean(project.truth[project.rows] == 0))
    assert project.audit()["accepted"] == 0


def test_a_doubtful_row_that_was_skipped_is_still_drawn(run):
    pytest.importorskip("fastapi")
    project = Project(run, 0)
    project.label(range(60))

    def review(page):
        for _ in range(10):
            give(page, page.get("next?doubtful=true").json(), None)
        return give_labels(page, project.class_at, 60)

    progress, _ = on_page(run, review)
    assert (progress["random"], progress["skipped"]) == (60, 0)
    assert project.audit()["is_all_reviewed"]


def test_labels_of_a_filtered_review_measure_only_its_rows(run):
    project = Project(run, 0)
    project.label(range(800))
    write_rows("north.csv", [row for row in read("in.csv") if row["region"] == "north"])
    project.fill_in(50, 50, "--input", "north.csv")
    audit = project.audit()
    assert (audit["labels"], audit["unmeasured"]) == (50, project.is_south[:800].sum())


def test_a_column_that_was_random_does_not_speak_for_later_rows(run):
    project = Project(run, 0)
    flags = "--providers", "p,q,r", "--labels-column", "gold", "--chosen-at-random"
    project.label(range(900))
    rows = [row | {"gold": project.class_at(n) * (n < 60)} for n, row in enumerate(read("in.csv"))]
    for count in 400, 900:
        write_rows("gold.csv", rows[:count])
        run("combine", "gold.csv", "--output", "new.csv", *flags)
        assert project.audit("new.csv.journal.db")["unmeasured"] == count - 400


@pytest.mark.slow
def test_a_repeated_item_counts_for_each_of_its_rows(run, classify):
    rows = [*range(600), *[0] * 400]
    write_input(rows)
    classify()
    run("review", "out.csv", "--export", "todo.csv", "--count", 80)
    assert [row["text"] for row in read()].count("item 0") == 1
    write_rows(
        "todo.csv", [row | {"true_label": f"c{DATA.truth[int(row['id'])]}"} for row in read()]
    )
    run("review", "out.csv", "--import", "todo.csv")
    classify("--details")
    audit, name = json.loads(run("evaluate", JOURNAL, "--json")[1])["audit"], f"c{DATA.truth[0]}"
    share = audit["class_shares"][name]["value"]
    assert audit["labels"] == 80
    assert share == pytest.approx(np.mean(DATA.truth[rows] == DATA.truth[0]), abs=0.12)
    corrected = [float(row[f"corrected_{name}"]) for row in read_output()]
    assert np.mean(corrected) == pytest.approx(share, abs=1e-4)
    run("export", JOURNAL, "--output", "out.npz")
    exported = json.loads(run("evaluate", "out.npz", "--json")[1])["audit"]
    assert exported["labels"] == 80
    assert exported["class_shares"][name]["value"] == pytest.approx(share, abs=0.05)


@pytest.mark.slow
def test_groups_and_the_level_reach_every_view(run):
    project, flags = Project(run, 0), ("--by", "region", "--level", 0.8)
    project.label(range(800), *flags)
    project.fill_in(100, 100)
    summary, audit = project.label(range(800), *flags), project.audit()
    run("report", JOURNAL, "--output", "report.html")
    run("export", JOURNAL, "--output", "out.npz")
    report, south = Path("report.html").read_text(), audit["groups"]["south"]["class_shares"]["b"]
    for text in summary, report:
        assert "{low:.1%} to {high:.1%}".format(**south) in text
    assert (audit["level"], "80% intervals" in summary) == (0.8, True)
    by_group = report.partition('<section id="groups">')[2].partition("</section>")[0]
    assert by_group.count("<circle") == 8
    assert project.audit(JOURNAL, "--level", 0.95)["accuracy"]["low"] < audit["accuracy"]["low"]
    exported = project.audit("out.npz", "--level", 0.8)
    assert exported["accuracy"] == pytest.approx(audit["accuracy"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--by", "text"], "too many groups"),
        (["--by", "regoin"], "region"),
        (["--level", 95], "such as 0.95"),
        (["--by", "region", "--by", "p"], "only once"),
    ],
)
def test_a_bad_flag_writes_nothing(run, flags, message):
    Project(run, 0).label(range(300))
    code, printed = run("combine", "in.csv", "--providers", "p,q,r", "--output", "new.csv", *flags)
    assert (code, message in printed, list(Path().glob("new.*"))) == (2, True, [])
