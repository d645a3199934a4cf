import io
import logging
import struct
import wave
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin, TiffImagePlugin

from aggregator import InputError
from aggregator.privacy.images import without_metadata

SECRET = b"canary-51.5N"
XMP = b"<x:xmpmeta>" + SECRET + b"</x:xmpmeta>"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def picture(seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (15, 23, 3), np.uint8))


def saved(kind, mode="RGB", frames=1, **options):
    if frames > 1:
        options |= {"save_all": True, "append_images": [picture(n) for n in range(1, frames)]}
    file = io.BytesIO()
    picture().convert(mode).save(file, kind, **options)
    return file.getvalue()


def exif(orientation=1, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x0112], tags[0x010F] = orientation, SECRET.decode()
    tags[0x8825] = {27: SECRET}  # GPS
    return tags.tobytes()


def metadata_for(kind):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", SECRET.decode())
    text.add_text("Comment", SECRET.decode(), zip=True)
    text.add_itxt("XML:com.adobe.xmp", XMP.decode())
    text.add(b"prVt", SECRET, after_idat=True)
    return {
        "JPEG": {"exif": exif(), "xmp": XMP, "comment": SECRET},
        "PNG": {"exif": exif(), "pnginfo": text},
        "WEBP": {"exif": exif(), "xmp": XMP},
        "GIF": {"comment": SECRET},
        "TIFF": {"tiffinfo": {315: SECRET.decode(), 700: XMP, 65000: SECRET.decode()}},
        "BMP": {},
    }[kind]


def as_seen(data):
    with Image.open(io.BytesIO(data)) as image:
        frames = [ImageOps.exif_transpose(frame) for frame in ImageSequence.Iterator(image)]
    shown = ("icc_profile", "duration", "loop")
    return [(f.size, f.convert("RGBA").tobytes(), [f.info.get(k) for k in shown]) for f in frames]


def segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


VARIANTS = [
    ("JPEG", {}),
    ("JPEG", {"progressive": True, "icc_profile": PROFILE}),
    ("JPEG", {"mode": "CMYK", "restart_marker_blocks": 1}),
    ("PNG", {"mode": "RGBA", "icc_profile": PROFILE}),
    ("PNG", {"mode": "P", "transparency": 3}),
    ("PNG", {"frames": 3, "duration": 40}),
    ("WEBP", {}),
    ("WEBP", {"lossless": True, "icc_profile": PROFILE}),
    ("WEBP", {"frames": 3, "duration": 40}),
    ("GIF", {}),
    ("GIF", {"frames": 3, "duration": 40, "loop": 2}),
    ("TIFF", {"icc_profile": PROFILE}),
    ("TIFF", {"mode": "I;16B"}),
    ("TIFF", {"big_tiff": True}),
    ("TIFF", {"compression": "jpeg"}),
    ("TIFF", {"compression": "tiff_lzw", "strip_size": 200}),
    ("TIFF", {"compression": "group4", "mode": "1"}),
    ("TIFF", {"frames": 3}),
    ("BMP", {}),
    ("BMP", {"mode": "1"}),
]


@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_metadata_goes_unlogged_and_the_picture_stays(kind, options, caplog, capfd):
    original = saved(kind, **options, **metadata_for(kind))
    assert kind == "BMP" or SECRET in original
    with caplog.at_level(logging.DEBUG):
        cleaned = without_metadata(original + SECRET)
    assert SECRET not in cleaned
    assert b"zTXt" not in cleaned
    assert "canary" not in caplog.text + capfd.readouterr().err
    assert as_seen(cleaned) == as_seen(original)
    assert without_metadata(cleaned) == cleaned


# Pillow leaves stray bytes between a TIFF's pages, and they are blanked like any others.
@pytest.mark.parametrize(("kind", "options"), [v for v in VARIANTS if v != ("TIFF", {"frames": 3})])
def test_an_image_with_no_metadata_comes_back_byte_for_byte(kind, options):
    original = saved(kind, **options)
    assert without_metadata(original) == original


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "endian"), [(2, "<"), (6, ">"), (8, "<")])
def test_orientation_is_kept(kind, orientation, endian):
    original = saved(kind, exif=exif(orientation, endian))
    cleaned = without_metadata(original)
    assert SECRET in original
    assert SECRET not in cleaned
    assert as_seen(cleaned) == as_seen(original) != as_seen(saved(kind))


def test_a_jpeg_loses_thumbnails_iptc_and_what_lies_between_its_scans():
    plain = saved("JPEG", progressive=True)
    last_scan = plain.rindex(b"\xff\xda")
    laden = b"".join(
        [
            plain[:2],
            segment(0xE0, plain[6:18] + b"\2\2" + SECRET),
            segment(0xE0, b"JFXX\0\x10" + saved("JPEG")),
            segment(0xE1, exif() + saved("JPEG")),
            segment(0xE1, b"Exif\0\0unreadable " + SECRET),
            segment(0xED, b"Photoshop 3.0\08BIM\4\4" + SECRET),
            SECRET,
            plain[20:last_scan],
            segment(0xFE, SECRET),
            plain[last_scan:],
            b"\0\0\0\x18ftypmp42" + SECRET,
        ]
    )
    assert without_metadata(laden) == plain


