"""Trained parameters on disk: one file a domain, with its experts stacked on the first axis."""

import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mock_providers._digits import CLASSES, SIDE
from mock_providers._errors import MockProvidersError

Parameters = dict[str, NDArray[np.float32]]

# Raise this whenever the data, the layout or the training recipe changes.
VERSION = 1
SEEDS = 10
HIDDEN = 64
SHAPES = {
    "hidden_weight": (SEEDS, SIDE * SIDE, HIDDEN),
    "hidden_bias": (SEEDS, 1, HIDDEN),
    "output_weight": (SEEDS, HIDDEN, len(CLASSES)),
    "output_bias": (SEEDS, 1, len(CLASSES)),
}


def cache_folder() -> Path:
    if chosen := os.environ.get("MOCK_PROVIDERS_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "smee-aggregator"


def cache_file(domain: str) -> Path:
    return cache_folder() / f"{domain}-experts-v{VERSION}.npz"


def read(domain: str) -> Parameters | None:
    """Return a domain's parameters, or None if they are missing or damaged."""
    try:
        with zipfile.ZipFile(cache_file(domain)) as archive:
            parameters = {name: _read_array(archive, name) for name in SHAPES}
    except Exception:
        # Damage surfaces as a dozen error types from zipfile and numpy, all with the same cure.
        return None
    sound = all(
        array.shape == SHAPES[name] and array.dtype == np.float32 and np.isfinite(array).all()
        for name, array in parameters.items()
    )
    return parameters if sound else None


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[np.float32]:
    with archive.open(f"{name}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def write(domain: str, parameters: Parameters) -> None:
    """Replace a domain's file in one step, so that concurrent readers never see half of it."""
    path = cache_file(domain)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch) / path.name
            np.savez(draft, **parameters)  # type: ignore[arg-type]
            draft.replace(path)
    except OSError as error:
        raise MockProvidersError(
            f"Cannot cache the experts in {path.parent}: {error.strerror}. "
            "Set MOCK_PROVIDERS_CACHE to a folder that you can write to."
        ) from None
