import csv
import json
from pathlib import Path

import numpy as np
import pytest
import respx

from aggregator.config.task import Task
from aggregator.fit.paired import Judge
from tests import questions
from tests.base_install import needs
from tests.job import panel
from tests.job.panel import CLASSES, DATA, write_rows
from tests.job.test_pilot import KEY, asked, audit, review, truth_of

URL = "https://llm.test/v1/chat/completions"


async def perfect(item):
    panel.calls["perfect", item] += 1
    if "perfect" in panel.down:
        raise ConnectionError
    return np.eye(4)[DATA.truth[int(item.split()[1])]]


async def often_unreadable(item):
    n = int(item.split()[1])
    return "???" if n % 3 == 0 else CLASSES[DATA.truth[n]]


def propose(name="new", function=f"{__name__}:perfect", head="", more=""):
    table = f'[[providers]]\nname = "{name}"\nfunction = "{function}"\nlabels = {CLASSES}\n{more}\n'
    Path("candidate.toml").write_text(f"{head}\n{table}")
    return table


@pytest.fixture
def compare(classify, run):
    Path("key").write_text("k" * 64)
    panel.configure(head=KEY, each="price = 0.01")
    panel.write_input(range(600))
    propose(more="price = 0.02")

    def compare(*more):
        panel.calls.clear()
        return run("compare", "out.csv", "--config", "candidate.toml", *more)

    return compare


@pytest.fixture
def reviewed(compare, classify, run):
    classify("--pilot", 150)
    return set(review(run, 120))


def as_json(outcome):
    return json.JSONDecoder().raw_decode(outcome[1])[0]


def test_it_reads_other_unicode_forms_and_exports_like_its_input(compare, classify, run):
    lines = ["text;note", *(f"item {n} é;" for n in range(200))]
    Path("in.csv").write_text("\n".join(lines), encoding="utf-8")
    Path("mac.csv").write_text("\n".join(lines).replace("é", "e\u0301"), encoding="utf-8-sig")
    classify()
    texts = set(review(run, 40, delimiter=";"))
    code, printed = compare("--input", "mac.csv", "--export", "changes.csv")
    assert code == 0, printed
    assert set(panel.calls) == {("perfect", text) for text in texts}
    header = Path("changes.csv").read_text(encoding="utf-8").splitlines()[0]
    assert header.startswith("\ufeff")
    assert header.endswith(";text;note")


@pytest.mark.slow
def test_it_asks_only_the_candidate_about_only_the_reviewed_rows(compare, reviewed, classify, run):
    before, figures = Path("out.csv").read_bytes(), audit(run)
    assert "In all, 120 calls, costing 2.40" in compare("--dry-run")[1]
    assert not panel.calls
    code, printed = compare("--export", "changes.csv")
    assert code == 0, printed
    assert set(panel.calls) == {("perfect", text) for text in reviewed}
    assert "new, against the best present provider, p0: better." in printed
    assert "Cost for 1,000 rows: from 30.00 to 50.00." in printed
    assert Path("out.csv").read_bytes() == before
    assert audit(run) == figures

    alone, together = as_json(compare("--json"))["contrasts"]
    assert not panel.calls
    numbers = np.array([int(text.split()[1]) for text in reviewed])
    wrong = numbers[DATA.probabilities[numbers, 0].argmax(axis=1) != DATA.truth[numbers]]
    assert alone["better"] == sorted(wrong + 1)
    assert alone["worse"] == []
    assert alone["change"]["value"] == pytest.approx(len(wrong) / 120)
    assert alone["accuracy"]["before"] == pytest.approx(figures["provider_accuracy"]["p0"]["value"])
    assert {name: x["after"] for name, x in alone["recall"].items()} == dict.fromkeys(CLASSES, 1)
    assert together["is_combination"]
    changes = [row for row in panel.read_output("changes.csv") if row["comparison"] == "new"]
    assert [row["text"] for row in changes] == [f"item {n}" for n in sorted(wrong)]
    assert all(row["after"] == row["true_label"] == truth_of(row) for row in changes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["new", "p2"])
