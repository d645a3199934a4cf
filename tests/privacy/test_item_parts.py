"""The policy reaches every part of an item: numbers, names of fields, and files in any form."""

import ast
import base64
import bz2
import io
import json
import lzma
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes

import numpy as np
import pytest
from PIL import Image

from aggregator import Aggregator, Failure, InputError, Item, Provider
from aggregator._items import checked
from aggregator.config.redaction import RedactionSettings
from aggregator.privacy.filter import PrivacyFilter
from tests.base_install import needs
from tests.privacy.spies import Blanker
from tests.privacy.test_images import SECRET, exif, saved

CARD, PHONE = 5555555555554444, 4155550132
PHOTO, BARE_PHOTO = saved("JPEG", exif=exif()), saved("JPEG")
received = []


def note(item):
    received.append(item)
    return "yes"


async def sent(data, redactor=None, patterns=None, **policy):
    """Return what a provider with this policy gets, or its failure."""
    provider = Provider(name="a", function=note, **policy)
    settings = RedactionSettings(model=False, patterns=patterns or {})
    privacy_filter = PrivacyFilter(settings, redactor)
    privacy_filter.prepare_for(provider)
    try:
        verdict = (await privacy_filter.apply(checked(Item(data)), [provider], None, None))["a"]
    finally:
        privacy_filter.close()
    return verdict if isinstance(verdict, Failure) else verdict.data


def as_base64(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("kind", [int, float, np.int64, np.uint64, np.float64])
async def test_a_number_is_redacted_as_its_digits_would_be(kind):
    item = {"a": kind(CARD), "b": [{"c": (1.5, kind(PHONE))}], "d": kind(12)}
    expected = {"a": "<CREDIT_CARD>", "b": [{"c": [1.5, "<PHONE_NUMBER>"]}], "d": 12}
    assert await sent(item, redact=True) == expected


async def test_the_users_patterns_apply_to_numbers():
    assert await sent({"n": 9041}, patterns={"STAFF": r"^9\d{3}$"}, redact=True) == {"n": "<STAFF>"}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("ssn", 219099998, "<US_SSN>"),
        ("account_number", "55779911", "<BANK_NUMBER>"),
        ("mobileNumber", 7700900123.0, "<PHONE_NUMBER>"),
        ("card", 5555555555554440.0, "<CREDIT_CARD>"),
        ("Date of Birth", "1971-06-08 00:00:00", "<DATE_OF_BIRTH>"),
        ("dob", [1971, 6, 8], ["<DATE_OF_BIRTH>"] * 3),
        ("billing_address", {"town": "Hull"}, {"town": "<STREET_ADDRESS>"}),
        ("surname", "Quill", "<PERSON>"),
        ("order", "219-09-9998", "<US_SSN>"),
        ("email_address", "none", "none"),
        ("birth_weight", 3200, 3200),
        ("account_balance", 55779911, 55779911),
        ("dob", None, None),
    ],
)
async def test_a_fields_name_says_what_its_value_is(name, value, expected):
    assert await sent({name: value}, redact=True) == {name: expected}


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
async def test_an_array_that_holds_personal_data_is_withheld(dtype):
    array = np.append(np.arange(100_000, 102_001), CARD).reshape(2, -1).astype(dtype)
    failure = await sent({"x": array}, redact=True)
    assert failure.kind == "withheld"
    assert "an array" in failure.message


@pytest.mark.parametrize(
    "features",
    [
        np.random.default_rng(0).normal(size=768),
        np.random.default_rng(0).normal(scale=1e10, size=768).astype(np.float32),
        np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8),
        np.random.default_rng(0).integers(0, 250_000, 512),
        np.array([0, 0, 1, 0, 1, 0, 0, 0], np.uint8),
        np.array([True, False]),
        np.array([]),
        [0.4111111111111111, 1_700_000_000, 1_700_000_000_000, 250_000.0, -3, True, None],
        {"age": 41, "income": 52_000.0, "sepal_length": 5.1, "seen": 1_700_000_000},
    ],
)
async def test_ordinary_features_are_unharmed(features):
    assert repr(await sent(features, redact=True)) == repr(features)


