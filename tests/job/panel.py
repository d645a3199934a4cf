"""Local providers p0 to p4, for which the text "item 7" stands for row 7 of a simulation."""

import csv
from collections import Counter
from pathlib import Path

from tests.simulation import class_names, simulate

CLASSES = class_names(4)
DATA = simulate([0.9, 0.8, 0.75, 0.6, 0.85], 1200)
calls = Counter()
down = set()


def _provider(name):
    async def answer(item):
        text = item if isinstance(item, str) else item["text"]
        calls[name, text] += 1
        if name in down:
            raise ConnectionError
        return DATA.probabilities[int(text.split()[1]), int(name[1])]

    return answer


# With names in the source, a provider's version doesn't depend on what a test has patched.
p0, p1, p2, p3, p4 = (_provider(f"p{j}") for j in range(5))


def configure(n_providers=3, head="", each="", classes=CLASSES):
    tables = [
        f'[[providers]]\nname = "p{j}"\nfunction = "{__name__}:p{j}"\nlabels = {CLASSES}\n{each}'
        for j in range(n_providers)
    ]
    Path("providers.toml").write_text("\n".join([f"classes = {classes}", head, *tables]))


def write_input(rows):
    Path("in.csv").write_text("id,text\n" + "".join(f"{n},item {n}\n" for n in rows))


def read_output(path="out.csv"):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
