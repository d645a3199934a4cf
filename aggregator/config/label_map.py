"""Which class each of a provider's own labels means."""

from collections.abc import Mapping, Sequence
from typing import Any

from aggregator._errors import ConfigError
from aggregator._text import visible
from aggregator._validation import suggest
from aggregator.config.provider import Provider, Reading
from aggregator.config.task import Question, Task
from aggregator.ensemble.class_changes import Renames


class LabelMap:
    """Finds the class for a provider's label. Index K stands for "dropped"."""

    def __init__(self, provider: Provider, classes: Sequence[str]) -> None:
        self._classes, self.dropped = classes, len(classes)
        self._exact = {name: k for k, name in enumerate(classes)}
        declared = {}
        for label, name in provider.label_map.items():
            if name not in classes:
                raise ConfigError(f"label_map: {name!r} is not a class; {suggest(name, classes)}")
            declared[label] = classes.index(name)
        for label in provider.drop_labels:
            if label in declared:
                raise ConfigError(f"{label!r} is in both label_map and drop_labels; keep one")
            declared[label] = self.dropped
        # What the user declared outranks a class that happens to have the same name.
        overridden = {visible(label).casefold() for label in declared.keys() - self._exact.keys()}
        self._folded = _fold(self._exact) | _fold(declared)
        self._exact = {
            n: k for n, k in self._exact.items() if visible(n).casefold() not in overridden
        }
        self._exact |= declared

    def find(self, label: str) -> int | None:
        if (found := self._exact.get(label)) is not None:
            return found
        return self._exact.get(seen := visible(label), self._folded.get(seen.casefold()))

    def require(self, label: str) -> int:
        """Find the class for one of the provider's declared `labels`."""
        if (found := self.find(label)) is None:
            raise ConfigError(
                f"labels: {label!r} is not a class ({suggest(label, self._classes)}); "
                "if it is the provider's own name, add it to `label_map` or `drop_labels`"
            )
        return found


def _fold(targets: Mapping[str, int]) -> dict[str, int | None]:
    """Ignore case, except where that would confuse two names."""
    folded: dict[str, int | None] = {}
    for name, target in targets.items():
        key = visible(name).casefold()
        folded[key] = target if folded.get(key, target) == target else None
    return folded


def for_question(provider: Provider, question: Question, reading: Reading, task: Task) -> Provider:
    """The provider's `label_map` may serve several questions, so leave out the others' entries."""
    others = {name for each in task.questions for name in each.classes} - set(question.classes)
    label_map = {label: to for label, to in provider.label_map.items() if to not in others}
    own: dict[str, Any] = {name: value for name, value in reading if value and name != "path"}
    if reading.answer not in (None, provider.answer):
        own = {"cuts": None, "otherwise": None} | own
    return provider.model_copy(update=own | {"label_map": label_map | reading.label_map})


def renamed(provider: Provider, renames: Renames) -> Provider:
    """The provider, and its settings, may go on using the classes' old names."""
    if not renames:
        return provider
    inherited = {old: new for old, new in renames.items() if old not in provider.drop_labels}
    declared = {label: renames.get(to, to) for label, to in provider.label_map.items()}
    otherwise = renames.get(provider.otherwise or "", provider.otherwise)
    return provider.model_copy(update={"label_map": inherited | declared, "otherwise": otherwise})
