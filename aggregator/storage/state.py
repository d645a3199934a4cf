"""A stream's memory as an `.npz` file: a JSON header and named numeric arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from aggregator._errors import StateError
from aggregator._validation import check_classes, check_names
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.methods import METHODS, Model
from aggregator.ensemble.stream import Memory, Refresh
from aggregator.storage.atomic import replacing

VERSION = 1
_LEFT_ALONE = "It was left as it is: restore it, move it away or choose another path"


class _Envelope(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    format: Literal["smee-aggregator state"]
    version: int


class _Header(_Envelope):
    classes: list[str]
    method: str
    refresh: Refresh
    providers: list[str]
    items: float
    fallback: str | None


def load_memory(path: Path, classes: tuple[str, ...] | None = None) -> Memory:
    """Read `path`. If `classes` is given, the file must be for them, in any order."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise StateError(f"cannot read the state file {path}: {error.strerror}") from None
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            memory = _decode(archive, path)
    except StateError:
        raise
    except Exception:  # Damage surfaces from zipfile, zlib, numpy or pydantic, as many types.
        raise StateError(f"{path} is damaged, or is not a state file. {_LEFT_ALONE}") from None
    if classes is not None:
        if set(classes) != set(memory.classes):
            raise StateError(
                f"{path} was learnt for the classes {list(memory.classes)}, "
                f"not {list(classes)}. {_LEFT_ALONE}"
            )
        memory.reorder_classes(classes)
    return memory


def save_memory(memory: Memory, path: Path) -> None:
    """Write `path` atomically, unless it holds something other than state for these classes."""
    try:
        if path.exists():
            load_memory(path, memory.classes)
        with replacing(path) as file:
            np.savez(file, **_encode(memory))
    except OSError as error:
        raise StateError(f"cannot write the state file {path}: {error.strerror}") from None


def _encode(memory: Memory) -> dict[str, Any]:
    header = _Header(
        format="smee-aggregator state",
        version=VERSION,
        classes=list(memory.classes),
        method=memory.method,
        refresh=memory.refresh,
        providers=memory.providers,
        items=memory.counts.items,
        fallback=memory.model.fallback,
    )
    return {
        "header": np.frombuffer(header.model_dump_json().encode(), dtype=np.uint8),
        "both": memory.counts.both,
        "voted": memory.counts.voted,
        "shared": memory.counts.shared,
        "active": memory.active,
        "weights": memory.model.weights,
        "answers_at_refresh": memory.answers_at_refresh,
    }


def _decode(archive: Mapping[str, NDArray[Any]], path: Path) -> Memory:
    text = archive["header"].tobytes()
    version = _Envelope.model_validate_json(text).version
    if version > VERSION:
        raise StateError(
            f"{path} has format version {version}, and this release reads up to {VERSION}; "
            "upgrade smee-aggregator"
        )
    header = _Header.model_validate_json(text)
    if header.method not in METHODS:
        raise StateError(
            f"{path} uses the method {header.method!r}, which this release lacks; "
            "upgrade smee-aggregator"
        )
    k, m = len(header.classes), len(header.providers)

    def table(name: str, *shape: int) -> NDArray[np.float64]:
        array = archive[name].astype(np.float64, casting="safe")
        if array.shape != shape or not np.isfinite(array).all():
            raise ValueError(name)
        return array

    return Memory(
        classes=check_classes(header.classes),
        method=header.method,
        refresh=header.refresh,
        providers=list(check_names(header.providers, "providers")),
        active=table("active", m) > 0,
        counts=PairCounts(
            table("both", k, m, m), table("voted", k, m, m), table("shared", m, m), header.items
        ),
        model=Model(table("weights", m), header.fallback),
        answers_at_refresh=table("answers_at_refresh", m),
    )
