import asyncio
import json
import signal
import sqlite3
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from aggregator import combine, read_recording
from aggregator.storage import answer_store
from aggregator.storage.atomic import locked
from tests.client.fakes import until
from tests.client.servers import answer
from tests.job import panel
from tests.job.panel import DATA, configure, read_output, write_input
from tests.job.test_classify import assert_decided_as


def test_only_a_newcomer_is_asked_and_after_an_outage_only_what_failed(classify):
    classify()
    configure(5)
    panel.down.add("p4")
    classify()
    assert {name for name, _ in panel.calls} == {"p3", "p4"}
    panel.down.clear()
    classify()
    assert panel.calls == {("p4", f"item {n}"): 1 for n in range(60)}
    assert_decided_as(read_output(), combine(DATA.probabilities[:60]))
    assert {row["failures"] for row in read_output()} == {""}


def test_an_edited_input_keeps_only_the_answers_that_still_apply(classify):
    classify()
    rows = [59, 100, *range(50), 0]
    write_input(rows)
    printed = classify()[1]
    assert "2 rows are new or edited, 9 are gone, and the order differs" in printed
    assert {text for _, text in panel.calls} == {"item 100"}
    assert_decided_as(
        read_output(), combine(DATA.probabilities[rows, :3], learn_from=np.arange(53) < 52)
    )
    np.testing.assert_allclose(
        read_recording("out.csv.journal.db").answers, DATA.probabilities[rows, :3]
    )
    assert "changed" not in classify()[1]
    write_input(range(60))
    classify()
    assert not panel.calls


def test_each_run_has_the_budget_anew_and_nothing_is_paid_for_twice(classify):
    configure(head="max_calls = 70")
    made, codes = Counter(), []
    for _ in range(3):
        codes.append(classify()[0])
        made += panel.calls
        assert codes[-1] == 0 or "budget" in read_output()[-1]["error"]
    assert (codes, len(made), made.total()) == ([1, 1, 0], 180, 180)


def test_a_full_disk_stops_the_calls_and_the_same_command_carries_on(classify, monkeypatch):
    write_input(range(1000))
    add_calls = answer_store.AnswerStore.add_calls

    def fill_up(*arguments):
        if panel.calls.total() > 600:
            raise sqlite3.OperationalError("database or disk is full")
        add_calls(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(answer_store.AnswerStore, "add_calls", fill_up)
        code, printed = classify()
    n_before = panel.calls.total()
    assert (code, "disk is full" in printed, Path("out.csv").exists()) == (1, True, False)
    assert n_before < 800
    assert classify()[0] == 0
    assert n_before + panel.calls.total() < 3200


def test_two_runs_cannot_share_a_journal(classify):
    with locked(Path("out.csv.journal.db"), 0):
        code, printed = classify()
    assert (code, "another run is using" in printed, not panel.calls) == (2, True, True)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
async def test_a_stopped_run_repeats_only_the_calls_in_flight(serve, classify, stop, code):
    seen, is_held = Counter(), True

    def provider(name):
        async def respond(items, writer):
            seen[name, items[0]] += 1
            # The slow one holds up whole rows, while the fast one's answers pile up.
            if not (is_held and name == "slow" and int(items[0].split()[1]) >= 10):
                await answer(items, writer)

        return respond

    servers = {name: await serve(provider(name)) for name in ("fast", "slow")}
    tables = [
        f'[[providers]]\nname = "{name}"\nprotocol = "instances"\nurl = "{server.url}"\n'
        "concurrency = 2"
        for name, server in servers.items()
    ]
    await asyncio.to_thread(
        Path("providers.toml").write_text, "\n".join(['classes = ["no", "yes"]', *tables])
    )
    command = ["classify", "in.csv", "--column", "text", "--output", "out.csv"]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", "from aggregator.cli import main; main()", *command
    )
    await until(lambda: ("fast", "item 35") in seen and ("slow", "item 11") in seen)
    process.send_signal(stop)
    assert await process.wait() == code
    is_held = False
    assert (await asyncio.to_thread(classify))[0] == 0
    assert len(seen) == 120
    repeated = Counter(name for (name, _), count in seen.items() if count > 1)
    assert repeated["slow"] == 2
    assert repeated["fast"] <= 2


@pytest.mark.parametrize(
    ("old", "new", "is_noticed"),
    [
        (":p0", ":p3", True),
        ("retries = 1", "keep_image_metadata = true", True),
        ("retries = 1", 'fields = ["text"]', True),
        ('x = "c0"', 'x = "c2"', True),
        ('x = "c0", y = "c1"', 'y = "c1", x = "c0"', False),
        ('["u", "v"]', '["v", "u"]', False),
        ("retries = 1", "price = 2", False),
    ],
)
def test_only_a_setting_that_changes_answers_is_noticed(classify, old, new, is_noticed):
    configure(each='retries = 1\nlabel_map = { x = "c0", y = "c1" }\ndrop_labels = ["u", "v"]')
    classify()
    Path("providers.toml").write_text(Path("providers.toml").read_text().replace(old, new))
    assert classify()[0] == (2 if is_noticed else 0)
    assert not panel.calls


def test_a_truth_column_adds_to_the_labels_in_the_journal(classify):
    for cells in (["c0", "c1", ""], ["", "c2", "c3"]):
        lines = [f"item {n},{cell}" for n, cell in enumerate(cells)]
        Path("in.csv").write_text("\n".join(["text,truth", *lines]))
        assert classify("--truth-column", "truth")[0] == 0
    assert read_recording("out.csv.journal.db").truth.tolist() == [0, 2, 3]


@pytest.mark.parametrize("head", ["", 'cache = "cache.db"'])
def test_repeated_rows_count_once(classify, head):
    configure(head=head)
    write_input([*range(60), *[7] * 300])
    classify()
    assert_decided_as(read_output()[:60], combine(DATA.probabilities[:60, :3]))
    assert read_recording("out.csv.journal.db").learn_from.sum() == 60


def test_the_label_of_a_repeated_row_measures_once(classify, run):
    lines = [f"item {n},c{DATA.truth[n]}" for n in [*range(60), *[7] * 300]]
    Path("in.csv").write_text("\n".join(["text,truth", *lines]))
    classify("--truth-column", "truth")
    evaluation = json.loads(run("evaluate", "out.csv.journal.db", "--json")[1])
    expected = np.mean(DATA.votes[:60, 2] == DATA.truth[:60])
    assert evaluation["by_provider"]["p2"]["accuracy"] == pytest.approx(expected)
