"""A folder of images, at any depth, in order of their paths."""

import io
import os
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from aggregator._errors import InputError
from aggregator._items import IMAGE_FORMATS, MAX_BYTES
from aggregator.tables.options import ReadOptions
from aggregator.tables.table import Problem, Row, Source, Table

# The last three can't be read, but a photograph should get a row that says so.
_SUFFIXES = tuple(
    f".{name.lower()}"
    for name in (*IMAGE_FORMATS, "jpg", "jfif", "pgm", "tif", "avif", "heic", "heif")
)
_HIDDEN = (".", "__MACOSX", "@eaDir")


class ImageFolder(Table):
    """The one column, `path`, is relative to the folder. The item is the file's bytes."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__(source, options)
        self.columns = ["path"]
        self._paths, strays = self._list()
        if not self._paths:
            raise InputError(
                f"{source.name} holds no images. The formats are {', '.join(IMAGE_FORMATS)}"
            )
        if strays:
            self.notes.append(
                f"Files left out because they are not images, or are links to folders: {strays:,}."
            )

    def rows(self, *, with_items: bool = True) -> Iterator[Row]:
        for path in self._paths:
            cells = [os.fsencode(path).decode(errors="backslashreplace")]
            if with_items:
                yield Row(cells, *_read(self._source.path / path))
            else:
                yield Row(cells, None, None)

    def path_of(self, position: int) -> Path:
        return self._source.path / self._paths[position]

    def _list(self) -> tuple[list[str], int]:
        def refuse(error: OSError) -> None:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}")

        paths, strays = [], 0
        for parent, folders, files in os.walk(self._source.path, onerror=refuse):
            folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
            strays += sum(Path(parent, name).is_symlink() for name in folders)
            inside = Path(parent).relative_to(self._source.path)
            visible = [name for name in files if not name.startswith(_HIDDEN)]
            images = [name for name in visible if name.lower().endswith(_SUFFIXES)]
            strays += len(visible) - len(images)
            paths += [(inside / name).as_posix() for name in images]
        return sorted(paths), strays

    def _stamp(self) -> object:
        stamp = 0
        for path in self._list()[0]:
            try:
                status = (self._source.path / path).stat()
                stamp = hash((stamp, path, status.st_size, status.st_mtime_ns))
            except OSError:
                stamp = hash((stamp, path))
        return stamp


def _read(path: Path) -> tuple[bytes | None, Problem | None]:
    try:
        status = path.stat()
        if status.st_size > MAX_BYTES:
            return None, Problem.TOO_LARGE
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else b""
    except OSError:
        return None, Problem.UNREADABLE
    try:
        # Pillow warns of odd metadata and large images.
        with warnings.catch_warnings(action="ignore"):
            Image.open(io.BytesIO(content), formats=IMAGE_FORMATS).verify()
    except Image.DecompressionBombError:
        return None, Problem.TOO_MANY_PIXELS
    except Exception:  # Each format's decoder raises its own types for damage.
        return None, Problem.DAMAGED
    return content, None
