"""Frugal mode keeps to its dial when the items change."""

from pathlib import Path

import numpy as np
import pytest

from aggregator import Aggregator, Provider, combine
from aggregator.ensemble.answers import Answers
from aggregator.routing.stopping import learn_stops
from aggregator.routing.watch import ChangeWatch
from tests.job.panel import read_output, write_input
from tests.service.conftest import config, start, vendors  # noqa: F401
from tests.simulation import class_names

CLASSES, PRICES = class_names(3), [0.1, 1.0, 1.0, 1.0, 1.0]
N_ITEMS, SHIFT, SEED = 2400, 800, 0
STEPPED_BACK = "frugal mode asks everyone"


class Panel:
    """The cheap provider p0 is by far the best, until something changes."""

    def __init__(self, change):
        global current
        rng, current = np.random.default_rng(SEED), self
        truth = rng.integers(3, size=N_ITEMS)
        right = np.tile([0.995, 0.9, 0.9, 0.9, 0.9], (N_ITEMS, 1))
        if change == "the cheap one weakens":
            right[SHIFT:, 0] = 0.6
        elif change == "all weaken":
            right[SHIFT:] = 0.75
        elif change == "a class appears":
            truth[:SHIFT] %= 2
            right[truth == 2, 0] = 0.2
        mistakes = rng.integers(1, 3, right.shape) * (rng.random(right.shape) > right)
        self.votes = (truth[:, None] + mistakes) % 3
        self.n_calls = np.zeros(N_ITEMS, int)

    def is_changed(self, labels):
        everyone = combine(self.votes, "refined").labels
        return np.array(labels) != np.array(CLASSES)[everyone]


def provider(j):
    async def answer(item):
        current.n_calls[row := int(item.split()[1])] += 1
        return CLASSES[current.votes[row, j]]

    return answer


p0, p1, p2, p3, p4 = map(provider, range(5))


async def streamed(rows):
    providers = [
        Provider(name=f"p{j}", function=provider(j), answer="label", price=price)
        for j, price in enumerate(PRICES)
    ]
    async with Aggregator(CLASSES, providers, method="refined", frugal=True) as agg:
        return [(await agg.classify(f"item {n}")).label for n in rows]


def config_text():
    tables = [
        f'[[providers]]\nname = "p{j}"\nfunction = "{__name__}:p{j}"\n'
        f'answer = "label"\nprice = {price}\n'
        for j, price in enumerate(PRICES)
    ]
    head = f'classes = {CLASSES}\nmethod = "refined"\nfrugal = true\n'
    return head + "".join(tables)


def job(run, n_rows):
    Path("providers.toml").write_text(config_text())
    write_input(range(n_rows))
    code, printed = run("classify", "in.csv", "--column", "text", "--output", "out.csv")
    assert code == 0, printed
    return [row["label"] for row in read_output()]


@pytest.mark.slow
@pytest.mark.parametrize("change", ["the cheap one weakens", "all weaken", "a class appears"])
async def test_a_stream_steps_back_and_then_saves_again(change):
    panel = Panel(change)
    is_changed = panel.is_changed(await streamed(range(N_ITEMS)))
    # Where all are weak, close votes also fall differently under weights from other items.
    assert is_changed[SHIFT:].mean() < (0.08 if change == "all weaken" else 0.05)
    assert panel.n_calls[SHIFT : SHIFT + 600].mean() > 3
    assert panel.n_calls[-500:].mean() < 4.5


@pytest.mark.slow
async def test_the_service_steps_back_too(start):  # noqa: F811
    panel, client, results = Panel("the cheap one weakens"), await start(config_text()), []
    for first in range(0, N_ITEMS, 20):
        results += await client.classify(*(f"item {n}" for n in range(first, first + 20)))
    assert panel.is_changed([result["label"] for result in results])[SHIFT:].mean() < 0.05


@pytest.mark.slow
async def test_a_steady_stream_goes_on_saving(caplog):
    panel = Panel(None)
    await streamed(range(N_ITEMS))
    assert panel.n_calls[SHIFT:].mean() < 2
    assert STEPPED_BACK not in caplog.text


@pytest.mark.slow
def test_a_job_is_not_misled_by_the_order_of_its_rows(run):
    panel = Panel("the cheap one weakens")
    assert panel.is_changed(job(run, N_ITEMS)).mean() < 0.035
    # The rows that went to everyone teach the weights, so they must come from all over the file.
    is_full = panel.n_calls == 5
    assert is_full[:SHIFT].mean() == pytest.approx(is_full[SHIFT:].mean(), abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("change", [None, "the cheap one weakens"])
def test_rows_that_are_added_are_checked_first(run, change):
    panel = Panel(change)
    job(run, SHIFT)
    assert panel.is_changed(job(run, N_ITEMS))[SHIFT:].mean() < 0.035
    assert panel.n_calls[SHIFT:].mean() < (4.5 if change else 2.2)


def test_a_file_too_large_for_memory_still_has_each_row_asked_once(run, monkeypatch):
    monkeypatch.setattr("aggregator.job.passes._BYTES_UNDER_WAY", 1000)
    panel = Panel(None)
    labels = job(run, 200)
    assert panel.n_calls[:200].tolist() == [5] * 200
    assert labels == [CLASSES[k] for k in combine(panel.votes[:200], "refined").labels]


def test_two_close_changes_raise_a_doubt_that_clean_checks_clear():
    watch = ChangeWatch(0.02, n_classes=2, n_questions=1)
    watch.note_check(1)
    assert not watch.is_in_doubt
    watch.note_check(1)
    assert watch.is_in_doubt
    for _ in range(15):
        watch.note_check(0)
    assert not watch.is_in_doubt


@pytest.mark.parametrize(("rate", "is_alarmed"), [(0.01, False), (0.1, True)])
def test_only_a_rate_above_the_dial_raises_an_alarm(rate, is_alarmed):
    watch, alarms = ChangeWatch(0.02, n_classes=2, n_questions=1), []
    for is_changed in np.random.default_rng(SEED).random(1000) < rate:
        watch.note_check(is_changed)
        alarms.append(watch.is_alarmed)
    assert any(alarms) == is_alarmed


@pytest.mark.parametrize(("label", "is_hard"), [(3, False), (None, True)])
def test_a_surge_in_a_sign_raises_a_doubt_and_no_alarm(label, is_hard):
    watch = ChangeWatch(0.02, n_classes=4, n_questions=1)
    for n in range(500):
        watch.note_signs(n % 3, n % 10 == 0)
    assert not watch.is_in_doubt
    for n in range(15):
        watch.note_signs(n % 3 if label is None else label, is_hard)
    assert watch.is_in_doubt
    assert not watch.is_alarmed


@pytest.mark.parametrize(("n_items", "saves"), [(1000, False), (1500, True)])
def test_a_rare_class_is_met_often_before_anything_is_saved(n_items, saves):
    votes = np.tile((np.arange(n_items) % 50 == 0)[:, None], 3).astype(int)
    stops = learn_stops(
        Answers(votes, None, 2),
        lambda answers: answers.dense().mean(axis=1),
        np.arange(3),
        np.ones(3),
        fewest=1,
        allowed=0.02,
        gaps_are_failures=True,
    )
    assert bool(stops) == saves
