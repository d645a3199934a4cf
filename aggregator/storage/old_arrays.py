"""Turn earlier releases' array files and Redis data into today's, before they are decoded."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from aggregator.ensemble.window import Window
from aggregator.storage.array_file import (
    Arrays,
    JsonHeader,
    read_json,
    require,
    under_prefix,
    with_prefix,
)

_STATE = "smee-aggregator state"
_SETTINGS = (
    "method",
    "refresh",
    "half_life",
    "review_below",
    "class_shares",
    "max_error",
    "ordinal",
)
_RENAMED = {
    "blend": "base_weights",
    "schedule.lessons_since": "schedule.labels_since",
    "recent.notes": "recent.numbers",
}


def upgrade_state(stored: Arrays) -> tuple[JsonHeader, Arrays] | None:
    """Versions 1 and 2 had one layout for a question, one for several, and one for a crowd."""
    if "crowd.header" in stored:
        questions = [_crowd(stored)]
    elif not _is_old_state(stored):
        return None
    elif "questions" in stored:
        names = read_json(stored["questions"])
        questions = [_question(name, under_prefix(f"{n}/", stored)) for n, name in enumerate(names)]
    else:
        questions = [_question("", stored)]
    headers = []
    all_arrays: dict[str, Any] = {}
    for n, (header, arrays) in enumerate(questions):
        headers.append(header)
        all_arrays |= with_prefix(f"{n}/", arrays)
    return {"format": _STATE, "version": 3, "questions": headers}, all_arrays


def upgrade_statistics(stored: Arrays) -> tuple[JsonHeader, Arrays] | None:
    """Version 1 had an array for the format and one for the version, in place of a header."""
    if "header" in stored:
        return None
    return {name: stored[name].item() for name in ("format", "version")}, stored


def upgrade_shared_counts(stored: Arrays) -> tuple[JsonHeader, Arrays] | None:
    """Before version 3, the header of the counts in Redis named no format."""
    header = read_json(stored["header"])
    if "format" in header:
        return None
    return header | {"format": "smee-aggregator counts", "version": 3}, stored


def upgrade_shared_labels(contents: list[bytes]) -> Iterator[list[Any]]:
    """Parse the labels in Redis. Those of version 1 lacked a ticket, a time and a served label.

    Those of versions 1 and 2 lacked the weight of a draw.
    """
    n_seen = Counter[bytes]()
    for content in contents:
        fields = json.loads(content)
        if len(fields) == 3:  # Make up a ticket, which every replica makes alike.
            n_seen[content] += 1
            ticket = f"{hashlib.sha256(content).hexdigest()[:16]}-{n_seen[content]}"
            fields = [*fields, ticket, 0, None]
        yield fields if len(fields) > 6 else [*fields, 0]


def _is_old_state(stored: Arrays) -> bool:
    header = read_json(stored["header"])
    return header["format"] == _STATE and header["version"] in (1, 2)


def _crowd(stored: Arrays) -> tuple[JsonHeader, dict[str, Any]]:
    header, arrays = _question("", under_prefix("pooled.", stored))
    crowd = under_prefix("crowd.", stored)
    about = read_json(crowd.pop("header"))
    require((about["format"], about["version"]) == ("smee-aggregator crowd", 1))
    crowd["answer_weights"] = crowd.pop("say")
    header |= {"workers": about["workers"], "crowd_takes_votes": about["takes_votes"]}
    return header, arrays | with_prefix("crowd.", crowd)


def _question(name: str, stored: Arrays) -> tuple[JsonHeader, dict[str, Any]]:
    header = read_json(stored["header"])
    header["name"] = name
    header["learning"] = {key: header[key] for key in _SETTINGS if key in header}
    arrays = {_RENAMED.get(key, key): stored[key] for key in stored}
    labels = under_prefix("lessons.", arrays)
    if header["version"] == 1:
        header["tickets"], labels = _labels_of_version_1(labels)
        arrays |= with_prefix("parameters.", under_prefix("refinement.", arrays))
        arrays["seen"] = np.zeros(0, np.uint8)
    labels["classes"], is_random = np.divmod(labels["notes"], 2)
    labels |= {"is_random": is_random == 1, "draw_weights": np.zeros(len(is_random))}
    if "correction.pulls" in arrays:  # Release 0.1.0 corrected by another model, so fit again.
        arrays = {key: x for key, x in arrays.items() if not key.startswith("correction.")}
        header["is_refit_due"] = True
    return header, arrays | with_prefix("labels.", labels)


def _labels_of_version_1(stored: Arrays) -> tuple[list[str], dict[str, Any]]:
    """They had no tickets. Make some up, which every reader of this file makes alike."""
    cells, notes = Window(stored["cells"], stored["notes"], int(stored["n_added"])).contents()
    start = hashlib.sha256(cells.tobytes() + notes.tobytes()).hexdigest()[:12]
    has_answered = cells.any(axis=2)
    return [f"{start}-{n}" for n in range(len(notes))], {
        "notes": notes,
        "times": np.zeros(len(notes)),
        "served": np.zeros(len(notes), int),
        "sizes": np.count_nonzero(has_answered, axis=1),
        "providers": np.nonzero(has_answered)[1],
        "vectors": cells[has_answered],
    }
