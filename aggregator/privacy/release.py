"""What the gate lets out to one provider."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, slots=True)
class Release:
    """The client sends nothing else."""

    data: Any = field(repr=False)
    item_hash: bytes | None = None
    """Names the whole item in the ledger."""
    redacted: tuple[str, ...] = ()
    """The kinds of data that were replaced."""


def as_bytes(data: Any, *, exact: bool) -> bytes:
    """Spell out an item for hashing. Ledgers hold such hashes, so this must never change.

    Unless `exact`, the order of fields and an array's type don't matter.
    """

    def spell(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if exact:  # Far quicker than a list, and done for each provider.
                return {"\0array": [str(value.dtype), value.shape, value.tobytes()]}
            return value.tolist()
        return {"\0bytes": hashlib.sha256(value).hexdigest()}

    return json.dumps(data, sort_keys=not exact, default=spell).encode()
