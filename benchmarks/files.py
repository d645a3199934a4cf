"""The CPU and the peak memory of commands on files of a million rows. It needs Linux.

Each command runs in a process of its own. The last release comes from this clone's history.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
from bulk import CLASSES, IN_BATCHES, ROOT, print_rows, released, write_job

LAST_RELEASE, MOST_MEBIBYTES, N_LABELS = "4f1f84d", 300, 200
COMMAND = "from aggregator.cli import main; main()"
WITH_VENDOR = f"import bulk; bulk.Vendor().stand_in(); {COMMAND}"
WITH_PANDAS = """import pandas, aggregator
fit = aggregator.combine_table(pandas.read_csv("{name}.csv"), {flag}={columns})
fit.frame.to_csv("pandas.csv", index=False)"""
PROVIDERS = ["a", "b", "c", "d", "e"]
FORMS = {"wide": ("providers", PROVIDERS), "long": ("long", ["id", "provider", "answer"])}


def start(folder, program, arguments, source, **options):
    environment = os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{Path(__file__).parent}"}
    command = [sys.executable, "-c", program, *arguments.split()]
    return subprocess.Popen(command, cwd=folder, env=environment, text=True, **options)


def run(folder, program, arguments="", source=ROOT):
    """Return the process's CPU seconds and its peak MiB."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with start(folder, program, arguments, source, **options) as child:
        errors = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(errors)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def memory_row(work, seconds, peak):
    figures = f"{peak:.0f} MiB, in {seconds:.0f} s of CPU", "", "", f"{MOST_MEBIBYTES} MiB"
    return f"Peak memory: {work}", *figures, peak <= MOST_MEBIBYTES


def ratio_row(work, ours, theirs, mark):
    ratio = ours / theirs
    return work, f"{ours:.1f} s", f"{theirs:.1f} s", f"{ratio:.2f}x", f"{mark}x", ratio <= mark


@contextmanager
def review_page(folder, source=ROOT):
    """Yield the page's client, its first card, and the CPU seconds and peak MiB until then."""
    arguments = "review out.csv --no-browser"
    with start(folder, COMMAND, arguments, source, stdout=subprocess.PIPE) as child:
        try:
            link = child.stdout.readline().split()[-1]
            with httpx.Client(base_url=link, trust_env=False, timeout=600) as page:
                *_, card = (page.get(path).raise_for_status() for path in ("", "about", "next"))
                ticks = Path(f"/proc/{child.pid}/stat").read_text().split()[13:15]
                status = Path(f"/proc/{child.pid}/status").read_text()
                seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
                peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
                yield page, card.json(), (seconds, peak)
        finally:
            child.terminate()


def give_labels(page, card):
    for n in range(N_LABELS):
        page.put(f"rows/{card['row']}", json={"label": CLASSES[n % 3]}).raise_for_status()
        card = page.get("next").raise_for_status().json()


def job_rows(folder, n_rows):
    ours, theirs = folder / "ours", folder / "theirs"
    for each in (ours, theirs):
        each.mkdir()
        command = " ".join(write_job(each, n_rows, 3, each=IN_BATCHES))
    with released(LAST_RELEASE) as old, ThreadPoolExecutor() as threads:
        old_job = threads.submit(run, theirs, WITH_VENDOR, command, old)
        yield memory_row(f"`classify`, {n_rows:,} rows", *run(ours, WITH_VENDOR, command))
        old_job.result()
        with review_page(theirs, old) as (_, _, (before, _)):
            pass
    with review_page(ours) as (page, card, opening):
        give_labels(page, card)
    yield ratio_row(f"Opening its review page, against {LAST_RELEASE}", opening[0], before, 0.25)
    yield memory_row("opening that page", *opening)
    yield memory_row(f"`classify` again, with {N_LABELS} labels", *run(ours, WITH_VENDOR, command))


def write_answers(path, form, n_items):
    """Five providers answer each item. A few random items have their true label too."""
    rng = random.Random(0)
    labelled = set(rng.sample(range(n_items), N_LABELS))
    with path.open("w") as file:
        columns = FORMS[form][1] if form == "long" else ["id", "text", *PROVIDERS]
        print(*columns, "truth", sep=",", file=file)
        for n in range(n_items):
            truth = rng.choice(CLASSES)
            answers = [truth if rng.random() < 0.65 else rng.choice(CLASSES) for _ in PROVIDERS]
            rows = zip(PROVIDERS, answers, strict=True)
            for cells in rows if form == "long" else [[f"Review {n} of a few words", *answers]]:
                print(n, *cells, truth if n in labelled else "", sep=",", file=file)


def combine_command(form, name, output):
    flag, columns = FORMS[form]
    return f"combine {name}.csv --{flag} {','.join(columns)} --output {output}.csv"


def combine_rows(folder, n_rows):
    """The two take turns, and the least of each counts, since noise only ever adds."""
    for form, (flag, columns) in FORMS.items():
        write_answers(folder / f"{form}.csv", form, n_rows // len(PROVIDERS))
        pandas = WITH_PANDAS.format(name=form, flag=flag, columns=columns)
        runs = [
            (run(folder, COMMAND, combine_command(form, form, f"{form}-{n}")), run(folder, pandas))
            for n in range(2)
        ]
        ours, theirs = map(min, zip(*runs, strict=True))
        work = f"`combine`, {n_rows:,} answers in a {form} table"
        yield ratio_row(f"{work}, against pandas with `combine_table`", ours[0], theirs[0], 3)
        yield memory_row(work, *ours)
        again = combine_command(form, form, f"{form}-0")
        again += " --labels-column truth --chosen-at-random"
        yield memory_row(f"the same again, with {N_LABELS} labels", *run(folder, COMMAND, again))
    write_answers(folder / "tall.csv", "wide", n_rows)
    tall = run(folder, COMMAND, combine_command("wide", "tall", "tall-0"))
    yield memory_row(f"`combine`, {n_rows:,} rows of a text and five answers", *tall)


def main():
    parts = {"combine": combine_rows, "job": job_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in arguments.only for row in parts[name](Path(folder), arguments.rows)]
    print_rows(rows)


if __name__ == "__main__":
    main()
