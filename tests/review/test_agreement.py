"""Two reviewers fill in sheets, and every front end gives the same agreement."""

import json

import pandas as pd
import pytest

from tests import questions
from tests.job.panel import configure, read_output, write_input, write_rows
from tests.job.test_summary import COMBINE, JOURNAL, printed, progress, report
from tests.review.test_spreadsheet import read
from tests.review.test_team import right, wrong

CLASSIFY = "classify", "in.csv", "--column", "text", "--output", "out.csv", "--details"


def number(row):
    return int(row["text"].split()[1])


def review_twice(run, count, n_differing, agreeing, differing, overlap=1):
    """Return the rows that both reviewers labelled. They differ on the first of those."""
    names, both = ("first", "second"), []
    for name in names:
        flags = "--count", count, "--reviewer", name, "--overlap", overlap
        printed(run, "review", "out.csv", "--export", f"{name}.csv", *flags)
        both.append({number(row) for row in read(f"{name}.csv")})
    both = sorted(both[0] & both[1])
    for name in names:
        rows = read(f"{name}.csv")
        for row in rows:
            differs = name == "second" and number(row) in both[:n_differing]
            row |= (differing if differs else agreeing)(number(row))
        write_rows(f"{name}.csv", rows)
        printed(run, "review", "out.csv", "--import", f"{name}.csv", "--reviewer", name)
    return both


def review_one_question(run, count, n_differing, overlap=1):
    fillers = (lambda n, label=label: {"true_label": label(n)} for label in (right, wrong))
    return review_twice(run, count, n_differing, *fillers, overlap)


def cells(tags):
    return {"true_label": "; ".join(sorted(tags)) or "none"}


def audit(run):
    return json.loads(run("evaluate", JOURNAL, "--json")[1])["audit"]


def to_review(column="needs_review"):
    return [n for n, row in enumerate(read_output()) if row[column] == "true"]


@pytest.mark.slow
@pytest.mark.parametrize(("count", "overlap"), [(15, 1), (60, 0.3)])
def test_every_front_end_gives_the_same_agreement(run, classify, count, overlap):
    write_input(range(400))
    classify()
    assert "reviewers" not in audit(run)
    both = review_one_question(run, count, 3, overlap)
    summary, figures = printed(run, *CLASSIFY), audit(run)
    team = figures["reviewers"]
    assert (figures["accuracy"] is None) == (count < 20)
    assert team["labels"] == {"first": count, "second": count}
    assert (team["compared"], team["agreed"], team["disputed"]) == (len(both), len(both) - 3, 3)
    sentence = "alpha is {value:.2f} ({low:.2f} to {high:.2f})".format(**team["alpha"])
    page = " ".join(progress(run)["team"])
    for text in summary, printed(run, "evaluate", JOURNAL), report(run), page:
        assert sentence in text
        assert "still disagree on 3 items" in text
        assert "were skipped" not in text
    assert to_review() == both[:3]


@pytest.mark.slow
def test_the_summary_and_the_audit_count_disputed_rows_as_the_output_does(run, classify):
    configure(head="max_error = 0.2")
    write_input(range(1000))
    classify()
    both = review_one_question(run, 150, 2)
    summary, rows = printed(run, *CLASSIFY), read_output()
    assert set(both[:2]) <= set(to_review())
    assert f"Review: {len(to_review())} rows need it. With 90% confidence" in summary
    assert audit(run)["accepted"] == pytest.approx(1 - len(to_review()) / (1000 - 148))
    assert {(rows[n]["draw"], float(rows[n]["draw_weight"])) for n in both[:2]} == {("skipped", 0)}


def test_combine_gives_the_agreement(run):
    answers = {name: [right(n) for n in range(200)] for name in "abc"}
    pd.DataFrame({"text": questions.items(200), **answers}).to_csv("in.csv", index=False)
    printed(run, *COMBINE, "--column", "text")
    both = review_one_question(run, 15, 2)
    assert "agreed on 13 of the 15 items" in printed(run, *COMBINE, "--column", "text")
    assert to_review() == both[:2]


def test_a_disputed_items_copies_count_once_and_all_need_review(run, classify):
    write_input([*range(200), *range(200)])
    classify()
    both = review_one_question(run, 15, 2)
    summary = printed(run, *CLASSIFY)
    assert "agreed on 13 of the 15 items" in summary
    assert "still disagree on 2 items" in summary
    assert to_review() == [*both[:2], *(n + 200 for n in both[:2])]


@pytest.mark.slow
def test_each_question_has_its_own_alpha(run):
    def cells(n):
        return {f"true_{name}": label for name, label in questions.answers_to(n).items()}

    def one_star_off(n):
        return cells(n) | {"true_stars": int(questions.STARS[n]) - 1 or 2}

    questions.configure("both")
    write_input(range(300))
    printed(run, *CLASSIFY)
    both = review_twice(run, 30, 6, cells, one_star_off)
    summary, by_question = printed(run, *CLASSIFY), audit(run)["questions"]
    assert "For 'stars', they agreed on 24 of 30." in summary
    assert "For 'tone', they agreed on 30 of 30. Krippendorff's alpha is 1.00 (0." in summary
    # As nominal classes, these grades would have an alpha of about 0.75.
    assert by_question["stars"]["reviewers"]["alpha"]["value"] > 0.9
    assert to_review("stars_needs_review") == both[:6]


@pytest.mark.slow
def test_a_row_that_is_disputed_in_one_class_is_not_taken_as_labelled(run):
    questions.configure("tags")
    write_input(range(300))
    printed(run, *CLASSIFY)
    tags = questions.tags_of
    both = review_twice(
        run, 40, 4, lambda n: cells(tags(n)), lambda n: cells({*tags(n)} ^ {"spam"})
    )
    summary, rows = printed(run, *CLASSIFY), read_output()
    assert "wholly agreed on 36 of the 40 items" in summary
    assert "For 'spam', they agreed on 36 of 40." in summary
    assert "Reviewed: 36 rows" in summary
    assert audit(run)["reviewers"]["alpha"] is None
    assert to_review() == both[:4]
    assert {(rows[n]["draw"], float(rows[n]["draw_weight"])) for n in both[:4]} == {("skipped", 0)}


def test_rows_that_are_disputed_in_different_classes_all_count_as_skipped(run):
    questions.configure("tags")
    write_input(range(300))
    printed(run, *CLASSIFY)
    tags = questions.tags_of
    review_twice(
        run,
        60,
        16,
        lambda n: cells(tags(n)),
        lambda n: cells({*tags(n)} ^ {["spam", "hate"][n % 2]}),
    )
    figures = audit(run)
    assert (figures["labels"], figures["skipped"]) == (44, 16)


def test_nothing_is_said_of_reviewers_who_gave_no_name(run, classify):
    classify()
    printed(run, "review", "out.csv", "--export", "todo.csv", "--count", 25)
    write_rows("todo.csv", [row | {"true_label": right(number(row))} for row in read()])
    printed(run, "review", "out.csv", "--import", "todo.csv")
    assert "reviewers" not in audit(run)
    assert "Reviewers" not in printed(run, *CLASSIFY) + report(run)
