import json
import re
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
    assert run("init") == (2, "Error: providers.toml already exists; name another file\n")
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
