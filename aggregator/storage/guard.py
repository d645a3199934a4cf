"""The one rule for when a command may replace a file.

A command replaces only what the same kind of command wrote, and nobody has changed since. A job's
journal keeps a digest of each such file. A file that belongs to no job ends with its own digest.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import BinaryIO

from aggregator._errors import ConfigError, StateError
from aggregator.storage.answer_store import AnswerStore, read_property
from aggregator.storage.atomic import draft_for, replacing
from aggregator.storage.sqlite import is_database

# SQLite keeps a database's newest rows in files beside it, and we keep its key there.
_COMPANION = re.compile(r"(-wal|-shm|-journal|\.key)$")
_WRITTEN = "wrote {} as {}"
_ZIP = b"PK\3\4"


@dataclass(frozen=True, kw_only=True)
class Target:
    """A file that a command is to write."""

    path: Path
    kind: str
    """What such a file is, as in "report". It is stored."""
    overwrite: bool = False
    needed: Mapping[str, Path] = field(default_factory=dict)
    """Files that not even `overwrite` gives up, each by what it is."""
    journals: Sequence[Path] = ()
    """The journals that may know the file."""
    copy_name: str | None = None
    """If given, a changed file is no obstacle. A copy of it is kept, with this word in its name."""
    advice: str = ""
    """It ends the message that refuses someone else's file."""
    on_copy: Callable[[Path], None] = lambda _: None

    def check(self) -> None:
        """Refuse now what could not be written later."""
        try:
            self._refuse_what_is_needed()
            if not (self.overwrite or self.copy_name or self.is_replaceable()):
                raise ConfigError(
                    f"{self.path} already exists, and may hold someone's work. Name another file, "
                    f"or add --overwrite to replace it{self.advice}"
                )
            # A trial finds what permissions don't show, such as a name too long for its draft.
            with draft_for(self.path.resolve()):
                pass
        except OSError as error:
            raise ConfigError(
                f"cannot write {self.path}: {error.strerror}. Choose a file in a folder that "
                "exists and that you may write to"
            ) from None

    def is_replaceable(self) -> bool:
        """Say whether replacing the file would lose nobody's work."""
        if not self.path.exists() or not (size := self.path.stat().st_size):
            return True
        with self.path.open("rb") as file:
            if self.journals:
                key = _WRITTEN.format(_digest(file, size).hex(), self.kind)
                return any(read_property(path, key) for path in self.journals)
            digest = _digest(file, size - len(self._seal(bytes(32))))
            return file.read() == self._seal(digest)

    @contextmanager
    def writing(self, store: AnswerStore | None = None) -> Iterator[BinaryIO]:
        """Write the file atomically. If it has `journals`, give the `store` that is to know it."""
        try:
            with replacing(self.path) as file:
                yield file
                size = file.seek(0, os.SEEK_END)
                if store is None:
                    self._add_seal(file, size)
                else:
                    store.properties.set(_WRITTEN.format(_digest(file, size).hex(), self.kind), 1)
                self.check()  # The file may have been edited while the command ran.
                if self.copy_name and not self.is_replaceable():
                    self.on_copy(keep_copy(self.path, self.copy_name))
        except OSError as error:
            raise StateError(
                f"Cannot write {self.path}: {error.strerror}. Any earlier {self.kind} was left as "
                "it is. Put that right, then run the command again"
            ) from None

    def _refuse_what_is_needed(self) -> None:
        path = self.path.resolve()
        if str(self.path) == "-" or (path.exists() and not path.is_file()):
            raise ConfigError(f"{self.path} is a folder or a stream; name a file to write")
        for what, other in self.needed.items():
            if path == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ConfigError(f"writing {self.path} would overwrite {what}; name another file")
        if is_database(path) or is_database(Path(_COMPANION.sub("", str(path)))):
            raise ConfigError(f"{self.path} is a database, or belongs to one; name another file")

    def _seal(self, digest: bytes) -> bytes:
        return f"<!-- smee-aggregator {self.kind} {digest.hex()} -->\n".encode()

    def _add_seal(self, file: BinaryIO, size: int) -> None:
        file.seek(0)
        if file.read(len(_ZIP)) == _ZIP:  # An archive ends with the length of its comment.
            file.seek(size - 2)
            file.write(len(self._seal(bytes(32))).to_bytes(2, "little"))
        file.write(self._seal(_digest(file, size)))


def keep_copy(path: Path, word: str) -> Path:
    """Copy `out.csv` to `out.WORD.csv`, or to `out.WORD-2.csv` and so on if that is taken."""
    names = (f"{path.stem}.{word}{f'-{n}' if n > 1 else ''}{path.suffix}" for n in count(1))
    copy = next(each for each in map(path.with_name, names) if not os.path.lexists(each))
    with path.open("rb") as original, replacing(copy) as file:
        shutil.copyfileobj(original, file)
    return copy


def _digest(file: BinaryIO, size: int) -> bytes:
    """Hash the first `size` bytes, and leave the file's position after them."""
    file.seek(0)
    digest = hashlib.sha256()
    while chunk := file.read(max(min(size - file.tell(), 1 << 20), 0)):
        digest.update(chunk)
    return digest.digest()
