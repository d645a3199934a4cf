"""Keep a job's features out of memory, and tell its journal where they came from."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from aggregator._errors import StateError
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.properties import read_property

_PROPERTY = "features"
WITHOUT_FEATURES = (
    "The job's output was decided with --features, which a journal doesn't keep. These figures "
    "are for the answers alone, so they may differ from the output's."
)


class FeatureSource(BaseModel):
    """Its field names are stored. The encoder's name isn't: a journal must not say what to run."""

    is_used: bool = False
    columns: list[str] = []
    """Only `aggregator combine` names these. `classify` encodes the items themselves."""
    has_own_encoder: bool = False

    def write(self, store: AnswerStore) -> None:
        store.properties.set(_PROPERTY, self.model_dump_json())

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_property(path.expanduser(), _PROPERTY, cls.model_validate_json) or cls()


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
