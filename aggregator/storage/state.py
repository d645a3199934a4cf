"""The state file. It holds a state for each question, whose arrays are in a numbered folder."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO

from aggregator._errors import StateError
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.class_changes import Renames, mismatch, new_positions
from aggregator.storage.array_file import (
    ArrayFormat,
    Arrays,
    JsonHeader,
    require,
    under_prefix,
    with_prefix,
)
from aggregator.storage.atomic import LEFT_ALONE, locked
from aggregator.storage.old_arrays import upgrade_state
from aggregator.storage.state_format import decode, encode
from aggregator.stream.state import ModelState

States = dict[str, ModelState]
"""By question."""

_FORMAT = ArrayFormat(
    name="smee-aggregator state", version=3, what="state file", upgrade=upgrade_state
)
_LOCK_SECONDS = 60


def load_states(path: Path, task: Task | None = None) -> States:
    """Read the states as they are, or for the streams of `task`, with its names and classes.

    A question that is new to the task is missing. One that it has dropped is kept as it is.
    """
    states = {}
    with _FORMAT.reading(path) as (header, arrays):
        for n, question in enumerate(header["questions"]):
            states[str(question["name"])] = decode(question, under_prefix(f"{n}/", arrays), path)
        require(states)
    if task is not None:
        refuse_crowd(states, path)
        _follow_task(states, task, path)
    return states


def save_states(states: Mapping[str, ModelState], path: Path, task: Task | None = None) -> None:
    """Write `path` atomically, unless it holds anything but state for these questions and classes.

    With `task`, the file may be any that the task can load, and its other questions stay in it.
    """
    with _FORMAT.explaining_failure(path):
        saved = load_states(path, task) if path.exists() else {}
    if saved and task is None:
        if not states.keys() <= saved.keys():
            raise StateError(_learnt_for(path, f"{_describe(saved)}, not {_describe(states)}"))
        for name, state in states.items():
            if bool(saved[name].crowd) != bool(state.crowd):
                raise StateError(
                    _learnt_for(path, "a pooled crowd" if saved[name].crowd else "a stream")
                )
            change_classes(saved[name], state.classes, None, path)
    _FORMAT.write(path, *_encode({**saved, **states}))


def dump_states(states: Mapping[str, ModelState], file: BinaryIO) -> None:
    """Write to a file that the caller guards."""
    _FORMAT.dump(file, *_encode(states))


def state_lock(path: Path) -> AbstractContextManager[None]:
    """Keep other writers away from the state file."""
    check_folder(path)
    return locked(path, _LOCK_SECONDS)


def check_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise StateError(f"the folder for the state file {path} doesn't exist; create it")


def refuse_crowd(states: States, path: Path) -> None:
    """A stream can't pool, and would give every worker no weight."""
    if any(state.crowd for state in states.values()):
        raise StateError(
            f"{path} holds a pooled crowd (many workers' answers merged into one), which only "
            "TableFit.predict_saved can use. For a stream's state, combine the table with "
            "pool=False"
        )


def only_state(states: States, path: Path, reader: str) -> ModelState:
    """Return the state of a file's lone question. `reader` names what can't take several."""
    if UNNAMED in states:
        return states[UNNAMED]
    raise StateError(
        f"{path} holds several questions, {list(states)}, and {reader} takes only one. Give the "
        "file to an Aggregator as `state`, or to TableFit.predict_saved with multi_label=True"
    )


def change_classes(
    state: ModelState,
    classes: tuple[str, ...],
    renames: Renames | None,
    path: Path,
    about: Callable[[str], str] = str,
) -> None:
    """Put a loaded state's classes in this order.

    With `renames`, even none, classes may also have been renamed, merged or added. `about` puts
    the question's name in a message.
    """
    positions = new_positions(state.classes, classes, renames)
    if positions is None:
        raise StateError(about(_learnt_for(path, mismatch(state.classes, classes))))
    state.change_classes(classes, positions)


def _follow_task(states: States, task: Task, path: Path) -> None:
    found = task.find_in({name: state.classes for name, state in states.items()})
    if not found:
        raise StateError(_learnt_for(path, f"{_describe(states)}, not {task.describe()}"))
    for name, stored_name in found.items():
        question = task.by_name[name]
        states[name] = states.pop(stored_name)
        change_classes(
            states[name], question.classes, question.renamed_classes, path, question.about
        )


def _describe(states: Mapping[str, ModelState]) -> str:
    if UNNAMED in states:
        return f"the classes {list(states[UNNAMED].classes)}"
    return f"the questions {list(states)}"


def _learnt_for(path: Path, what: str) -> str:
    return f"{path} was learnt for {what}. {LEFT_ALONE}"


def _encode(states: Mapping[str, ModelState]) -> tuple[JsonHeader, Arrays]:
    questions: list[JsonHeader] = []
    all_arrays: dict[str, Any] = {}
    for n, (name, state) in enumerate(states.items()):
        header, arrays = encode(state)
        questions.append({"name": name, **header})
        all_arrays |= with_prefix(f"{n}/", arrays)
    return {"questions": questions}, all_arrays
