"""Time the audit against the fit, and a job of 1,000 classes against its own first run.

Each figure is a ratio of CPU times that were measured in this run.
"""

import csv
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import markdown
from mathematics import cpu, vectors_for

from aggregator import combine

AUDITED = [(500, 5), (2000, 2), (2000, 10), (5000, 10), (20_000, 10)]
N_CLASSES, N_ROWS = 1000, 5000
PROVIDERS = """
import numpy as np
VOTES = np.load("votes.npy")
"""
PROVIDER = """
async def p{j}(item):
    return f"c{{VOTES[int(item.split()[1]), {j}]}}"
"""


def simulate(n_providers, n_items, n_classes):
    rng = np.random.default_rng(0)
    truth = rng.integers(n_classes, size=(n_items, 1))
    mistakes = (truth + rng.integers(1, n_classes, (n_items, n_providers))) % n_classes
    is_right = rng.random(mistakes.shape) < np.linspace(0.55, 0.8, n_providers)
    return np.where(is_right, truth, mistakes), truth[:, 0]


def audit_against_fit(n_items, n_classes):
    votes, truth = simulate(15, n_items, n_classes)
    answers, labels = vectors_for(n_classes)[votes], dict(enumerate(truth[:200].tolist()))
    fits = []
    fitting = cpu(lambda: fits.append(combine(answers, labels=labels, chosen_at_random=True)), 3)
    auditing = cpu(lambda: fits.pop().audit(), 3)
    size = f"{n_items:,}, {n_classes}"
    return [size, f"{fitting:.2f}", f"{auditing:.2f}", f"{auditing / fitting:.1f}"]


def command_cpu(folder, line):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    program = Path(sys.executable).with_name("aggregator")
    subprocess.run([program, *line.split()], cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_job(folder, votes):
    providers = range(votes.shape[1])
    np.save(folder / "votes.npy", votes)
    functions = "".join(PROVIDER.format(j=j) for j in providers)
    (folder / "simulated.py").write_text(PROVIDERS + functions)
    tables = [
        f'[[providers]]\nname = "p{j}"\nfunction = "simulated:p{j}"\nanswer = "label"'
        for j in providers
    ]
    classes = [f"c{k}" for k in range(N_CLASSES)]
    (folder / "providers.toml").write_text("\n".join([f"classes = {classes}", *tables]))
    (folder / "in.csv").write_text("text\n" + "".join(f"item {n}\n" for n in range(len(votes))))


def review(folder, truth):
    command_cpu(folder, "review out.csv --export sheet.csv --count 100")
    with (folder / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with (folder / "sheet.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {"true_label": f"c{truth[int(row['text'].split()[1])]}"})
    command_cpu(folder, "review out.csv --import sheet.csv")


def many_classes(n_providers):
    votes, truth = simulate(n_providers, N_ROWS, N_CLASSES)
    job = "classify in.csv --column text --output out.csv"
    with tempfile.TemporaryDirectory() as name:
        write_job(folder := Path(name), votes)
        first = command_cpu(folder, job)
        review(folder, truth)
        again = command_cpu(folder, job)
        report = command_cpu(folder, "report out.csv --output report.html")
    return [n_providers, f"{first:.1f}", f"{again / first:.1f}", f"{report / first:.1f}"]


if __name__ == "__main__":
    print("The audit, with 15 providers and 200 labels:\n")
    rows = [audit_against_fit(*size) for size in AUDITED]
    headings = ["Items, classes", "Fit, s", "Audit, s", "Times the fit"]
    print(markdown(headings, [*rows, ["Mark", "", "", "6"]]))
    print(f"\nA job of {N_ROWS:,} rows and {N_CLASSES:,} classes, with 100 labels:\n")
    rows = [many_classes(n_providers) for n_providers in (3, 10)]
    headings = ["Providers", "First run, s", "Next run, times that", "Report, times that"]
    print(markdown(headings, [*rows, ["Mark", "", "2", "2"]]))
