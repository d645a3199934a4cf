"""The commands run as far as starting Ray. tests/conformance/test_ray.py runs the rest."""

import os
import runpy
import sys
from unittest.mock import Mock, patch

import pytest

from aggregator import ConfigError
from tests.conftest import ROOT

REFUSED = ("frugal", "max_providers", "half_life", "local_model", "questions", "multi_label")


class RayWouldStart(Exception):
    pass


def prepare(workspace):
    pytest.importorskip("pyarrow")
    ray = Mock(__version__="2.61.0")
    ray.init.side_effect = RayWouldStart
    ray.is_initialized.return_value = False
    workspace.monkeypatch.setitem(sys.modules, "ray", ray)

    def python(program, *arguments):
        workspace.monkeypatch.setattr(sys, "argv", [program, *arguments])
        workspace.names |= runpy.run_path(str(ROOT / program))
        with patch.dict(os.environ), pytest.raises(RayWouldStart):
            workspace.names["main"]()

    workspace.commands["python"] = python


def check(workspace):
    for name in REFUSED:
        with pytest.raises(ConfigError, match=name):
            workspace.names["check_settings"]({name: True})
    ray = sys.modules["ray"]
    assert [call.args for call in ray.init.call_args_list] == [("local",), ("auto",)]
    ray.__version__ = "2.62.0"
    with pytest.raises(ConfigError, match="not known to stay off the network"):
        workspace.names["start_local_ray"]()
