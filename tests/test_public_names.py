import ast
import inspect
import re
import subprocess
import sys

import pytest

import aggregator
from tests.conftest import ROOT

MANUAL = "\n".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))


def test_no_name_leaks():
    names = {
        name
        for name, value in inspect.getmembers(aggregator)
        if not name.startswith("_") and not inspect.ismodule(value)
    }
    assert names == set(aggregator.__all__)


def test_type_checkers_see_the_same_names():
    stub = ast.parse((ROOT / "aggregator" / "__init__.pyi").read_text())
    declared = [alias.asname for line in stub.body for alias in line.names]
    assert sorted(declared) == aggregator.__all__


@pytest.mark.parametrize(
    "names",
    [
        aggregator.__all__,
        list(aggregator.Provider.model_fields),
        list(inspect.signature(aggregator.Aggregator).parameters),
        list(aggregator.FailureKind),
    ],
    ids=["exports", "provider fields", "settings", "failure kinds"],
)
def test_the_manual_covers_every_public_name(names):
    assert [
        name for name in names if not re.search(rf"(?i)(`|### )[^`\n]*\b{name}\b", MANUAL)
    ] == []


@pytest.mark.slow
def test_importing_loads_no_extra():
    program = "import sys, mock_providers; from aggregator import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "aggregator" in loaded
    assert not {"torch", "botocore", "starlette", "uvicorn", "scipy"} & set(loaded)
