import json
import re
from pathlib import Path

import pytest

from aggregator import Aggregator
from aggregator.config.presets import presets
from aggregator.config.settings import load_settings
from aggregator.protocols.base import _PROTOCOLS
from aggregator.protocols.written import written_label
from tests.conftest import ROOT
from tests.docs.setups.how_to_connect_a_provider import pretend
from tests.docs.shop import CLASSES

PAGE = (ROOT / "docs/reference/providers.md").read_text(encoding="utf-8")


def prepare(workspace):
    workspace.json = lambda text: pretend(
        workspace, "https://batch.example/classify", lambda body: json.loads(text)
    )


def check(workspace):
    reply = {"results": [{"scores": [0.1, 0.2, 0.7]}]}
    texts = pretend(workspace, "https://texts.example", lambda body: reply)
    providers = [workspace.names["provider"], workspace.names["polarity"]]
    providers += load_settings(Path("example.toml")).providers
    with Aggregator(CLASSES, providers).blocking() as agg:
        answers = agg.classify("x").answers
    assert json.loads(texts.calls.last.request.content) == {"texts": ["x"], "language": "de"}
    assert {name: answer["positive"] for name, answer in answers.items()} == pytest.approx(
        {"german": 0.7, "polarity": 1, "batch-api": 0.7}
    )

    rows = re.findall(r"^\| `(.+)` \| (`positive`|None) \|$", PAGE, re.MULTILINE)
    assert rows
    for written, vote in rows:
        assert (written_label(written, CLASSES) == "positive") == (vote != "None")
    rows = re.findall(r"^\| `(.+)` \| (`4`|No vote) \|$", PAGE, re.MULTILINE)
    assert rows
    for written, vote in rows:
        assert (written_label(written, list("12345")) in list("12345")) == (vote == "`4`")

    built_in = {n: x for n, x in _PROTOCOLS.items() if x.__module__.startswith("aggregator.")}
    options = [option for each in built_in.values() for option in each.model_fields]
    assert [name for name in [*presets(), *built_in, *options] if f"`{name}`" not in PAGE] == []
