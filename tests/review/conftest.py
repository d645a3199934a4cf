import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.job.conftest import classify  # noqa: F401


@contextmanager
def _commands():
    processes = []

    def start(*arguments):
        program = Path(sys.executable).with_name("aggregator")
        command = [program, "review", "--no-browser", *arguments]
        # ppi-python, in the bench extra, installs a package called `tests` that would hide ours.
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env))
        return processes[-1], processes[-1].stdout.readline().split()[-1]

    yield start
    for process in processes:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=30)


@pytest.fixture
def review():
    """Start the command as a user would. Return its process, and the link that it printed."""
    with _commands() as start:
        yield start


@pytest.fixture(scope="module")
def _shared_reviews():
    with _commands() as start:
        yield start, {}


@pytest.fixture
def shared_review(_shared_reviews, classify, monkeypatch):  # noqa: F811
    """Return the link of the job that `prepare` sets up, which a module's tests share.

    The test goes on in the job's folder. Earlier tests may have labelled some of its rows.
    """
    start, started = _shared_reviews

    def link_of(prepare, *flags):
        if prepare not in started:
            prepare()
            code, printed = classify()
            assert code == 0, printed
            started[prepare] = Path.cwd(), start("out.csv", *flags)[1]
        folder, link = started[prepare]
        monkeypatch.chdir(folder)
        return link

    return link_of
