"""A vendor's version is kept, and an item or a key that poses as one is not."""

import pytest

from aggregator.protocols.reported import ReportedVersions

KEY = "sk-Live-9f3k-22ab-77cd"


def read(reply, item="A fine day", model="gpt-4o"):
    return ReportedVersions(model, [KEY, "api-version=2023-04-01", ""]).read(reply, [item])


@pytest.mark.parametrize(
    ("reply", "version"),
    [
        ({"model": "gpt-4o-2024-08-06", "system_fingerprint": "fp_1"}, "gpt-4o-2024-08-06"),
        ({"modelVersion": "gemini-2.5-flash-001"}, "gemini-2.5-flash-001"),
        ({"model_name": "text", "model_version": "3"}, "3"),
        ({"model": "projects/1/models/2", "modelVersionId": "4"}, "4"),
        ({"results": {"modelVersion": "2023-04-01"}}, "2023-04-01"),
        ({"ModerationModelVersion": "7.0"}, "7.0"),
        ({"model_version": None, "results": []}, None),
        ({"model": {"name": "x"}}, None),
        ([{"model": "x"}], None),
    ],
)
def test_each_vendors_field(reply, version):
    assert read(reply) == version


def test_a_model_that_nobody_asked_for_is_no_version():
    assert read({"model": "Corolla"}, model=None) is None


@pytest.mark.parametrize(
    ("text", "item"),
    [
        ("gpt-4o-Smithers", "Mr Smithers is ill"),
        ("v1smithersill", {"note": ["Mr Smithers is ill"]}),
        ("4111", {"card": 41112222}),
        ("smithers", b"\xff Smithers"),
        ("hi", "hi"),
        (KEY, "x"),
        (f"gpt-4o/{KEY[5:15]}", "x"),
        ("QSBmaW5lIGRheSBmb3IgYSB3YWxr", "A fine day for a walk"),
        ("two words", "x"),
        ("v1\x1b[31m", "x"),
        ("v-" * 100, "x"),
    ],
)
def test_an_echo_or_anything_but_a_short_name_is_dropped(text, item):
    assert read({"model": text}, item) is None


def test_a_version_that_is_known_stands_whatever_the_item():
    versions, reply = ReportedVersions("gpt-4o", []), {"model": "gpt-4o-2024-08-06"}
    found = [versions.read(reply, [item]) for item in ("In 2024", "On gpt-4o", "In 2024")]
    assert found == [None, reply["model"], reply["model"]]


def test_a_vendor_cannot_fill_the_store_with_versions():
    versions = ReportedVersions(None, [])
    found = {versions.read({"model_version": f"v{n}"}, ["x"]) for n in range(1000)}
    assert 2 < len(found) < 40
