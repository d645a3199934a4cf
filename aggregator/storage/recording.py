"""A recording in memory, and its `.npz` exchange layout."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError, InputError, StateError
from aggregator._validation import check_classes, check_names
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.table import AnswerTable, BadAnswerError
from aggregator.storage.array_file import ArrayFormat, Arrays, unpacked_size
from aggregator.storage.sqlite import is_database

EXCHANGE = ArrayFormat(name=None, what="recording", is_compressed=True)
MOST_BYTES = 4 << 30
MOST_NAMES = 30_000  # So that a class's position fits in 16 bits.
UNKNOWN = -1
ABSURD = 1e15
"""A time or a cost this large is ignored, so that no sum overflows."""

# Each key's dtype kinds and axes: N items, M providers, K classes and F kinds of failure.
_LAYOUT = {
    "providers": ("USiu", "M"),
    "classes": ("USiu", "K"),
    "ordinal": ("b", ""),
    "votes": ("iu", "NM"),
    "probs": ("fiu", "NMK"),
    "local": ("f", "NK"),
    "truth": ("iu", "N"),
    "chosen_at_random": ("b", "N"),
    "draw_weights": ("f", "N"),
    "teaches": ("b", "N"),
    "served": ("iu", "N"),
    "skipped": ("b", "N"),
    "selective": ("b", "N"),
    "repeated": ("b", "N"),
    "covers": ("b", "MK"),
    "families": ("US", "M"),
    "prices": ("fiu", "M"),
    "ids": ("USiu", "N"),
    "seconds": ("fiu", "NM"),
    "cost": ("fiu", "NM"),
    "failure_kinds": ("US", "F"),
    "failures": ("iu", "NM"),
    "statuses": ("iu", "NM"),
}
_AS_STORED = ["chosen_at_random", "selective", "repeated", "served", "covers", "prices"]
_AS_STORED += ["local", "teaches", "skipped", "seconds", "cost", "failures", "statuses"]
_AS_STORED += ["draw_weights"]
_AXES = {"N": "items", "M": "providers", "K": "classes", "F": "kinds"}
_KINDS = {"U": "text", "i": "integers", "f": "numbers", "b": "booleans"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recording:
    """What M providers said about N items of K classes.

    Each array's description starts with its shape. What was not recorded is None.
    """

    providers: tuple[str, ...]
    """The providers' names."""
    classes: tuple[str, ...]
    """The classes' names."""
    votes: NDArray[np.integer[Any]]
    """(N, M): each vote's class, or -1 for a gap."""
    probabilities: NDArray[np.floating[Any]] | None = None
    """(N, M, K): the answers, with a row of NaN for a gap."""
    truth: Ints | None = None
    """(N,): each item's true class, or -1 where it is unknown."""
    chosen_at_random: Bools | None = None
    """(N,): False where the labelled item is not part of a uniformly random sample."""
    draw_weights: Floats | None = None
    """(N,): if the sample is not uniform, how many items each drawn one stands for.

    It is 0 for an item that was not drawn, and NaN for one that no draw could have picked.
    """
    teaches: Bools | None = None
    """(N,): False where the label only measures, as one from `--truth-column` does."""
    served: Ints | None = None
    """(N,): for an item with a true label, the class that the live aggregator gave, or -1."""
    skipped: Bools | None = None
    """(N,): the item was chosen at random for review, and its reviewer gave no label."""
    selective: Bools | None = None
    """(N,): the first answers decided who else was asked, so don't learn from these items."""
    repeated: Bools | None = None
    """(N,): another row holds the same item, so don't learn from this one."""
    covers: Bools | None = None
    """(M, K): the classes that each provider knows."""
    families: tuple[str | None, ...] | None = None
    """Each provider's family, or None."""
    prices: Floats | None = None
    """(M,): the price of a call, or NaN where it is unknown."""
    ids: tuple[str | int | None, ...] | None = None
    """Each item's id."""
    seconds: NDArray[np.floating[Any]] | None = None
    """(N, M): the time of each answer, or NaN where it is unknown."""
    cost: Floats | None = None
    """(N, M): the cost of each answer, or NaN where it is unknown."""
    failures: NDArray[np.integer[Any]] | None = None
    """(N, M): a position in `failure_kinds`, or -1."""
    failure_kinds: tuple[str, ...] = ()
    """The names of the kinds of failure."""
    statuses: NDArray[np.integer[Any]] | None = None
    """(N, M): a failure's HTTP status, or 0."""
    ordinal: bool = False
    """Whether the classes are grades, in order."""
    local: Floats | None = None
    """(N, K): the local model's answers, with a row of NaN where the providers decided."""

    @property
    def answers(self) -> NDArray[Any]:
        """For `combine`: the probabilities if there are any, and otherwise the votes."""
        return self.votes if self.probabilities is None else self.probabilities

    @property
    def learn_from(self) -> Bools:
        """(N,), for `combine`: the rows that are not selective, repeated or local."""
        masks = [mask for mask in (self.selective, self.repeated) if mask is not None]
        return ~np.array(np.any([self.is_local, *masks], axis=0))

    @property
    def is_local(self) -> Bools:
        """(N,): the local model answered in the providers' place."""
        if self.local is None:
            return np.zeros(len(self.votes), bool)
        return np.asarray(np.isfinite(self.local).all(axis=1) & (self.local.sum(axis=1) > 0))

    def save_npz(self, path: str | PathLike[str]) -> None:
        """Write the exchange layout atomically. A SQLite file is never overwritten."""
        target = Path(path)
        arrays = arrays_to_save(self, target)
        with EXCHANGE.explaining_failure(target):
            if target.exists() and (not target.is_file() or is_database(target)):
                raise StateError(f"{target} is a database, or not a file; name another output")
        EXCHANGE.write(target, {}, arrays)

    def __repr__(self) -> str:
        return (
            f"Recording({len(self.votes)} items, {len(self.providers)} providers, "
            f"{len(self.classes)} classes)"
        )


