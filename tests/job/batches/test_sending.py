import itertools
import logging
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from aggregator import Aggregator, ConfigError
from aggregator._results import FailureKind
from aggregator.client.batches.base import BatchApi
from aggregator.client.batches.gemini import GeminiBatches
from aggregator.client.batches.openai import OpenAIBatches
from aggregator.client.errors import RequestError
from aggregator.client.provider_client import ProviderClient
from aggregator.job.batches.results import Results
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.ledger import summarise
from tests.base_install import needs
from tests.job.batches.vendors import KEY, VENDORS, most_at_once, once_each
from tests.job.panel import read_output, write_input

each_vendor = pytest.mark.parametrize("name", VENDORS)
AT_HOME = '[[providers]]\nname = "home"\nfunction = "tests.job.batches.vendors:at_home"'
TOKEN_PRICE = "price = { input = 100, output = 400 }"


def in_journal(query, path="out.csv.journal.db"):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()


def cost_in(printed, before="calls costing"):
    return float(re.search(rf"{before} (?:about )?([\d.]*\d)", printed)[1])


def test_batches_give_the_labels_of_live_calls_at_half_their_price(vendors, classify):
    vendors.configure(each=TOKEN_PRICE, more=AT_HOME)
    assert classify(output="live.csv")[0] == 0
    assert not vendors.batches()
    vendors.forget()

    code, printed = classify("--batch")

    assert code == 0
    assert read_output() == read_output("live.csv")
    for name in VENDORS:
        assert vendors.times_billed(name) == once_each(range(60))
        assert vendors.sizes(name) == [59]
    assert not vendors.kept()
    query = "SELECT item, provider, cost * (1 + batched) FROM outcomes ORDER BY 1, 2"
    assert in_journal(query) == in_journal(query, "live.csv.journal.db")
    [(total,)] = in_journal("SELECT sum(cost) FROM outcomes")
    assert cost_in(printed) == pytest.approx(total, rel=0.01)
    assert "This run made 240 calls" in printed


def test_a_second_run_sends_nothing(vendors, classify):
    classify("--batch")
    vendors.forget()
    assert classify("--batch")[0] == 0
    assert not any(map(vendors.billed, VENDORS))


def test_a_provider_can_be_kept_out_of_batches(vendors, classify):
    vendors.configure(["openai", "anthropic"], more="batch_api = false")
    assert classify("--batch")[0] == 0
    assert vendors.n_live("anthropic") == 60
    assert vendors.n_live("openai") == 1


def test_the_flag_is_refused_where_it_would_save_nothing(classify):
    code, printed = classify("--batch")
    assert code == 2
    assert "none of the providers has a batch API" in printed


def test_azure_is_checked_on_one_deployment_and_batched_on_another(vendors, classify):
    azure = (
        f'[[providers]]\npreset = "azure-openai"\nmodel = "azure"\napi_key = "{KEY}"\n'
        f'url = "{vendors.server.base_url}"\n'
    )
    vendors.configure([], more=azure)
    code, printed = classify("--batch")
    assert code == 2
    assert "`batch_deployment`" in printed

    vendors.configure([], more=azure + 'batch_deployment = "azure-batch"')
    vendors.set_faults("azure-batch", batch_only=True)
    assert classify("--batch")[0] == 0
    assert len(vendors.billed("azure")) == 1
    assert vendors.sizes("azure-batch") == [59]
    assert not vendors.kept()


def test_batches_are_split_by_number_and_by_size(vendors, classify, monkeypatch):
    monkeypatch.setattr(OpenAIBatches, "most_requests", 25)
    monkeypatch.setattr(GeminiBatches, "most_bytes", 10_000)
    bodies, call = [], BatchApi._call

    def watched(self, method, path, **arguments):
        if "batchGenerateContent" in path:
            bodies.append(len(arguments["content"]))
        return call(self, method, path, **arguments)

    monkeypatch.setattr(BatchApi, "_call", watched)
    assert classify("--batch")[0] == 0
    assert vendors.sizes("openai") == [25, 25, 9]
    assert sum(vendors.sizes("gemini")) == 59
    assert 9_000 < max(bodies) < 10_200


@each_vendor
def test_a_bad_setting_stops_at_the_live_calls(vendors, classify, name):
    vendors.configure([name], each="options.extra_body = { messages = 3, contents = 3 }")
    write_input(range(150))
    code, printed = classify("--batch")
    assert code == 1
    assert not vendors.batches()
    assert "failed 100 times with rejected" in printed
    assert "none of its live calls was answered" in printed


def test_a_row_whose_live_check_failed_is_followed_in_its_batch(vendors, classify, monkeypatch):
    async def fail_the_first_item(self, request, calls, items):
        if items == ["item 0"]:
            raise RequestError(FailureKind.SERVER_ERROR, "it failed")
        return await send(self, request, calls, items)

    def lose_it_once(self, reply):
        if not (reply.id.endswith("-1") and next(n_seen) == 0):
            add(self, reply)

    send, add, n_seen = ProviderClient._send, Results.add, itertools.count()
    monkeypatch.setattr(ProviderClient, "_send", fail_the_first_item)
    monkeypatch.setattr(Results, "add", lose_it_once)
    vendors.configure(["openai"])
    assert classify("--batch")[0] == 0
    assert vendors.sizes("openai") == [59, 1]


