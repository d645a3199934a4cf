"""What release 0.2.0 stored for a language model, once its text has moved to the task."""

import shutil
from pathlib import Path

import pytest

from tests.formats.prompted import CLASSIFY, REPLY, TEXT, configure

INSTRUCTION, DESCRIPTIONS = TEXT.splitlines()


@pytest.mark.parametrize("kept", ["journal", "cache"])
@pytest.mark.parametrize(
    ("task", "own", "is_same"),
    [
        ("", TEXT, True),
        (TEXT, "", True),
        (INSTRUCTION, DESCRIPTIONS, True),
        (TEXT.replace("Sort", "File"), TEXT, True),
        (TEXT.replace("Sort", "File"), "", False),
        (TEXT.replace("Adverts", "Fraud"), "", False),
        ("", "", False),
    ],
)
def test_old_answers_serve_only_the_same_prompt(run, respx_mock, kept, task, own, is_same):
    shutil.copy(Path(__file__).parent / "v2" / f"prompted-{kept}.db", ".")
    route = respx_mock.post().respond(json=REPLY)
    configure(task, own)
    code, printed = run(*CLASSIFY.split())
    if is_same:
        assert (code, route.call_count) == (0, 0), printed
    else:
        assert (code, route.call_count) == ((2, 0) if kept == "journal" else (0, 2)), printed
