"""A DomainBed-style folder: domain/class/image."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mock_providers._errors import MockProvidersError
from mock_providers._images.pictures import SUFFIXES, decode, digest_of

_LAYOUT = "Lay it out as FOLDER/domain/class/image, and name the folder that holds the domains."


@dataclass(frozen=True)
class Picture:
    path: Path
    label: str
    digest: str


@dataclass(frozen=True)
class Folder:
    domains: dict[str, list[Picture]] = field(repr=False)
    """Shuffled, as online SML assumes, under names that can go in a URL."""
    classes: list[str]
    notes: list[str]
    """What was left out, and which classes a domain lacks."""


def scan(root: Path, known: Container[str] = ()) -> Folder:
    """Find the readable images. Those whose digests are `known` needn't be decoded again."""
    found: dict[str, list[Picture]] = {}
    stray, unreadable = [], []
    for path in _visible_files(root):
        parts = path.relative_to(root).parts
        if len(parts) < 3 or path.suffix.lower() not in SUFFIXES:
            stray.append(Path(*parts))
        elif digest := _digest_if_readable(path, known):
            found.setdefault(parts[0], []).append(Picture(path, parts[1], digest))
        else:
            unreadable.append(Path(*parts))
    notes = [
        f"Left out {len(paths)} {what}: {_some(list(map(str, paths)))}."
        for paths, what in ((stray, "stray file(s)"), (unreadable, "unreadable image(s)"))
        if paths
    ]
    if len(found) < 2:
        seen = f"only the domain {next(iter(found))!r}" if found else "no domain with images"
        raise MockProvidersError(" ".join([f"{root} holds {seen}; it needs two.", _LAYOUT, *notes]))

    classes = sorted({picture.label for pictures in found.values() for picture in pictures})
    domains: dict[str, list[Picture]] = {}
    for title, pictures in found.items():
        labels = {picture.label for picture in pictures}
        if len(labels) < 2:
            raise MockProvidersError(f"{root / title} has images of only one class. {_LAYOUT}")
        if (name := _url_safe(title)) in domains:
            raise MockProvidersError(
                f"Rename {root / title}: in a URL it becomes {name!r}, as another domain does."
            )
        if missing := [label for label in classes if label not in labels]:
            notes.append(f"{name} has no images of {_some(missing)}; its experts never say so.")
        order = np.random.default_rng(0).permutation(len(pictures))
        domains[name] = [pictures[row] for row in order]
    return Folder(domains, classes, notes)


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise MockProvidersError(f"Cannot read {path}: {error.strerror}.") from None


def _visible_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Follows links, which is how data sets are often put together, but not round in a loop."""
    try:
        entries = [] if folder.resolve() in above else sorted(folder.iterdir())
    except OSError as error:
        raise MockProvidersError(f"Cannot read {folder}: {error.strerror}. {_LAYOUT}") from None
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _visible_files(entry, above | {folder.resolve()})
        else:
            yield entry


def _digest_if_readable(path: Path, known: Container[str]) -> str | None:
    try:
        content = path.read_bytes()
        if (digest := digest_of(content)) not in known:
            decode(content)
    except (OSError, ValueError):
        return None
    return digest


def _url_safe(title: str) -> str:
    return re.sub(r"\W", "_", title, flags=re.ASCII)


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")