def test_an_adopted_candidate_is_not_paid_for_again(compare, reviewed, classify, name):
    table = propose(name)
    compare()
    assert classify("--pilot", 150)[0] == 0
    assert not panel.calls

    panel.configure(3 if name == "new" else 2, head=KEY)
    Path("providers.toml").write_text(f"{Path('providers.toml').read_text()}\n{table}")
    code, printed = classify()
    assert code == 0, printed
    assert len(paid := {text for who, text in panel.calls if who == "perfect"}) == 480
    assert paid.isdisjoint(reviewed)
    assert "by 120 random labels" in printed


@pytest.mark.slow
def test_adopting_asks_before_it_pays_for_a_whole_file_again(compare, reviewed, classify):
    classify()
    table = propose("p2")
    compare()
    panel.configure(2, head=KEY)
    Path("providers.toml").write_text(f"{Path('providers.toml').read_text()}\n{table}")
    code, printed = classify()
    assert code == 2
    assert "up to 480 calls" in printed


def test_a_worse_candidate_is_called_worse(compare, reviewed):
    propose("p0", "tests.job.panel:p3")
    assert as_json(compare("--json"))["contrasts"][0]["verdict"] == "worse"


def test_an_unreadable_reply_counts_against_a_candidate(compare, reviewed):
    propose("p0", f"{__name__}:often_unreadable", more='answer = "label"')
    alone = as_json(compare("--json"))["contrasts"][0]
    assert alone["labels"] == 120
    readable = [int(text.split()[1]) % 3 > 0 for text in reviewed]
    assert alone["accuracy"]["after"] == pytest.approx(np.mean(readable))
    assert alone["verdict"] == "worse"


def test_a_copy_that_leaves_a_provider_out_costs_nothing(compare, reviewed):
    original = Path("providers.toml").read_text()
    panel.configure(2, each="price = 0.01")
    Path("providers.toml").replace("candidate.toml")
    Path("providers.toml").write_text(original)
    (contrast,) = as_json(compare("--json"))["contrasts"]
    assert contrast["subject"] == "The combination without p2"
    assert contrast["cost_per_1000"] == pytest.approx({"before": 30, "after": 20})
    assert not panel.calls


@pytest.mark.slow
def test_comparisons_are_counted_and_fresh_rows_confirm(compare, reviewed, classify, run):
    first = as_json(compare("--json"))
    assert as_json(compare("--json")) == first
    propose(function="tests.job.panel:p4")
    assert "comparison 2 on these labels" in compare()[1]
    propose(more="price = 0.02")
    again = as_json(compare("--json"))
    assert again["contrasts"][0]["change"]["low"] < first["contrasts"][0]["change"]["low"]

    assert "no earlier comparison has used" in compare("--fresh")[1]
    classify("--pilot", 220)
    fresh = set(review(run, 100))
    found = as_json(compare("--fresh", "--json"))
    assert asked() == fresh
    assert (found["labels"], found["comparisons_on_these_labels"]) == (100, 1)
    assert as_json(compare("--fresh", "--json")) == found
    assert "also judged 3 comparisons" in classify()[1]
    assert "also judged 3 comparisons" in run("evaluate", "out.csv.journal.db", "--json")[1]


def test_the_jobs_budget_binds_and_missing_answers_give_no_verdict(compare, reviewed):
    panel.configure(head=f"{KEY}\nmax_calls = 50")
    propose(head="max_calls = 1000")
    code, printed = compare()
    assert code == 1
    assert len(panel.calls) == 50
    assert "70 from new" in printed
    assert ": better" not in printed
    assert ": worse" not in printed


def test_a_candidate_that_is_down_is_not_called_worse(compare, reviewed):
    propose("p0")
    panel.down.add("perfect")
    code, printed = compare("--max-wait", 0)
    assert code == 1
    assert printed.count("can't tell. Only 0 rows") == 2
    panel.down.clear()
    assert "first comparison" in compare()[1]


@pytest.mark.parametrize(
    ("head", "flags", "why"),
    [("max_providers = 3", [], "`max_providers`"), ("", ["--sensitivity", 2], "`trust`")],
)
@pytest.mark.parametrize("has_config", [True, False])
def test_the_jobs_privacy_rules_bind(compare, classify, run, head, flags, why, has_config):
    panel.configure(head=head, each="trust = 2")
    classify("--pilot", 40, *flags)
    review(run)
    if not has_config:
        Path("providers.toml").unlink()
    propose(head=f"classes = {CLASSES}\nmax_providers = 9")
    printed = compare()[1]
    assert not panel.calls
    assert "new is not sent 40 items" in printed
    assert why in printed


