"""What a reviewer sees of an item."""

import io
import json
import struct
import tracemalloc
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from aggregator import InputError
from aggregator.review.fields import fields_of, summary
from aggregator.review.items import ShownItems
from aggregator.review.pictures import for_browser
from aggregator.tables import ReadOptions, open_table
from tests.review.looking import opened

RAMP = np.tile(np.linspace(0, 1, 64), (32, 1))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def encoded(pixels, kind="PNG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def seen(content):
    picture, media_type = for_browser(content)
    image = Image.open(io.BytesIO(picture))
    assert image.get_format_mimetype() == media_type
    return image


def only_field(item):
    (field,) = fields_of(item)
    return field.shown()


@pytest.fixture
def items_of(tmp_path, monkeypatch):
    """Return a file's items, and a list that has how many rows each pass over it read."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def items_of(path, positions, columns=()):
            table, passes = stack.enter_context(open_table(path, ReadOptions(columns))), []
            items, rows = ShownItems(table, np.array(positions)), table.rows

            def counted(**options):
                for number, row in enumerate(rows(**options)):
                    if number == 0:
                        passes.append(0)
                    passes[-1] += 1
                    yield row

            table.rows = counted
            return items, passes

        yield items_of


def test_indenting_changes_only_white_space():
    text = '{"a":1.10,"a":[12345678901234567890123, 1E400 ,{ }],"é, [":"x\\": {"}'
    assert only_field(text) == {
        "name": "",
        "text": '{\n  "a": 1.10,\n  "a": [\n    12345678901234567890123,\n    1E400,\n    { }\n'
        '  ],\n  "é, [": "x\\": {"\n}',
        "is_json": True,
        "file": None,
    }


@pytest.mark.slow
@given(JSON, st.booleans())
def test_indented_json_says_the_same(value, is_ascii):
    for item in [value], json.dumps([value], ensure_ascii=is_ascii):
        field = only_field(item)
        assert field["is_json"]
        assert json.loads(field["text"]) == [value]


def test_escaped_letters_are_readable_and_invisible_ones_stay_escaped():
    text = only_field(json.dumps(["café 😀", "\\u00e9", "\u202e"]))["text"]
    assert text == '[\n  "café 😀",\n  "\\\\u00e9",\n  "\\u202e"\n]'


@pytest.mark.parametrize(
    "text",
    ["[urgent] call me", "{a}", "12", '"a"', "[1] [2]", '["\ud800"]', "[" * 9999 + "]" * 9999],
    ids=lambda text: ascii(text[:9]),
)
def test_other_text_is_left_as_it_is(text):
    assert only_field(text) == {"name": "", "text": text, "is_json": False, "file": None}


@pytest.mark.parametrize(
    "form", ["[" * 150 + "{}1" + "]" * 150, '["{}"]', "{}"], ids=["deep", "string", "text"]
)
def test_a_huge_item_is_cut_and_says_so(form):
    text = only_field(form.format("1," * 1_000_000))["text"]
    assert 99_000 < len(text) < 101_000
    assert text.endswith("more characters)")


def test_a_start_has_every_field_with_prose_first():
    item = {"url": "https://example.com/" + "x" * 300, "id": 7, "text": "\n" * 300 + "my  card\nis"}
    start = summary(fields_of(item | {"prompt": "Read this well. " * 50}), {})
    assert start.startswith("Read this well.")
    assert " · my card is · https://example" in start
    assert start.endswith(" · 7")
    assert 190 < len(start) < 220


@pytest.mark.parametrize(
    ("pixels", "kind"),
    [
        ((RAMP * 65535).astype(np.uint16), "PNG"),
        ((RAMP * 4095).astype(np.uint16), "PNG"),
        ((RAMP * 4095).astype(">u2"), "TIFF"),
        ((RAMP * 4095).astype(np.uint16), "PPM"),
        ((RAMP * 4e9 - 2e9).astype(np.int32), "TIFF"),
        ((RAMP / 1000).astype(np.float32), "TIFF"),
    ],
)
def test_deep_images_go_from_black_to_white(pixels, kind):
    assert np.abs(np.array(seen(encoded(pixels, kind)).convert("L")) - 255 * RAMP).max() < 2


def test_outliers_and_missing_values_hide_nothing():
    pixels = RAMP.astype(np.float32)
    pixels[0, :4] = 1e9, -9999, np.nan, np.inf
    grey = np.array(seen(encoded(pixels, "TIFF")).convert("L"))
    assert np.abs(grey - 255 * RAMP)[1:].max() < 2
    dot = np.zeros((100, 100), np.uint16)
    dot[5, 5] = 3
    assert seen(encoded(dot)).getpixel((5, 5)) == (255, 255, 255)
    assert seen(encoded(0 * dot)).getpixel((5, 5)) == (0, 0, 0)


def test_twelve_bits_of_colour_in_a_file_of_sixteen_are_visible():
    lines = (RAMP[..., None] * [4095, 4095, 0]).astype(">u2")
    png = io.BytesIO()
    png.write(b"\x89PNG\r\n\x1a\n")
    PngImagePlugin.putchunk(png, b"IHDR", struct.pack(">IIBBBBB", 64, 32, 16, 2, 0, 0, 0))
    data = zlib.compress(b"".join(b"\0" + line.tobytes() for line in lines))
    PngImagePlugin.putchunk(png, b"IDAT", data)
    PngImagePlugin.putchunk(png, b"IEND")
    assert seen(png.getvalue()).getpixel((63, 0)) == (255, 255, 0)


def test_transparency_is_kept():
    white = Image.new("RGBA", (4, 4), (255, 255, 255, 0))
    white.putpixel((1, 1), (255, 255, 255, 255))
    deep = encoded(np.eye(4, dtype=np.uint16) * 900, transparency=0)
    for content in encoded(white), encoded(white.convert("LA")), encoded(white, "GIF"), deep:
        image = seen(content)
        assert image.getpixel((1, 1)) == (255, 255, 255, 255)
        assert image.getpixel((0, 1))[3] == 0


@pytest.mark.parametrize("size", [(30, 20), (3000, 2000)])
def test_a_photograph_is_upright_at_its_full_size_with_no_metadata(size):
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "secret"
    hidden = {"exif": exif, "comment": "secret", "icc_profile": b"secret"}
    content = encoded(Image.new("CMYK", size), "JPEG", **hidden)
    assert b"secret" not in for_browser(content)[0]
    assert seen(content).size == size[::-1]
    assert not seen(content).info.keys() & {*hidden}


def test_images_in_parquet_have_their_names(items_of):
    image = encoded(np.zeros((3, 5), np.uint8))
    columns = {
        "named": [{"bytes": image, "path": "cats/1.png"}],
        "bare": [image],
        "list": [[image, b"\xff\xfe"]],
        "text": ["é".encode()],
    }
    pd.DataFrame(columns).to_parquet("in.parquet")
    items, _ = items_of("in.parquet", [0], list(columns))
    assert [(x["name"], x["text"], x["file"]) for x in items.shown(0)] == [
        ("named", None, "1.png"),
        ("bare", None, None),
        ("list 1", None, None),
        ("list 2", "(2 bytes that can't be shown)", None),
        ("text", "é", None),
    ]
    assert [n for n in range(-1, 7) if items.picture(0, n)] == [0, 1, 2]
    assert items_of("in.parquet", [0], ["named"])[0].starts_of([0])[0] == "cats/1.png"
    assert items_of("in.parquet", [0], ["bare"])[0].starts_of([0])[0].startswith("(an image of")


def test_a_card_leaves_out_the_folder_which_may_name_the_class(items_of):
    Path("in/cats").mkdir(parents=True)
    Path("in/cats/1.png").write_bytes(encoded(np.zeros((3, 5), np.uint8)))
    items, _ = items_of("in", [0])
    assert items.shown(0) == [{"name": "", "text": None, "is_json": False, "file": "1.png"}]
    assert items.starts_of([0])[0] == "cats/1.png"
    assert items.picture(0, 0)[1] == "image/png"
    Path("in/cats/1.png").unlink()
    assert items.picture(0, 0) is None


def test_a_start_skips_a_template_that_the_items_share(items_of):
    template = "You are a fair judge. " * 30
    lines = [f"{template}answer{n} is right\n" for n in range(30)]
    Path("in.txt").write_text("".join([*lines, "no template"]))
    items, _ = items_of("in.txt", range(31))
    assert items.starts_of([25, 30]) == ["…answer25 is right", "no template"]
    assert items.shown(25)[0]["text"].startswith(template)
    assert items_of("in.txt", [3])[0].starts_of([0])[0].startswith("You are")


def test_a_list_takes_one_pass_that_stops_early(items_of):
    Path("in.txt").write_text("".join(f"line {n}\n" for n in range(1000)))
    items, passes = items_of("in.txt", [*range(1000), -1])
    assert items.starts_of([70, 1000, 3, 70]) == ["line 70", "", "line 3", "line 70"]
    assert items.shown(3)[0]["text"] == "line 3"
    items.load([5, 1000], later=[200])
    assert items.starts_of([5, 200]) == ["line 5", "line 200"]
    assert items.shown(1000) == []
    assert passes == [71, 201]


def test_memory_is_bounded_and_a_list_of_large_items_still_takes_one_pass(items_of, monkeypatch):
    monkeypatch.setattr("aggregator.review.items._MOST_BYTES", 300_000)
    Path("in.txt").write_text("".join(f"{n} {'x' * 100_000}\n" for n in range(50)))
    items, passes = items_of("in.txt", range(50))
    tracemalloc.start()
    items.load(range(50))
    starts = [items.starts_of([row])[0] for row in range(50)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [int(start.split()[0]) for start in starts] == list(range(50))
    assert passes == [50]
    assert peak < 1_500_000
    assert items.shown(0)[0]["text"].startswith("0 x")


@pytest.mark.parametrize("edited", ["b\n", "c\nb\na\n"])
def test_no_item_comes_from_an_edited_file(items_of, edited):
    Path("in.txt").write_text("a\nb\n")
    items, _ = items_of("in.txt", [0, 1])
    Path("in.txt").write_text(edited)
    for _ in range(2):
        with pytest.raises(InputError, match="changed"):
            items.shown(1)


@pytest.mark.parametrize("form", ["wide", "long"])
def test_combine_shows_the_text_and_no_answer(run, form):
    frame = pd.DataFrame({"id": [f"{n:090}" for n in range(20)]})
    frame["text"] = [f"the text of {n}" for n in range(20)]
    frame[["truth", "a", "b", "c"]] = [["xy"[n % 2]] * 4 for n in range(20)]
    flags = ["--providers", "a,b,c"]
    if form == "long":
        frame = frame.melt(["id", "text", "truth"], var_name="worker", value_name="label")
        flags = ["--long", "id,worker,label"]
    frame.to_csv("in.csv", index=False)
    assert run("combine", "in.csv", "--output", "out.csv", *flags)[0] == 0
    with opened() as project:
        items = ShownItems(project.table, project.positions)
        assert [field["name"] for field in items.shown(7)] == ["id", "text"]
        assert items.starts_of([7])[0].startswith("the text of 7 · 000")
