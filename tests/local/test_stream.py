import json
import logging
import threading

import numpy as np
import pytest

from aggregator import Aggregator, ConfigError, Item, StateError, read_recording
from aggregator.local import policy
from tests.local.world import CLASSES, ENCODER, World, providers, texts

FIRST, NEXT = range(600), range(600, 1000)


def start(first=None, **settings):
    settings = {"local_model": True, "encoder": ENCODER} | settings
    return Aggregator(CLASSES, providers(**first or {}), **settings).blocking()


def ask(agg, rows):
    return list(agg.classify_many(texts(rows)))


def share_at_home(results):
    return np.mean([result.local for result in results])


@pytest.mark.slow
def test_most_items_stay_at_home_and_every_record_says_which(run):
    world = World()
    with start(ledger="ledger.db", record="answers.db") as agg:
        results = ask(agg, range(1000))
    at_home = {n for n, result in enumerate(results) if result.local}
    assert at_home == set(range(1000)) - world.sent_to()
    assert 0.75 < share_at_home(results[600:]) < 0.99
    assert world.accuracy([result.label for result in results[600:]], NEXT) > 0.97
    one = results[max(at_home)]
    assert (one.spent.calls, [*one.answers], len(one.skipped)) == (0, ["(local model)"], 3)
    assert f"{len(at_home)} items stayed at home" in run("ledger", "ledger.db")[1]
    recording = read_recording("answers.db")
    assert list(recording.providers) == ["p0", "p1", "p2"]
    assert set(np.flatnonzero(recording.is_local)) == at_home


@pytest.mark.slow
def test_a_repeated_item_stays_at_home_and_a_blank_one_is_sent():
    world = World(spread=0.3)
    world.features[700] = world.features[:600].mean(axis=0)
    with start() as agg:
        ask(agg, FIRST)
        ask(agg, [*range(600, 650)] * 20 + [700])
    assert len(world.sent_to() - set(FIRST)) < 10
    assert 700 in world.sent_to()


def test_it_is_off_by_default():
    World()
    with start(local_model=None) as agg:
        assert agg.classify("item 1").local is None


@pytest.mark.slow
def test_it_answers_nothing_where_the_items_say_nothing_and_says_so(caplog):
    world = World(spread=100)
    with start() as agg:
        ask(agg, range(1200))
    assert len(world.sent_to()) == 1200
    assert caplog.text.count("the local model answers nothing") == 1


@pytest.mark.slow
def test_a_rare_class_that_it_cannot_see_is_not_traded_away():
    world = World(shares=(0.495, 0.495, 0.01))
    world.features[world.truth == 2] += 4 * (np.eye(8)[0] - np.eye(8)[2])  # It looks like c0.
    with start() as agg:
        results = ask(agg, range(1600))
    labels = np.array([result.label for result in results])
    assert np.mean(labels[world.truth[:1600] == 2] == "c2") > 0.9
    assert share_at_home([result for result in results[1000:] if result.label == "c1"]) > 0.7


@pytest.mark.slow
def test_an_item_unlike_any_seen_is_sent():
    world = World()
    world.features[1000:1004, :3] *= 10
    with start() as agg:
        ask(agg, FIRST)
        assert share_at_home(ask(agg, range(1000, 1004))) == 0
        assert share_at_home(ask(agg, range(600, 620))) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("drift", ["the items have changed", "no longer match"])
def test_it_steps_back_in_a_drift(drift, caplog):
    world = World()
    if "items" in drift:
        world.features[1000::2, 5] += 12
    else:
        world.truth[1000:] = (world.truth[1000:] + 1) % 3
    with start(local_model={"check_share": 0.1}) as agg:
        ask(agg, FIRST)
        results = [agg.classify(text) for text in texts(range(1000, 1400))]
    assert drift in caplog.text
    assert share_at_home(results[200:]) == 0


@pytest.mark.slow
def test_it_steps_back_when_a_new_class_looks_like_an_old_one(caplog):
    world = World(shares=(0.5, 0.5, 0))
    world.truth[1200::4] = 2
    with start() as agg:
        ask(agg, range(1200))
        results = ask(agg, range(1200, 2400))
    assert "no longer match" in caplog.text
    assert world.accuracy([result.label for result in results], range(1200, 2400)) > 0.88


@pytest.mark.slow
def test_it_steps_back_when_a_provider_leaves(caplog):
    World()
    with start() as agg:
        ask(agg, FIRST)
        agg.remove_provider("p2")
        assert share_at_home(ask(agg, range(600, 650))) == 0
    assert "the providers have changed" in caplog.text


