"""What is asked about each item: one question, several named ones, or a yes/no one for each class.

A provider is called once for all of them. Its answers travel as one vector, which holds each
question's probabilities in turn. A question that it did not answer has zeros there.
"""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

from pydantic import Field

from aggregator._errors import ConfigError, InputError
from aggregator._validation import (
    Count,
    Validated,
    check_classes,
    check_names,
    check_setting_names,
    suggest,
)
from aggregator.config.learning import LearningSettings
from aggregator.ensemble.answers import Floats
from aggregator.ensemble.class_changes import Renames, check_renames
from aggregator.ensemble.class_shares import read_class_shares

UNNAMED = ""
"""The name of the question, where there is only one."""
NO, YES = YES_OR_NO = ("no", "yes")
_log = logging.getLogger("aggregator")
_OWN = ("name", "classes", "instruction", "descriptions", "renamed_classes", "min_answers")


def has_enough(n_answers: Any, n_required_missing: Any, min_answers: int) -> Any:
    """The rule for whether an item's answers make a label. It takes numbers or arrays."""
    return (n_answers >= min_answers) & (n_required_missing == 0)


class Question(Validated):
    """A job's journal stores these fields by name."""

    name: str = UNNAMED
    classes: tuple[str, ...]
    instruction: str | None = None
    """What a named question asks. The task has the instruction of an unnamed one."""
    descriptions: dict[str, str] = Field(default_factory=dict)
    """What each class means. With `multi_label`, the class's description is that of `YES`."""
    renamed_classes: dict[str, str] = Field(default_factory=dict)
    earlier_name: str | None = None
    min_answers: Count = 1
    learning: LearningSettings = Field(default_factory=LearningSettings.model_construct)

    def model_post_init(self, context: Any) -> None:
        is_numbered = all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in self.classes)
        numbers = list(map(float, self.classes)) if self.learning.ordinal and is_numbered else []
        if numbers not in (sorted(numbers), sorted(numbers, reverse=True)):
            raise ValueError("with ordinal, list the classes in the order of their numbers")

    def has_enough(self, n_answers: Any, n_required_missing: Any) -> Any:
        return has_enough(n_answers, n_required_missing, self.min_answers)

    def about(self, message: str) -> str:
        return f"question {self.name!r}: {message}" if self.name else message


class Task(Validated):
    questions: tuple[Question, ...]
    is_multi_label: bool = False
    instruction: str | None = None
    """What language models and reviewers are told about the whole task."""

    @classmethod
    def of(cls, classes: Iterable[str], renames: Renames | None = None, **settings: Any) -> Self:
        only = Question(classes=tuple(classes), renamed_classes=renames or {}, **settings)
        return cls(questions=(only,))

    @cached_property
    def is_single(self) -> bool:
        return self.questions[0].name == UNNAMED

    @cached_property
    def by_name(self) -> dict[str, Question]:
        return {question.name: question for question in self.questions}

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each question's probabilities are in a provider's vector."""
        ends = list(accumulate((len(each.classes) for each in self.questions), initial=0))
        return dict(zip(self.by_name, map(slice, ends, ends[1:]), strict=True))

    @cached_property
    def width(self) -> int:
        return sum(len(question.classes) for question in self.questions)

    @cached_property
    def outputs(self) -> dict[str, tuple[str, str]]:
        """The names under which users see probabilities side by side, with question and class."""
        if self.is_multi_label:
            return {name: (name, YES) for name in self.by_name}
        return {
            f"{question.name}.{name}" if question.name else name: (question.name, name)
            for question in self.questions
            for name in question.classes
        }

    @property
    def renamed_questions(self) -> dict[str, str]:
        """With `multi_label`, these are the renamed classes."""
        return {each.earlier_name: each.name for each in self.questions if each.earlier_name}

    @property
    def descriptions(self) -> dict[str, str]:
        """The descriptions by class, or with several questions by QUESTION.CLASS."""
        return {
            output: text
            for output, (question, name) in self.outputs.items()
            if (text := self.by_name[question].descriptions.get(name))
        }

    def described(self, instruction: str | None, descriptions: Mapping[str, str]) -> "Task":
        """Return a copy that has this text wherever the task has none of its own."""
        questions = []
        for question in self.questions:
            keys = {YES: question.name} if self.is_multi_label else {x: x for x in question.classes}
            given = {name: descriptions[key] for name, key in keys.items() if key in descriptions}
            update = {"descriptions": given | question.descriptions}
            questions.append(question.model_copy(update=update))
        return Task(
            questions=tuple(questions),
            is_multi_label=self.is_multi_label,
            instruction=self.instruction or instruction or None,
        )

    def vectors_for(self, question: str, vectors: Mapping[str, Floats]) -> dict[str, Floats]:
        span = self.spans[question]
        return {name: vector[span] for name, vector in vectors.items() if vector[span].any()}

    def find(self, name: object) -> Question:
        if self.is_single:
            raise InputError("this task has only one question, so leave out the question's name")
        if not isinstance(name, str) or name not in self.by_name:
            what = "class" if self.is_multi_label else "question"
            raise InputError(f"{str(name)[:50]!r} is not a {what}; {suggest(name, self.by_name)}")
        return self.by_name[name]

    def find_in(self, stored: Mapping[str, Collection[str]]) -> dict[str, str]:
        """Given a file's questions with their classes, return its name for each of ours."""
        found = {}
        for question in self.questions:
            if question.name in stored and question.earlier_name in stored:
                raise ConfigError(
                    f"renamed_classes: with multi_label, {question.earlier_name!r} can't be merged "
                    f"into {question.name!r}. Remove that entry, and use `label_map` instead"
                )
            for name in stored.keys() & {question.name, question.earlier_name}:
                found[question.name] = name
        # A task may grow from one question, which then comes first, or shrink to one.
        first = self.questions[0]
        alike = [
            name
            for name, classes in stored.items()
            if UNNAMED in (first.name, name) and set(classes) == set(first.classes)
        ]
        if found or len(alike) != 1 or self.is_multi_label:
            return found
        _log.warning(
            "The question %r and the question that has no name have the same classes, so they "
            "share their stored answers and true labels. If they differ, start a new file",
            first.name or alike[0],
        )
        return {first.name: alike[0]}

    def describe(self) -> str:
        if self.is_single:
            return f"the classes {list(self.questions[0].classes)}"
        kind = "multi_label classes" if self.is_multi_label else "questions"
        return f"the {kind} {list(self.by_name)}"

    def read_label(self, label: object) -> dict[str, str]:
        """Check a true label in any of its forms, and return each question's class."""
        if self.is_single:
            labels = {UNNAMED: label}
        elif isinstance(label, Mapping) and label:
            labels = {self.find(name).name: given for name, given in label.items()}
        elif self.is_multi_label and isinstance(label, list | tuple | set | frozenset):
            held = {self.find(name).name for name in label}
            labels = {name: name in held for name in self.by_name}
        else:
            form = "list the classes that hold" if self.is_multi_label else "be {question: class}"
            raise InputError(f"the true label must {form}")
        for name, given in labels.items():
            question = self.by_name[name]
            if isinstance(given, bool) and set(question.classes) == set(YES_OR_NO):
                labels[name] = YES_OR_NO[given]
            elif type(given) is int and name and str(given) in question.classes:
                continue
            elif not isinstance(given, str) or given not in question.classes:
                advice = suggest(str(given)[:200], question.classes)
                raise InputError(question.about(f"the true label is not a class; {advice}"))
        return {name: str(given) for name, given in labels.items()}


