"""TIFF's directories of tags, which are also the form that EXIF takes in other images."""

import struct
from contextlib import suppress
from typing import NamedTuple

_PAGE_TYPE, _COMPRESSION, _ORIENTATION, _SUB_IMAGES = 254, 259, 274, 330
_OLD_JPEG = 6
_OFFSETS_AND_SIZES = {273: 279, 324: 325}
"""The tags that say where the strips, or the tiles, are."""
_PICTURE_TAGS = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 266, 273, 274, 277, 278, 279, 280, 281, 282, 283),
    *(284, 292, 293, 296, 297, 301, 317, 318, 319, 320, 322, 323, 324, 325, 332, 338, 339, 340),
    *(341, 347, 529, 530, 531, 532, 34675),
}
"""Size, layout, compression, colour and orientation."""
_WHOLE_NUMBERS = {1: "B", 3: "H", 4: "I", 16: "Q"}
_TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 16: 8}


def take(data: bytes, start: int, size: int) -> bytes:
    """A slice that must be all there."""
    if size < 0 or start + size > len(data):
        raise ValueError("cut short")
    return data[start : start + size]


def only_orientation(exif: bytes) -> bytes | None:
    """Return EXIF that says only how the picture is turned, or None if it isn't."""
    # Viewers ignore EXIF that they cannot read.
    with suppress(ValueError, LookupError, struct.error):
        file = _File(exif.removeprefix(b"Exif\0\0"))
        entries, _ = file.directory(file.offset_at(file.first_link))
        (turn,) = file.numbers(entries[_ORIENTATION])
        if 2 <= turn <= 8:
            return struct.pack(">2sHIHHHIH2xI", b"MM", 42, 8, 1, _ORIENTATION, 3, 1, turn, 0)
    return None


def clean_tiff(data: bytes) -> bytes:
    """Copy the pictures to the same places in a blank file, so that every offset stays right."""
    file = _File(data)
    blank = _Blank(len(data))
    blank.put(0, data[: file.first_link])
    link, at = file.first_link, file.offset_at(file.first_link)
    seen = set()
    while at:
        if at in seen:
            raise ValueError("the pages form a loop")
        seen.add(at)
        entries, following = file.directory(at)
        is_thumbnail = _PAGE_TYPE in entries and file.numbers(entries[_PAGE_TYPE])[0] & 1
        if len(seen) == 1 or not is_thumbnail:
            blank.put(link, file.offset.pack(at))
            link = _copy_page(file, at, entries, blank)
        at = following
    blank.put(link, file.offset.pack(0))
    return data if blank.data == data else bytes(blank.data[: blank.end])


class _Entry(NamedTuple):
    type: int
    length: int
    value: bytes
    """The value if it fits, or else its offset."""


class _File:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._order = {b"II": "<", b"MM": ">"}[data[:2]]
        is_big = b"+" in data[2:4]
        self.first_link = 8 if is_big else 4
        self.offset = struct.Struct(self._order + ("Q" if is_big else "I"))
        self.count = struct.Struct(self._order + ("Q" if is_big else "H"))
        self.entry = struct.Struct(self._order + ("HHQ8s" if is_big else "HHI4s"))

    def offset_at(self, at: int) -> int:
        return int(self.offset.unpack(take(self.data, at, self.offset.size))[0])

    def directory(self, at: int) -> tuple[dict[int, _Entry], int]:
        """Return the entries by tag, and where the next directory is."""
        (count,) = self.count.unpack(take(self.data, at, self.count.size))
        table = take(self.data, at + self.count.size, count * self.entry.size)
        entries = {tag: _Entry(*rest) for tag, *rest in self.entry.iter_unpack(table)}
        end = at + self.count.size + len(table)
        return entries, self.offset_at(end) if end < len(self.data) else 0

    def value(self, entry: _Entry) -> tuple[int | None, bytes]:
        """Return where the value is, unless it is in the entry, and its bytes."""
        size = entry.length * _TYPE_SIZES[entry.type]
        if size <= self.offset.size:
            return None, entry.value[:size]
        (at,) = self.offset.unpack(entry.value)
        return at, take(self.data, at, size)

    def numbers(self, entry: _Entry) -> tuple[int, ...]:
        layout = f"{self._order}{entry.length}{_WHOLE_NUMBERS[entry.type]}"
        return struct.unpack(layout, self.value(entry)[1])


class _Blank:
    def __init__(self, size: int) -> None:
        self.data = bytearray(size)
        self.end = 0
        # Pages may share a table, but parts that overlap without limit would take hours to copy.
        self._allowance = 16 * size

    def put(self, at: int, part: bytes) -> None:
        self._allowance -= len(part)
        if self._allowance < 0:
            raise ValueError("the parts overlap")
        self.data[at : at + len(part)] = part
        self.end = max(self.end, at + len(part))


def _copy_page(file: _File, at: int, entries: dict[int, _Entry], blank: _Blank) -> int:
    """Return where the page's link to the next one goes."""
    is_old_jpeg = _COMPRESSION in entries and _OLD_JPEG in file.numbers(entries[_COMPRESSION])
    if is_old_jpeg or _SUB_IMAGES in entries:
        raise ValueError("the picture is elsewhere, as in a camera's raw file")
    kept = {tag: entry for tag, entry in entries.items() if tag in _PICTURE_TAGS}
    for tag, entry in kept.items():
        place, value = file.value(entry)
        if place is not None:
            blank.put(place, value)
        if tag in _OFFSETS_AND_SIZES:
            sizes = file.numbers(kept[_OFFSETS_AND_SIZES[tag]])
            for start, size in zip(file.numbers(entry), sizes, strict=True):
                blank.put(start, take(file.data, start, size))
    table = b"".join(file.entry.pack(tag, *entry) for tag, entry in kept.items())
    blank.put(at, file.count.pack(len(kept)) + table)
    return at + file.count.size + len(table)
