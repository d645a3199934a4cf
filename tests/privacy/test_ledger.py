import asyncio
import json
import sqlite3
from contextlib import closing

import httpx
import numpy as np
import pytest

from aggregator import Aggregator, StateError, TooFewAnswersError
from aggregator._items import as_bytes
from aggregator.storage.ledger import summarise, who_saw
from tests.client.fakes import CLASSES, Gate, collect, local, predict, remote, until
from tests.privacy.spies import Blanker, Network


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.db"


def outcomes(path, item):
    return [(each.provider, each.outcome) for each in who_saw(path, None, item)]


@pytest.fixture
def filled(path):
    providers = [remote("a", fields=["text"], redact=True, batch_size=4), local("b")]
    settings = {"ledger": path, "redactor": Blanker(), "transport": Network()}
    with Aggregator(CLASSES, providers, **settings).blocking() as agg:
        list(agg.classify_many([{"text": "a secret", "age": 7}, {"text": "plain"}] * 2))
    return path


async def test_the_entry_is_on_the_disk_before_each_attempt_leaves(path):
    on_arrival, replies = [], iter([httpx.Response(503)])

    def respond(request):
        on_arrival.append(outcomes(path, "x"))
        return next(replies, None) or predict(request)

    async with Aggregator(CLASSES, [remote("a")], ledger=path, transport=Network(respond)) as agg:
        await agg.classify("x")
    assert on_arrival == [[("a", "unknown")], [("a", "server_error"), ("a", "unknown")]]
    assert outcomes(path, "x") == [("a", "server_error"), ("a", "answered")]


async def test_timed_out_and_cancelled_calls_are_disclosures_and_queued_ones_are_not(path):
    gate = Gate()
    provider = local("a", gate.answer, concurrency=1)
    async with Aggregator(CLASSES, [provider], ledger=path, deadline=0.5) as agg:
        tasks = [asyncio.create_task(agg.classify(item)) for item in ("cancelled", "queued")]
        await until(lambda: gate.seen)
        for task in tasks[::-1]:
            task.cancel()
        with pytest.raises(TooFewAnswersError):
            await agg.classify("late")
    assert outcomes(path, "cancelled") == [("a", "cancelled")]
    assert outcomes(path, "late") == [("a", "timeout")]
    assert outcomes(path, "queued") == []


async def test_nothing_is_sent_while_the_ledger_cannot_be_written(path):
    network = Network()
    async with Aggregator(CLASSES, [remote("a")], ledger=path, transport=network) as agg:
        with closing(sqlite3.connect(path)) as database:
            database.execute("ALTER TABLE disclosures RENAME TO hidden")
            results = await collect(agg, ["ten", "items!"] * 5)
            database.execute("ALTER TABLE hidden RENAME TO disclosures")
        assert (network.seen, agg.spent.calls) == ({}, 0)
        assert {result.failures["a"].kind for result in results} == {"withheld"}
        assert (await agg.classify("x")).label == "yes"


def test_the_command_summarises_and_says_who_saw_an_item(filled, run):
    summary = json.loads(run("ledger", filled, "--json")[1])
    assert (summary["a"]["items"], summary["a"]["sendings"]) == (2, 4)
    assert (summary["a"]["fields"], summary["a"]["redacted"]) == ({"text": 4}, {"WORD": 2})
    assert summary["b"]["fields"] == {"text": 4, "age": 2}
    filled.with_name("providers.toml").write_text('classes = ["x", "y"]\nledger = "ledger.db"')
    assert "a: 2 items, sent 4 times" in run("ledger")[1]
    code, output = run("ledger", "--sample-json", '{"age": 7, "text": "a secret"}')
    assert (code, output.count("a (a.test): answered; fields: text; redacted: WORD")) == (0, 2)
    assert "No provider was sent" in run("ledger", "--sample", "a secret")[1]


@pytest.mark.parametrize(("key", "message"), [(None, "Restore it"), ("0" * 64, "not the key of")])
def test_without_its_key_a_ledger_is_summarised_but_neither_searched_nor_added_to(
    filled, key, message
):
    key_file = filled.with_name("ledger.db.key")
    assert key_file.read_bytes().strip() not in filled.read_bytes()
    key_file.write_text(key) if key else key_file.unlink()
    assert set(summarise(filled)) == {"a", "b"}
    for use in (lambda: who_saw(filled, None, "x"), lambda: Aggregator(CLASSES, ledger=filled)):
        with pytest.raises(StateError, match=message):
            use()


def test_the_key_can_be_kept_elsewhere(path, tmp_path_factory):
    key_file = tmp_path_factory.mktemp("keys") / "key"
    with Aggregator(
        CLASSES, [local("a", lambda _: [0, 1])], ledger=path, key_file=key_file
    ).blocking() as agg:
        agg.classify(np.array([1, 2]))
    assert [file.name for file in path.parent.iterdir()] == ["ledger.db"]
    assert len(who_saw(path, key_file, [1, 2])) == 1


@pytest.mark.parametrize("setting", ["ledger", "cache"])
@pytest.mark.parametrize("kind", ["text", "recording"])
def test_another_file_is_refused_and_left_alone(path, setting, kind):
    if kind == "text":
        path.write_text("my notes")
    else:
        Aggregator(CLASSES, record=path).blocking().close()
    content = path.read_bytes()
    with pytest.raises(StateError, match="left as it is"):
        Aggregator(CLASSES, **{setting: path})
    assert (path.read_bytes(), list(path.parent.iterdir())) == (content, [path])


def test_the_spelling_that_is_hashed_never_changes():
    item = {"b": [1, 2.5, None], "a": "\u00e9", "c": np.eye(1), "d": b""}
    assert as_bytes(item, exact=False) == (
        b'{"a": "\\u00e9", "b": [1, 2.5, null], "c": [[1.0]], "d": {"\\u0000bytes": '
        b'"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}}'
    )