@respx.mock
@pytest.mark.parametrize("has_config", [True, False])
def test_another_host_cannot_borrow_a_name_to_pass_the_cap(compare, classify, run, has_config):
    panel.configure(head="max_providers = 3")
    classify("--pilot", 30)
    review(run)
    if not has_config:
        Path("providers.toml").unlink()
    Path("candidate.toml").write_text(
        f'[[providers]]\nname = "p0"\nprotocol = "instances"\nurl = "{URL}"'
    )
    assert "Give it a new name" in compare()[1]
    assert not respx.calls


def test_the_ledger_learns_of_a_candidate_under_its_own_name(compare, classify, run):
    panel.configure(head='ledger = "ledger.db"')
    classify("--pilot", 30)
    review(run)
    propose("p1")
    compare()
    printed = run("ledger")[1]
    assert "candidate" not in printed
    assert "60" in printed


def test_a_forgotten_privacy_setting_is_refused(compare, classify, run):
    write_rows("in.csv", [{"text": f"item {n}", "name": "private"} for n in range(60)])
    panel.configure(each='fields = ["text"]')
    classify("--column", "name", "--pilot", 30)
    review(run)
    code, printed = compare()
    assert code == 2
    assert "has `fields`" in printed
    assert not panel.calls


@needs("redact")
def test_a_candidate_is_redacted_as_the_job_was(compare, classify, run):
    redaction = "[redaction]\nmodel = false\n"
    panel.configure(head=redaction + 'patterns = { SECRET = "xyz" }', each="redact = true")
    classify("--pilot", 30)
    review(run)
    propose(head=redaction, more="redact = true")
    assert "in another way than the job did" in compare()[1]
    assert not panel.calls
    propose(more="redact = true")
    assert compare()[0] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to compare"),
        ('classes = ["a", "b"]', "other classes"),
        ("providers = 3", "candidate.toml"),
        ("max_cots = 3", "max_cost"),
    ],
)
def test_a_file_that_is_no_candidate_is_refused(compare, reviewed, text, message):
    Path("candidate.toml").write_text(text)
    code, printed = compare()
    assert code == 2
    assert message in printed


def test_a_column_of_truth_judges_only_the_pilots_rows(compare, classify):
    write_rows(
        "in.csv", [{"text": f"item {n}", "truth": CLASSES[DATA.truth[n]]} for n in range(99)]
    )
    classify("--pilot", 40, "--truth-column", "truth")
    piloted = asked()
    assert compare()[0] == 0
    assert asked() == piloted


def test_an_input_without_the_reviewed_rows_is_refused(compare, reviewed):
    panel.write_input([])
    code, printed = compare()
    assert code == 2
    assert "the input no longer has them" in printed


def test_picked_rows_do_not_pass_for_random_ones(compare, classify, run):
    truths = [CLASSES[k] if n < 40 else "" for n, k in enumerate(DATA.truth[:300])]
    write_rows("in.csv", [{"text": f"item {n}", "known": x} for n, x in enumerate(truths)])
    classify("--labels-column", "known")
    review(run, 30)
    assert "on 70 reviewed rows, of which 30 are random" in compare()[1]


def test_nothing_is_sent_before_a_review(compare, classify):
    classify("--pilot", 50)
    code, printed = compare()
    assert code == 2
    assert "aggregator review" in printed
    assert not panel.calls


@respx.mock
def test_a_new_instruction_changes_only_language_models_and_spares_their_examples(
    compare, classify, run
):
    def reply(request):
        messages = json.loads(request.content)["messages"]
        is_right = "carefully" in messages[0]["content"]
        label = truth_of({"text": messages[-1]["content"]}) if is_right else CLASSES[0]
        return respx.MockResponse(json={"choices": [{"message": {"content": label}}]})

    route = respx.post(URL).mock(side_effect=reply)
    panel.write_input(range(60))
    Path("providers.toml").write_text(
        Path("providers.toml").read_text()
        + f'\n[[providers]]\nname = "llm"\nprotocol = "openai-chat"\nurl = "{URL}"\n'
        'options.model = "m"\noptions.logprobs = false\n'
        f'options.examples = [{{ text = "item 7", label = "{CLASSES[DATA.truth[7]]}" }}]\n'
    )
    classify()
    review(run)
    route.reset()
    Path("candidate.toml").write_text('instruction = "Read carefully."')
    printed = compare()[1]
    assert "llm with its new instruction, against its present settings: better." in printed
    assert "since a prompt has them as examples" in printed
    assert route.call_count == 59
    assert not panel.calls


