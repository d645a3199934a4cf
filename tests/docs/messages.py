"""The tutorial's messages and mocks, for the pages that use them."""

import csv
from pathlib import Path

from mock_providers import _messages
from tests.mock_providers.shared import serve_command

SERVE = ["serve", "--language-models", "--write-config=providers.toml", "--write-samples=."]


def read(name):
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def true_labels():
    """Return each message's topic, by its text."""
    rows = zip(read("messages.csv"), read("truth.csv"), strict=True)
    return {message["text"]: truth["true_label"] for message, truth in rows}


def prepare(workspace, *, n_reviewed=100):
    """Play the reviewer. A sheet holds the same rows as the page, so it stands in for it."""

    def aggregator(name, *arguments):
        if name == "review" and not {"--export", "--import"} & {*arguments}:
            workspace.aggregator(name, *arguments)
            sheet = ["--export", "page.csv", f"--count={n_reviewed}", "--overwrite"]
            aggregator(name, *arguments, *sheet)
            arguments = (arguments[0], "--import", "page.csv")
        workspace.aggregator(name, *arguments)
        if name == "review" and "--export" in arguments:
            _fill_in(Path(arguments[arguments.index("--export") + 1]))

    Path("providers.toml").unlink()
    workspace.commands["aggregator"] = aggregator
    workspace.commands["mock-providers"] = serve_command(workspace.request, workspace.monkeypatch)


def start(workspace, *, n_messages):
    """Do the tutorial's second step, with fewer messages to save time."""
    prepare(workspace)
    workspace.monkeypatch.setattr(_messages, "_N_MESSAGES", n_messages)
    workspace.commands["mock-providers"](*SERVE)
    workspace.names["ask_reviewer"] = true_labels().get


def _fill_in(sheet):
    truth = true_labels()
    lines = [f"{row['review_id']},{truth[row['text']]}" for row in read(sheet)]
    sheet.write_text("\n".join(["review_id,true_label", *lines]))
