"""Keep a job's features out of memory, and tell its journal where they came from."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from aggregator._errors import ConfigError, StateError
from aggregator.encoders import make_encoder
from aggregator.storage.answer_store import AnswerStore
from aggregator.tables.answers.features import ItemFeatures

_PROPERTY = "features"


class FeatureSource(BaseModel):
    """Its field names are stored."""

    is_used: bool = False
    columns: list[str] = []
    """Only `aggregator combine` names these. `classify` encodes the items themselves."""
    has_own_encoder: bool = False
    encoder: str | None = None
    """What --encoder named. It may be any function, so read it through `trusted_encoder`."""
    inode: int | None = None
    """That of the journal. A copy of the file, such as one that somebody sent, has another."""

    def write(self, store: AnswerStore) -> None:
        here = self.model_copy(update={"inode": store.path.stat().st_ino})
        store.properties.set(_PROPERTY, here.model_dump_json())

    @classmethod
    def of(cls, store: AnswerStore) -> Self:
        return store.properties.get(_PROPERTY, cls.model_validate_json) or cls()

    def trusted_encoder(self, journal: Path) -> str | None:
        """Return the job's --encoder. A journal that was made elsewhere can't say what to run."""
        if self.has_own_encoder and not (self.inode and self.inode == journal.stat().st_ino):
            raise ConfigError(
                f"{journal} was copied or is from an earlier release, so the encoder that its job "
                "used is not run unasked; name it with --encoder"
            )
        return self.encoder


def features_of_cells(
    cells: Mapping[str, Sequence[Any]], encoder: str | None, folder: Path
) -> NDArray[np.float32]:
    """Encode a table's items, given by column."""
    chunks = ItemFeatures(cells, make_encoder(encoder)).chunks()
    return on_disk((chunk for _, chunk in chunks), folder)


def on_disk(chunks: Iterable[NDArray[np.float32]], folder: Path) -> NDArray[np.float32]:
    """Map the rows from a file with no name, which goes with the array or the process."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            # Writing through the map would kill the process when the disk is full.
            for chunk in chunks:
                file.write(chunk.tobytes())
            file.flush()
            return np.memmap(file, np.float32, "r").reshape(-1, chunk.shape[1])
    except OSError as error:
        raise StateError(f"cannot keep the features in {folder}: {error.strerror}") from None
