import pytest


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr("aggregator.client.provider_client.FIRST_BACKOFF", 0)
