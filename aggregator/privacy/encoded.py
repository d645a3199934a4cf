"""Bytes that come in another form: base64, hex, a data: URL, a Python literal or numbers."""

import codecs
import re
from base64 import b64decode, b64encode, urlsafe_b64encode
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote_from_bytes, unquote, unquote_to_bytes

import numpy as np

from aggregator.privacy.images import is_image

_SHORTEST_BARE = 32
_LETTER = "[A-Za-z0-9+/_-]"
# MIME and PEM break the lines, JSON may escape those breaks and slashes, and a URL escapes more.
_BASE64 = (
    rf"(?:{_LETTER}{{60,80}}+(?:\r?\n[ \t]*+|(?:\\r)?\\n))*+"
    rf"(?:{_LETTER}++|\\/|%2[BbFf])*+(?:=|%3[Dd]){{0,2}}"
)
_ESCAPE = r"""\\(?:x[0-9a-f]{2}|[nrt'\\])"""
# This is how pandas writes bytes to a CSV file.
_LITERAL = (
    r"""(?=b['"][^'"]{0,32}\\x)"""
    rf"""b(?P<quote>['"])(?:{_ESCAPE}|(?!(?P=quote)|\\)[ -~])*+(?P=quote)"""
)
# A whole file that was read as text. Its header has a NUL and its body is not ASCII.
_LATIN_1 = r"\A(?=[^\0]{0,32}\0)(?=[\0-\x7f]*+[\x80-\xff])[\0-\xff]++\Z"
_CANDIDATE = re.compile(
    r"(?i:\bdata:(?:[a-z]++/[\w.+-]++)?(?:;[\w-]++=[\w.-]++)*+;base64,)\s*+"
    rf"(?P<base64_url>{_BASE64})"
    r"|(?i:\bdata:[a-z]++/[\w.+;=-]++,)(?P<escaped_url>[^\s\"<>]++)"
    rf"|\b(?P<literal>{_LITERAL})"
    rf"|(?P<latin_1>{_LATIN_1})"
    rf"|(?<!{_LETTER})(?=[\w+/\\%-]{{{_SHORTEST_BARE}}})(?P<bare>{_BASE64})",
    re.ASCII,
)
_HEX = re.compile(r"(0?x)?((?:[0-9A-Fa-f]{2})++)")
# Any long word is valid base64, so only a known beginning shows that it is a document, an archive
# or a recording.
_OTHER_FILE = re.compile(
    rb"%PDF-|\{\\rtf|\xd0\xcf\x11\xe0|PK\x03\x04|\x1f\x8b\x08|BZh\d|\xfd7zXZ|\(\xb5/\xfd|7z\xbc\xaf"
    rb"|Rar!|PAR1|SQLite |RIFF|ID3[\2-\4]|OggS|fLaC|....ftyp|\x1aE\xdf\xa3|.{257}ustar",
    re.DOTALL,
)
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")
_SHORTEST_FILE = 16
# The bytes, and how to write others in the same form.
_Decoded = tuple[bytes, Callable[[bytes], str]]


class Encoded(NamedTuple):
    start: int
    end: int
    data: bytes
    encode: Callable[[bytes], str]
    """Writes other bytes as these were written."""


def may_hold_files(text: str) -> bool:
    """A quick test that decodes nothing."""
    has_mark = ":" in text or "\\" in text or "\0" in text  # Only bare base64 needs none of these.
    if not has_mark and max(map(len, text.split()), default=0) < _SHORTEST_BARE:
        return False
    return _CANDIDATE.search(text) is not None


def encoded_in(text: str) -> Iterator[Encoded]:
    """Find the files, and the other texts, that are encoded in a text."""
    for match in _CANDIDATE.finditer(text):
        form = str(match.lastgroup)
        data, encode = _DECODERS[form](match[form])
        if data and (form.endswith("_url") or _is_file(data) or is_plain_text(data)):
            yield Encoded(*match.span(form), data, encode)


def is_plain_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(data) and not _is_file(data)


def file_in_numbers(numbers: list[Any] | np.ndarray[Any, Any]) -> bytes | None:
    """Return the file whose bytes these numbers are, in one row or one column, if any."""
    if isinstance(numbers, list):
        is_bytes = all(type(number) is int and 0 <= number < 256 for number in numbers)
        data = bytes(numbers) if is_bytes else b""
    elif numbers.dtype.kind in "iu" and numbers.size in numbers.shape:
        as_bytes = numbers.astype(np.uint8)
        is_bytes = np.array_equal(as_bytes.astype(numbers.dtype), numbers)
        data = as_bytes.tobytes() if is_bytes else b""
    else:
        return None
    return data if len(data) >= _SHORTEST_FILE and _is_file(data) else None


def _is_file(data: bytes) -> bool:
    return is_image(data) or _OTHER_FILE.match(data) is not None


def _from_base64_or_hex(written: str) -> _Decoded:
    if digits := _HEX.fullmatch(written):
        prefix = digits[1] or ""
        return bytes.fromhex(digits[2]), lambda data: prefix + data.hex()
    return _from_base64(written)


def _from_base64(written: str) -> _Decoded:
    letters = re.sub(r"\\[rn]|[\\\s=]", "", unquote(written))
    # A spare letter at the end holds no whole byte, and spare padding is ignored.
    whole = letters[:-1] if len(letters) % 4 == 1 else letters
    data = b64decode(whole.replace("-", "+").replace("_", "/") + "==")
    if "%" in written:
        return data, lambda data: quote_from_bytes(b64encode(data), safe="")
    if "-" in letters or "_" in letters:
        return data, lambda data: urlsafe_b64encode(data).decode()
    return data, lambda data: b64encode(data).decode()


def _from_escaped_url(written: str) -> _Decoded:
    return unquote_to_bytes(written.encode(errors="replace")), quote_from_bytes


def _from_literal(written: str) -> _Decoded:
    return codecs.decode(written[2:-1], "unicode_escape").encode("latin-1"), repr


def _from_latin_1(written: str) -> _Decoded:
    return written.encode("latin-1"), lambda data: data.decode("latin-1")


_DECODERS = {
    "base64_url": _from_base64,
    "escaped_url": _from_escaped_url,
    "literal": _from_literal,
    "latin_1": _from_latin_1,
    "bare": _from_base64_or_hex,
}
