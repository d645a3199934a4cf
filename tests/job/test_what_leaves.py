"""A job sends each item only to whom its policy allows, and only once."""

import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pytest

from aggregator import Aggregator, read_recording
from tests.client.fakes import CLASSES, local, remote
from tests.job import panel
from tests.job.panel import configure, read_output, write_input

JOURNAL = "out.csv.journal.db"


def add_provider(table):
    with Path("providers.toml").open("a") as file:
        file.write(f"\n[[providers]]\n{table}")


def trust_all_but_p3():
    configure(each="trust = 1")
    add_provider(f'name = "p3"\nfunction = "{panel.__name__}:p3"')


def asked():
    return {name for name, _ in panel.calls}


def test_a_job_remembers_its_sensitivity_until_told_otherwise(classify, run):
    trust_all_but_p3()
    classify("--sensitivity", 1)
    write_input(range(70))
    assert "In all, 30 calls" in classify("--dry-run")[1]
    assert classify()[0] == 0
    assert asked() == {"p0", "p1", "p2"}
    write_input(range(80))
    classify("--learn-from", JOURNAL, output="taught.csv")
    assert asked() == {"p0", "p1", "p2"}
    assert run("classify", "out.csv", "--column", "text", "--output", "fed.csv")[0] == 0
    assert "p3" not in asked()
    write_input(range(70))
    classify("--sensitivity", 0)
    assert asked() == {"p3"}


def test_a_job_under_way_takes_the_sensitivity_of_a_file_that_it_starts_to_learn_from(classify):
    trust_all_but_p3()
    classify()
    write_input(range(70))
    classify("--sensitivity", 1, output="secret.csv")
    write_input(range(80))
    assert classify("--learn-from", "secret.csv.journal.db")[0] == 0
    assert asked() == {"p0", "p1", "p2"}


def test_a_journal_that_kept_no_sensitivity_must_be_told(classify):
    trust_all_but_p3()
    classify("--sensitivity", 1)
    with closing(sqlite3.connect(JOURNAL)) as database, database:
        database.execute(
            "UPDATE properties SET value = json_remove(value, '$.sensitivity') WHERE key = 'job'"
        )
    code, printed = classify()
    assert (code, panel.calls) == (2, {})
    assert "Give --sensitivity once" in printed


@pytest.mark.parametrize("head", ["", "max_providers = 2", "frugal = true", 'cache = "c.db"'])
def test_rows_that_hold_one_item_are_asked_about_once(classify, head):
    configure(5, head, "price = 1")
    write_input(n % 30 for n in range(120))
    assert f" {60 if 'max' in head else 150} calls" in classify("--dry-run")[1]
    assert classify()[0] == 0
    assert set(panel.calls.values()) == {1}
    assert np.nansum(read_recording(JOURNAL).cost) == panel.calls.total()
    first = read_output()
    assert first == first[:30] * 4
    write_input([*range(29, -1, -1), *range(30)] * 3)
    assert classify()[0] == 0
    assert not panel.calls
    again = read_output()[30:60]
    assert [row["label"] for row in again] == [row["label"] for row in first[:30]]
    # The rows are summed in another order, which may move the last digit.
    confidences = [float(row["confidence"]) for row in first[:30]]
    assert [float(row["confidence"]) for row in again] == pytest.approx(confidences, abs=1e-12)
    assert (read_recording(JOURNAL).votes >= 0).any(axis=1).all()


def test_a_provider_that_was_removed_still_counts_against_the_cap(classify):
    configure(3, "max_providers = 2")
    classify()
    seen = set(panel.calls)
    text = Path("providers.toml").read_text()
    Path("providers.toml").write_text(
        text.replace('name = "p0"', 'name = "new"').replace(":p0", ":p4")
    )
    classify()
    assert max(Counter(text for _, text in seen | set(panel.calls)).values()) == 2


