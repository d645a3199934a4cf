import asyncio
import logging

import numpy as np
import pytest
from redis.asyncio.client import Pipeline
from redis.exceptions import ConnectionError as RedisConnectionError

from aggregator import Aggregator, ConfigError, StateError, combine, read_recording
from tests.client.fakes import collect, replaying, until
from tests.conftest import ROOT
from tests.questions import TAGS, items, providers
from tests.simulation import class_names, simulate

CLASSES = class_names(4)
DATA = simulate([0.9, 0.75, 0.6, 0.5], 300, gaps=0.05)


def replica(redis, order=1, **settings):
    providers = [
        provider.model_copy(update={"labels": tuple(CLASSES)})
        for provider in replaying(DATA.probabilities)[::order]
    ]
    # The weights of `sml` follow from the shared counts alone, so they show what was counted.
    usual = {"state": redis.url, "save_interval": 0.02, "method": "sml"}
    return Aggregator(CLASSES[::order], providers, **usual | settings)


def feed(agg, start, stop):
    return collect(agg, map(str, range(start, stop)))


async def agree_on(n_items, *replicas, method="sml"):
    weights = combine(DATA.probabilities[:n_items], method).weights
    expected = pytest.approx({f"p{j}": weight for j, weight in enumerate(weights)}, abs=1e-9)
    await until(lambda: all(agg.weights == expected for agg in replicas))
    assert [agg.scorecard().items for agg in replicas] == [n_items] * len(replicas)


@pytest.mark.parametrize(("method", "order"), [("sml", -1), ("sml-soft", -1), ("sml-tree", 1)])
async def test_replicas_learn_what_one_process_would(redis, method, order):
    async with replica(redis, method=method) as a, replica(redis, order, method=method) as b:
        await asyncio.gather(feed(a, 0, 100), feed(b, 100, 250))
        await agree_on(250, a, b, method=method)
        await feed(a, 250, 300)
    async with replica(redis, method=method, save_interval=99) as latecomer:
        await agree_on(300, latecomer, method=method)
    assert not [field for field in redis.client.hkeys("aggregator:state") if b":" in field]


async def test_an_outage_and_a_restart_from_an_older_file_lose_nothing(redis, caplog):
    async with replica(redis) as a, replica(redis) as b:
        await feed(a, 0, 50)
        await agree_on(50, a, b)
        redis.client.save()
        await feed(b, 50, 120)
        await agree_on(120, a, b)
        redis.kill()
        results = [*await feed(a, 120, 200), *await feed(b, 200, 300)]
        assert all(result.label and not result.fallback for result in results)
        await until(lambda: "can't be used for now" in caplog.text)
        redis.start()
        await agree_on(300, a, b)


async def test_a_push_whose_reply_is_lost_is_not_counted_twice(redis, monkeypatch):
    execute, n_lost = Pipeline.execute, 0

    async def lose_the_reply(*arguments):
        nonlocal n_lost
        await execute(*arguments)
        n_lost += 1
        raise RedisConnectionError

    async with replica(redis) as a, replica(redis) as b:
        with monkeypatch.context() as patch:
            patch.setattr(Pipeline, "execute", lose_the_reply)
            await feed(a, 0, 100)
            await until(lambda: n_lost)
        await feed(a, 100, 200)
        await agree_on(200, a, b)


def test_it_starts_without_redis_and_catches_up_on_another_loop(redis):
    redis.kill()
    agg = replica(redis)
    with agg.blocking() as sync:
        list(sync.classify_many(map(str, range(100))))
    redis.start()
    asyncio.run(feed(agg, 100, 200))
    with replica(redis).blocking() as other:
        assert other.scorecard().items == 200


@pytest.mark.slow
async def test_true_labels_and_resets_reach_every_replica(redis):
    async with replica(redis) as a, replica(redis) as b:
        for n, result in enumerate(await feed(a, 0, 60)):
            (a, b)[n % 2].teach(result, CLASSES[DATA.truth[n]])
            await asyncio.sleep(0.002)
        await until(lambda: a.scorecard().labels == b.scorecard().labels == 60)
        a.reset_provider("p0")
        await until(lambda: b.scorecard().providers["p0"].answers == 0)
        scores = b.scorecard().providers
        assert scores["p0"].accuracy_interval is None
        assert scores["p1"].answers == (DATA.votes[:60, 1] >= 0).sum()
        assert scores["p1"].accuracy_interval == a.scorecard().providers["p1"].accuracy_interval


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("total", b"junk", "damaged"), ("version", 4, "upgrade"), ("x", 0, "for the classes")],
)
async def test_state_that_is_not_ours_is_refused_and_left_alone(redis, field, value, message):
    async with replica(redis) as agg:
        await feed(agg, 0, 10)
    redis.client.hset("aggregator:state", field, value)
    before = redis.client.hgetall("aggregator:state")
    with pytest.raises(StateError, match=message):
        await Aggregator(["x", "y"], state=redis.url).__aenter__()
    assert redis.client.hgetall("aggregator:state") == before
    async with Aggregator(["x", "y"], state=f"{redis.url}#other") as other:
        assert other.scorecard().items == 0


