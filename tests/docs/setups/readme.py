from pathlib import Path

from tests.docs.setups.how_to_add_true_labels import true_label
from tests.protocols.test_language_models import tokens

VENDORS = {
    "api.openai.com": tokens({"positive": 0.9, "neutral": 0.1}),
    "api.anthropic.com": {"content": [{"type": "text", "text": "positive"}]},
    "language.googleapis.com": {"documentSentiment": {"score": 0.8}},
}


def prepare(workspace):
    router, check = workspace.request.getfixturevalue("respx_mock"), workspace.toml
    for host, reply in VENDORS.items():
        router.post(host=host).respond(json=reply)

    def use_the_vendors(text):
        check(text)
        Path("providers.toml").write_text(text)

    workspace.toml = use_the_vendors
    workspace.names["input"] = lambda prompt: true_label(prompt.removesuffix(": "))


def check(workspace):
    assert "This run made 0 calls" in workspace.printed[1]
    assert "by 100 random labels" in workspace.request.getfixturevalue("capsys").readouterr().out
    assert workspace.names["labelled"]["reviewed"].sum() == 100
