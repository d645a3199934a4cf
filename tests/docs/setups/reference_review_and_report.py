import json
import re

from tests.conftest import ROOT


def check(workspace):
    """The page names every key of the JSON."""
    page = (ROOT / "docs/reference/review-and-report.md").read_text(encoding="utf-8")
    workspace.aggregator("evaluate", "labelled.csv.journal.db", "--json", "--frugal")
    whole = json.loads(workspace.printed[-1][workspace.printed[-1].index("{") :])
    parts = whole, whole["methods"]["sml"], whole["by_provider"]["vendor-a"], whole["frugal"]
    named = set(re.findall(r"\w+", " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE))))
    assert {key for part in parts for key in part} <= named
