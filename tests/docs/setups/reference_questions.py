import pytest

from aggregator import Aggregator
from tests.docs.setups.how_to_connect_a_provider import keep_providers, pretend


def prepare(workspace):
    keep_providers(workspace)
    reply = {"mood": {"top": "POS"}, "priority": [0.1, 0.7, 0.2]}
    pretend(workspace, "https://helpdesk.example/analyse", lambda body: reply)


def check(workspace):
    with Aggregator.from_config("providers.toml").blocking() as agg:
        result = agg.classify("Great fun")
    assert [own.label for own in result.questions.values()] == ["positive", "2"]
    assert (result.label, result.confidence) == (None, pytest.approx(2 / 3))
    assert result.probabilities["tone.positive"] == pytest.approx(2 / 3)
