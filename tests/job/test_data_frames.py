import asyncio
import gc
import io
import logging
import sys
import tempfile
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import respx

from aggregator import Aggregator, ConfigError, InputError, Provider, TableFit, combine_table
from tests import questions
from tests.job import panel
from tests.job.panel import CLASSES, DATA, read_output
from tests.job.test_compare import URL, propose
from tests.job.test_pilot import asked, truth_of
from tests.review.sitting import give_labels, on_page

pytestmark = pytest.mark.usefixtures("classify")
N = 400
TEXTS = [f"item {n}" for n in range(N)]
TRUTH = [CLASSES[k] for k in DATA.truth[:N]]


def frame():
    return pd.DataFrame({"text": TEXTS, "truth": TRUTH}, index=[f"r{n}" for n in range(N)])


def classify_table(table=None, *, settings=(), **options):
    panel.calls.clear()
    with Aggregator.from_config("providers.toml", **dict(settings)).blocking() as agg:
        return agg.classify_table(frame() if table is None else table, "text", **options)


def test_it_gives_the_labels_of_the_command_under_the_callers_index(classify):
    panel.write_input(range(N))
    classify()
    fit = classify_table()
    assert isinstance(fit, TableFit)
    assert list(fit.frame.index) == list(frame().index)
    assert list(fit.frame) == list(read_output()[0])[2:]
    assert fit.frame["label"].tolist() == [row["label"] for row in read_output()]
    assert fit.frame["confidence"].tolist() == [float(row["confidence"]) for row in read_output()]
    assert list(fit.scorecard().providers) == ["p0", "p1", "p2"]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_each_kind_of_frame_comes_back_with_its_gaps(make):
    found = classify_table(make({"text": ["item 1", None, " ", "item 1"]})).frame
    assert type(found) is type(make({"a": [1]}))
    found = found.collect() if make is pl.LazyFrame else found
    found = found if make is pd.DataFrame else found.to_pandas()
    assert found["label"].isna().tolist() == [False, True, True, False]
    assert found["confidence"].isna().tolist() == [False, True, True, False]
    assert found["error"][1] == "the cell is empty"
    assert sum(panel.calls.values()) == 3


def answers():
    votes = DATA.probabilities[:N, :3].argmax(axis=2)
    return frame().assign(**{f"p{j}": np.array(CLASSES)[votes[:, j]] for j in range(3)})


@pytest.fixture(params=["classified", "combined"])
def fit(request):
    if request.param == "combined":
        return combine_table(answers(), ["p0", "p1", "p2"])
    return classify_table()


async def test_drawing_teaching_and_auditing_need_nothing_rebuilt(fit):
    """It is async, since a notebook's cells run inside an event loop."""
    truth = frame()["truth"]
    panel.calls.clear()
    assert fit.audit().accuracy is None
    first = fit.draw(100).items
    assert fit.teach(truth[first[:60]]) is fit
    assert fit.audit().labels == 60
    fit.teach(truth[first[60:]].to_dict())
    audit, others = fit.audit(), truth.index.difference(first)
    assert audit.labels == 100
    assert audit.accuracy.low <= (fit.frame["label"] == truth)[others].mean() <= audit.accuracy.high
    assert (fit.frame["label"] == truth)[first].all()
    second = fit.draw(50).items
    assert set(second).isdisjoint(first)
    fit.teach(truth[second])
    assert fit.audit().labels > 100
    assert set(fit.audit(by="truth").groups) == set(CLASSES)
    assert not panel.calls


def test_picked_labels_only_teach_and_a_passed_row_counts_as_skipped(fit):
    truth = frame()["truth"]
    fit.teach(truth[:50])
    assert fit.audit().labels == 0
    drawn = fit.draw(60).items
    fit.teach(truth[drawn[:10] + drawn[13:]])
    assert (fit.audit().labels, fit.audit().skipped) == (57, 3)


def test_the_users_own_random_labels_measure(fit):
    fit.teach(frame()["truth"].sample(70, random_state=1), chosen_at_random=True)
    assert fit.audit().labels == 70


def test_a_later_label_replaces_an_earlier_one_and_a_bad_one_changes_nothing(fit):
    fit.teach({"r3": CLASSES[0]}).teach({"r3": CLASSES[1]})
    with pytest.raises(InputError):
        fit.teach({"r3": CLASSES[2], "r4": "no such class"})
    assert fit.teach({}).frame["label"]["r3"] == CLASSES[1]


