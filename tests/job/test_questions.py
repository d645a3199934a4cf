import csv
import json
from pathlib import Path

import numpy as np
import pytest

from aggregator import Aggregator, read_recording
from aggregator.storage.state import load_states
from tests import questions
from tests.job import panel
from tests.job.panel import read_output
from tests.questions import QUESTIONS, TAGS, answers_to, calls, configure, providers, tags_of

JOURNAL = "out.csv.journal.db"


@pytest.fixture
def classify(run):
    def classify(*more, source="in.csv", output="out.csv"):
        calls.clear()
        return run("classify", source, "--column", "text", "--output", output, *more)

    write(range(300))
    return classify


def write(rows, n_labelled=100, path="in.csv"):
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "tags", "tone", "rating"])
        for n in rows:
            labels = ["; ".join(tags_of(n)).upper() or "None", *answers_to(n).values()]
            writer.writerow([f"item {n}", *(labels if n < n_labelled else ["", "", ""])])


@pytest.mark.slow
def test_a_multi_label_job_from_start_to_report(classify, run):
    configure("tags")
    outcome = classify("--labels-column", "tags", "--chosen-at-random", "--save-state", "s.npz")
    assert outcome[0] == 0
    assert calls == {f"tags{j}": 300 for j in range(3)}
    assert "of the rows, by 100 random labels" in outcome[1]
    rows = read_output()
    added = ["labels", "confidence", "reviewed", *(f"p_{tag}" for tag in TAGS), "error", "failures"]
    assert list(rows[0])[4:] == added
    is_right = [json.loads(row["labels"]) == tags_of(n) for n, row in enumerate(rows)]
    assert all(is_right[:100])
    assert np.mean(is_right[100:]) > 0.9
    evaluated = json.loads(run("evaluate", JOURNAL, "--json", "--method", "sml")[1])
    assert list(evaluated["questions"]) == list(evaluated["audit"]["recall"]) == TAGS
    assert run("report", JOURNAL, "--output", "r.html")[0] == 0
    assert Path("r.html").read_text().count('<details class="question"') == 3
    assert "name one" in run("export", JOURNAL, "--output", "x.npz")[1]
    assert run("export", JOURNAL, "--output", "x.npz", "--question", "spam")[0] == 0
    assert (read_recording("x.npz").truth[:100] == questions.HOLDS[:100, 1]).all()
    live = Aggregator(TAGS, providers("tags"), multi_label=True, state="s.npz")
    assert live.audit().labels == 100
    classify("--journal", JOURNAL, output="out.parquet")
    import pyarrow.parquet as pq

    assert pq.read_table("out.parquet")["labels"].to_pylist()[:20] == list(map(tags_of, range(20)))
    classify(source="out.csv", output="again.csv")
    assert not calls


@pytest.mark.slow
def test_named_questions_have_columns_of_their_own(classify, run):
    configure("both", "review_below = 0.6")
    assert "QUESTION=COLUMN" in classify("--labels-column", "rating")[1]
    assert not calls
    labels = ["--labels-column", "tone", "--labels-column", "stars=rating", "--chosen-at-random"]
    outcome = classify(*labels)
    assert "For stars:" in outcome[1]
    assert "mean absolute error" in outcome[1]
    rows = read_output()
    assert [name for name in rows[0] if name.startswith("stars")][:5] == [
        f"stars_{name}" for name in ("label", "confidence", "score", "needs_review", "reviewed")
    ]
    scores = [float(row["stars_score"]) for row in rows]
    assert np.abs(scores - questions.STARS[:300]).mean() < 0.35
    assert "rank correlation" in run("evaluate", JOURNAL, "--question", "stars")[1]
    write(range(300, 340), path="next.csv")
    flags = "--learn-from", JOURNAL, "--save-state", "s.npz"
    assert "unchecked" in classify(*flags, source="next.csv", output="next_out.csv")[1]
    assert [len(state.labels) for state in load_states(Path("s.npz")).values()] == [100, 100]