@pytest.mark.slow
def test_a_required_provider_is_always_asked():
    world = World()
    world.truth[780:800] = (world.truth[780:800] + 1) % 3  # Their features mislead.
    with start({"required": True}) as agg:
        ask(agg, range(780))
        disputed = [agg.classify(text) for text in texts(range(780, 785))] + ask(
            agg, range(785, 800)
        )
    assert world.accuracy([result.label for result in disputed], range(780, 800)) >= 0.9
    assert (disputed[0].spent.calls, disputed[0].cached, max(world.calls.values())) == (3, [], 1)
    assert len(world.sent_to("p0")) == 800
    assert len(world.sent_to("p1", "p2")) < 700


@pytest.mark.slow
def test_frugal_mode_saves_on_the_rest():
    world, calls = World(spread=1.6), []
    for frugal in (False, True):
        with start(frugal=frugal) as agg:
            results = ask(agg, range(1000))[600:]
        assert share_at_home(results) > 0.3
        assert world.accuracy([result.label for result in results], NEXT) > 0.95
        calls.append(sum(result.spent.calls for result in results))
    assert calls[1] < 0.9 * calls[0]


@pytest.mark.slow
def test_an_item_that_nobody_may_see_gets_a_marked_answer():
    world = World()
    world.features[901] = world.features[:600].mean(axis=0)
    with start() as agg:
        ask(agg, FIRST)
        clear, doubtful = (agg.classify(Item(x, sensitivity=3)) for x in texts([900, 901]))
    assert not {900, 901} & world.sent_to()
    assert (clear.label, clear.local) == (CLASSES[world.truth[900]], True)
    assert (doubtful.local, doubtful.needs_review) == (True, True)


@pytest.mark.slow
def test_the_audit_sees_mistakes_that_only_the_local_model_makes():
    world = World()
    with start(local_model={"check_share": 0.01}) as agg:
        results = ask(agg, range(1500))
        for n, result in list(enumerate(results))[::8]:
            agg.teach(
                result,
                CLASSES[(world.truth[n] + (result.local and n % 16 == 0)) % 3],
                chosen_at_random=True,
            )
        accuracy = agg.audit().accuracy
    assert accuracy.low < 1 - share_at_home(results) / 2 < accuracy.high < 0.85


def test_it_trains_off_the_event_loop(monkeypatch):
    threads, train = set(), policy.train

    def spy(*arguments):
        threads.add(threading.current_thread().name)
        return train(*arguments)

    World(), monkeypatch.setattr(policy, "train", spy)
    with start() as agg:
        ask(agg, FIRST)
    assert threads == {"aggregator-local-model_0"}


@pytest.mark.slow
def test_the_default_encoder_learns_from_words():
    rng, words = np.random.default_rng(0), ["refund please", "broken screen", "late parcel"]
    truth = rng.integers(3, size=800)
    items = [f"{words[k]} order {rng.integers(50)} from shop {rng.integers(50)}" for k in truth]

    async def answer(item):
        return [float(item.startswith(each)) for each in words]

    every = [{"name": name, "function": answer} for name in "abc"]
    with Aggregator(CLASSES, every, local_model=True).blocking() as agg:
        results = list(agg.classify_many(items))
    assert share_at_home(results[700:]) > 0.7
    assert [result.label for result in results] == [CLASSES[k] for k in truth]


@pytest.mark.slow
def test_its_file_holds_no_item_and_lets_the_next_run_answer_at_once(tmp_path, caplog):
    world, state = World(), tmp_path / "state.npz"
    with start(state=state) as agg:
        ask(agg, FIRST)
    with np.load(f"{state}.local.npz", allow_pickle=False) as archive:
        assert json.loads(archive["header"].tobytes())["version"] == 1
        numbers = np.concatenate([archive[name].ravel() for name in archive])
    assert np.isin(world.features[:600].astype(np.float32), numbers).mean() < 0.01
    with start(state=state) as agg:
        assert share_at_home(ask(agg, range(600, 700))) > 0.7
    with start(state=state, local_model=0.01) as agg:
        assert share_at_home(ask(agg, range(600, 700))) == 0
    with caplog.at_level(logging.WARNING), start(state=state, encoder=None):
        assert "is for another encoder" in caplog.text


def test_a_file_of_another_kind_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StateError, match="is not a local model"), start(local_model={"file": path}):
        pass
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("given", "named"),
    [(2, "change_rate"), ({"rate": 0.1}, "rate"), ({"encoder": "x"}, "top-level setting")],
)
def test_a_wrong_setting_is_named(given, named):
    with pytest.raises(ConfigError, match=named):
        start(local_model=given)