def test_a_search_and_a_saved_state_follow_the_labels(fit):
    search = fit.find(CLASSES[0], 30)
    fit.teach(frame()["truth"][search.items])
    assert fit.find(CLASSES[0], after=search).found >= 25
    fit.save("state.npz")
    assert len(TableFit.predict_saved("state.npz", answers())) == N


@pytest.mark.slow
def test_a_journal_resumes_and_the_commands_work_on_it(run):
    fit = classify_table(journal="work.db")
    fit.teach(frame()["truth"][fit.draw(30).items])
    assert "name that with --input" in run("review", "work.db", "--export", "sheet.csv")[1]
    frame().to_csv("items.csv")

    def work(client):
        return give_labels(client, TRUTH.__getitem__, 20)

    figures, printed = on_page(run, work, "--input", "items.csv", output="work.db")
    assert figures["random"] == 50
    assert "Call `classify_table` again" in printed
    again = classify_table(frame()[::-1], journal="work.db")
    assert not panel.calls
    assert again.frame["reviewed"].sum() == 50
    assert run("report", "work.db", "--output", "report.html")[0] == 0
    propose()
    code, printed = run("compare", "work.db", "--config", "candidate.toml", "--input", "items.csv")
    assert code == 0, printed
    assert len(asked()) == 50


@respx.mock
def test_a_candidate_gets_the_instruction_that_the_program_gave(run):
    route = respx.post(URL).respond(json={"choices": [{"message": {"content": CLASSES[0]}}]})
    providers = [Provider(name="p0", function=panel.p0)]
    with Aggregator(CLASSES, providers, instruction="Mind the gap.").blocking() as agg:
        fit = agg.classify_table(frame(), "text", journal="work.db")
    fit.teach(frame()["truth"][fit.draw(30).items])
    frame().to_csv("items.csv")
    Path("candidate.toml").write_text(
        f'[[providers]]\nname = "llm"\nprotocol = "openai-chat"\nurl = "{URL}"\n'
        'options = { model = "m", logprobs = false }'
    )
    assert run("compare", "work.db", "--config", "candidate.toml", "--input", "items.csv")[0] == 0
    assert route.call_count == 30
    assert all(b"Mind the gap." in call.request.content for call in route.calls)


@respx.mock
def test_it_says_when_a_vendors_version_changed(caplog):
    def reply(request):
        version = "m-2026-01" if len(respx.calls) < 200 else "m-2026-02"
        choices = [{"message": {"content": CLASSES[0]}}]
        return httpx.Response(200, json={"model": version, "choices": choices})

    respx.post(URL).mock(side_effect=reply)
    options = {"model": "m", "logprobs": False}
    provider = Provider(name="llm", protocol="openai-chat", url=URL, options=options)
    with Aggregator(CLASSES, [provider]).blocking() as agg:
        agg.classify_table(frame(), "text")
    assert "m-2026-01" in caplog.text
    assert "m-2026-02" in caplog.text