@pytest.mark.parametrize("reply", [httpx.ConnectError("refused"), httpx.Response(401)])
def test_only_a_vendor_that_never_got_the_item_is_replaced(classify, respx_mock, reply):
    configure(head="max_providers = 1")
    add_provider('name = "far"\nprotocol = "instances"\nurl = "https://far.test"\nretries = 0')
    got = set()

    def handle(request):
        if isinstance(reply, Exception):
            raise reply
        got.add(request.content.decode().split('"')[3])
        return reply

    respx_mock.post().mock(side_effect=handle)
    seen = Counter()
    for _ in range(2):
        classify()
        seen.update(text for _, text in panel.calls)
    assert set(seen.values()) == {1}
    assert {row["text"] for row in read_output() if not row["label"]} == got
    assert not got & seen.keys()
    assert bool(got) != isinstance(reply, Exception)
    assert "needs_review" not in read_output()[0]


async def test_a_stream_keeps_the_cap_when_an_item_comes_again():
    def refuse(_):
        raise httpx.ConnectError("refused")

    providers = [*map(local, "abc"), remote("dead", retries=0)]
    transport = httpx.MockTransport(refuse)
    async with Aggregator(CLASSES, providers, max_providers=1, transport=transport) as agg:
        results = [await agg.classify(str(n % 20)) for n in range(100)]
    for n in range(20):
        assert len({name for result in results[n::20] for name in result.answers}) == 1
    assert any("dead" in result.failures for result in results)
    assert not any(result.needs_review for result in results)


ROW = "{n},user{n}@example.com,{text}"


@pytest.mark.parametrize(
    "row", [ROW, "{text},{n}", "{n};{text};2026-01-{n}", "Ann Lee,{text}", "{text}"]
)
@pytest.mark.parametrize("end", [11, 40])
def test_a_quotation_mark_that_joins_rows_stops_the_job(classify, row, end):
    texts = [f"item {n}" for n in range(60)]
    end += 3 * (row == "{text}")
    texts[10], texts[end] = '"item 10', f'item {end} is 27"'
    header = row.format(n="id", text="text").replace("Ann Lee", "name")
    Path("in.csv").write_text(
        "\n".join([header, *(row.format(n=n, text=x) for n, x in enumerate(texts))])
    )
    code, printed = classify()
    assert (code, panel.calls) == (2, {})
    assert "Data row 11" in printed
    assert classify("--no-quotes")[0] == 0
    assert len(read_output()) == 60


def test_cells_that_really_have_several_lines_are_read(classify):
    letter = "item 1\nDear Ann, hello, and thanks.\nYours, with love, Bo"
    panel.write_rows("in.csv", [{"id": 1, "text": letter}, {"id": 5, "text": "item 5"}])
    assert classify()[0] == 0
    panel.write_rows(
        "in.csv", [{"id": 1, "text": "item 1 \n2,two\n3,three"}, {"id": 4, "text": "item 4"}]
    )
    assert classify()[0] == 2
    assert classify("--multiline")[0] == 0


@pytest.mark.parametrize("row", [ROW, "{n},{text}", "{text},user{n}@example.com"])
def test_joined_rows_are_found_among_real_cells_of_several_lines(classify, row):
    texts = [f'"item {n}\nand more"' if n % 5 == 3 else f"item {n}" for n in range(60)]
    texts[10:12] = '"item 10', 'item 11 is 27"'
    rows = (row.format(n=n, text=text) for n, text in enumerate(texts))
    Path("in.csv").write_text("\n".join([row.format(n="id", text="text"), *rows]))
    assert (classify()[0], panel.calls) == (2, {})


def test_a_higher_sensitivity_outlasts_a_stop_and_another_output(classify):
    trust_all_but_p3()
    classify()
    write_input(range(70))
    assert classify("--sensitivity", 1, "--labels-column", "missing")[0] == 2
    for output in ("out.csv", "out.jsonl"):
        assert classify(output=output)[0] == 0
        assert asked() == {"p0", "p1", "p2"}


@pytest.mark.parametrize(("n_dead", "is_flagged"), [(0, False), (4, True)])
def test_under_a_cap_only_failures_make_a_row_need_review(classify, respx_mock, n_dead, is_flagged):
    configure(5 - n_dead, "max_providers = 2")
    for n in range(n_dead):
        add_provider(f'name = "d{n}"\nprotocol = "instances"\nurl = "https://d.test"\nretries = 0')
    if n_dead:
        respx_mock.post().mock(side_effect=httpx.ConnectError("refused"))
    write_input(range(500))
    classify()
    assert {row.get("needs_review") == "true" for row in read_output()} == {is_flagged}
