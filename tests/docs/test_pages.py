"""Every example in the README and the manual runs, in the order in which its page has them."""

import re
from importlib import import_module
from importlib.util import find_spec
from textwrap import dedent

import pytest

from tests.conftest import ROOT
from tests.docs.workspace import Workspace

BLOCK = re.compile(r"^( *)```(\w+)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
EVERY_PAGE = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [page for page in EVERY_PAGE if BLOCK.search(page.read_text(encoding="utf-8"))]
# These start servers and make hundreds of calls. The tutorial does too, but always runs.
SLOW = {
    "compare-groups",
    "find-a-rare-class",
    "limit-data",
    "try-before-paying",
    "use-batch-apis",
    "use-mock-providers",
}


def name_of(page):
    path = page.relative_to(ROOT).with_suffix("").as_posix()
    return re.sub(r"\W", "_", path.removeprefix("docs/").lower())


def case_of(page):
    return pytest.param(page, marks=[pytest.mark.slow] if page.stem in SLOW else [])


@pytest.mark.parametrize("page", [case_of(page) for page in PAGES], ids=name_of)
def test_its_examples_run(page, run, monkeypatch, request):
    workspace, module = Workspace(run, monkeypatch, request), f"tests.docs.setups.{name_of(page)}"
    setup = import_module(module) if find_spec(module) else None
    if hasattr(setup, "prepare"):
        setup.prepare(workspace)
    for _, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        getattr(workspace, language)(dedent(text))
    if hasattr(setup, "check"):
        setup.check(workspace)
