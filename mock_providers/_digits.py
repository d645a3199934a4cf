"""Four handwriting domains. `data/CREDITS.md` says whose they are."""

from dataclasses import dataclass, field
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

DOMAINS = ("mnist", "optdigits", "mfeat", "pendigits")
CLASSES = tuple("0123456789")
SIDE = 16


@dataclass(frozen=True, eq=False)
class Digits:
    """One domain's images, (items, 16, 16) with ink up to 255, and their labels, "0" to "9"."""

    images: NDArray[np.uint8] = field(repr=False)
    labels: list[str] = field(repr=False)


def load_digits(*, seed: int = 0) -> dict[str, Digits]:
    """Return each domain's digits by name, shuffled by `seed`.

    Some domains are stored sorted by class, which online SML assumes they are not.
    """
    path = files("mock_providers") / "data" / "digits.npz"
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        images, labels = archive["X"], archive["y"]
        domains = archive["domain_names"][archive["domain"]]
    rng = np.random.default_rng(seed)
    rows = {name: rng.permutation(np.flatnonzero(domains == name)) for name in DOMAINS}
    return {
        name: Digits(images[order], [CLASSES[label] for label in labels[order]])
        for name, order in rows.items()
    }