def check_descriptions(given: object, classes: Collection[str], renames: Renames) -> dict[str, str]:
    """Return the descriptions that aren't blank. In Python, a grade may be given as a number."""
    if not isinstance(given, Mapping | None):
        raise ConfigError('descriptions must be a table, such as { billing = "About invoices." }')
    texts = {str(name): text for name, text in (given or {}).items()}
    for name, text in texts.items():
        if isinstance(text, Mapping):
            raise ConfigError(
                f"descriptions: {name!r} has a table in place of a text. In TOML, put quotation "
                "marks around a class whose name has a dot"
            )
        if name not in classes:
            hint = f"it is now {renames[name]!r}" if name in renames else suggest(name, classes)
            raise ConfigError(f"descriptions: {name!r} is not a class; {hint}")
        if not isinstance(text, str):
            raise ConfigError(f"descriptions: the description of {name!r} must be a text")
    return {name: text for name, text in texts.items() if text.strip()}


def only_question(classes: Sequence[str], renames: Renames, usual: Mapping[str, Any]) -> Task:
    return Task(questions=(_question({**usual, "classes": classes, "renamed_classes": renames}),))


def named_questions(tables: Sequence[Mapping[str, Any]], usual: Mapping[str, Any]) -> Task:
    """A setting that a question leaves out has its `usual` value, from the top level."""
    names = check_names([table.get("name", "") for table in tables], "the names of questions")
    questions = []
    for name, table in zip(names, tables, strict=True):
        try:
            questions.append(_question({**usual, **table}))
        except ConfigError as error:
            raise ConfigError(f"question {name!r}: {error}") from None
    task = Task(questions=tuple(questions))
    if len(task.outputs) < task.width:
        raise ConfigError("questions: two give the same text for QUESTION.CLASS; rename one")
    return task


def yes_or_no_questions(
    classes: Sequence[str], renames: Renames, shares: object, usual: Mapping[str, Any]
) -> Task:
    if usual["ordinal"]:
        raise ConfigError("multi_label classes have no order, so they can't be ordinal")
    for name, count in Counter(renames.values()).items():
        if count > 1:
            raise ConfigError(
                f"renamed_classes: with multi_label, classes can't be merged into {name!r}. "
                "Add it as a new class, and give the providers a `label_map` instead"
            )
    if isinstance(shares, list | tuple) and len(shares) == len(classes):
        shares = dict(zip(classes, shares, strict=True))
    elif shares is None:
        shares = {}
    if not isinstance(shares, Mapping):
        raise ConfigError("class_shares must map classes to the share of items that have each")
    for name, share in shares.items():  # The classes are independent, so each is checked alone.
        read_class_shares({name: share}, classes)
    earlier = {new: old for old, new in renames.items()}

    def question(name: str) -> Question:
        own = {"class_shares": {YES: shares[name]} if name in shares else None}
        checked = _question({**usual, **own, "name": name, "classes": YES_OR_NO})
        return checked.model_copy(update={"earlier_name": earlier.get(name)})

    return Task(questions=tuple(map(question, classes)), is_multi_label=True)


def _question(given: dict[str, Any]) -> Question:
    known = [*_OWN, *LearningSettings.model_fields]
    if "multi_label" in given:
        raise ConfigError(
            'multi_label is a top-level setting. Here, add a question with classes = ["no", "yes"] '
            "for each label"
        )
    check_setting_names(given, known)
    own = {name: given.pop(name) for name in given.keys() & _OWN}
    own["classes"] = classes = check_classes(own.get("classes", ()))
    own["renamed_classes"] = check_renames(own.get("renamed_classes") or {}, classes)
    own["descriptions"] = check_descriptions(
        own.get("descriptions"), classes, own["renamed_classes"]
    )
    given["class_shares"] = read_class_shares(given.get("class_shares"), classes)
    return Question(**own, learning=LearningSettings(**given))
