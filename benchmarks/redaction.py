"""The CPU time of redaction: start-up and each item, without a language model and with one."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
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


def measure(model: str | bool) -> list[str]:
    redactor = make_redactor(RedactionSettings(model=model))

    def seconds(text: str) -> float:
        start = process_time()
        redactor.redact(text)
        return process_time() - start

    cells = [f"{seconds(PERSONAL):.1f} s"]
    for text, repeats in TEXTS_AND_REPEATS.values():
        cells.append(f"{1000 * median(seconds(text) for _ in range(repeats)):,.2f} ms")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="spaCy models, by name or folder")
    rows = [["Model", "Start-up", *TEXTS_AND_REPEATS], ["---"] * (2 + len(TEXTS_AND_REPEATS))]
    for model in [False, *parser.parse_args().models]:
        # A new process for each, so that start-up includes the imports.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rows.append([model or "None", *process.submit(measure, model).result()])
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
