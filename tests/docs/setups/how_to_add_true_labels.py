import csv
from pathlib import Path

from tests.docs import shop
from tests.docs.setups.how_to_classify_a_file import read_rows


def true_label(text):
    return shop.CLASSES[int(text.removesuffix(")").split()[-1]) % 3]


def fill_in_sheets(workspace, label_of):
    """Play the reviewer: fill in each sheet as soon as it is exported."""

    def aggregator(*arguments):
        workspace.aggregator(*arguments)
        if "--export" in arguments:
            sheet = Path(arguments[arguments.index("--export") + 1])
            rows = [row | {"true_label": label_of(row["text"])} for row in read_rows(sheet)]
            with sheet.open("w", newline="") as file:
                writer = csv.DictWriter(file, rows[0])
                writer.writeheader()
                writer.writerows(rows)

    workspace.commands["aggregator"] = aggregator


def prepare(workspace):
    fill_in_sheets(workspace, true_label)
    workspace.names["ask_reviewer"] = true_label


def check(workspace):
    *_, after_review, _, next_file = workspace.printed
    assert "Reviewed: 100 rows" in after_review
    assert "made 0 calls" in after_review
    assert "unchecked" in next_file
    assert Path("state.npz").exists()
