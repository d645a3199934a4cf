"""Check what `combine` is told besides the answers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aggregator._errors import InputError
from aggregator._validation import check_names
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints


def read_covers(covers: ArrayLike | None, n_providers: int, n_classes: int) -> Bools:
    shape = (n_providers, n_classes)
    if covers is None:
        return np.ones(shape, dtype=bool)
    mask = _array(covers, "b", shape, f"covers must be booleans shaped {shape}")
    for provider in np.flatnonzero(mask.sum(axis=1) < 2):
        raise InputError(f"covers[{provider}] marks fewer than two classes; mark at least two")
    return mask.copy()


def read_families(
    families: Sequence[str | None] | None, n_providers: int
) -> tuple[str | None, ...]:
    if families is None:
        return (None,) * n_providers
    names = list(families) if isinstance(families, list | tuple | np.ndarray) else []
    if len(names) != n_providers or not all(isinstance(name, str | None) for name in names):
        raise InputError(f"families must list a name, or None, for each of {n_providers} providers")
    return tuple(name or None for name in names)


def read_names(given: Iterable[str] | None, usual: tuple[str, ...], what: str) -> tuple[str, ...]:
    names = usual if given is None else check_names(given, what)
    if len(names) != len(usual):
        raise InputError(f"{what} has {len(names)} names; give {len(usual)}")
    return names


def read_labels(labels: ArrayLike | Mapping[int, int] | None, n_items: int, n_classes: int) -> Ints:
    truth = np.full(n_items, GAP)
    if isinstance(labels, Mapping):
        for item, label in labels.items():
            if not (_is_whole(item) and 0 <= item < n_items and _is_whole(label)):
                raise InputError(
                    f"labels must map an item's position, from 0 to {n_items - 1}, to its class's; "
                    f"it has {item!r}: {label!r}"
                )
            truth[item] = min(max(label, GAP - 1), n_classes)
    elif labels is not None:
        advice = f"labels must be {{item: class}}, or {n_items} whole numbers with -1 for unknown"
        truth = _array(labels, "iu", (n_items,), advice).astype(np.int64)
    for item in np.flatnonzero((truth < GAP) | (truth >= n_classes)).tolist():
        raise InputError(
            f"labels[{item}] is not a class from 0 to {n_classes - 1}, or -1 for unknown; "
            "give n_classes if there are more"
        )
    return truth


def read_mask(mask: ArrayLike, name: str, n_items: int) -> Bools:
    if isinstance(mask, bool | np.bool_):
        return np.full(n_items, mask)
    advice = f"{name} must be True, False or {n_items} booleans"
    return _array(mask, "b", (n_items,), advice).copy()


def read_amounts(given: ArrayLike | None, n_providers: int, what: str) -> Floats:
    """Return a number for each provider, with NaN where none was given."""
    if given is None:
        return np.full(n_providers, np.nan)
    advice = f"{what} must be {n_providers} numbers"
    amounts = _array(given, "fiu", (n_providers,), advice).astype(np.float64)
    if (amounts < 0).any() or np.isinf(amounts).any():
        raise InputError(f"{what} must be finite, and not negative")
    return amounts


def _is_whole(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _array(given: ArrayLike, kinds: str, shape: tuple[int, ...], advice: str) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{advice}, but its rows differ in length") from None
    if array.dtype.kind not in kinds or array.shape != shape:
        raise InputError(f"{advice}, not {array.dtype} shaped {array.shape}")
    return array
