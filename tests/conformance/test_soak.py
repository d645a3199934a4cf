import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT


@pytest.mark.skipif(shutil.which("redis-server") is None, reason="no redis-server on PATH")
@pytest.mark.skipif(sys.platform != "linux", reason="a replica reports its memory only on Linux")
def test_two_replicas_come_through_the_soak():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/soak.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
