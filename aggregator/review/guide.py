"""Tell whoever fills in a sheet what the task is, and what goes into each column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from aggregator.config.task import Question, Task
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.guard import Target
from aggregator.tables.class_reader import NO_CLASS
from aggregator.tables.names import fold
from aggregator.tables.retyping import may_be_retyped
from aggregator.tables.saved_labels import SavedLabelReader

_LABEL_COLUMN = "true_label"
_BRACKETS = "Keep the square brackets. Without them, a spreadsheet may turn a label into another."


class Column(NamedTuple):
    """A column to fill in."""

    name: str
    instruction: str | None
    how: str
    choices: dict[str, str]
    """Each class as the reviewer is to enter it, with its description or an empty text."""


@dataclass(frozen=True)
class Guide:
    instruction: str | None
    columns: list[Column]
    advice: list[str]
    no_class: str | None
    """With `multi_label`, what to enter if no class holds."""

    @property
    def is_needed(self) -> bool:
        """Whether it says more than a reviewer who knows the classes would assume."""
        is_described = any(x.instruction or any(x.choices.values()) for x in self.columns)
        return bool(self.instruction) or is_described or _BRACKETS in self.advice

    def lines(self) -> Iterator[str]:
        if self.instruction:
            yield self.instruction
        for column in self.columns:
            if column.instruction:
                yield column.instruction
            if any(text or ", " in name for name, text in column.choices.items()):
                yield column.how
                for name, description in column.choices.items():
                    yield f"  {name}: {description}" if description else f"  {name}"
            else:
                yield f"{column.how} {', '.join(column.choices)}"
        yield from self.advice


def column_for(task: Task, question: Question) -> str:
    return f"true_{question.name}" if question.name and not task.is_multi_label else _LABEL_COLUMN


def guide_for(task: Task, *, is_search: bool, is_workbook: bool) -> Guide:
    columns, no_class, has_brackets = [], None, False
    for question in task.questions[:1] if task.is_multi_label else task.questions:
        name, how = column_for(task, question), "one of"
        classes, renames = question.classes, question.renamed_classes
        instruction, descriptions = question.instruction, question.descriptions
        if task.is_multi_label:
            classes, renames = tuple(task.by_name), task.renamed_questions
            instruction, descriptions = None, task.descriptions
            no_class = "[]" if NO_CLASS in map(fold, classes) else NO_CLASS
            how = f"{no_class} if no class holds, or with those that do, between semicolons"
        reader, choices = SavedLabelReader(classes, renames), {}
        for each in classes:
            # A workbook's cells keep what is entered, but it may come back as a CSV file.
            is_at_risk = reader.is_ambiguous(each) or (not is_workbook and may_be_retyped(each))
            choices[reader.safe_name(each) if is_at_risk else each] = descriptions.get(each, "")
            has_brackets |= is_at_risk
        columns.append(Column(name, instruction, f"Fill in {name} with {how}:", choices))
    advice = [_BRACKETS] if has_brackets else []
    if is_search:
        advice.append("Work from the top, and label every row that you read, whatever its class.")
    else:
        advice.append("Work from the top. You may stop at any row.")
    return Guide(task.instruction, columns, advice, no_class)


def write_guide(store: AnswerStore, sheet: Target, guide: Guide) -> Path:
    """Write it beside the sheet, so that the two can be sent to a reviewer together."""
    path = sheet.path.with_suffix(".guide.txt")
    with replace(sheet, path=path, kind="guide", copy_name="edited").writing(store) as file:
        file.write("".join(f"{line}\n" for line in guide.lines()).encode("utf-8-sig", "replace"))
    return path
