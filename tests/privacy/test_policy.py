import asyncio
import io
import threading
from base64 import b64decode
from collections import Counter
from functools import partial
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from PIL import Image

from aggregator import Aggregator, ConfigError, InputError, Item, TooFewAnswersError
from tests.client.fakes import CLASSES, collect, local, remote, replaying, until
from tests.privacy.spies import Blanker, Network
from tests.simulation import class_names, simulate


async def classify(item, *providers, network=None, **settings):
    network = network or Network()
    async with Aggregator(CLASSES, providers, transport=network, **settings) as agg:
        return await agg.classify(item), network.seen


async def test_each_provider_gets_only_what_its_policy_allows_on_every_attempt():
    item, blanker = {"text": "a secret", "notes": ["a secret", "plain"], "age": 7}, Blanker()
    failures = iter([httpx.Response(503)] * 4)
    network = Network(lambda _: next(failures, httpx.Response(200, json={"predictions": [[0, 1]]})))
    providers = [
        remote("all"),
        remote("some", fields=["text", "absent"]),
        remote("clean", redact=True),
        remote("both", fields=["text"], redact=True),
    ]
    _, seen = await classify(item, *providers, network=network, redactor=blanker)
    assert seen == {
        "all": [item] * 2,
        "some": [{"text": "a secret"}] * 2,
        "clean": [{"text": "a <WORD>", "notes": ["a <WORD>", "plain"], "age": 7}] * 2,
        "both": [{"text": "a <WORD>"}] * 2,
    }
    texts = Counter(text for text, _ in blanker.calls)
    assert texts == {"a secret": 2, "plain": 1, "7": 1, "text": 1, "notes": 1, "age": 1}
    assert threading.current_thread() not in {thread for _, thread in blanker.calls}


@pytest.mark.parametrize(
    ("item", "policy", "reason"),
    [
        ("text", {"fields": ["text"]}, "not a dict of fields"),
        ({"other": 1}, {"fields": ["text"]}, "none of the `fields`"),
        (b"a secret", {"redact": True}, "decode it first"),
    ],
)
async def test_an_item_that_the_policy_cannot_apply_to_is_withheld(item, policy, reason):
    result, seen = await classify(item, remote("a", **policy), remote("b"), redactor=Blanker())
    assert (list(seen), result.failures["a"].kind) == (["b"], "withheld")
    assert reason in result.failures["a"].message


def raising(text):
    raise InputError(text)


@pytest.mark.parametrize(
    "redact",
    [raising, lambda text: None, lambda text: text[:2], lambda text: (None, [])],
    ids=["raises", "returns nothing", "returns a bare string", "returns no text"],
)
async def test_a_broken_redactor_fails_closed(redact):
    providers = remote("a", redact=True), remote("b")
    result, seen = await classify("a secret", *providers, redactor=SimpleNamespace(redact=redact))
    assert (list(seen), result.failures["a"].kind) == (["b"], "withheld")
    assert "secret" not in repr(result)


async def test_a_redactor_that_hangs_costs_only_its_providers_answers():
    released = threading.Event()
    redactor = SimpleNamespace(redact=lambda text: released.wait(5) and (text, []))
    providers = remote("a", redact=True), remote("b")
    result, seen = await classify("a secret", *providers, redactor=redactor, deadline=0.3)
    released.set()
    assert (list(seen), list(result.answers)) == (["b"], ["b"])


async def test_images_lose_their_metadata_unless_the_user_opts_out():
    exif, photo = Image.Exif(), io.BytesIO()
    exif[0x013B] = "photographer"
    Image.new("RGB", (8, 8)).save(photo, "JPEG", exif=exif)
    item = {"photo": photo.getvalue(), "sound": b"RIFF\0\0\0\0WAVE"}
    _, seen = await classify(item, remote("a"), remote("b", keep_image_metadata=True))
    got = {
        name: {k: b64decode(v["b64"]) for k, v in sent.items()} for name, (sent,) in seen.items()
    }
    assert got["b"] == item
    assert got["a"]["sound"] == item["sound"]
    assert b"photographer" not in got["a"]["photo"]
    assert Image.open(io.BytesIO(got["a"]["photo"])).size == (8, 8)


