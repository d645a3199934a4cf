import numpy as np
import pytest

from aggregator import Aggregator, ConfigError, InputError, rank_models, rank_providers
from tests.transfer.blobs import CLASSES, blobs, good, muddled, provider

SOURCE, TARGET = blobs(90), blobs(200, seed=1)[0]


async def rank(providers, settings=None, **changes):
    async with Aggregator(CLASSES, providers, **(settings or {})) as agg:
        return await rank_providers(agg, **({"source": SOURCE, "target": TARGET} | changes))


@pytest.fixture
def sent():
    return []


@pytest.fixture
def spy(sent):
    return provider("spy", lambda points: sent.extend(points) or good(points))


async def test_scores_are_those_of_the_same_answers_in_hand():
    live = await rank([provider("muddled", muddled), provider("good")], seed=3)
    answers = {"muddled": muddled(TARGET), "good": good(TARGET)}
    in_hand = rank_models(answers, source=SOURCE, target=TARGET, classes=CLASSES, seed=3)
    assert list(live.scores) == ["good", "muddled"]
    assert live.scores == pytest.approx(in_hand.scores)
    assert live.entropies == pytest.approx(in_hand.entropies)


async def test_only_a_sample_of_the_target_is_sent(spy, sent):
    await rank([spy], sample_size=40)
    assert len(sent) == 40
    assert np.isin(sent, TARGET).all()


async def test_targets_are_compared_for_one_provider():
    targets = {"noisy": blobs(90, noise=3)[0], "clean": TARGET}
    assert [*(await rank([provider("good")], target=targets)).scores] == ["clean", "noisy"]
    with pytest.raises(ConfigError, match="one provider"):
        await rank([provider("x"), provider("y")], target=targets)


async def test_failures_and_unknown_classes_are_said():
    def down(points):
        raise OSError

    def flaky(points):
        return [[9, 9, 9] if point[3] > 0.5 else good(point) for point in points]

    def two_classes(points):
        return good(points)[:, :2] / good(points)[:, :2].sum(axis=1, keepdims=True)

    partial = provider("partial", two_classes, labels=["a", "b"])
    ranking = await rank(
        [provider("down", down), provider("flaky", flaky), partial, provider("ok")]
    )
    assert ranking.scores.keys() == {"ok", "flaky", "partial"}
    assert max(ranking.scores, key=ranking.scores.get) == "partial"
    notes = {name: " ".join(notes) for name, notes in ranking.notes.items()}
    assert notes.keys() == {"down", "flaky", "partial"}
    assert "server_error" in notes["down"]
    assert "no score" in notes["down"]
    assert "bad_reply" in notes["flaky"]
    assert "never answers 'c'" in notes["partial"]


async def test_a_source_needs_only_the_classes_that_its_provider_knows():
    partial = provider("partial", lambda points: [[0.5, 0.5]] * len(points), labels=["a", "b"])
    ranking = await rank([partial], source=(SOURCE[0], ["a", "b"] * 45))
    assert ([*ranking.scores], ranking.notes) == (["partial"], {})


@pytest.mark.parametrize(
    "mistake", [{"source": (SOURCE[0], ["a", "b"] * 45)}, {"target": TARGET[:, :3]}, {"target": []}]
)
async def test_a_mistake_costs_no_call(mistake, spy, sent):
    with pytest.raises(InputError):
        await rank([spy], **mistake)
    assert not sent


@pytest.mark.parametrize(("calls", "scored"), [(60, ["spy"]), (0, [])])
async def test_a_budget_holds_and_what_it_bought_is_scored(calls, scored, spy, sent):
    ranking = await rank([spy], {"max_calls": calls})
    assert len(sent) == calls
    assert [*ranking.scores] == scored
    assert "budget" in ranking.notes["spy"][0]


async def test_a_frugal_aggregator_is_refused(spy):
    with pytest.raises(ConfigError, match="frugal"):
        await rank([spy], {"frugal": True})


async def test_the_weights_settle_a_dispute_between_two():
    async with Aggregator(CLASSES, [provider("muddled", muddled), provider("good")]) as agg:
        ranking = await rank_providers(agg, source=SOURCE, target=TARGET)
        agg.seed_weights(ranking.weights)
        assert [result.label async for result in agg.classify_many(SOURCE[0])] == SOURCE[1]
        assert agg.weights == pytest.approx(ranking.weights)
