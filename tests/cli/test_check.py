import json
import re
import sys
from pathlib import Path

import pytest

CONFIG = """
classes = ["no", "[red]yes"]
state = "state.npz"
[[providers]]
name = "p"
protocol = "instances"
url = "https://api.example.com/"
api_key = "sk-hunter2"
"""


def test_the_starter_file_checks_each_provider_separately(run, respx_mock, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "key")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    respx_mock.post(host="127.0.0.1").respond(404)
    stars = [{"label": f"{n} star{'s' * (n > 1)}", "score": n / 15} for n in range(1, 6)]
    respx_mock.post(host="router.huggingface.co").respond(json=[stars])
    assert run("init")[0] == 0

    code, text = run("check", "--config", "providers.toml")
    assert code == 1
    assert re.search(r"stars: ok in \d+ ms", text)
    assert re.search(r"4 stars +0.267 +positive", text)
    assert "read as positive 0.600" in text
    assert "HTTP 404: check `url`" in text
    assert "OPENAI_API_KEY is not set" in text
    assert "1 of 3 providers work" in text


def test_init_overwrites_nothing(run):
    Path("providers.toml").write_text("mine")
    code, printed = run("init")
    assert code == 2
    assert "providers.toml already exists" in printed
    assert Path("providers.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "sent"),
    [
        (["--sample", "hi"], "hi"),
        (["--sample-json", "[1, 2]"], [1, 2]),
        (["--sample-file", "f"], {"b64": "aGk="}),
    ],
)
def test_samples(run, respx_mock, arguments, sent):
    Path("providers.toml").write_text(CONFIG)
    Path("f").write_text("hi")
    route = respx_mock.post().respond(json={"predictions": [[0.25, 0.75]]})
    code, text = run("check", *arguments)
    assert (code, json.loads(route.calls.last.request.content)) == (0, {"instances": [sent]})
    assert "read as [red]yes 0.750" in text
    assert not Path("state.npz").exists()


def test_unmapped_labels_are_shown_unless_they_echo_the_key(run, respx_mock):
    Path("providers.toml").write_text(CONFIG)
    respx_mock.post().respond(json={"predictions": [{"sk-hunter2": 0.5, "LABEL_1": 0.5}]})
    code, text = run("check")
    assert code == 1
    assert re.search(r"LABEL_1 +0.5 +\(unmapped\)", text)
    assert "hunter2" not in text


def test_a_bad_file_is_bad_usage(run):
    Path("providers.toml").write_text(CONFIG + "batchsize = 2")
    code, text = run("check")
    assert code == 2
    assert "providers.toml" in text
    assert "did you mean 'batch_size'" in text


def test_init_takes_presets_by_name(run, respx_mock, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    respx_mock.post().respond(json={"content": [{"type": "text", "text": "neutral"}]})
    assert "did you mean 'anthropic'" in run("init", "--preset", "antropic")[1]
    assert run("init", "--preset", "rekognition", "--preset", "comprehend")[0] == 2
    run("init", "--preset", "anthropic=a", "--preset", "anthropic=b")
    assert "2 of 2 providers work" in run("check")[1]
    assert {json.loads(call.request.content)["model"] for call in respx_mock.calls} == {"a", "b"}


@pytest.mark.parametrize(
    ("reading", "arguments", "verdict"),
    [
        ('answer = "label"', [], "DOUBTFUL"),
        (
            'answer = "label"',
            ["--example", "positive=good", "--example", "neutral=so-so"],
            "FAILED",
        ),
        ('answer = "score"\ncuts = [-0.5, 0.5]', ["--example", "positive=good"], "ok"),
    ],
)
def test_a_polarity_that_is_read_as_a_label_is_caught(
    run, monkeypatch, reading, arguments, verdict
):
    monkeypatch.setattr("sys.path", [*sys.path])
    Path("config").mkdir()
    Path("config/polarity_rules.py").write_text("def a(text):\n    return float(text == 'good')")
    Path("config/p.toml").write_text(
        'classes = ["negative", "neutral", "positive"]\n'
        f'[[providers]]\nname = "p"\nfunction = "polarity_rules:a"\n{reading}'
    )
    code, text = run("check", "--config", "config/p.toml", *arguments)
    assert f"p: {verdict}" in text
    assert (code, 'answer = "score"' in text) == (verdict == "FAILED", verdict != "ok")
