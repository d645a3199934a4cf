"""A domain's statistics as an `.npz` file. It is meant to be published, so reading trusts none."""

from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.npyio import NpzFile

from aggregator._errors import StateError
from aggregator.storage.atomic import replacing
from aggregator.storage.npz import reading_arrays, unpacked_size

FORMAT, VERSION = "smee-aggregator statistics", 1
MOST_FEATURES = 4096
_MOST_BYTES = 8 * MOST_FEATURES**2 + 2**20
_SCALARS, _ARRAYS = ("encoder_name", "count"), ("mean", "covariance")


def read_statistics(path: Path) -> dict[str, Any]:
    damaged = f"{path} is damaged, or is not a statistics file; `aggregator statistics` makes one"
    with reading_arrays(path, "statistics file", damaged) as archive:
        if _member(archive, "format").item() != FORMAT:
            raise StateError(damaged)
        if _member(archive, "version").item() > VERSION:
            raise StateError(f"{path} is in a newer format; upgrade smee-aggregator")
        fields = {name: _member(archive, name).item() for name in _SCALARS}
        return fields | {name: _member(archive, name) for name in _ARRAYS}


def holds_statistics(path: Path) -> bool:
    """Say whether the file claims to hold statistics. Damage is found only when it is read."""
    with suppress(StateError), reading_arrays(path, "", "") as archive:
        return bool(_member(archive, "format").item() == FORMAT)
    return False


def write_statistics(fields: dict[str, Any], path: Path) -> None:
    """Write `path` atomically, unless it holds something other than statistics."""
    try:
        if path.exists() and not holds_statistics(path):
            raise StateError(f"{path} exists and is not a statistics file; name another")
        with replacing(path) as file:
            dump_statistics(fields, file)
    except OSError as error:
        raise StateError(f"cannot write {path}: {error.strerror}") from None


def dump_statistics(fields: dict[str, Any], file: BinaryIO) -> None:
    np.savez_compressed(file, format=FORMAT, version=VERSION, **fields)


def _member(archive: NpzFile, name: str) -> Any:
    if unpacked_size(archive, name) > _MOST_BYTES:
        raise ValueError("too large")
    return archive[name]
