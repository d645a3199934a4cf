import subprocess
import sys
from importlib import import_module

import pytest

from aggregator.cli import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_listed_as_it_describes_itself(run, name):
    module, summary = COMMANDS[name]
    command = getattr(import_module(f"aggregator.cli.{module}"), name)
    assert summary == command.__doc__.splitlines()[0]
    assert summary in run("--help")[1]
    code, output = run(name, "--help")
    assert code == 0
    assert f"aggregator {name} " in output
    assert output.count(" --") > 1 or name == "init"


def test_a_misspelt_command_is_refused(run):
    code, output = run("clasify")
    assert code == 2
    assert "clasify" in output


def test_help_loads_no_command():
    program = (
        "import sys; from aggregator.cli import app; "
        "app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "Usage:" in loaded
    assert not {"httpx", "numpy", "pydantic"} & set(loaded)
