from itertools import count
from pathlib import Path

from tests.docs.setups.how_to_add_true_labels import fill_in_sheets, true_label


def prepare(workspace):
    numbers = count()

    def with_slips(text):
        return "neutral" if next(numbers) % 6 == 0 else true_label(text)

    def text(shown):
        printed = workspace.printed[-1]
        assert " ".join(shown.split()) in " ".join(printed.split()), printed

    fill_in_sheets(workspace, with_slips)
    workspace.text = text


def check(workspace):
    assert "neutral: Mixed feelings" in Path("first.guide.txt").read_text("utf-8-sig")
