"""What a table taught: an ordinary state file, or one that also holds a pooled crowd.

A stream can't pool, and would give every worker no weight. So a crowd's file keeps the state's
arrays under other names, and a stream refuses it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib.npyio import NpzFile
from pydantic import BaseModel, ConfigDict

from aggregator._errors import StateError
from aggregator._validation import check_names
from aggregator.ensemble.class_changes import mismatch
from aggregator.ensemble.crowd import Crowd
from aggregator.storage.atomic import LEFT_ALONE, locked, replacing
from aggregator.storage.npz import reading_arrays
from aggregator.storage.state_format import decode, encode
from aggregator.stream.state import ModelState

VERSION = 1
_LOCK_SECONDS = 60


@dataclass(frozen=True)
class TableState:
    state: ModelState
    """With a crowd, its only provider is the pooled answers."""
    providers: tuple[str, ...]
    crowd: Crowd | None = None


class _Envelope(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: Literal["smee-aggregator crowd"]
    version: int


class _Header(_Envelope):
    workers: list[str]
    takes_votes: bool


def load_table_state(path: Path) -> TableState:
    damaged = f"{path} is damaged, or is not a state file. {LEFT_ALONE}"
    with reading_arrays(path, "state file", damaged) as archive:
        if "crowd.header" in archive:
            return _decode_crowd(archive, path)
        state = decode(archive, path)
        return TableState(state, tuple(state.providers))


def save_table_state(learnt: TableState, path: Path) -> None:
    """Write `path` atomically, unless it holds something other than state for these classes."""
    arrays, classes = encode_table_state(learnt), learnt.state.classes
    if not path.parent.is_dir():
        raise StateError(f"the folder for the state file {path} doesn't exist; create it")
    try:
        with locked(path, _LOCK_SECONDS):
            saved = load_table_state(path).state.classes if path.exists() else classes
            if set(saved) != set(classes):
                raise StateError(f"{path} was learnt for {mismatch(saved, classes)}. {LEFT_ALONE}")
            with replacing(path) as file:
                np.savez(file, **arrays)
    except OSError as error:
        raise StateError(f"cannot write the state file {path}: {error.strerror}") from None


def encode_table_state(learnt: TableState) -> dict[str, Any]:
    arrays = encode(learnt.state)
    if learnt.crowd is None:
        return arrays
    pooled = {f"pooled.{name}": array for name, array in arrays.items()}
    return pooled | _encode_crowd(learnt.crowd, learnt.providers)


def _encode_crowd(crowd: Crowd, workers: tuple[str, ...]) -> dict[str, Any]:
    header = _Header(
        format="smee-aggregator crowd",
        version=VERSION,
        workers=list(workers),
        takes_votes=crowd.takes_votes,
    )
    arrays = {name: part for name, part in vars(crowd).items() if isinstance(part, np.ndarray)}
    arrays["header"] = np.frombuffer(header.model_dump_json().encode(), dtype=np.uint8)
    return {f"crowd.{name}": array for name, array in arrays.items()}


def _decode_crowd(archive: NpzFile, path: Path) -> TableState:
    text = archive["crowd.header"].tobytes()
    if (version := _Envelope.model_validate_json(text).version) > VERSION:
        raise StateError(
            f"{path} has format version {version}, which this release doesn't know; "
            "upgrade smee-aggregator"
        )
    header = _Header.model_validate_json(text)
    pooled = {n.removeprefix("pooled."): archive[n] for n in archive if n.startswith("pooled.")}
    state = decode(pooled, path)
    m, k = len(header.workers) + 1, len(state.classes)
    shapes = {"say": (m,), "skills": (m,), "log_prior": (k,), "log_tables": (m, k, k)}
    arrays = {name: archive[f"crowd.{name}"] for name in shapes if f"crowd.{name}" in archive}
    if not all(x.shape == shapes[name] and np.isfinite(x).all() for name, x in arrays.items()):
        raise ValueError("the arrays don't fit together")
    workers = check_names(header.workers, "providers")
    return TableState(state, workers, Crowd(**arrays, takes_votes=header.takes_votes))