async def test_a_sensitive_item_goes_only_to_those_cleared_for_it():
    providers = remote("public"), remote("partner", trust=1), remote("own", trust=2)
    result, seen = await classify(Item("x", sensitivity=1), *providers)
    assert (set(seen), list(result.skipped)) == ({"partner", "own"}, ["public"])
    with pytest.raises(TooFewAnswersError, match="no provider's `trust`"):
        await classify(Item("x", sensitivity=3), *providers)


@pytest.mark.parametrize("sensitivity", ["high", -1, None, float("nan")])
def test_a_sensitivity_that_cannot_be_compared_is_refused(sensitivity):
    with pytest.raises(InputError, match="sensitivity"):
        Item("x", sensitivity=sensitivity)


@pytest.mark.slow
@pytest.mark.parametrize("frugal", [False, True])
async def test_a_cap_is_spent_mostly_on_the_best_and_never_passed(frugal):
    answers = simulate([0.4, 0.9, 0.35, 0.85, 0.45, 0.8], 1500).probabilities
    answers[::10, 1] = np.nan
    async with Aggregator(
        class_names(4), replaying(answers), max_providers=3, frugal=frugal
    ) as agg:
        results = await collect(agg, map(str, range(1500)))
    assert max(len(result.answers) + len(result.failures) for result in results) == 3
    asked = Counter(name for result in results[-700:] for name in result.answers)
    assert len(asked) == 6
    assert {name for name, _ in asked.most_common(2)} <= {"p1", "p3", "p5"}
    assert asked["p0"] + asked["p2"] + asked["p4"] < 0.25 * asked.total()


async def test_frugal_mode_asks_local_providers_first():
    data = simulate([0.9, 0.9, 0.9, 0.75], 600)
    providers = replaying(np.eye(4)[data.votes])
    providers[:3] = [provider.model_copy(update={"local": False}) for provider in providers[:3]]
    async with Aggregator(class_names(4), providers, frugal=True) as agg:
        results = await collect(agg, map(str, range(600)))
    assert any(result.skipped for result in results)
    assert all("p3" in result.answers for result in results)


def test_a_cap_must_leave_room_for_what_is_required():
    with pytest.raises(ConfigError, match="more providers are `required`"):
        Aggregator(CLASSES, [remote(name, required=True) for name in "ab"], max_providers=1)
    with pytest.raises(ConfigError, match="below min_answers"):
        Aggregator(CLASSES, max_providers=1, min_answers=2)


async def test_a_cap_of_one_claims_no_ranking_and_follows_the_seeds():
    answers = simulate([0.4, 0.9, 0.5, 0.6], 400).probabilities
    async with Aggregator(class_names(4), replaying(answers), max_providers=1) as agg:
        agg.seed_weights({"p0": 1, "p1": 5, "p2": 1, "p3": 1})
        results = await collect(agg, map(str, range(400)))
    assert "no two providers" in results[-1].fallback
    assert sum("p1" in result.answers for result in results[-100:]) > 50
    assert "share items" in agg.scorecard().cannot_tell


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32-be", "cp850"])
async def test_text_in_bytes_of_any_encoding_is_withheld(encoding):
    providers = [local("a", redact=True), local("b")]
    async with Aggregator(CLASSES, providers, redactor=Blanker()) as agg:
        result = await agg.classify("José's secret".encode(encoding))
    assert result.failures["a"].kind == "withheld"


async def test_nothing_leaves_the_gate_once_closing_has_begun(tmp_path):
    entered, may_finish = threading.Event(), threading.Event()

    class Slow:
        def redact(self, text):
            entered.set()
            may_finish.wait(5)
            return text, []

    network, files = Network(), {"ledger": tmp_path / "ledger", "cache": tmp_path / "cache"}
    providers = [remote("a", redact=True)]
    agg = Aggregator(CLASSES, providers, redactor=Slow(), transport=network, **files)
    calls = asyncio.gather(*map(agg.classify, "xyz"), return_exceptions=True)
    await until(entered.is_set)
    closing = asyncio.create_task(agg.aclose())
    await asyncio.sleep(0.05)
    may_finish.set()
    await closing
    assert ["closed first" in str(error) for error in await calls] == [True] * 3
    assert not network.seen
    assert not list(tmp_path.glob("*-wal"))


def test_a_function_s_bound_key_stays_out_of_the_repr():
    assert "canary" not in repr(local("a", partial(print, api_key="canary")))
