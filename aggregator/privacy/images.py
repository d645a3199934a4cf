"""Images without their metadata.

Pillow can drop metadata only by compressing the picture again. So the file's parts are sorted
here, and those that draw the picture are copied as they are: anything unknown is left out.
Pillow then checks the result. It never sees the metadata, so it cannot log it.
"""

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator

from aggregator._errors import InputError
from aggregator.privacy.tiff import clean_tiff, only_orientation, take

_WAY_OUT = "or set `keep_image_metadata = true` to send it as it is"
_CANNOT_CLEAN = {
    rb"....ftyp(avi[fs]|hei[cxms]|hev[cxms]|mif[12]|msf1)": "a HEIC or AVIF",
    rb"\0\0\0\x0cJXL ": "a JPEG XL",  # Without this container, it has no room for metadata.
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": "a JPEG 2000",
    rb"II\xbc\x01": "a JPEG XR",
    rb"8BPS\0": "a Photoshop",
    rb"....ftypcrx |FUJIFILMCCD|IIR[OS]\x08\0|IIU\0|II\*\0....CR\x02": "a camera's raw",
    rb".{128}DICM": "a DICOM",
    rb"SIMPLE  = ": "a FITS",
    rb"v/1\x01|#\?(RADIANCE|RGBE)": "an OpenEXR or Radiance",
    rb"gimp xcf ": "a GIMP",
    rb"%!PS-Adobe-... EPSF|\xc5\xd0\xd3\xc6": "an EPS",
    rb"(\0\0[\1\2]\0|icns).*\x89PNG\r\n": "an icon's",
    rb".*+(?<=TRUEVISION-XFILE\.\0)": "a TGA",
    # A web page's icons are often SVG, with none of these parts.
    rb"(?=(\xef\xbb\xbf)?(\s|<[?!][^>]*+>)*+<svg[\s>])"
    rb".*(<metadata|<title|<desc|<image|<!--|sodipodi:|inkscape:)": "an SVG",
}


def is_image(data: bytes) -> bool:
    return is_cleanable(data) or any(re.match(each, data, re.DOTALL) for each in _CANNOT_CLEAN)


def is_cleanable(data: bytes) -> bool:
    """Say whether this starts as an image does whose picture can be told from the rest."""
    return any(re.match(signature, data, re.DOTALL) for signature, _ in _FORMATS.values())


def without_metadata(data: bytes) -> bytes | None:
    """Return the image with only its picture, colour profile and orientation; None if no image."""
    for signature, name in _CANNOT_CLEAN.items():
        if re.match(signature, data, re.DOTALL):
            raise InputError(
                f"metadata cannot be removed from {name} image; "
                f"convert it to JPEG or PNG, {_WAY_OUT}"
            )
    for name, (signature, clean) in _FORMATS.items():
        if re.match(signature, data, re.DOTALL):
            return _checked(name, clean, data)
    return None


def _checked(name: str, clean: Callable[[bytes], bytes], data: bytes) -> bytes:
    from PIL import Image

    try:
        cleaned = clean(data)
        Image.open(io.BytesIO(cleaned), formats=[name]).close()
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        problem = "has too many pixels; scale it down"
    except Exception:  # Pillow's readers raise many kinds.
        problem = "is damaged or of an unusual kind; save it again"
    else:
        return cleaned
    # Raised outside the handler: the error may quote the file.
    raise InputError(f"metadata cannot be removed from a {name} image that {problem}, {_WAY_OUT}")


_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_EXIF = b"Exif\0\0"


def _clean_jpeg(data: bytes) -> bytes:
    kept = bytearray(data[:2])
    at, in_scan = 2, False
    while found := _JPEG_MARKER.search(data, at):
        if in_scan:
            kept += data[at : found.start()]
        marker = found[0][1]
        if marker == 0xD9:
            return bytes(kept + found[0])
        size = int.from_bytes(take(data, found.end(), 2))
        if (body := _jpeg_segment(marker, take(data, found.end() + 2, size - 2))) is not None:
            kept += found[0] + (len(body) + 2).to_bytes(2) + body
        at, in_scan = found.end() + size, marker == 0xDA
    raise ValueError("no end")


def _jpeg_segment(marker: int, body: bytes) -> bytes | None:
    if 0xC0 <= marker <= 0xDF or (marker == 0xE2 and body.startswith(b"ICC_PROFILE\0")):
        return body
    if marker == 0xE0 and body.startswith(b"JFIF\0"):
        return body[:12] + b"\0\0"  # A thumbnail of no size.
    if marker == 0xEE and body.startswith(b"Adobe"):
        return body[:12]  # Says how the colours are coded.
    if marker == 0xE1 and body.startswith(_EXIF) and (exif := only_orientation(body)):
        return _EXIF + exif
    return None


_PNG_PICTURE = re.compile(
    rb"IHDR|PLTE|IDAT|IEND|tRNS|gAMA|cHRM|sRGB|iCCP|cICP|mDCV|cLLI|sBIT|bKGD|pHYs|acTL|fcTL|fdAT"
)


