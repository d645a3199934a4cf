"""Redaction with a real spaCy model: an installed one, or AGGREGATOR_SPACY_MODEL."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from aggregator.privacy.redaction import (
    MAX_CHARACTERS,
    STANDARD_MODELS,
    RedactionSettings,
    make_redactor,
)
from tests.privacy.test_redaction import check_that_nothing_escapes

REVIEW = "Sarah Johnson sold it to me in Chicago for $25 on 3 March 2024. Ask sarah@example.com."
REDACTED = "<PERSON> sold it to me in <LOCATION> for $25 on 3 March 2024. Ask <EMAIL_ADDRESS>."


@pytest.fixture(scope="module")
def model():
    name = os.environ.get("AGGREGATOR_SPACY_MODEL") or next(filter(find_spec, STANDARD_MODELS), "")
    if not name:
        pytest.skip("no spaCy model; install en_core_web_sm, or set AGGREGATOR_SPACY_MODEL")
    return name


@pytest.fixture(scope="module")
def redactor(model):
    return make_redactor(RedactionSettings(model=model))


def test_names_and_places_go_and_prices_and_dates_stay(redactor):
    assert redactor.redact(REVIEW) == (REDACTED, ["PERSON", "LOCATION", "EMAIL_ADDRESS"])


def test_threads_get_the_same_answers_and_the_model_keeps_no_word(redactor):
    redactor.redact(REVIEW)
    words = redactor._finder._names._pipeline.vocab.strings
    before = len(words)
    texts = [f"{REVIEW} It was unword{n}." for n in range(100)]
    with ThreadPoolExecutor(4) as pool:
        assert all(text.startswith(REDACTED) for text, _ in pool.map(redactor.redact, texts))
    assert len(words) == before


def test_the_longest_text_is_read_to_its_end(redactor):
    text = ("It works well enough. " * MAX_CHARACTERS + REVIEW)[-MAX_CHARACTERS:]
    assert redactor.redact(text)[0].endswith(REDACTED)


def test_no_connection_is_made_no_file_written_and_no_word_logged(model, tmp_path):
    assert check_that_nothing_escapes(model, tmp_path)
