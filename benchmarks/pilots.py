"""Whether a pilot's figures hold for the whole file, and how often `compare` names a false winner.

Each run goes through the real commands, on a file that is sorted by class. Functions replay a
recording's votes. Two equally good candidates are made from two real providers: each takes every
item's vote from one or the other, by a coin of its own.
"""

import argparse
import csv
import io
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import numpy as np
from common import markdown

from aggregator import Recording, read_recording
from aggregator.cli import app

N_LABELS, MOST_ROWS = 150, 1500
COLUMNS: dict[str, list[str | None]] = {}
CLASSIFY = ["classify", "in.csv", "--column", "text", "--output", "out.csv"]


def __getattr__(name: str) -> Callable[[list[str]], list[str | None]]:
    if not name.startswith("column_"):
        raise AttributeError(name)
    return lambda texts: [COLUMNS[name][int(text.split()[1])] for text in texts]


def run(*arguments: str) -> str:
    with (
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()),
        suppress(SystemExit),
    ):
        app(list(arguments))
    return out.getvalue()


def provider(name: str, votes: np.ndarray, classes: tuple[str, ...]) -> str:
    COLUMNS[function := f"column_{len(COLUMNS)}"] = [[*classes, None][k] for k in votes]
    return (
        f'[[providers]]\nname = "{name}"\nbatch_function = "__main__:{function}"\n'
        'batch_size = 256\nanswer = "label"\n'
    )


def start(classes: tuple[str, ...], truth: np.ndarray, votes: np.ndarray, key: bytes) -> None:
    """Run a pilot, and review all of it. The key decides which rows it takes."""
    Path("out.csv.journal.db.key").write_text(key.hex())
    COLUMNS.clear()
    tables = (provider(f"p{j}", column, classes) for j, column in enumerate(votes.T))
    Path("providers.toml").write_text(f"classes = {json.dumps(classes)}\n{''.join(tables)}")
    Path("in.csv").write_text("text\n" + "".join(f"item {n}\n" for n in range(len(truth))))
    run(*CLASSIFY, "--pilot", str(N_LABELS))
    run("review", "out.csv", "--export", "sheet.csv", "--count", str(N_LABELS))
    rows = read_rows("sheet.csv")
    with Path("sheet.csv").open("w", newline="") as file:
        labels = ([x["review_id"], classes[truth[int(x["text"].split()[1])]]] for x in rows)
        csv.writer(file).writerows([["review_id", "true_label"], *labels])
    run("review", "out.csv", "--import", "sheet.csv")


def read_rows(name: str) -> list[dict[str, str]]:
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def audit() -> dict:
    return json.loads(run("evaluate", "out.csv.journal.db", "--json", "--method", "refined"))[
        "audit"
    ]


def verdicts(table: str) -> list[str | None]:
    """Compare on a copy of the journal, so that each comparison is the first."""
    Path("candidate.toml").write_text(table)
    kept = (journal := Path("out.csv.journal.db")).read_bytes()
    found = json.loads(run("compare", "out.csv", "--config", "candidate.toml", "--json"))
    journal.write_bytes(kept)
    return [each["verdict"] for each in found["contrasts"]]


def one_run(recording: Recording, rng: np.random.Generator) -> dict[str, float]:
    rows = rng.permutation(len(recording.votes))[:MOST_ROWS]
    rows = rows[np.argsort(recording.truth[rows], kind="stable")]
    truth, votes, classes = recording.truth[rows], recording.votes[rows], recording.classes
    first, second, *others = rng.permutation(votes.shape[1])[:4]

    def mixed() -> np.ndarray:
        return np.where(rng.random(len(rows)) < 0.5, votes[:, first], votes[:, second])

    start(classes, truth, np.column_stack([mixed(), votes[:, others]]), rng.bytes(32))
    found, in_pilot = {}, audit()
    found["False winner: one candidate"] = any(verdicts(provider("p0", mixed(), classes)))
    # A provider that is right on another 15% of the items is truly better.
    better = np.where(rng.random(len(rows)) < 0.15 / np.mean(mixed() != truth), truth, mixed())
    found["Found: 15 points better"] = verdicts(provider("p0", better, classes))[0] == "better"

    run(*CLASSIFY)
    output = [row for row in read_rows("out.csv") if row["label"] and row["reviewed"] != "true"]
    accuracy = np.mean([x["label"] == classes[truth[int(x["text"].split()[1])]] for x in output])
    commonest = np.bincount(truth).argmax()
    for when, figures in (("in the pilot", in_pilot), ("after the whole run", audit())):
        for what, estimate, true in (
            ("Accuracy", figures["accuracy"], accuracy),
            ("Share", figures["class_shares"][classes[commonest]], np.mean(truth == commonest)),
        ):
            found[f"{what} covered {when}"] = estimate["low"] <= true <= estimate["high"]
        found[f"Mean error of the accuracy {when}"] = figures["accuracy"]["value"] - accuracy
    return found


def among_equals(recording: Recording, rng: np.random.Generator) -> dict[str, float]:
    """Every provider is a mixture of all the real ones, so none is better than another."""
    rows = rng.permutation(len(recording.votes))[:MOST_ROWS]
    truth, votes, classes = recording.truth[rows], recording.votes[rows], recording.classes

    def mixed() -> np.ndarray:
        return votes[np.arange(len(rows)), rng.integers(votes.shape[1], size=len(rows))]

    start(classes, truth, np.column_stack([mixed() for _ in range(3)]), rng.bytes(32))
    changed = "".join(provider(f"p{j}", mixed(), classes) for j in range(3))
    return {
        "False winner: three candidates": any(verdicts(changed)),
        # One more provider may truly help the combination, so only its own verdict can be false.
        "False winner: a new provider": bool(verdicts(provider("new", mixed(), classes))[0]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    arguments, shares = parser.parse_args(), []
    for path in arguments.recordings:
        recording, counts = read_recording(path), Counter[str]()
        for seed in range(arguments.runs):
            for measure in (one_run, among_equals):
                with tempfile.TemporaryDirectory() as folder, chdir(folder):
                    found = measure(recording, np.random.default_rng(seed))
                counts.update({name: float(figure) for name, figure in found.items()})
        shares.append({name: f"{count / arguments.runs:.1%}" for name, count in counts.items()})
        print(path.stem, shares[-1], file=sys.stderr)
    rows = ([name, *(each[name] for each in shares)] for name in shares[0])
    print(markdown(["Mean over the runs", *(path.stem for path in arguments.recordings)], rows))


if __name__ == "__main__":
    main()