def test_an_index_with_repeats_is_kept_and_can_be_reset_for_free():
    table = frame().set_axis([0, 1] * (N // 2))
    panel.calls.clear()
    with Aggregator.from_config("providers.toml").blocking() as agg:
        assert agg.classify_table(table, "text").frame.index.equals(table.index)
        assert len(agg.classify_table(table.reset_index(), "text").draw(10).items) == 10
    assert sum(panel.calls.values()) == 3 * N


def test_a_pilot_keeps_every_row_and_is_not_paid_for_again():
    with Aggregator.from_config("providers.toml").blocking() as agg:
        panel.calls.clear()
        fit = agg.classify_table(frame(), "text", pilot=50)
        assert fit.frame["label"].notna().sum() == 50
        assert len(fit.frame) == N
        assert fit.scorecard().providers["p0"].availability == 1
        fit.teach(frame()["truth"][fit.draw(100).items])
        assert agg.classify_table(frame(), "text").audit().labels == 50
    assert sum(panel.calls.values()) == 3 * N


async def test_a_cancelled_call_keeps_its_answers_even_without_a_journal():
    calls, has_begun = [], asyncio.Event()

    async def slow(text):
        if len(calls) >= 100 and not has_begun.is_set():
            has_begun.set()
            await asyncio.Event().wait()
        await asyncio.sleep(0.001)
        calls.append(text)
        return truth_of({"text": text})

    async with Aggregator(CLASSES, [Provider(name="p", function=slow, answer="label")]) as agg:
        task = asyncio.create_task(agg.classify_table(frame(), "text"))
        await has_begun.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        fit = await agg.classify_table(frame(), "text")
    assert fit.frame["label"].tolist() == TRUTH
    assert len(calls) <= N + 16


async def test_it_uses_the_callers_transport_redactor_and_budget(caplog):
    sent = []

    def reply(request):
        sent.append(request.content)
        return httpx.Response(200, json={"predictions": [[0.1, 0.2, 0.3, 0.4]]})

    class Redactor:
        def redact(self, text):
            return text.replace("item", "thing"), {}

    provider = Provider(name="p", url="https://p.test/", protocol="instances", redact=True)
    async with Aggregator(
        CLASSES, [provider], transport=httpx.MockTransport(reply), redactor=Redactor(), max_calls=50
    ) as agg:
        await agg.classify("item 0")
        with caplog.at_level(logging.WARNING):
            fit = await agg.classify_table(frame(), "text")
        assert agg.spent.calls == len(sent) == 50
    assert fit.frame["label"].notna().sum() == 49
    assert not any(b"item" in body for body in sent)
    assert "351 from 'p'" in caplog.text


@pytest.mark.slow
def test_a_cap_on_providers_holds_across_calls():
    panel.configure(5, head="max_providers = 2")
    panel.calls.clear()
    with Aggregator.from_config("providers.toml").blocking() as agg:
        list(agg.classify_many(TEXTS[:50]))
        agg.classify_table(frame(), "text")
        agg.classify_table(frame()[::-1], "text")
    assert len(panel.calls) == 2 * N


@pytest.mark.parametrize("kind", ["tags", "both"])
def test_several_questions_go_through_the_same_loop(kind):
    questions.configure(kind)
    fit = classify_table(pl.DataFrame({"text": TEXTS}))
    label_of = questions.tags_of if kind == "tags" else questions.answers_to
    drawn = fit.draw(60).items
    audit = fit.teach({row: label_of(row) for row in drawn}).audit()
    assert audit.labels == 60
    assert len(audit.questions) > 1
    row = fit.frame.row(drawn[0], named=True)
    found = row["labels"] if kind == "tags" else {q: row[f"{q}_label"] for q in audit.questions}
    assert found == label_of(drawn[0])


def test_progress_shows_in_a_notebook_and_not_in_a_log(monkeypatch):
    monkeypatch.setattr("sys.stderr", shown := io.StringIO())
    classify_table()
    assert not shown.getvalue()
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    classify_table()
    assert shown.getvalue().rstrip().endswith("\r400 of 400 rows, 0 failures")


def test_a_fit_without_a_journal_leaves_no_file(monkeypatch, tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    fit = classify_table()
    assert not any(b"item 1" in path.read_bytes() for path in folder.glob("*/*"))
    del fit
    gc.collect()
    assert not list(folder.iterdir())


def test_a_changed_provider_is_refused_in_pythons_terms():
    classify_table(journal="work.db")
    panel.configure(each='answer = "scores"')
    with pytest.raises(ConfigError, match="ask_again=True"):
        classify_table(journal="work.db")
    classify_table(journal="work.db", ask_again=True)
    assert len(panel.calls) == 3 * N


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TEXTS, {}, "pandas, Polars or Arrow"),
        (pd.DataFrame({"txet": TEXTS}), {}, "txet"),
        (pd.DataFrame({"text": []}), {}, "nothing to classify"),
        (None, {"pilot": 0}, "at least 1"),
        (None, {"sensitivity": "high"}, "whole number"),
        (None, {"journal": "in.csv"}, "in.csv"),
    ],
)
def test_bad_input_is_refused_before_any_call(table, options, message):
    before = Path("in.csv").read_text()
    with pytest.raises(Exception, match=message) as raised:
        classify_table(table, **options)
    assert raised.type.__module__.startswith("aggregator")
    assert not panel.calls
    assert Path("in.csv").read_text() == before
