"""A job whose classes a spreadsheet takes for numbers, dates or formulas."""

import shutil
from pathlib import Path

from aggregator import InputError
from aggregator.tables.saved_labels import SavedLabelReader
from tests.job.panel import read_output, write_rows

RISKY = [
    *("2.1", "2.10", "007", "01", "1", "2", "2+", "3-", "0.25", "1,000", "1000", "1e3", "+4"),
    *("1-5", "1/2", "1 1/2", "3.4.5", "10:30", "13:45", "1:45", "MARCH1", "SEPT2", "50%", "$5"),
    *("123456789012345678", "123456789012345679", "(6)", "true", "FALSE", "=x", "-ve", "@home"),
    *("'90s", "plain"),
]


class Job:
    """Row `n` has the id `n`, and all its answers are class `n`."""

    def __init__(self, run, classes, *flags, n_rows=None):
        self.run, self.classes = run, classes
        answers = [classes[n % len(classes)] for n in range(n_rows or len(classes))]
        rows = [{"id": n, "text": f"item {n}", "a": x, "b": x} for n, x in enumerate(answers)]
        write_rows("in.csv", rows)
        listed = ",".join(f'"{name}"' for name in classes)
        self._flags = "--providers", "a,b", "--method", "vote", f"--classes={listed}", *flags
        self.combine()

    def combine(self):
        code, printed = self.run("combine", "in.csv", "--output", "out.csv", *self._flags)
        assert code == 0, printed

    def export(self, path, *flags):
        code, printed = self.run("review", "out.csv", "--export", path, *flags)
        assert code == 0, printed
        return printed

    def labels_from(self, path):
        """Import the file and return the reviewed rows' labels. The job is then as it was."""
        names = "out.csv", "out.csv.journal.db"
        for name in names:
            shutil.copy(name, f"{name}.before")
        code, printed = self.run("review", "out.csv", "--import", path)
        assert code == 0, printed
        self.combine()
        rows = [row for row in read_output() if row.get("reviewed") == "true"]
        for name in names:
            Path(f"{name}.before").replace(name)
        labels = {int(row["id"]): row.get("label") or row["labels"] for row in rows}
        return {n: x if x in self.classes else x.removeprefix("'") for n, x in labels.items()}

    def class_of(self, cell, path="sheet.csv"):
        """Return None if the cell is refused."""
        reader = SavedLabelReader(self.classes, has_types=not path.endswith(".csv"))
        try:
            k = reader.read(cell, "a row")
        except InputError:
            return None
        return self.classes[k] if k >= 0 else ""
