import pytest

from aggregator import AggregatorError, InputError, meta_select
from tests.client.fakes import CLASSES, local

SAMPLES = {
    "books": (["books no", "books yes"], ["no", "yes"]),
    "films": (["films no", "films yes"], ["no", "yes"]),
}


def expert(name, *domains):
    async def answer(item):
        domain, truth = item.split()
        return [1, 0] if domain in domains and truth == "no" else [0, 1]

    return local(name, answer)


def down(name):
    return local(name, lambda item: 1 / 0)


async def test_candidates_are_judged_away_from_home():
    candidates = {
        "books": [expert("homebody", "books"), expert("traveller", "films"), down("down")],
        "films": [expert("only", "films")],
    }
    selection = await meta_select(candidates, SAMPLES, classes=CLASSES, keep=1)
    assert [provider.name for provider in selection.providers] == ["traveller", "only"]
    assert selection.scores == {"homebody": 0.5, "traveller": 1, "down": 0, "only": 0.5}


async def test_nobody_answering_is_an_error():
    with pytest.raises(AggregatorError, match=r"no candidate answered.*ZeroDivisionError"):
        await meta_select({"books": [down("a")]}, SAMPLES, classes=CLASSES)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ({"books": SAMPLES["books"]}, "a sample from another source"),
        ({"films": (["x"], [])}, "1 items and 0 labels"),
        ({"films": (["x"], ["yess"])}, "did you mean 'yes'"),
        ({"films": ["x", "y", "z"]}, r"\(items, labels\)"),
        ({"films": ("x", ["yes"])}, "must be a list"),
    ],
)
async def test_bad_samples(samples, message):
    with pytest.raises(InputError, match=message):
        await meta_select({"books": [expert("a")]}, samples, classes=CLASSES)