def arrays_to_save(recording: Recording, path: Path) -> dict[str, Any]:
    truth, families = recording.truth, recording.families
    values = vars(recording) | {
        "probs": recording.probabilities,
        "truth": np.full(len(recording.votes), UNKNOWN) if truth is None else truth,
        "families": families and [family or "" for family in families],
        "ids": recording.ids and _id_array(recording.ids),
        "failure_kinds": recording.failure_kinds or None,
        "ordinal": recording.ordinal or None,
    }
    arrays = {key: np.asarray(values[key]) for key in _LAYOUT if values[key] is not None}
    check_size(sum(array.nbytes for array in arrays.values()), path)
    return arrays


def load_npz(path: Path) -> Recording:
    """Keys outside the layout are not even unpacked."""
    with EXCHANGE.reading(path) as (_, archive):
        keys = [key for key in _LAYOUT if key in archive]
        check_size(unpacked_size(archive, keys), path)
        arrays = {key: _unpack(archive, key, path) for key in keys}
    return assemble(arrays, path)


def assemble(arrays: Mapping[str, NDArray[Any]], path: Path) -> Recording:
    """Check arrays in the exchange layout against it and against each other."""
    try:
        _check_layout(arrays)
        return _assemble(arrays)
    except (ConfigError, InputError) as error:
        raise StateError(f"{path} is not a usable recording: {error}") from None


def check_size(n_bytes: int, path: Path) -> None:
    if n_bytes > MOST_BYTES:
        raise StateError(
            f"{path} would take {n_bytes / 2**30:.1f} GiB of memory, and the limit for a "
            f"recording is {MOST_BYTES / 2**30:.0f} GiB; split it"
        )


def _unpack(archive: Arrays, key: str, path: Path) -> NDArray[Any]:
    try:
        return np.asarray(archive[key])
    except ValueError:  # NumPy raises the same for both.
        raise StateError(
            f"{path} is damaged, or holds {key}.npy as pickled objects, which are never loaded; "
            "save it as numbers or as text, for instance with .astype(str)"
        ) from None