def test_a_wrong_model_stops_after_a_few_live_calls(vendors, classify):
    vendors.configure(["openai"], each='options.extra_body.model = "unknown"')
    code, printed = classify("--batch")
    assert code == 1
    assert "failed 5 times with wrong_endpoint" in printed
    assert not vendors.batches()


def test_bad_items_do_not_stop_the_batch(vendors, classify):
    is_good = [False] * 12 + [True, True, False, True]
    lines = (f"item {n}{'' if good else ' too long'}\n" for n, good in enumerate(is_good))
    Path("in.csv").write_text("text\n" + "".join(lines))
    for _ in range(2):
        _, printed = classify("--batch")
        assert [bool(row["label"]) for row in read_output()] == is_good
        assert "answers are missing" not in printed
        for name in VENDORS:
            assert vendors.sizes(name) == [3]
            assert f"{name} has no answer for 13 items that it rejected" in printed


@each_vendor
@pytest.mark.parametrize("fault", ["batch_missing_rate", "batch_expired_rate", "error_rate"])
def test_what_is_missing_is_asked_again(vendors, classify, name, fault):
    vendors.configure([name])
    vendors.set_faults(**{fault: 0.3})
    classify("--batch")
    assert len(vendors.sizes(name)) > 1
    assert max(vendors.times_billed(name).values()) == 1
    assert sum(bool(row["label"]) for row in read_output()) == len(vendors.billed(name))
    if (name, fault) != ("gemini", "batch_expired_rate"):  # That expiry loses every result.
        assert len(vendors.billed(name)) >= 58

    vendors.set_faults()
    assert classify("--batch")[0] == 0
    assert vendors.times_billed(name) == once_each(range(60))
    assert not vendors.kept()


@each_vendor
def test_a_full_queue_gets_smaller_batches(vendors, classify, name):
    vendors.configure([name])
    vendors.set_faults(batch_queue_limit=10)
    code, printed = classify("--batch")
    assert code == 0
    assert "has no room for" in printed
    assert vendors.times_billed(name) == once_each(range(60))
    assert vendors.n_live(name) == 1
    assert not vendors.kept()


def test_a_batch_that_is_too_large_is_sent_in_parts(vendors, classify):
    vendors.configure(["openai"])
    vendors.set_faults(batch_max_requests=20)
    assert classify("--batch")[0] == 0
    assert vendors.times_billed("openai") == once_each(range(60))


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        *((name, {"batch_queue_limit": 0}, "queue of batches is full") for name in VENDORS),
        ("anthropic", {"batch_max_requests": 1}, "its batch was refused"),
        ("gemini", {"batch_max_requests": 1}, "its batch was refused"),
    ],
)
def test_refused_batches_never_turn_into_live_calls(vendors, classify, name, fault, cause):
    vendors.configure([name])
    vendors.set_faults(**fault)
    code, printed = classify("--batch")
    assert code == 1
    assert cause in printed
    assert f"answers are missing: 59 from {name}" in printed
    assert len(vendors.billed(name)) == 1
    assert not vendors.kept()


@each_vendor
def test_a_batch_whose_reply_was_lost_is_found(vendors, classify, name):
    vendors.configure([name], 'ledger = "ledger.db"')
    vendors.set_faults(batch_lost_replies=1, batch_seconds=0.1)
    assert classify("--batch")[0] == 0
    assert summarise(Path("ledger.db"))[name].outcomes == {"answered": 1, "batched": 59}
    assert vendors.sizes(name) == [59]
    assert not vendors.kept()


@needs("redact")
def test_items_pass_the_filter_and_the_ledger_and_reach_no_file_or_log(vendors, classify, caplog):
    caplog.set_level(logging.DEBUG)
    rows = "".join(f"item {n} from ann{n}@example.com\n" for n in range(20))
    Path("in.csv").write_text(f"text\n{rows}")
    head = 'ledger = "ledger.db"\nredaction.model = false'
    vendors.configure(["openai", "gemini"], head, "redact = true", "trust = 1")
    _, printed = classify("--batch", "--sensitivity", "1")
    logged = caplog.text

    assert not vendors.billed("openai")
    assert len(vendors.billed("gemini")) == 20
    assert not any("@" in item for item, _ in vendors.billed("gemini"))
    [(name, exposure)] = summarise(Path("ledger.db")).items()
    assert name == "gemini"
    assert exposure.outcomes == {"answered": 1, "batched": 19}
    stored = b"".join(path.read_bytes() for path in Path().glob("*.db*")).decode("latin-1")
    for text in (stored, printed, logged):
        assert "item 1" not in text
        assert KEY not in text
    assert vendors.server.base_url not in logged


def test_batched_answers_fill_the_cache(vendors, classify):
    vendors.configure(head='cache = "cache.db"')
    classify("--batch")
    vendors.forget()
    assert classify(output="again.csv")[0] == 0
    assert not any(map(vendors.billed, VENDORS))
    assert read_output("again.csv") == read_output()


