"""Named arrays in an `.npz` file, with a JSON header that gives their format and its version.

A file may be damaged, hostile or of another kind, so nothing in it is trusted.
"""

import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from aggregator._errors import StateError
from aggregator.storage.atomic import LEFT_ALONE, replacing

JsonHeader = dict[str, Any]
Arrays = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class ArrayFormat:
    name: str | None
    """The header's `format`. A layout that users write themselves has none, and no header."""
    version: int = 1
    what: str
    """What messages call such a file."""
    advice: str = LEFT_ALONE
    """It ends the message about a damaged file."""
    is_compressed: bool = False
    most_bytes: int | None = None
    """The limit on the size of all the arrays, once they are unpacked."""
    upgrade: Callable[[Arrays], tuple[JsonHeader, Arrays] | None] = lambda _: None
    """Turns an older version's arrays into today's. It returns None for any other arrays."""

    def write(self, path: Path, header: JsonHeader, arrays: Arrays) -> None:
        """Replace `path` atomically."""
        with self.explaining_failure(path), replacing(path) as file:
            self.dump(file, header, arrays)

    def dump(self, file: BinaryIO, header: JsonHeader, arrays: Arrays) -> None:
        if self.name is not None:
            text = json.dumps({"format": self.name, "version": self.version, **header})
            arrays = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
        save = np.savez_compressed if self.is_compressed else np.savez
        save(file, **arrays)

    @contextmanager
    def explaining_failure(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"cannot write the {self.what} {path}: {error.strerror}") from None

    @contextmanager
    def reading(
        self, place: Path | str, content: bytes | None = None
    ) -> Iterator[tuple[JsonHeader, Arrays]]:
        """Open the file at `place`, or the `content` that came from there.

        Any error in the block, other than a `StateError`, means that the file is damaged.
        """
        try:
            file = Path(place).open("rb") if content is None else io.BytesIO(content)  # noqa: SIM115
        except OSError as error:
            raise StateError(f"cannot read the {self.what} {place}: {error.strerror}") from None
        try:
            with file, NpzFile(file, allow_pickle=False) as archive:
                header, arrays = self._contents(archive)
                if self.name is not None and header["version"] > self.version:
                    raise too_new(place, f"has format version {header['version']}")
                yield header, arrays
        except StateError:
            raise
        except Exception:  # zipfile, zlib, numpy and pydantic raise many types for a damaged file.
            raise StateError(
                f"{place} is damaged, or is not a {self.what}. {self.advice}"
            ) from None

    def recognises(self, path: Path) -> bool:
        """Say whether the file claims to have this format, in any version."""
        with (
            suppress(Exception),
            path.open("rb") as file,
            NpzFile(file, allow_pickle=False) as archive,
        ):
            self._contents(archive)
            return True
        return False

    def _contents(self, archive: NpzFile) -> tuple[JsonHeader, Arrays]:
        if self.most_bytes is not None:
            require(unpacked_size(archive, archive.files) <= self.most_bytes)
        if self.name is None:
            return {}, archive
        header, arrays = self.upgrade(archive) or (read_json(archive["header"]), archive)
        require(header["format"] == self.name)
        return header, arrays


def too_new(place: object, evidence: str) -> StateError:
    return StateError(
        f"{place} {evidence}, which this release doesn't know; upgrade smee-aggregator"
    )


def require(condition: object) -> None:
    """Call this while `reading`, to declare the file damaged unless the condition holds."""
    if not condition:
        raise ValueError("the arrays don't fit together")


def read_json(array: NDArray[Any]) -> Any:
    return json.loads(array.tobytes())


def read_array(
    arrays: Arrays, name: str, *shape: int | None, dtype: type = np.float64
) -> NDArray[Any]:
    """Require finite numbers of this shape, in which None stands for any length.

    Only the default type may hold negative numbers.
    """
    array: NDArray[Any] = arrays[name].astype(dtype, casting="safe", copy=False)
    require(all(wanted in (None, got) for wanted, got in zip(shape, array.shape, strict=True)))
    require(np.isfinite(array).all())
    require(dtype is np.float64 or (array >= 0).all())
    return array


def with_prefix(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Undo `with_prefix`, and leave out the other arrays."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def unpacked_size(archive: Arrays, names: Iterable[str]) -> int:
    members: zipfile.ZipFile = archive.zip  # type: ignore[attr-defined]
    return sum(members.getinfo(f"{name}.npy").file_size for name in names)
