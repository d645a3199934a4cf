import pytest

from tests.job import panel
from tests.job.chain import Jobs


@pytest.fixture
def classify(run):
    """Run the command on `in.csv`. Afterwards `panel.calls` holds that run's calls."""
    panel.down.clear()
    panel.configure()
    panel.write_input(range(60))

    def classify(*more, output="out.csv"):
        panel.calls.clear()
        return run("classify", "in.csv", "--column", "text", "--output", output, *more)

    return classify


@pytest.fixture
def jobs(classify, run):
    return Jobs(run)