@needs("redact")
def test_with_a_cache_equal_requests_are_paid_for_once(vendors, classify):
    rows = "".join(f"item {n % 3} from ann{n}@example.com\n" for n in range(30))
    Path("in.csv").write_text(f"text\n{rows}")
    vendors.configure(["gemini"], 'cache = "cache.db"\nredaction.model = false', "redact = true")
    assert classify("--batch")[0] == 0
    assert len(vendors.billed("gemini")) == 3


def test_cached_rows_do_not_wait_for_a_live_check(vendors, classify):
    vendors.configure(head='cache = "cache.db"')
    classify("--batch")
    vendors.configure(head='cache = "cache.db"', more=AT_HOME.replace("at_home", "slowly"))
    most_at_once.clear()
    assert classify("--batch", output="again.csv")[0] == 0
    assert max(most_at_once) > 5


def test_a_budget_that_would_take_very_many_rounds_stops_the_job(vendors, classify):
    write_input(range(600))
    vendors.configure(["gemini"], "max_cost = 4", TOKEN_PRICE)
    assert "--batch would stop early" in classify("--dry-run")[1]
    code, printed = classify("--batch")
    assert code == 1
    assert "The run stopped: each call is reserved at the most" in printed
    assert len(vendors.batches()) == 1


def test_a_comparison_prices_both_prompts_as_live_calls(vendors, classify):
    vendors.configure(["gemini"], each=TOKEN_PRICE)
    classify(output="live.csv")
    classify("--batch")
    prices = []
    for journal in ("live.csv.journal.db", "out.csv.journal.db"):
        with AnswerStore.reading(Path(journal)) as store:
            prices += next(iter(store.questions.values())).prices(["gemini"]).tolist()
    assert prices[1] == pytest.approx(prices[0])


def test_a_budget_buys_whole_rows_at_the_batch_price(vendors, classify):
    vendors.configure(head="max_cost = 6.3", each="price = 0.2")
    code, printed = classify("--batch")
    assert code == 1
    assert "The budget is spent" in printed
    assert [len(vendors.billed(name)) for name in VENDORS] == [20, 20, 20]


def test_reserves_that_are_freed_pay_for_further_rounds(vendors, classify):
    vendors.configure(["gemini"], "max_cost = 4", TOKEN_PRICE)
    classify("--pilot", 5)
    expected = cost_in(classify("--dry-run")[1], "the batches would go in")
    code, printed = classify("--batch")
    assert code == 0
    assert "The job goes on in rounds" in printed
    assert 2 < len(vendors.sizes("gemini")) == pytest.approx(expected, abs=1)
    assert vendors.times_billed("gemini") == once_each(range(60))


@pytest.mark.slow
def test_max_cost_holds_with_prices_by_the_token(vendors, classify):
    write_input(range(500))
    vendors.configure(["openai"], "max_cost = 1.5", TOKEN_PRICE)
    code, printed = classify("--batch")
    [(total,)] = in_journal("SELECT sum(cost) FROM outcomes")
    assert code == 1
    assert "The budget is spent" in printed
    assert 1.2 < total <= 1.5


def test_a_dry_run_gives_both_prices(vendors, classify):
    vendors.configure(each="price = 0.2", more=f"{AT_HOME}\nprice = 0.1")
    _, printed = classify("--dry-run")
    assert cost_in(printed, "costing") == 42
    assert cost_in(printed, "With --batch, the calls cost") == 24.3
    assert cost_in(classify("--batch")[1]) == 24.3


@pytest.mark.parametrize("flags", [(), ("--batch",)])
def test_a_pilot_forecasts_both_prices_however_it_was_run(vendors, classify, flags):
    write_input(range(100, 300))
    vendors.configure(each=TOKEN_PRICE)
    _, printed = classify("--pilot", 40, *flags)
    live = cost_in(printed, "They would cost")
    batched = cost_in(printed, "With --batch they would cost")
    assert cost_in(classify("--batch")[1]) == pytest.approx(batched, rel=0.02)
    assert live == pytest.approx(2 * batched, rel=0.02)
    assert vendors.times_billed("gemini") == once_each(range(100, 300))


def test_the_vendors_version_is_recorded(vendors, classify):
    vendors.configure(["anthropic"])
    classify("--batch")
    assert in_journal("SELECT DISTINCT reported FROM outcomes") == [("anthropic",)]


def test_a_data_frame_goes_in_batches(vendors):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"text": list(once_each(range(30)))})
    vendors.configure(each="price = 1")
    with Aggregator.from_config("providers.toml").blocking() as agg:
        with pytest.raises(ConfigError, match="name a `journal`"):
            agg.classify_table(frame, "text", batch=True)
        found = agg.classify_table(frame, "text", batch=True, journal="frame.db")
        assert agg.spent.cost == 3 * (1 + 29 / 2)
    assert found.frame["label"].notna().all()
    assert vendors.sizes("openai") == [29]
    assert not vendors.kept()
