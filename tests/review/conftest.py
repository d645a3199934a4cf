import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.job.conftest import classify  # noqa: F401


@pytest.fixture
def review():
    """Start the command as a user would. Return its process, and the link that it printed."""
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
