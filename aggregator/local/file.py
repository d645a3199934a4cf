"""The local model's own file: an `.npz` of weights and summary figures, with no item in it."""

import json
import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from aggregator._errors import StateError
from aggregator.config.task import Task
from aggregator.local.model import LocalModel
from aggregator.local.regression import Projection
from aggregator.local.threshold import Threshold
from aggregator.storage.atomic import LEFT_ALONE, replacing
from aggregator.storage.guard import keep_copy
from aggregator.storage.npz import reading_arrays

FORMAT, VERSION = "smee-aggregator local model", 1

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
        damaged = f"{path} is damaged, or is not a local model. {LEFT_ALONE}"
        with reading_arrays(path, "local model", damaged) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise StateError(damaged)
            if header["version"] > VERSION:
                raise StateError(f"{path} is from a newer release; upgrade smee-aggregator")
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
            if not np.isfinite(trial.probabilities).all() or len(model.is_sure(trial)) != 1:
                raise StateError(damaged)
            is_same = (header["providers"], header["change_rate"]) == (
                sorted(providers),
                self.change_rate,
            )
        return model if is_same else replace(model, thresholds=())

    def save(self, model: LocalModel, providers: Collection[str]) -> None:
        header = {
            "format": FORMAT,
            "version": VERSION,
            "encoder": self.encoder,
            "questions": [[each.name, each.classes] for each in self.task.questions],
            "providers": sorted(providers),
            "change_rate": self.change_rate,
        }
        arrays: dict[str, Any] = {
            "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
            "weights": model.weights,
            "least_margins": [each.least_margin for each in model.thresholds],
            "held_back": np.array(
                [x for each in model.thresholds for x in each.is_held_back], bool
            ),
            "edges": [each.edges for each in model.thresholds],
            "risks": [each.risks for each in model.thresholds],
        }
        try:
            if self.path.exists() and not self._is_for_us():
                _log.warning("The earlier local model is kept as %s", keep_copy(self.path, "old"))
            with replacing(self.path) as file:
                np.savez(file, **arrays, **vars(model.projection))
        except OSError as error:
            raise StateError(
                f"cannot write the local model {self.path}: {error.strerror}"
            ) from None

    def _is_for_us(self) -> bool:
        with suppress(StateError), reading_arrays(self.path, "", "") as archive:
            return self._fits(json.loads(archive["header"].tobytes()))
        return False

    def _fits(self, header: dict[str, Any]) -> bool:
        stored = header["questions"]
        if header["encoder"] != self.encoder or len(stored) != len(self.task.questions):
            return False
        return all(
            name in (own.name, own.earlier_name)
            and tuple(own.renamed_classes.get(each, each) for each in classes) == own.classes
            for (name, classes), own in zip(stored, self.task.questions, strict=True)
        )
