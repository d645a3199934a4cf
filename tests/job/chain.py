"""Jobs that are named by a letter, each of which may learn from others."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from aggregator import OnlineEnsemble
from tests.job import panel
from tests.job.panel import DATA, read_output, write_rows


def journal(name):
    return f"{name}.csv.journal.db"


def give_only_votes(monkeypatch):
    """Then no item can be recognised by its answers."""
    votes = np.eye(4)[DATA.probabilities.argmax(axis=2)]
    monkeypatch.setattr(panel, "DATA", SimpleNamespace(probabilities=votes))


def reviewed(name):
    rows = read_output(f"{name}.csv")
    return {int(row["id"]): row["label"] for row in rows if row.get("reviewed") == "true"}


def asked():
    """Return the providers and the items of the last job's calls."""
    return {(name, int(text.split()[1])) for name, text in panel.calls}


def calls_about(rows, names=("p0", "p1", "p2")):
    return {(name, n) for name in names for n in rows}


def remove(name):
    for path in Path().glob(f"{name}.*"):
        path.unlink()


class Jobs:
    def __init__(self, run):
        self.run = run

    def classify(self, name, rows, earlier="", *flags, code=0):
        write_rows(f"{name}.in.csv", [{"id": n, "text": f"item {n}"} for n in rows])
        panel.calls.clear()
        words = "classify", f"{name}.in.csv", "--column", "text", "--output", f"{name}.csv"
        return self._run(code, *words, *(f"--learn-from={journal(x)}" for x in earlier), *flags)

    def learnt(self, name, rows, earlier):
        """Return how many items and how many true labels a job learns from."""
        self.classify(name, rows, earlier, "--save-state", f"{name}.npz")
        card = OnlineEnsemble.load(f"{name}.npz").scorecard()
        return card.items, card.labels

    def review(self, name, labels):
        """Correct the output, and import it."""
        rows = read_output(f"{name}.csv")
        chosen = [
            row | {"label": labels[int(row["id"])], "reviewed": "true"}
            for row in rows
            if int(row["id"]) in labels
        ]
        write_rows("corrected.csv", chosen)
        self._run(0, "review", f"{name}.csv", "--import", "corrected.csv", "--overwrite")

    def disagree(self, name):
        """Two reviewers give different labels to every row."""
        command = "review", f"{name}.csv", "--reviewer"
        for who in ("ann", "bob"):
            self._run(0, *command, who, "--export", f"{who}.csv", "--overlap", 1, "--overwrite")
        for who, label in (("ann", "c0"), ("bob", "c1")):
            rows = [row | {"true_label": label} for row in read_output(f"{who}.csv")]
            write_rows(f"{who}.csv", [{k.strip("\ufeff"): v for k, v in x.items()} for x in rows])
            self._run(0, *command, who, "--import", f"{who}.csv")

    def _run(self, expected, *words):
        code, printed = self.run(*words)
        assert code == expected, printed
        return printed
