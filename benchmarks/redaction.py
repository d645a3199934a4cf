"""What redaction finds, what it takes wrongly, and its CPU time, with and without a name model."""

import argparse
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import process_time

from aggregator.privacy.redaction import MAX_CHARACTERS, RedactionSettings, make_redactor

PLAIN = "The kettle cost $24.99 and came on 3 March. It boils fast, but the lid sticks. 4/5. "
PERSONAL = "Sarah Johnson in Chicago can help: write to sarah@example.com or ring 415-555-0132. "
PAGE = (PLAIN * 9 + PERSONAL) * 200
TEXTS_AND_REPEATS = {
    f"{len(PLAIN)} characters, nothing personal": (PLAIN, 200),
    f"{len(PERSONAL)} characters, personal": (PERSONAL, 200),
    "2,000 characters": (PAGE[:2000], 30),
    f"{MAX_CHARACTERS:,} characters": (PAGE[:MAX_CHARACTERS], 3),
}

SENTENCES = Path(__file__).with_name("redaction_sentences.txt")
MARK = re.compile(r"\[\[(\w+)\|(.+?)\]\]")
# The redactor's kinds that are left out of this table are all national IDs.
LABELS = {
    "PERSON": "name",
    "LOCATION": "place",
    "STREET_ADDRESS": "address",
    "DATE_OF_BIRTH": "birth",
    "EMAIL_ADDRESS": "email",
    "PHONE_NUMBER": "phone",
    "CREDIT_CARD": "card",
    "IBAN_CODE": "bank",
    "BANK_NUMBER": "bank",
    "IP_ADDRESS": "ip",
}
TITLES = {
    "name": "Names",
    "place": "Places",
    "address": "Street addresses",
    "email": "E-mail addresses",
    "phone": "Phone numbers",
    "card": "Card numbers",
    "bank": "Bank accounts",
    "ip": "IP addresses",
    "id": "National IDs",
    "birth": "Dates of birth",
}
Span = tuple[str, set[int]]


def unmark(line: str) -> tuple[str, list[Span]]:
    """Return the sentence, and for each mark its kind and where its letters and digits are."""
    text, *pieces = MARK.split(line)
    marks = []
    for kind, value, after in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        marks.append((kind, {len(text) + i for i, each in enumerate(value) if each.isalnum()}))
        text += value + after
    return text, marks


def replacements(text: str, redacted: str, kinds: list[str]) -> list[Span]:
    """Work out what was replaced from the output alone, since that is what a provider gets."""
    kept = re.split("|".join(f"<{kind}>" for kind in kinds), redacted) if kinds else [redacted]
    match = re.fullmatch("(.+?)".join(map(re.escape, kept)), text)
    return [(kind, set(range(*match.span(n)))) for n, kind in enumerate(kinds, 1)]


def score(model: str | bool, sentences: list[tuple[str, list[Span]]]) -> Counter:
    """Count by (kind, outcome). A mark counts as removed under whatever kind it was replaced."""
    redactor, counts = make_redactor(RedactionSettings(model=model)), Counter()
    for text, marks in sentences:
        found = replacements(text, *redactor.redact(text))
        removed = set().union(*(positions for _, positions in found))
        for kind, positions in marks:
            counts[kind, "whole"] += positions <= removed
            counts[kind, "part"] += bool(positions & removed and positions - removed)
        marked = set().union(*(positions for _, positions in marks))
        for kind, positions in found:
            counts[LABELS.get(kind, "id"), "false"] += not positions & marked
        counts["harmless", "changed"] += bool(found and not marks)
    return counts


def show_accuracy(models: list[str | bool]) -> None:
    lines = SENTENCES.read_text(encoding="utf-8").splitlines()
    sentences = [unmark(line) for line in lines if line and not line.startswith("#")]
    totals = Counter(kind for _, marks in sentences for kind, _ in marks)
    n_harmless = sum(not marks for _, marks in sentences)
    for model in models:
        counts = score(model, sentences)
        print(
            f"{model or 'No model'}: {len(sentences)} model-labelled sentences. Of the "
            f"{n_harmless} with nothing personal, {counts['harmless', 'changed']} were changed.\n"
        )
        rows = [
            [
                title,
                totals[kind],
                f"{counts[kind, 'whole'] / totals[kind]:.0%}",
                counts[kind, "part"],
                counts[kind, "false"],
            ]
            for kind, title in TITLES.items()
        ]
        show(["Kind", "Marked", "Recall", "Partly removed", "False alarms"], rows)


def show(header: list[str], rows: list[list]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, row))} |")
    print()


def measure(model: str | bool) -> list[str]:
    before = process_time()
    redactor = make_redactor(RedactionSettings(model=model))
    loading = process_time() - before

    def seconds(text: str) -> float:
        start = process_time()
        redactor.redact(text)
        return process_time() - start

    cells = [f"{loading + seconds(PERSONAL):.1f} s"]
    for text, repeats in TEXTS_AND_REPEATS.values():
        cells.append(f"{1000 * median(seconds(text) for _ in range(repeats)):,.2f} ms")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="spaCy models, by name or folder")
    models, rows = [False, *parser.parse_args().models], []
    show_accuracy(models)
    for model in models:
        # A new process for each, so that start-up includes the imports.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rows.append([model or "None", *process.submit(measure, model).result()])
    show(["Model", "Start-up", *TEXTS_AND_REPEATS], rows)


if __name__ == "__main__":
    main()
