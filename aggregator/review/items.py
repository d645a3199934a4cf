"""Hold the items that may be shown soon, so that showing one needs no pass over the file."""

import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from aggregator._items import IMAGE_FORMATS
from aggregator.ensemble.answers import Ints
from aggregator.tables import Table
from aggregator.tables.images import ImageFolder
from aggregator.tables.values import as_text

Fields = dict[str, str | bytes | Path]
"""By name: text, or what may be an image."""
_MOST_CHARACTERS, _BYTES_AHEAD, _MOST_PIXELS = 100_000, 200 << 20, (1600, 1600)
_START = 80


class ShownItems:
    def __init__(self, table: Table, positions: Ints) -> None:
        self._table, self._positions = table, positions
        self._held: dict[int, Fields] = {}

    def fields(self, row: int) -> Fields:
        position = int(self._positions[row])
        if isinstance(self._table, ImageFolder):
            return {"": self._table.path_of(position)}
        self.load([row])
        return self._held[position]

    def start_of(self, row: int) -> str:
        """Return enough of the item to find it by in a list."""
        values = (v.name if isinstance(v, Path) else v for v in self.fields(row).values())
        return " ".join(value[:_START] for value in values if isinstance(value, str))[:_START]

    def load(self, needed: Iterable[int], later: Iterable[int] = ()) -> None:
        """If the file must be read for those `needed`, also keep those for `later` that fit."""
        missing = set(self._positions[list(needed)].tolist()) - self._held.keys()
        if not missing or isinstance(self._table, ImageFolder):
            return
        spare, room, found = set(self._positions[list(later)].tolist()), _BYTES_AHEAD, {}
        for position, row in enumerate(self._table.rows()):
            if position in missing or (room > 0 and position in spare):
                found[position] = fields = _fields(row.item)
                room -= sum(len(value) for value in fields.values() if not isinstance(value, Path))
        self._table.check_unchanged()
        self._held |= found


def as_jpeg(content: bytes | Path) -> bytes | None:
    """Browsers can't show every format that a job takes. None if it is no image."""
    with suppress(Exception):  # Damage surfaces from each format's decoder, as many types.
        source = content if isinstance(content, Path) else io.BytesIO(content)
        with Image.open(source, formats=IMAGE_FORMATS) as opened:
            opened.thumbnail(_MOST_PIXELS)
            image = ImageOps.exif_transpose(opened).convert("RGBA")
        flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        flat.convert("RGB").save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return buffer.getvalue()
    return None


def _fields(item: Any) -> Fields:
    named = item if isinstance(item, dict) else {"": item}
    return {
        name: value if isinstance(value, bytes) else _cut(as_text(value))
        for name, value in named.items()
    }


def _cut(text: str) -> str:
    n_left = len(text) - _MOST_CHARACTERS
    return text if n_left <= 0 else f"{text[:_MOST_CHARACTERS]}… ({n_left:,} more characters)"