def _check_layout(arrays: Mapping[str, NDArray[Any]]) -> None:
    for needed in (["providers"], ["classes"], ["votes", "probs"]):
        if not arrays.keys() & needed:
            raise InputError(
                f"it has no {' or '.join(map(repr, needed))}; see docs/reference/formats.md"
            )
    sizes: dict[str, int] = {}
    for key, (kinds, axes) in _LAYOUT.items():
        if (array := arrays.get(key)) is None:
            continue
        shape = tuple(sizes.setdefault(a, size) for a, size in zip(axes, array.shape, strict=False))
        is_shaped = array.ndim == len(axes) and array.shape == shape
        if not is_shaped or array.dtype.kind not in kinds or not array.itemsize:
            wanted = ", ".join(f"{sizes.get(axis, '')} {_AXES[axis]}".strip() for axis in axes)
            raise InputError(
                f"{key} must be {_KINDS[kinds[0]]} shaped ({wanted}), "
                f"not {array.dtype} shaped {array.shape}"
            )
    for axis in "MKF":
        if sizes.get(axis, 0) > MOST_NAMES:
            raise InputError(f"it has {sizes[axis]} {_AXES[axis]}, and the limit is {MOST_NAMES}")
    if sizes["N"] and not sizes["M"]:
        raise InputError("it has items but no providers")


def _assemble(arrays: Mapping[str, NDArray[Any]]) -> Recording:
    classes = check_classes(_texts(arrays["classes"]))
    kinds = _texts(arrays["failure_kinds"]) if "failure_kinds" in arrays else ()
    for key, names in [
        ("votes", classes),
        ("truth", classes),
        ("served", classes),
        ("failures", kinds),
    ]:
        if key in arrays:
            _check_positions(key, arrays[key], len(names))
    weights = arrays.get("draw_weights", np.zeros(0))
    if (weights < 0).any() or (weights > np.float64(ABSURD)).any():
        raise InputError("draw_weights must be finite and not negative, or else NaN")
    truth, families = arrays.get("truth"), arrays.get("families")
    as_stored: dict[str, Any] = {key: arrays[key] for key in _AS_STORED if key in arrays}
    has_truth = truth is not None and bool((truth != UNKNOWN).any())
    return Recording(
        providers=check_names(_texts(arrays["providers"]), "providers"),
        classes=classes,
        votes=_votes(arrays.get("votes"), arrays["probs"])
        if "probs" in arrays
        else arrays["votes"],
        probabilities=arrays.get("probs"),
        truth=arrays["truth"].astype(np.int64) if has_truth else None,
        families=None if families is None else tuple(name or None for name in _texts(families)),
        ids=_ids(arrays["ids"]) if "ids" in arrays else None,
        failure_kinds=kinds,
        ordinal=bool(arrays.get("ordinal", False)),
        **as_stored,
    )


def _check_positions(key: str, array: NDArray[Any], count: int) -> None:
    if array.size and (int(array.min()) < -1 or int(array.max()) >= count):
        place = np.argwhere((array < -1) | (array >= count))[0].tolist()
        raise InputError(
            f"{key}{place} is {array[tuple(place)]}; give a position from 0 to {count - 1}, "
            "or -1 for none"
        )


def _votes(stated: NDArray[Any] | None, probabilities: NDArray[Any]) -> NDArray[np.int16]:
    """A stated vote stands, even against the provider's own scores, but they decide the gaps."""
    votes = np.empty(probabilities.shape[:2], np.int16)
    if not votes.size:
        return votes
    try:
        for rows, chunk in AnswerTable(probabilities, None, None).chunks(dense=True):
            top = probabilities[rows].argmax(axis=2)
            given = top if stated is None else stated[rows].astype(np.int64)
            votes[rows] = np.where(chunk.answered, np.where(given == GAP, top, given), GAP)
    except BadAnswerError as error:
        raise InputError(f"probs[{error.item}, {error.provider}] {error.problem}") from None
    return votes


def _texts(array: NDArray[Any]) -> tuple[str, ...]:
    values = array.tolist()
    return tuple(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)


def _ids(array: NDArray[Any]) -> tuple[str | int | None, ...]:
    if array.dtype.kind in "iu":
        return tuple(array.tolist())
    return tuple(text or None for text in _texts(array))


def _id_array(ids: tuple[str | int | None, ...]) -> NDArray[Any]:
    if all(isinstance(value, int) for value in ids):
        return np.array(ids)
    texts = ["" if value is None else str(value) for value in ids]
    # An array pads every text to the longest, so one long id can ask for all of memory.
    if 4 * len(texts) * (longest := max(map(len, texts))) > MOST_BYTES:
        raise StateError(
            f"an id of {longest} characters is too long to export with so many items; "
            "use shorter ids"
        )
    return np.array(texts)
