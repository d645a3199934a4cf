"""A cell means the same class wherever it is read."""

import json
from pathlib import Path

import pandas as pd
import pytest

from aggregator import InputError, combine_table
from tests.job.panel import read_output, write_rows

REFUSED = "refused"
NAMES = ["1", "0.5", "café", "None", "=x"]
SPELLINGS = {
    "1.0": "1",
    "01": "1",
    "[1]": "1",
    ".50": "0.5",
    " CAFE\u0301 ": "café",
    "Café.": "café",
    '["café"]': "café",
    '{"choices": ["café"]}': "café",
    "__label__café": "café",
    "none": "None",
    "'=x": "=x",
    "": "",
    "NA": "",
    "#N/A": "",
    "-1": "",
    "[]": "",
}
LISTS = {
    "spam": {"spam"},
    "SPAM; rude, loud": {"spam", "rude, loud"},
    "rude, loud": {"rude, loud"},
    "spam|hate.": {"spam", "hate"},
    '["hate", "rude, loud"]': {"hate", "rude, loud"},
    "['hate', 'spam']": {"hate", "spam"},
    "None": set(),
    "[]": set(),
    "": None,
    "N/A": None,
    "-1": None,
    "spam; NA": None,
}
TOPICS = ["hate", "spam", "rude, loud"]


def __getattr__(name):
    """The provider `even_3` finds each of three classes equally likely."""
    if not name.startswith("even_"):
        raise AttributeError(name)
    n_classes = int(name.removeprefix("even_"))
    return lambda _: [1 / n_classes] * n_classes


class Routes:
    """Each route takes cells, and gives the rows of the output, or `REFUSED`."""

    def __init__(self, run, classes, *, multi_label=False):
        self._run, self._classes = run, classes
        self._flags = ["--classes", ",".join(f'"{name}"' for name in classes)]
        if multi_label:
            self._flags.append("--multi-label")
        answer = "scores" if multi_label else "probabilities"
        Path("providers.toml").write_text(
            f"classes = {json.dumps(classes)}\nmulti_label = {json.dumps(multi_label)}\n"
            f'[[providers]]\nname = "p"\n'
            f'function = "{__name__}:even_{len(classes)}"\nanswer = "{answer}"',
            "utf-8",
        )

    def answers_in_a_file(self, cells):
        self._write(cells)
        return self._output("combine", "--providers", "cell", "--method", "vote", *self._flags)

    def labels_for_combine(self, cells):
        self._write(cells)
        flags = "--providers", "usual", "--labels-column", "cell", *self._flags
        return self._reviewed(self._output("combine", *flags))

    def labels_for_classify(self, cells):
        self._write(cells)
        return self._reviewed(self._output("classify", "--column", "id", "--labels-column", "cell"))

    def labels_in_a_sheet(self, cells):
        self._write(cells)
        self._output("classify", "--column", "id")
        self._run("review", "out.csv", "--export", "sheet.csv")
        sheet = pd.read_csv("sheet.csv")
        sheet.assign(true_label=[cells[n] for n in sheet["id"]]).to_csv("sheet.csv", index=False)
        if "is not a class" in self._run("review", "out.csv", "--import", "sheet.csv")[1]:
            return REFUSED
        return self._reviewed(self._output("classify", "--column", "id"))

    def answers_in_a_frame(self, cells):
        return self._fit(cells, ["cell"], method="vote")

    def labels_in_a_frame(self, cells):
        # No row but the last has an answer, so only a true label can label the others.
        return self._fit(cells, ["last"], labels="cell")

    def _fit(self, cells, providers, **settings):
        last = [None] * (len(cells) - 1) + [cells[-1]]
        frame = pd.DataFrame({"cell": cells, "last": last})
        try:
            fit = combine_table(frame, providers, classes=self._classes, **settings)
        except InputError:
            return REFUSED
        return [{"label": label} for label in fit.frame["label"].fillna("")]

    def _write(self, cells):
        rows = [{"id": n, "usual": self._classes[0], "cell": cell} for n, cell in enumerate(cells)]
        write_rows("in.csv", rows)

    def _output(self, command, *flags):
        _, printed = self._run(command, "in.csv", "--output", "out.csv", *flags)
        return REFUSED if "is not a class" in printed else read_output()

    def _reviewed(self, rows):
        if rows == REFUSED:
            return rows
        return [row if row["reviewed"] == "true" else {"label": "", "labels": ""} for row in rows]


FILE_ROUTES = [
    "answers_in_a_file",
    "labels_for_combine",
    "labels_for_classify",
    "labels_in_a_sheet",
]
ROUTES = [*FILE_ROUTES, "answers_in_a_frame", "labels_in_a_frame"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (NAMES, SPELLINGS),
        (["no", "yes"], {"TRUE": "yes", "false": "no", "1": "yes", "0.0": "no", "None": ""}),
        (["0", "1"], {"True": "1", "FALSE": "0"}),
    ],
)
def test_a_cell_is_the_same_class(run, route, classes, expected):
    rows = getattr(Routes(run, classes), route)([*expected, classes[0]])
    labels = [row["label"].removeprefix("'") for row in rows]
    assert dict(zip(expected, labels, strict=False)) == expected


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("classes", "cell"),
    [(["yes", "no"], "0"), (["0", "1", "2"], "true"), (["1.1", "1.10"], "1.100")],
)
def test_a_doubtful_cell_is_refused(run, route, classes, cell):
    assert getattr(Routes(run, classes), route)([cell, classes[0]]) == REFUSED


@pytest.mark.parametrize("route", FILE_ROUTES)
def test_a_list_is_the_same_classes(run, route):
    rows = getattr(Routes(run, TOPICS, multi_label=True), route)(list(LISTS))
    found = [set(json.loads(row["labels"])) if row["labels"] else None for row in rows]
    assert dict(zip(LISTS, found, strict=True)) == LISTS
