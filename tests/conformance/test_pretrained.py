"""Pretrained sentiment models behind `mock_providers`. The first run downloads them."""

import runpy

import httpx
import pytest

import mock_providers
from aggregator import Aggregator
from tests.conftest import ROOT

EXAMPLE = ROOT / "examples" / "sentiment_models.py"
PRAISE, COMPLAINT = "Wonderful. I loved every minute.", "Awful. A total waste of money."


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE.parent)
        with mock_providers.serve(models="sentiment_models:load") as server:
            patch.undo()
            yield server


def test_the_example_combines_three_label_sets(example, server, capsys):
    example["main"](server)
    output = capsys.readouterr().out
    assert "failed" not in output
    assert "averaged" not in output
    *_, matches, weights = (line.split() for line in output.splitlines())
    always_one_class = len(example["REVIEWS"]) / len(example["CLASSES"])
    assert all(int(count) > 1.5 * always_one_class for count in matches[-4:])
    assert all(float(weight) > 0 for weight in weights[1:])


@pytest.mark.parametrize("name", ["two-labels", "five-stars", "zero-shot"])
async def test_a_batch_by_position_agrees_with_single_texts_by_name(server, name):
    providers = [
        server.provider(name, protocol, name=protocol, batch_size=size)
        for protocol, size in (("instances", 2), ("huggingface", 1))
    ]
    classes = server.models[name]
    async with Aggregator(classes, providers, deadline=120) as agg:
        results = [result async for result in agg.classify_many([COMPLAINT, PRAISE])]
    assert [result.label for result in results] == [classes[0], classes[-1]]
    for result in results:
        assert result.answers["instances"] == pytest.approx(result.answers["huggingface"], abs=1e-4)


@pytest.mark.parametrize("name", ["two-labels", "five-stars"])
def test_a_text_longer_than_the_model_takes_is_cut(server, name):
    body = {"inputs": PRAISE * 500}
    reply = httpx.post(server.url(name, "huggingface"), json=body, timeout=120)
    assert reply.json()[0][0]["label"] == server.models[name][-1]


def test_a_long_text_is_cut_and_the_hypothesis_kept(server):
    body = {"inputs": PRAISE * 500, "parameters": {"candidate_labels": ["awful", "wonderful"]}}
    reply = httpx.post(server.url("zero-shot", "huggingface"), json=body, timeout=300)
    assert reply.json()[0]["label"] == "wonderful"


def test_a_folder_with_no_model_names_the_cure(tmp_path):
    with pytest.raises(mock_providers.MockProvidersError, match="Name a text classifier"):
        mock_providers.load_pretrained(tmp_path)
