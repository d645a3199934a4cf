"""The demo's page, written as `aggregator report` would write it."""

from pathlib import Path
from tempfile import TemporaryDirectory

from aggregator import AggregatorError, Recording
from aggregator.cli.report import write_report
from aggregator.storage.guard import Target

PAGE = Path("demo-report.html")


def report_on(recording: Recording) -> str:
    """Write the page in the current folder, and return what to tell the user."""
    if PAGE.is_file() and not Target(path=PAGE, kind="report").is_replaceable():
        return f"There is no report, since {PAGE} may hold someone's work. Move that file away."
    with TemporaryDirectory() as folder:
        path = Path(folder, "demo.npz")
        try:
            recording.save_npz(path)
            write_report(path, PAGE)
        except AggregatorError as error:  # A read-only folder shouldn't cost the demo's figures.
            return f"There is no report: {error}"
    return f"Open {PAGE.resolve()} for a report on this stream."
