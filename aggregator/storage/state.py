"""Models' states as an `.npz` file. With several questions, each has a numbered folder in it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from aggregator._errors import StateError
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.class_changes import Renames, mismatch, new_positions
from aggregator.storage.atomic import LEFT_ALONE, replacing
from aggregator.storage.npz import reading_arrays
from aggregator.storage.state_format import VERSION, decode, encode
from aggregator.stream.state import ModelState

States = dict[str, ModelState]
"""By question."""


def load_state(
    path: Path,
    classes: tuple[str, ...] | None = None,
    renames: Renames | None = None,
) -> ModelState:
    """Read a file of one question. If `classes` is given, the file must be for them, in any order.

    With `renames`, even none, classes may also have been renamed, merged or added.
    """
    if UNNAMED not in (states := _read(path)):
        raise StateError(f"{path} holds several questions, so give it to an Aggregator as `state`")
    return states[UNNAMED] if classes is None else _adapt(states[UNNAMED], classes, renames, path)


def load_states(path: Path, task: Task) -> States:
    """A question that is new is missing. One that the task has dropped is kept as it is."""
    states = _read(path)
    if not (found := task.find_in({name: state.classes for name, state in states.items()})):
        theirs = f"the questions {list(states)}"
        theirs = f"the classes {list(states[UNNAMED].classes)}" if UNNAMED in states else theirs
        raise StateError(f"{path} was learnt for {theirs}, not {task.describe()}. {LEFT_ALONE}")
    for name, stored_name in found.items():
        question = task.by_name[name]
        try:
            state = states.pop(stored_name)
            states[name] = _adapt(state, question.classes, question.renamed_classes, path)
        except StateError as error:
            raise StateError(question.about(str(error))) from None
    return states


def save_state(state: ModelState, path: Path) -> None:
    """Write `path` atomically, unless it holds something other than state for these classes."""
    with _writing(path):
        if path.exists():
            load_state(path, state.classes)
        _write({UNNAMED: state}, path)


def save_states(states: Mapping[str, ModelState], path: Path, task: Task) -> None:
    """The same for a task. What the file holds for other questions stays in it."""
    with _writing(path):
        _write({**(load_states(path, task) if path.exists() else {}), **states}, path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StateError(f"cannot write the state file {path}: {error.strerror}") from None


def _read(path: Path) -> States:
    damaged = f"{path} is damaged, or is not a state file. {LEFT_ALONE}"
    with reading_arrays(path, "state file", damaged) as archive:
        if "crowd.header" in archive.files:
            raise StateError(
                f"{path} holds a pooled crowd (many workers' answers merged into one), which only "
                "TableFit.predict_saved can use. For a stream's state, combine the table with "
                "pool=False"
            )
        if "questions" not in archive.files:
            return {UNNAMED: decode(archive, path)}
        states = {}
        for n, name in enumerate(json.loads(archive["questions"].tobytes())):
            keys = [key for key in archive.files if key.startswith(f"{n}/")]
            states[str(name)] = decode({key.partition("/")[2]: archive[key] for key in keys}, path)
        return states


def _write(states: Mapping[str, ModelState], path: Path) -> None:
    with replacing(path) as file:
        np.savez(file, **encode_states(states))


def encode_states(states: Mapping[str, ModelState]) -> dict[str, Any]:
    arrays: dict[str, Any]
    if list(states) == [UNNAMED]:
        arrays = encode(states[UNNAMED])
    else:
        # The header lets an earlier release say that the file is too new for it.
        header = {"format": "smee-aggregator state", "version": VERSION}
        arrays = {"header": _as_array(header), "questions": _as_array(list(states))}
        for n, state in enumerate(states.values()):
            arrays |= {f"{n}/{key}": array for key, array in encode(state).items()}
    return arrays


def _as_array(content: object) -> Any:
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


def _adapt(
    state: ModelState, classes: tuple[str, ...], renames: Renames | None, path: Path
) -> ModelState:
    if (positions := new_positions(state.classes, classes, renames)) is None:
        raise StateError(f"{path} was learnt for {mismatch(state.classes, classes)}. {LEFT_ALONE}")
    state.change_classes(classes, positions)
    return state