@respx.mock
def test_replies_that_were_charged_but_unreadable_still_show_the_price(compare, reviewed):
    usage = {"prompt_tokens": 100, "completion_tokens": 0}
    respx.post(URL).respond(json={"choices": [{"message": {"content": "???"}}], "usage": usage})
    Path("candidate.toml").write_text(
        f'[[providers]]\nname = "llm"\nprotocol = "openai-chat"\nurl = "{URL}"\n'
        'options = { model = "m", logprobs = false }\nprice = { input = 10, output = 10 }'
    )
    alone = as_json(compare("--json"))["contrasts"][0]
    assert alone["cost_per_1000"]["after"] == pytest.approx(1)
    assert alone["verdict"] is None


@pytest.mark.parametrize("kind", ["tags", "both"])
def test_several_questions_are_judged_row_by_row(compare, classify, run, kind):
    questions.configure(kind)
    classify("--pilot", 60)
    run("review", "out.csv", "--export", "sheet.csv")
    with Path("sheet.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        n = int(row["text"].split()[1])
        if kind == "tags":
            row["true_labels" if "true_labels" in row else "true_label"] = (
                ";".join(questions.tags_of(n)) or "none"
            )
        else:
            row |= {f"true_{name}": x for name, x in questions.answers_to(n).items()}
    write_rows("sheet.csv", rows)
    assert "Read 60" in run("review", "out.csv", "--import", "sheet.csv")[1]
    Path("candidate.toml").write_text(
        f'[[providers]]\nname = "{kind}0"\nfunction = "tests.questions:{kind}3"'
    )
    alone, _ = as_json(compare("--json"))["contrasts"]
    numbers = [int(row["text"].split()[1]) for row in rows]
    if kind == "tags":
        right = ((questions.SCORES[numbers, 3] > 0.5) == questions.HOLDS[numbers]).all(axis=1)
        assert set(alone["recall"]) == set(questions.TAGS)
    else:
        tones = questions.TONE.probabilities[numbers, 3].argmax(axis=1)
        right = [
            tones == questions.TONE.truth[numbers],
            questions.GRADES[numbers, 3] == questions.STARS[numbers],
        ]
    assert alone["accuracy"]["after"] == pytest.approx(np.mean(right))
    assert compare()[0] == 0


def judged(rng, n_labels, second_accuracy, risk):
    judge = Judge(Task.of(["a", "b"]), {"": np.zeros(n_labels, int)}, np.ones(n_labels), 0)
    first, second = ({"": (rng.random(n_labels) > x).astype(int)} for x in (0.8, second_accuracy))
    return judge.compare(first, second, risk, np.zeros(n_labels, bool))


def test_equal_labellings_get_a_verdict_no_more_often_than_the_risk():
    rng = np.random.default_rng(0)
    assert np.mean([bool(judged(rng, 150, 0.8, 0.1).verdict) for _ in range(1000)]) <= 0.11


def test_the_labels_that_it_asks_for_do_tell():
    rng = np.random.default_rng(0)
    tries = (judged(rng, 150, 0.86, 0.05) for _ in range(100))
    first = next(x for x in tries if x.change.value == pytest.approx(0.06))
    verdicts = [judged(rng, 150 + first.more_labels, 0.86, 0.05).verdict for _ in range(300)]
    assert 0.7 < np.mean([verdict == "better" for verdict in verdicts]) < 0.92


def test_labellings_that_never_differed_still_need_many_labels_to_show_two_points():
    labels = {"": np.zeros(150, int)}
    judge = Judge(Task.of(["a", "b"]), labels, np.ones(150), 0)
    assert judge.compare(labels, labels, 0.05, np.zeros(150, bool)).more_labels > 200