async def test_names_of_fields_are_redacted_and_no_value_is_lost():
    names = ["a@foo.test", "b@foo.test", "<EMAIL_ADDRESS> 2", "c@foo.test", str(PHONE), "plain"]
    (got,) = await sent([dict(zip(names, range(6), strict=True))], redact=True)
    assert got == {
        "<EMAIL_ADDRESS>": 0,
        "<EMAIL_ADDRESS> 3": 1,
        "<EMAIL_ADDRESS> 2": 2,
        "<EMAIL_ADDRESS> 4": 3,
        "<PHONE_NUMBER>": 4,
        "plain": 5,
    }


async def test_only_the_names_in_fields_are_sent_as_they_are():
    got = await sent({"secret": {"secret": 1}}, Blanker(), redact=True, fields=["secret"])
    assert got == {"secret": {"<WORD>": 1}}


FILES = [b"%PDF-1.7\n" + bytes(range(99)), bz2.compress(SECRET), lzma.compress(SECRET)]
# How to write a file in each form, and how to read it back.
FORMS = {
    "bytes": (bytes, bytes),
    "bytearray": (bytearray, bytes),
    "nested": (lambda data: {"a": [{"b": data}]}, lambda item: item["a"][0]["b"]),
    "base64": (as_base64, base64.b64decode),
    "base64 in lines": (lambda data: base64.encodebytes(data).decode(), base64.b64decode),
    "base64 for URLs": (
        lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
        base64.urlsafe_b64decode,
    ),
    "base64 in a query": (
        lambda data: "?q=" + quote(as_base64(data), safe=""),
        lambda text: base64.b64decode(unquote(text[3:])),
    ),
    "base64 in JSON": (
        lambda data: json.dumps([as_base64(data)]).replace("/", r"\/"),
        lambda text: base64.b64decode(json.loads(text)[0]),
    ),
    "data URL": (
        lambda data: {"url": "data:image/jpeg;base64," + as_base64(data)},
        lambda item: base64.b64decode(item["url"].removeprefix("data:image/jpeg;base64,")),
    ),
    "escaped data URL": (
        lambda data: "data:image/jpeg," + quote(data),
        lambda text: unquote_to_bytes(text.removeprefix("data:image/jpeg,")),
    ),
    "hex": (lambda data: r"\x" + data.hex(), lambda text: bytes.fromhex(text[2:])),
    "array": (lambda data: np.frombuffer(data, np.uint8), bytes),
    "column of signed bytes": (lambda data: np.frombuffer(data, np.int8)[:, None], bytes),
    "array of integers": (lambda data: np.array(list(data)), lambda array: bytes(array.tolist())),
    "list": (list, bytes),
    "memoryview": (memoryview, bytes),
    "base64 as bytes": (base64.b64encode, base64.b64decode),
    "base64 twice": (
        lambda data: as_base64(base64.b64encode(data)),
        lambda text: base64.b64decode(base64.b64decode(text)),
    ),
    "literal": (lambda data: str({"bytes": data}), lambda text: ast.literal_eval(text)["bytes"]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("file", FILES, ids=["PDF", "bzip2", "xz"])
async def test_a_file_that_cannot_be_inspected_is_withheld_only_under_redact(form, file):
    item = FORMS[form][0](file)
    failure = await sent(item, Blanker(), redact=True, keep_image_metadata=True)
    assert failure.kind == "withheld"
    assert "can't inspect" in failure.message
    assert repr(await sent(item)) == repr(checked(item).data)


@pytest.mark.parametrize("item", [bytes(range(256)), "See data:font/x;base64,AAECAw=="])
async def test_bytes_of_no_known_kind_are_withheld_too(item):
    assert (await sent(item, Blanker(), redact=True)).kind == "withheld"


@pytest.mark.parametrize("form", ["base64", "base64 in lines", "data URL", "hex"])
async def test_encoded_text_is_redacted(form):
    write, read = FORMS[form]
    got = await sent(write(b"Please write to jo@foo.test"), redact=True)
    assert read(got) == b"Please write to <EMAIL_ADDRESS>"


async def test_the_users_patterns_still_see_a_token_that_is_encoded_text():
    token = as_base64(b'{"scope": "everything", "n": 1}')
    got = await sent(f"Key {token}", patterns={"TOKEN": r"eyJ\S+"}, redact=True)
    assert got == "Key <TOKEN>"


async def test_an_image_that_was_read_as_text_loses_its_metadata():
    assert await sent(PHOTO.decode("latin-1")) == BARE_PHOTO.decode("latin-1")


@pytest.mark.parametrize(
    ("form", "redact"),
    [
        *((form, False) for form in FORMS),
        *((form, True) for form in FORMS if form != "base64 as bytes"),  # That is text in bytes.
    ],
)
async def test_an_image_loses_its_metadata_in_any_form(form, redact):
    write, read = FORMS[form]
    assert read(await sent(write(PHOTO), Blanker(), redact=redact)) == BARE_PHOTO
    kept = await sent(write(PHOTO), Blanker(), redact=redact, keep_image_metadata=True)
    assert repr(kept) == repr(checked(write(PHOTO)).data)


async def test_the_text_around_images_is_redacted_and_they_stay_whole():
    page = '<p>{0}</p><img src="data:image/jpeg;base64,{1}"> ![]({1})\n{0}'
    got = await sent(page.format("jo@foo.test", as_base64(PHOTO)), redact=True)
    assert got == page.format("<EMAIL_ADDRESS>", as_base64(BARE_PHOTO))


@pytest.mark.parametrize("image", [b"\0\0\0\x18ftypheic" + SECRET * 3, PHOTO[:200]])
async def test_an_encoded_image_that_cannot_be_cleaned_is_withheld(image):
    assert "`keep_image_metadata = true`" in (await sent(as_base64(image))).message


@pytest.mark.parametrize("photo", [Image.open(io.BytesIO(PHOTO)), io.BytesIO(PHOTO), Path("a.jpg")])
async def test_a_pillow_image_an_open_file_or_a_path_is_no_item(photo):
    with pytest.raises(InputError, match="cannot be sent"):
        await sent({"photo": photo})


@pytest.mark.parametrize(
    "text",
    [
        "sha " + "9f86d081884c7d65" * 4,
        "https://foo.test/a/very/long/path/with-many_parts/and/more%20of/it",
        "ACGT" * 50,
        "%" * 40,
        r"It printed b'caf\xc3\xa9' and b'\xff\q', then b'\x",
        "a\0b é",
        "The data:none, as you see",
    ],
)
async def test_text_that_only_looks_encoded_is_unchanged(text):
    assert await sent(text) == text
    assert await sent(text, Blanker(), redact=True) == text


def test_the_ledger_holds_the_redacted_names(tmp_path):
    provider = Provider(name="a", function=note, answer="label", redact=True)
    settings = {"redactor": Blanker(), "ledger": tmp_path / "ledger.db"}
    with Aggregator(["no", "yes"], [provider], **settings).blocking() as aggregator:
        aggregator.classify({"a secret": "text"})
    stored = (tmp_path / "ledger.db").read_bytes()
    assert b"a <WORD>" in stored
    assert b"a secret" not in stored


@needs("redact")
def test_a_file_job_cleans_the_same_parts(run):
    Path("providers.toml").write_text(
        'classes = ["no", "yes"]\nredaction.model = false\n[[providers]]\nname = "a"\n'
        f'function = "{__name__}:note"\nanswer = "label"\nredact = true'
    )
    row = {"paid": CARD, "from": {"jo@foo.test": as_base64(PHOTO)}}
    Path("rows.jsonl").write_text(json.dumps(row))
    received.clear()
    code, _ = run("classify", "rows.jsonl", "--column=paid", "--column=from", "--output=out.csv")
    assert code == 0
    cleaned = {"paid": "<CREDIT_CARD>", "from": {"<EMAIL_ADDRESS>": as_base64(BARE_PHOTO)}}
    assert received == [cleaned]
