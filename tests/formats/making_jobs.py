"""Write jobs that are half done, each in a folder of its own, as a user would leave them."""

from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import pytest

from aggregator.cli import app
from aggregator.cli.job_display import JobDisplay
from tests.job import panel
from tests.job.batches import vendors

KEY_FILE = 'key_file = "../zeros"'
CLASSIFY = "classify in.csv --column text --output out.csv"
COMBINE = "combine in.csv --output out.csv"
TEAM = f"{CLASSIFY} --by parity --features"


def command(line, code=0):
    with pytest.raises(SystemExit) as exited:
        app(line.split())
    assert exited.value.code == code, line


def two_features(items):
    return panel.DATA.probabilities[[int(item.split()[1]) for item in items], 4, :2]


def fill_in(sheet, *, shift=0):
    """A `shift` makes the first label wrong."""
    rows = panel.read_output(sheet)
    for place, row in enumerate(rows):
        truth = panel.DATA.truth[int(row["text"].split()[1])]
        row["true_label"] = panel.CLASSES[(truth + shift * (place == 0)) % 4]
    panel.write_rows(sheet, rows)


def review(flags, *, as_whom="", shift=0):
    command(f"review out.csv --export sheet.csv --overwrite {flags} {as_whom}")
    fill_in("sheet.csv", shift=shift)
    command(f"review out.csv --import sheet.csv {as_whom}")
    Path("sheet.csv").unlink()


def write_team():
    """It has groups, features, two reviewers, a search, and a sheet that is still out."""
    panel.configure(head=f'{KEY_FILE}\nencoder = "{__name__}:two_features"')
    rows = [{"text": f"item {n}", "parity": "odd" if n % 2 else "even"} for n in range(120)]
    panel.write_rows("in.csv", rows)
    command(TEAM)
    review("--count 30 --overlap 1", as_whom="--reviewer first")
    review("--count 10", as_whom="--reviewer second", shift=1)
    review("--count 5 --find c3 --min-recall 0.8", as_whom="--reviewer first")
    command(TEAM)
    command("review out.csv --export open.csv --count 5 --reviewer second")


def write_chain():
    """It has learnt from the team's job, with which it shares 20 items."""
    panel.configure(head=KEY_FILE)
    panel.write_input(range(100, 140))
    command(f"{CLASSIFY} --learn-from ../team/out.csv.journal.db")


def write_pilot():
    panel.configure(head=KEY_FILE)
    panel.write_input(range(100))
    command(f"{CLASSIFY} --pilot 30")
    review("--count 30")
    table = f'name = "p4"\nfunction = "tests.job.panel:p4"\nlabels = {panel.CLASSES}\n'
    Path("candidate.toml").write_text(f"[[providers]]\n{table}")
    command("compare out.csv --config candidate.toml")


def write_table():
    """It is a long table, with its state."""
    votes = panel.DATA.probabilities[:60].argmax(axis=2)
    rows = [
        {"task": n, "text": f"item {n}", "worker": f"p{j}", "label": panel.CLASSES[vote]}
        for n, row in enumerate(votes)
        for j, vote in enumerate(row[:3])
    ]
    panel.write_rows("in.csv", rows)
    command(COMBINE)
    review("--count 25")
    command(f"{COMBINE} --save-state state.npz")


def write_batches():
    """It was stopped while it waited for a vendor."""
    from mock_providers import serve

    def interrupt(_, *texts):
        if any("up to 24 hours" in text for text in texts):
            raise KeyboardInterrupt

    panel.write_input(range(6))
    with serve(models=f"{vendors.__name__}:models", api_key=vendors.KEY) as server:
        vendors.Vendors(server).configure(["anthropic"], head=KEY_FILE)
        server.set_faults(batch_seconds=3600)
        with patch.object(JobDisplay, "notice", interrupt):
            command(f"{CLASSIFY} --batch", code=130)


def write_jobs():
    for write in (write_team, write_chain, write_pilot, write_table, write_batches):
        folder = Path(write.__name__.removeprefix("write_"))
        folder.mkdir()
        with chdir(folder):
            write()
        for lock in folder.glob("*.lock"):
            lock.unlink()