def test_an_mpo_keeps_its_first_picture():
    assert without_metadata(saved("MPO", frames=2, exif=exif())) == saved("JPEG")


def test_a_tiff_loses_its_thumbnail():
    thumbnail = Image.frombytes("L", (len(SECRET), 1), SECRET)
    file = io.BytesIO()
    # Page by page, since an old Pillow's `save_all` gives every page the same tags.
    with TiffImagePlugin.AppendingTiffWriter(file) as writer:
        for page, tags in [(picture(0), {}), (thumbnail, {254: 1}), (picture(1), {})]:
            page.save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
    original = file.getvalue()
    cleaned = without_metadata(original)
    assert SECRET in original
    assert SECRET not in cleaned
    assert as_seen(cleaned) == as_seen(original)[::2]


@pytest.mark.parametrize(("space", "stays"), [(b"DEBM", True), (b"KNIL", False)])
def test_a_bmp_keeps_an_embedded_profile_and_loses_a_path_to_one(space, stays):
    plain = saved("BMP")
    header = bytearray(plain[:54].ljust(138, b"\0"))
    header[10:18], header[70:74] = struct.pack("<II", 138, 124), space
    header[126:134] = struct.pack("<II", 124 + len(plain[54:]), len(SECRET))
    cleaned = without_metadata(bytes(header) + plain[54:] + SECRET)
    assert (SECRET in cleaned) == stays
    assert as_seen(cleaned) == as_seen(plain)


@pytest.mark.parametrize("mode", ["RGB", "L", "1", "I"])
def test_a_ppm_loses_its_comments(mode):
    plain = saved("PPM", mode)
    cleaned = without_metadata(plain[:3] + b"# " + SECRET + b"\n" + plain[3:] + SECRET)
    assert SECRET not in cleaned
    assert as_seen(cleaned) == as_seen(plain)


def test_a_ppm_in_text_loses_its_comments():
    assert without_metadata(b"P2 2 1 9\n3 #" + SECRET + b"\n4") == b"P2 2 1 9\n3 \n4"


def test_other_bytes_are_not_images():
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(100))
    others = [b"", b"ID3\4\0", b"\xff\xfb\x90\0", b"\0\0\0\x20ftypM4A ", b"BMW makes a fine car"]
    for data in [sound.getvalue(), b"<svg><path/></svg>", b"P1 incident", *others]:
        assert without_metadata(data) is None


def bomb():
    plain = saved("PNG")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + plain[24:29]
    return plain[:12] + header + zlib.crc32(header).to_bytes(4) + plain[33:]


def looped_tiff():
    data = bytearray(saved("TIFF"))
    link = 10 + 12 * data[8]
    data[link : link + 4] = data[4:8]
    return bytes(data)


UNCLEANABLE = {
    "HEIC": (b"\0\0\0\x18ftypheic" + SECRET, "HEIC"),
    "AVIF": (b"\0\0\0\x20ftypavif" + SECRET, "AVIF"),
    "JPEG XL": (b"\0\0\0\x0cJXL \r\n\x87\n" + SECRET, "JPEG XL"),
    "DICOM": (bytes(128) + b"DICM" + SECRET, "DICOM"),
    "SVG": (b'<?xml version="1.0"?>\n<svg><metadata>' + SECRET + b"</metadata></svg>", "SVG"),
    "TGA": (saved("TGA", id_section=SECRET), "TGA"),
    "icon": (saved("ICO", sizes=[(8, 8)]), "icon"),
    "fake PNG": (b"\x89PNG\r\n\x1a\n" + SECRET, "damaged"),
    "fake JPEG": (b"\xff\xd8\xff" + SECRET + b"\xff\xd9", "damaged"),
    "raw": (saved("TIFF", tiffinfo={330: 8}), "unusual"),
    "loop": (looped_tiff(), "damaged"),
    "bomb": (bomb(), "too many pixels"),
    **{
        f"half a {kind}": (saved(kind)[: len(saved(kind)) // 2], "damaged")
        for kind in dict(VARIANTS)
    },
}


@pytest.mark.parametrize("name", UNCLEANABLE)
def test_an_image_that_cannot_be_cleaned_is_refused(name):
    data, reason = UNCLEANABLE[name]
    with pytest.raises(InputError, match=f"{reason}.*`keep_image_metadata = true`") as caught:
        without_metadata(data)
    assert caught.value.__context__ is None
    assert "canary" not in str(caught.value)


@pytest.mark.parametrize("kind", dict(VARIANTS))
@given(st.data())
def test_damage_gives_a_refusal_or_an_image_that_opens(kind, data):
    damaged = bytearray(saved(kind, **metadata_for(kind)))
    damaged[data.draw(st.integers(18, 250))] = data.draw(st.integers(0, 255))
    try:
        cleaned = without_metadata(bytes(damaged))
    except InputError:
        return
    assert Image.open(io.BytesIO(cleaned)).format == kind
