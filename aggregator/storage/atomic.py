"""Write a file so that readers see all of the old content or all of the new."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

LEFT_ALONE = "It was left as it is: restore it, move it away or choose another path"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file, readable by its owner alone, that becomes `path` if the block succeeds."""
    target = path.resolve()
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        Path(draft).replace(target)
    finally:
        Path(draft).unlink(missing_ok=True)
