"""A SQLite file whose rows are named by keyed hashes, worked on from a thread of its own."""

import hashlib
import hmac
import os
import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Generic, TypeVar

from aggregator._errors import StateError
from aggregator.storage.atomic import draft_for, locked
from aggregator.storage.database import Database
from aggregator.storage.sqlite import CLOSED_BEFORE_FORK, Format

Row = TypeVar("Row")
Outcome = TypeVar("Outcome")
KEY_CHECK = "key check"
_KEY_BYTES, _LOCK_SECONDS = 32, 10


class Key:
    """Without it, nobody can test whether a hash is that of some item."""

    def __init__(self, secret: bytes | None = None) -> None:
        """With no secret, it makes one that is never stored."""
        self._secret = secret or secrets.token_bytes(_KEY_BYTES)
        self._prepared = hmac.new(self._secret, digestmod="sha256")

    def hash(self, message: bytes) -> bytes:
        hashing = self._prepared.copy()  # Preparing the key takes longer than hashing a text.
        hashing.update(message)
        return hashing.digest()

    @property
    def check(self) -> bytes:
        """It tells keys apart, and gives nothing away."""
        return self.hash(KEY_CHECK.encode())

    def lock(self, other: "Key") -> bytes:
        """Encrypt another key, so that only this one can `unlock` it, given the other's `check`."""
        return self._masked(other._secret, other.check)  # noqa: SLF001

    def unlock(self, masked: bytes, check: bytes) -> "Key | None":
        key = Key(self._masked(masked, check))
        return key if key.check == check else None

    def _masked(self, secret: bytes, check: bytes) -> bytes:
        # Fingerprints are made by another function, so none of them can reveal the mask.
        mask = hashlib.shake_256(check + self._secret).digest(len(secret))
        return bytes(a ^ b for a, b in zip(secret, mask, strict=True))


def load_key(database: Database, path: Path | None, is_new: bool) -> Key:
    """Read the key of a store. For a new store, make the key if need be, and bind the two."""
    store = database.path
    path = path or store.with_name(f"{store.name}.key")
    key = read_key(path, store, may_create=is_new)
    if is_new:
        database.properties.set(KEY_CHECK, key.check)
    elif database.properties.get(KEY_CHECK) != key.check:
        raise StateError(
            f"{path} is not the key of {store}; name the right key file with `key_file`"
        )
    return key


def read_key(path: Path, owner: object, *, may_create: bool) -> Key:
    try:
        if may_create and not path.exists():
            _create_key(path)
        secret = path.read_bytes().strip()
    except OSError as error:
        raise StateError(
            f"cannot use {path}, the key of {owner}: {error.strerror}. "
            "Restore it, or name it with `key_file`"
        ) from None
    if len(secret) < _KEY_BYTES:
        raise StateError(f"{path} is too short for a key; it needs {_KEY_BYTES} bytes")
    return Key(secret)


def _create_key(path: Path) -> None:
    """The key appears whole or not at all, and never replaces another process's."""
    with draft_for(path) as draft:
        with draft.open("wb") as file:
            file.write(f"{secrets.token_hex(_KEY_BYTES)}\n".encode())
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(draft, path)
        except FileExistsError:
            pass
        except OSError:  # FAT, exFAT and some shares have no hard links.
            with locked(path, _LOCK_SECONDS):
                if not path.exists():
                    draft.replace(path)


class HashedStore(Generic[Row, Outcome]):
    """Rows that arrive while the disk is busy share the next transaction, and its outcome."""

    key: Key

    def __init__(
        self,
        form: Format,
        path: Path,
        key_file: Path | None,
        work: Callable[[Database, list[Row]], Outcome],
    ) -> None:
        self._name, self._key_file, self._work = f"aggregator-{form.name}", key_file, work
        self.database = Database(form, path, "write", self._load_key)
        self._was_opened = False
        self.database.open()
        self._lock = threading.Lock()
        CLOSED_BEFORE_FORK.add(self)
        self._thread: ThreadPoolExecutor | None = None
        self._next: tuple[list[Row], Future[Outcome | StateError]] | None = None

    def submit(self, rows: Sequence[Row]) -> Future[Outcome | StateError]:
        """An error is returned, not raised, since nobody may be waiting for it."""
        with self._lock:
            if self._next is None:
                self._thread = self._thread or ThreadPoolExecutor(1, self._name)
                self._next = [], self._thread.submit(self._commit)
            self._next[0].extend(rows)
            return self._next[1]

    def close(self) -> None:
        """Wait for the rows submitted so far. Submitting more opens the file again."""
        with self._lock:
            thread, self._thread = self._thread, None
        if thread is not None:
            thread.shutdown()
        self.database.close()

    def _commit(self) -> Outcome | StateError:
        # A row submitted while closing starts a second thread, which must wait its turn.
        with self.database.lock:
            with self._lock:
                rows, self._next = self._next[0] if self._next else [], None
            try:
                with self.database.writing():
                    return self._work(self.database, rows)
            except StateError as error:
                return error

    def _load_key(self, is_new: bool) -> None:
        key = load_key(self.database, self._key_file, is_new)
        if self._was_opened and key.hash(b"") != self.key.hash(b""):
            raise StateError(
                f"the key of {self.database.path} was replaced while in use; start again"
            )
        self.key, self._was_opened = key, True
