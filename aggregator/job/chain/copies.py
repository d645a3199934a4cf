"""The copies of earlier files that a journal keeps, so that the next job needs no other."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter

from aggregator.job.chain.file import EarlierFile, FileId, Reading, ScannedItems
from aggregator.job.description import relative_path, shown_path
from aggregator.job.journal import Journal
from aggregator.job.scan import Scan
from aggregator.storage.answer_store import AnswerStore, read_property
from aggregator.storage.excerpts import Excerpt, pack, unpacking
from aggregator.storage.hashed_store import Key
from aggregator.storage.reuse import keep_parts, read_part

_PROPERTY = "earlier files"


class _Copy(BaseModel):
    """An `EarlierFile` as a journal stores it, with relative paths, and its key locked."""

    path: str
    stamp: str
    excerpt: Excerpt
    reading: Reading
    parents: list[tuple[str, str]]
    has_compared: bool
    key_check: str | None
    key: str | None
    sensitivity: int | None
    key_columns: list[str] | None
    aliases: str | None
    """The digest of a part."""
    is_parent: bool
    """The journal's own job learnt from it directly."""


_COPIES = TypeAdapter(list[_Copy])
_AS_THEY_ARE = {"stamp", "excerpt", "reading", "has_compared", "sensitivity", "key_columns"}


def keep_copies(
    journal: Journal, files: Sequence[EarlierFile], parents: Collection[FileId], scanned: Scan
) -> None:
    """Keep a copy of each file, in place of those that the last run kept."""
    if not files or journal.store.is_trial:
        return
    store, copies, parts = journal.store, [], dict[str, Callable[[], bytes]]()
    relative = partial(relative_path, folder=store.path.resolve().parent)
    items = ScannedItems(scanned)
    for file in files:
        parts |= {digest: partial(file.read, digest) for digest in file.excerpt.parts}
        digest = None
        if aliases := _aliases(file, items, journal.key):
            digest = hashlib.sha256(aliases).hexdigest()
            parts[digest] = partial(bytes, aliases)
        copy = _Copy(
            **{name: getattr(file, name) for name in _AS_THEY_ARE},
            path=relative(file.path),
            parents=[(ticket, relative(path)) for ticket, path in file.parents],
            key_check=file.key_check.hex() if file.key_check else None,
            key=journal.key.lock(file.key).hex() if file.key else None,
            aliases=digest,
            is_parent=file.id in parents,
        )
        copies.append(copy)
    with store.atomically():
        keep_parts(store, parts)
        store.properties.set(_PROPERTY, _COPIES.dump_json(copies).decode())


def _aliases(file: EarlierFile, items: ScannedItems, key: Key) -> bytes | None:
    """Add our names for the items that a file with another key shares with us."""
    found = [file.aliases]
    if file.key and (file.key_check != key.check or file.aliases.size):
        for digest in file.excerpt.parts:
            with file.part(digest) as part:
                names = part["names"]
            ours, theirs = items.find(names)
            found.append(np.stack([names[theirs], items.own[ours]]))
    aliases = np.hstack(found[::-1])
    latest = np.unique(aliases[0], return_index=True)[1]
    return pack({"aliases": aliases[:, latest]}) if len(latest) else None


def has_copy(journal: Path, path: Path) -> bool:
    """Say whether the journal's job can do without a file that it learnt from."""
    return path.resolve() in (whole for _, whole in read_copies(journal, None)[1])


def read_copies(journal: Path, key: Key | None) -> tuple[list[EarlierFile], list[FileId]]:
    """Return the copies that a journal keeps, and which of them its job learnt from directly."""
    if read_property(journal, _PROPERTY) is None:
        return [], []
    with AnswerStore.reading(journal) as store:
        copies: list[_Copy] = store.properties.get(_PROPERTY, _COPIES.validate_json)
        renames = {name: each.classes.renames for name, each in store.questions.items()}
    folder, files = journal.resolve().parent, []
    for copy in copies:
        check = bytes.fromhex(copy.key_check) if copy.key_check else None
        locked = bytes.fromhex(copy.key or "")
        file = EarlierFile(
            **{name: getattr(copy, name) for name in _AS_THEY_ARE},
            path=shown_path(folder / copy.path),
            read=partial(read_part, journal),
            parents=[(ticket, (folder / path).resolve()) for ticket, path in copy.parents],
            is_copy=True,
            key_check=check,
            key=key.unlock(locked, check) if key and locked and check else None,
        )
        if copy.aliases:
            with unpacking(journal, file.read(copy.aliases)) as part:
                file.aliases = part["aliases"]
        # A review may have renamed classes since the journal's job ran.
        for own, names in copy.reading.classes.items():
            new = renames.get(copy.reading.questions[own], {})
            names.update({old: new.get(name, name) for old, name in names.items()})
        files.append(file)
    return files, [file.id for file, copy in zip(files, copies, strict=True) if copy.is_parent]
