"""Tell whoever fills in a sheet what the task is, and what goes into each column."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from aggregator.config.task import Task
from aggregator.review.spreadsheet import LABEL_COLUMN, column_for
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.guard import Target
from aggregator.tables.class_reader import NO_CLASS
from aggregator.tables.names import fold


def guide_lines(task: Task, *, is_search: bool) -> list[str]:
    lines = [task.instruction] if task.instruction else []
    if task.is_multi_label:
        nothing = "[]" if NO_CLASS in map(fold, task.by_name) else NO_CLASS
        how = f"{nothing} if no class holds, or with those that do, between semicolons"
        lines += _column(LABEL_COLUMN, how, tuple(task.by_name), task.descriptions)
    else:
        for each in task.questions:
            lines += [each.instruction] if each.instruction else []
            lines += _column(column_for(task, each), "one of", each.classes, each.descriptions)
    if is_search:
        return [*lines, "Work from the top, and label every row that you read, whatever its class."]
    return [*lines, "Work from the top. You may stop at any row."]


def is_described(task: Task) -> bool:
    return bool(task.instruction or any(x.instruction or x.descriptions for x in task.questions))


def write_guide(store: AnswerStore, sheet: Target, lines: list[str]) -> Path:
    """Write it beside the sheet, so that the two can be sent to a reviewer together."""
    path = sheet.path.with_suffix(".guide.txt")
    with replace(sheet, path=path, kind="guide", copy_name="edited").writing(store) as file:
        file.write("".join(f"{line}\n" for line in lines).encode("utf-8-sig", "replace"))
    return path


def _column(
    name: str, how: str, classes: tuple[str, ...], descriptions: dict[str, str]
) -> Iterator[str]:
    if not descriptions:
        yield f"Fill in {name} with {how}: {', '.join(classes)}"
        return
    yield f"Fill in {name} with {how}:"
    for each in classes:
        yield f"  {each}: {descriptions[each]}" if each in descriptions else f"  {each}"