async def test_a_password_is_used_and_never_shown(redis, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    redis.client.config_set("requirepass", "canary1")
    with pytest.raises(StateError, match="refused our password") as raised:
        await replica(redis, state=redis.url.replace("//", "//:canary2@")).__aenter__()
    monkeypatch.setenv("REDIS_PASSWORD", "canary1")
    async with replica(redis, state_password_env="REDIS_PASSWORD") as agg:
        await feed(agg, 0, 5)
    assert redis.client.hexists("aggregator:state", "total")
    assert "canary" not in f"{raised.value} {caplog.text}"


@pytest.mark.parametrize(
    ("setting", "value"),
    [("half_life", 100), ("state", "reddis://host")],
)
def test_a_setting_that_cannot_be_shared_is_refused_by_name(setting, value):
    with pytest.raises(ConfigError, match=f"^{setting}"):
        Aggregator(CLASSES, **{"state": "redis://127.0.0.1:1", setting: value})


async def test_a_correction_at_another_replica_replaces_the_label_everywhere(redis, tmp_path):
    async with replica(redis, record=tmp_path / "a.db") as a, replica(redis) as b:
        (result,) = await feed(a, 0, 1)
        a.teach(result, "c0")
        b.teach(result, "c1")
        await until(lambda: read_recording(tmp_path / "a.db").truth is not None)
        await until(lambda: read_recording(tmp_path / "a.db").truth.tolist() == [1])
        redis.kill()
        redis.start()
        await until(lambda: redis.client.llen("aggregator:lessons") == 1)
        assert a.scorecard().labels == b.scorecard().labels == 1


async def test_version_1_is_read_whole_and_upgraded(redis):
    folder = ROOT / "tests" / "formats" / "v1"
    total, label = (
        (folder / f"redis-{name}").read_bytes() for name in ("total.npz", "lesson.json")
    )
    fields = {"version": 1, "revision": "r", "lessons": "r", "total": total}
    redis.client.hset("aggregator:state", mapping=fields)
    redis.client.rpush("aggregator:lessons", label, label)
    async with replica(redis) as a, replica(redis) as b:
        results = await feed(a, 0, 10)
        await until(lambda: b.scorecard().items == 70)
        assert redis.client.hget("aggregator:state", "version") == b"3"
        b.teach(results[0], "c0")
        await until(lambda: a.scorecard().labels == 3)
    assert redis.client.llen("aggregator:lessons") == 3


async def test_a_restarted_replica_counts_no_cached_item_again(redis, tmp_path):
    for stop in (100, 100, 150):
        async with replica(redis, cache=tmp_path / "cache.db") as agg:
            await feed(agg, 0, stop)
            await agree_on(stop, agg)


@pytest.mark.slow
async def test_refined_and_frugal_replicas_do_as_well_as_one_stream(redis):
    data = simulate([0.9, 0.85, 0.8, 0.6, 0.55], 2400)

    def start(**more):
        return Aggregator(CLASSES, replaying(data.probabilities), method="refined", **more)

    async def accuracy(*replicas):
        right = []
        for turn, row in enumerate(range(0, 2400, 100)):
            results = await feed(replicas[turn % len(replicas)], row, row + 100)
            right += [r.label == CLASSES[data.truth[row + n]] for n, r in enumerate(results)]
        return np.mean(right[1200:])

    shared = {"state": redis.url, "save_interval": 0.02, "frugal": True}
    async with start() as alone, start(**shared) as a, start(**shared) as b:
        assert await accuracy(a, b) > await accuracy(alone) - 0.02
        assert a.spent.calls + b.spent.calls < 0.7 * alone.spent.calls


@pytest.mark.parametrize(
    ("classes", "renames"),
    [(["c0", "c1", "x"], {"c2": "x", "c3": "x"}), ([*CLASSES, "c4"], {})],
    ids=["merged", "added"],
)
async def test_counts_and_labels_follow_a_change_of_classes(redis, classes, renames):
    async with replica(redis) as agg:
        for result in (await feed(agg, 0, 200))[:10]:
            agg.teach(result, "c3")
        providers = agg.providers
    for n_items in (250, 300):
        async with Aggregator(classes, providers, renamed_classes=renames, state=redis.url) as agg:
            await feed(agg, n_items - 50, n_items)
            assert (agg.scorecard().items, agg.scorecard().labels) == (n_items, 10)


@pytest.mark.slow
async def test_a_drift_outdates_late_labels_in_every_replica(redis):
    before, after = simulate([0.9] * 5, 400), simulate([0.25] + [0.9] * 4, 200, seed=1)
    providers = replaying(np.concatenate([before.probabilities, after.probabilities]))
    settings = {"state": redis.url, "max_error": 0.1}
    async with Aggregator(CLASSES, providers, **settings) as agg:
        results = await feed(agg, 0, 600)
        for result, truth in zip(results[:100], before.truth, strict=False):
            agg.teach(result, CLASSES[truth], chosen_at_random=True)
    async with Aggregator(CLASSES, providers, **settings) as agg:
        results = await feed(agg, 500, 600)
        assert all(result.needs_review for result in results)
        for result, truth in zip(results, after.truth[100:], strict=True):
            agg.teach(result, CLASSES[truth], chosen_at_random=True)
        assert agg.audit().accepted > 0.9


async def test_each_question_is_shared_and_follows_a_new_name(redis):
    settings = {"providers": providers("tags"), "multi_label": True, "state": redis.url}
    async with Aggregator(TAGS, **settings) as a, Aggregator(TAGS[::-1], **settings) as b:
        results, _ = await asyncio.gather(collect(a, items(40)), collect(b, items(30, start=40)))
        a.teach(results[0], {"hate": True})
    renamed = {"renamed_classes": {"hate": "abuse"}}
    async with Aggregator(["abuse", "spam"], **settings, **renamed) as later:
        cards = later.scorecard().questions.values()
    assert [(card.items, card.labels) for card in cards] == [(70, 1), (70, 0)]
