import asyncio

import pytest

from tests.client.fakes import until
from tests.service.conftest import SECRET, config_text


async def test_providers_change_while_an_item_is_under_way(start, config, vendors):
    client = await start(config_text('state = "weights.npz"'))
    under_way = asyncio.create_task(client.classify("slow"))
    await until(lambda: vendors.n_waiting == 3)
    config.write_text(config_text('state = "weights.npz"\nmethod = "refined"', providers="bcd"))
    reloading = asyncio.create_task(client.post("/reload"))
    await until(lambda: client.aggregator.providers[-1].name == "d")
    assert (await client.classify("no"))[0]["answers"].keys() == {"b", "c", "d"}
    vendors.go_on.set()
    assert (await under_way)[0]["answers"].keys() == {"a", "b", "c"}
    assert (await reloading).json() == {"providers": ["b", "c", "d"]}
    assert await client.metric('aggregator_weight{provider="a"}') is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'api_key = "{SECRET}', "not valid TOML"),
        (config_text(providers=""), "no providers"),
        (config_text(providers="dd"), "'d' 2 times"),
        (config_text(providers="de") + 'api_key_env = "NO_SUCH_KEY"', "NO_SUCH_KEY"),
        (config_text(providers="de") + f'apikey = "{SECRET}"', "did you mean 'api_key'"),
        (config_text("deadlin = 3", "de"), "did you mean 'deadline'"),
        (config_text("deadline = 3\nmax_calls = 9", "de"), "`deadline`, `max_calls` needs a rest"),
        (config_text(providers="de").replace('"no"', '"nay"'), "`classes` needs a restart"),
        (None, "cannot read"),
    ],
    ids=range(9),
)
async def test_a_bad_file_leaves_the_old_set_running(start, config, caplog, text, words):
    client = await start()
    config.write_text(text) if text else config.unlink()
    reply = await client.post("/reload")
    assert (reply.status_code, reply.json()["kind"]) == (409, "bad_config")
    assert words in reply.json()["error"]
    assert SECRET not in reply.text + caplog.text
    assert (await client.classify("no"))[0]["answers"].keys() == {"a", "b", "c"}
    assert await client.metric('aggregator_reloads_total{outcome="refused"}') == 1


async def test_a_caller_cannot_supply_providers(start, config):
    client = await start()
    config.write_text(config_text(providers="de"))
    assert (await client.post("/reload", content=config_text())).status_code == 422
    assert (await client.post("/reload?config=other.toml")).status_code == 422
    assert len(client.aggregator.providers) == 3
