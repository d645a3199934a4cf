import json
import tomllib
from pathlib import Path
from zlib import crc32

import httpx

from tests.docs import shop
from tests.docs.setups.how_to_add_true_labels import fill_in_sheets, true_label

URL = "https://models.test/v1/chat/completions"


def reply(request):
    """The models are right more often when they are told to think."""
    body = json.loads(request.content)
    prompt, text = (body["messages"][n]["content"] for n in (0, -1))
    luck = crc32(f"{body['model']}{text}".encode()) % 100
    label = true_label(text) if luck < (97 if "step by step" in prompt else 45) else "neutral"
    return httpx.Response(200, json={"choices": [{"message": {"content": label}}]})


def prepare(workspace):
    workspace.request.getfixturevalue("respx_mock").post(URL).mock(side_effect=reply)
    shop.write_reviews("news.csv", range(300))
    model = {"protocol": "openai-chat", "url": URL, "price": 0.001}
    models = [model | {"name": x, "options": {"model": x, "logprobs": False}} for x in "abc"]
    workspace.configure({"instruction": "Classify it.", "providers": models})
    fill_in_sheets(workspace, true_label)
    with_sheets, check_toml = workspace.commands["aggregator"], workspace.toml

    def aggregator(name, *arguments):
        if name == "review":
            with_sheets(name, *arguments, "--export", "sheet.csv", "--count", "150", "--overwrite")
            arguments = (*arguments, "--import", "sheet.csv")
        if name == "classify" and "--pilot" not in arguments:
            workspace.configure(tomllib.loads(Path("candidate.toml").read_text()))
        with_sheets(name, *arguments)

    def toml(text):
        if "providers" in tomllib.loads(text):
            check_toml(text)
        else:
            Path("candidate.toml").write_text(text)

    workspace.commands["aggregator"], workspace.toml = aggregator, toml


def check(workspace):
    first, fresh = (each for each in workspace.printed if "Compared candidate.toml" in each)
    assert "the new c, against the present one: better" in first
    assert "on 100 fresh reviewed rows" in fresh
    assert "by 250 random labels" in workspace.printed[-2]
    assert "This run made 150 calls" in workspace.printed[-2]
