"""The local model's own file: an `.npz` of weights and summary figures, with no item in it."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from aggregator._errors import StateError
from aggregator.config.task import Task
from aggregator.local.model import LocalModel
from aggregator.local.regression import Projection
from aggregator.local.threshold import Threshold
from aggregator.storage.array_file import ArrayFormat, JsonHeader, require
from aggregator.storage.guard import keep_copy

_FORMAT = ArrayFormat(name="smee-aggregator local model", version=1, what="local model")

_log = logging.getLogger("aggregator")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    task: Task
    encoder: str
    change_rate: float

    def load(self, providers: Collection[str]) -> LocalModel | None:
        """A model that was checked for other providers or another rate must be checked again."""
        path = self.path
        if not path.parent.is_dir():
            raise StateError(f"the folder for the local model {path} doesn't exist; create it")
        if not path.exists():
            return None
        with _FORMAT.reading(path) as (header, archive):
            if not self._fits(header):
                _log.warning("%s is for another encoder or other classes, and is not used", path)
                return None
            projection = Projection(*(archive[each.name] for each in fields(Projection)))
            least = archive["least_margins"].tolist()
            held_back = [archive["held_back"][span] for span in self.task.spans.values() if least]
            parts = zip(least, held_back, archive["edges"], archive["risks"], strict=True)
            thresholds = tuple(Threshold(*each) for each in parts)
            model = LocalModel(self.task, projection, archive["weights"], thresholds)
            trial = model.guess(projection.mean[None])  # It shows whether the arrays fit together.
            require(np.isfinite(trial.probabilities).all() and len(model.is_sure(trial)) == 1)
            if (
                header["providers"] != sorted(providers)
                or header["change_rate"] != self.change_rate
            ):
                return model.unchecked()
        return model

    def save(self, model: LocalModel, providers: Collection[str]) -> None:
        header = {
            "encoder": self.encoder,
            "questions": [[each.name, each.classes] for each in self.task.questions],
            "providers": sorted(providers),
            "change_rate": self.change_rate,
        }
        arrays = {
            **vars(model.projection),
            "weights": model.weights,
            "least_margins": [each.least_margin for each in model.thresholds],
            "held_back": np.array(
                [x for each in model.thresholds for x in each.is_held_back], bool
            ),
            "edges": [each.edges for each in model.thresholds],
            "risks": [each.risks for each in model.thresholds],
        }
        with _FORMAT.explaining_failure(self.path):
            if self.path.exists() and not self._is_for_us():
                _log.warning("The earlier local model is kept as %s", keep_copy(self.path, "old"))
        _FORMAT.write(self.path, header, arrays)

    def _is_for_us(self) -> bool:
        with suppress(StateError), _FORMAT.reading(self.path) as (header, _):
            return self._fits(header)
        return False

    def _fits(self, header: JsonHeader) -> bool:
        stored = header["questions"]
        if header["encoder"] != self.encoder or len(stored) != len(self.task.questions):
            return False
        return all(
            name in (own.name, own.earlier_name)
            and tuple(own.renamed_classes.get(each, each) for each in classes) == own.classes
            for (name, classes), own in zip(stored, self.task.questions, strict=True)
        )