def _clean_png(data: bytes) -> bytes:
    kept = bytearray(data[:8])
    at, name = 8, b""
    while name != b"IEND":
        size, name = struct.unpack_from(">I4s", data, at)
        chunk = take(data, at, size + 12)
        at += len(chunk)
        if _PNG_PICTURE.match(name):
            # A wrong size would bring the next chunks along.
            if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
                raise ValueError("wrong checksum")
            kept += chunk
        elif name == b"eXIf" and (exif := only_orientation(chunk[8:-4])):
            kept += len(exif).to_bytes(4) + name + exif + zlib.crc32(name + exif).to_bytes(4)
        elif name[:1].isupper():
            raise ValueError("the picture needs an unknown chunk")
    return bytes(kept)


_WEBP_FRAME = {b"VP8 ", b"VP8L", b"ALPH"}
_WEBP_HAS_EXIF, _WEBP_HAS_XMP = 0x08, 0x04


def _clean_webp(data: bytes) -> bytes:
    kept = []
    for name, body in _riff_chunks(take(data, 12, int.from_bytes(data[4:8], "little") - 4)):
        if name in _WEBP_FRAME or name in {b"VP8X", b"ICCP", b"ANIM"}:
            kept.append((name, body))
        elif name == b"ANMF":
            frame = (_riff(*chunk) for chunk in _riff_chunks(body[16:]) if chunk[0] in _WEBP_FRAME)
            kept.append((name, body[:16] + b"".join(frame)))
        elif name == b"EXIF" and (exif := only_orientation(body)):
            kept.append((name, exif))
    name, body = kept[0]
    if name == b"VP8X":
        flags = body[0] & ~_WEBP_HAS_XMP
        if b"EXIF" not in dict(kept):
            flags &= ~_WEBP_HAS_EXIF
        kept[0] = name, bytes([flags]) + body[1:]
    return _riff(b"RIFF", b"WEBP" + b"".join(_riff(*chunk) for chunk in kept))


def _riff_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at < len(data):
        name, size = struct.unpack_from("<4sI", data, at)
        yield name, take(data, at + 8, size)
        at += 8 + size + size % 2


def _riff(name: bytes, body: bytes) -> bytes:
    return name + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)


# A frame, its timing, the count of loops, or a colour profile.
_GIF_PICTURE = re.compile(rb",|!\xf9|!\xff\x0b(NETSCAPE2\.0|ANIMEXTS1\.0|ICCRGBG1012)")


def _clean_gif(data: bytes) -> bytes:
    at = 13 + _gif_palette_size(data[10])
    kept = bytearray(data[:at])
    while (opening := take(data, at, 1)) != b";":
        if opening not in b",!":
            raise ValueError("unknown block")
        start = at
        if opening == b",":
            at += 11 + _gif_palette_size(data[at + 9])
        else:
            at += 2
        while data[at]:
            at += data[at] + 1
        at += 1
        if _GIF_PICTURE.match(data, start):
            kept += data[start:at]
    return bytes(kept + b";")


def _gif_palette_size(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0


def _clean_bmp(data: bytes) -> bytes:
    start, header = struct.unpack_from("<II", data, 10)
    if header == 12:
        width, height, bits = struct.unpack_from("<HH2xH", data, 18)
        compression = size = 0
    else:
        width, height, bits, compression, size = struct.unpack_from("<ii2xHII", data, 18)
    if compression not in {1, 2}:  # Only run-length coding has to state its size.
        size = (width * bits + 31) // 32 * 4 * abs(height)
    kept = bytearray(take(data, 0, start + size))
    if header == 124 and data[70:74] in {b"DEBM", b"KNIL"}:
        profile_at, profile_size = struct.unpack_from("<II", data, 126)
        profile = take(data, 14 + profile_at, profile_size)
        if data[70:74] == b"KNIL":  # The path of a profile, which only its author could open.
            profile = bytes(profile_size)
            kept[70:74], kept[126:134] = b"BGRs", bytes(8)
        kept = kept.ljust(14 + profile_at, b"\0")
        kept[14 + profile_at : 14 + profile_at + profile_size] = profile
    if kept.ljust(len(data), b"\0") == data:
        return data
    kept[2:6] = len(kept).to_bytes(4, "little")
    return bytes(kept)


_PPM_COMMENT = rb"#[^\r\n]*+"
_PPM_NUMBER = rb"(?:\s|%b)++(\d++)" % _PPM_COMMENT


def _clean_ppm(data: bytes) -> bytes:
    kind = data[:2]
    if kind in {b"P1", b"P2", b"P3"}:  # The pixels are written as text.
        kept = re.sub(_PPM_COMMENT, b"", data)
        if re.search(rb"[^\d\s]", kept[2:]):
            raise ValueError("not a pixel")
        return kept
    header = re.match(kind + _PPM_NUMBER * (2 if kind == b"P4" else 3) + rb"\s", data)
    if header is None:
        raise ValueError("no header")
    width, height, *brightest = map(int, header.groups())
    if kind == b"P4":
        row_size = (width + 7) // 8
    else:
        row_size = width * (3 if kind == b"P6" else 1) * (2 if brightest[0] > 255 else 1)
    return re.sub(_PPM_COMMENT, b"", header[0]) + take(data, header.end(), row_size * height)


_FORMATS = {
    "JPEG": (rb"\xff\xd8\xff", _clean_jpeg),
    "PNG": (rb"\x89PNG", _clean_png),
    "WEBP": (rb"RIFF....WEBP", _clean_webp),
    "GIF": (rb"GIF8", _clean_gif),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", clean_tiff),
    "BMP": (rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", _clean_bmp),
    "PPM": (rb"P[1-6]" + _PPM_NUMBER * 2, _clean_ppm),
}