def test_questions_can_be_added_and_dropped_without_losing_answers(classify):
    configure("both", questions=QUESTIONS[:1])
    classify("--labels-column", "tone")
    configure("both", questions=QUESTIONS[::-1])
    assert "'stars' is new" in classify()[1]
    assert calls.total() == 900
    both = read_output()
    assert [row["tone_reviewed"] for row in both].count("true") == 100
    for kept in (QUESTIONS[1:], QUESTIONS[::-1]):
        configure("both", questions=kept)
        assert classify()[0] == 0
        assert not calls
    assert read_output() == both


def test_a_job_grows_from_one_question_and_keeps_its_labels(classify, caplog):
    panel.configure()
    Path("in.csv").write_text("text,truth\nitem 0,c3\nitem 1,\n")
    classify("--labels-column", "truth")
    text = Path("providers.toml").read_text()
    Path("providers.toml").write_text(f'[[questions]]\nname = "kind"\n{text}')
    panel.calls.clear()
    classify()
    assert not panel.calls
    assert "'kind' and the question that has no name" in caplog.text
    assert [row["kind_reviewed"] for row in read_output()] == ["true", "false"]


def test_a_misread_question_is_asked_again_once_it_is_put_right(classify):
    configure("both")
    text = Path("providers.toml").read_text()
    Path("providers.toml").write_text(f'{text}\nquestions = {{ tone = "tone", stars = "strs" }}')
    outcome = classify("--strict")
    assert outcome[0] == 1
    assert "question 'stars': the reply has no answer" in outcome[1]
    assert read_output()[0]["failures"] == "both2: bad_reply"
    assert (read_recording(JOURNAL, "tone").votes >= 0).all()
    configure("both")
    assert classify("--strict", "--keep-answers")[0] == 0
    assert calls == {"both2": 300}


def test_a_provider_is_asked_again_for_each_question_that_it_lacks(classify):
    for own, n_calls in [('["tone"]', 900), ('["stars"]', 300), ('["tone", "stars"]', 0)]:
        configure("both")
        Path("providers.toml").write_text(
            f"{Path('providers.toml').read_text()}\nquestions = {own}"
        )
        assert classify("--strict")[0] == 0
        assert calls.total() == n_calls
    configure("both", questions=QUESTIONS[:1])
    write(range(310))
    classify()
    configure("both")
    assert classify()[0] == 0
    assert calls.total() == 30


def test_a_renamed_class_makes_no_calls(classify):
    configure("tags")
    classify("--labels-column", "tags")
    before = [row["p_hate"] for row in read_output()]
    configure("tags", 'renamed_classes = { hate = "abuse" }', tags=["abuse", *TAGS[1:]])
    classify("--labels-column", "tags")
    assert not calls
    assert [row["p_abuse"] for row in read_output()] == before


@pytest.mark.parametrize("kind", ["tags", "both"])
def test_review_in_a_spreadsheet(classify, run, kind):
    configure(kind)
    classify()
    run("review", "out.csv", "--export", "todo.csv", "--count", "40")
    with Path("todo.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    numbers = [int(row["text"].split()[1]) for row in rows]
    for n, row in zip(numbers, rows, strict=True):
        if kind == "tags":
            row["true_label"] = ", ".join(tags_of(n)) or "none"
        else:
            row |= {f"true_{name}": label for name, label in answers_to(n).items()}
    with Path("todo.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    assert "40 are new" in run("review", "out.csv", "--import", "todo.csv")[1]
    assert "0 are new" in run("review", "out.csv", "--import", "todo.csv")[1]
    assert "40 rows keep" in classify()[1]
    output = read_output()
    if kind == "tags":
        assert [json.loads(output[n]["labels"]) for n in numbers] == list(map(tags_of, numbers))
    else:
        assert [int(output[n]["stars_label"]) for n in numbers] == questions.STARS[numbers].tolist()


def test_check_shows_how_each_question_is_read(run):
    configure("both")
    outcome = run("check", "--sample", "item 3")
    assert outcome[0] == 0
    assert "tone.c0" in outcome[1]
    assert "stars.5" in outcome[1]
    configure("tags")
    assert (
        run("check", "--example", f"spam=item {questions.SCORES[:, :3, 1].min(1).argmax()}")[0] == 0
    )
    assert (
        run("check", "--example", f"spam=item {questions.SCORES[:, :3, 1].max(1).argmin()}")[0] == 1
    )
