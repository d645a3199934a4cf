"""`--learn-from`: the answers and true labels of earlier journals and recordings."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError, StateError
from aggregator.config.task import Question, Task
from aggregator.config.versions import Version, differences
from aggregator.ensemble.answers import GAP, Answers, Bools, Ints
from aggregator.ensemble.class_changes import mismatch, new_positions, regrouped
from aggregator.ensemble.labels import most_to_fit
from aggregator.ensemble.repeats import answer_hashes, find_among, find_repeats
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.arrays import MOST_SAMPLED_ITEMS
from aggregator.job.description import JobDescription
from aggregator.job.scan import Hash, Scan
from aggregator.storage.hashed_store import KEY_CHECK, read_key
from aggregator.storage.properties import read_property
from aggregator.storage.reader import read_task, read_versions, read_with_fingerprints

# A service keeps only this much of a fingerprint.
_SHORT = np.dtype("S8")


@dataclass(frozen=True, eq=False)
class EarlierFile:
    path: Path
    job: JobDescription | None
    hash: Hash | None
    """What made its fingerprints, if its key was found."""
    has_lost_key: bool
    outdated: list[str]
    """The providers whose answers in it were given under other settings."""


def open_earlier(
    paths: Iterable[Path], task: Task, versions: Mapping[str, Version], key_file: Path | None
) -> list[EarlierFile]:
    """`task`, `versions` and `key_file` are those of the job that is to learn from the files."""
    files = []
    for path in {path.resolve(): path for path in paths}.values():
        theirs, job = read_versions(path), JobDescription.read(path)
        check = read_property(path, KEY_CHECK)
        keys = [Path(f"{path}.key"), job.key_file if job else None, key_file]
        found = next(filter(None, (_hash_with(key, check) for key in keys if key)), None)
        have_changed = job is not None and _classes_of(job.task) != _classes_of(task)
        outdated = [
            name
            for name, version in versions.items()
            if differences(theirs.get(name, version), version, have_classes_changed=have_changed)
        ]
        files.append(EarlierFile(path, job, found, bool(check) and not found, outdated))
    return files


def _classes_of(task: Task) -> dict[str, tuple[str, ...]]:
    return {each.name: each.classes for each in task.questions}


def _hash_with(key_file: Path, check: bytes | None) -> Hash | None:
    with suppress(StateError):
        key = read_key(key_file, "", may_create=False)
        if check in (None, key.hash(KEY_CHECK.encode())):
            return key.hash
    return None


class Earlier:
    """Each file's labelled rows and a sample of the others, for our providers and classes."""

    def __init__(
        self, files: Mapping[EarlierFile, str], providers: Sequence[str], question: Question
    ) -> None:
        """`files` gives each file's name for the question."""
        classes, renames = question.classes, question.renamed_classes
        self.providers, self._classes, self._renames = providers, classes, renames
        self.answers = np.zeros((0, len(providers), len(classes)))
        self.truth: Ints = np.zeros(0, np.int64)
        self.is_random: Bools = np.zeros(0, bool)
        self.is_selective: Bools = np.zeros(0, bool)
        self.fingerprints = np.zeros(0, _SHORT)
        self._answer_hashes = np.zeros(0, "S16")
        self._labels: list[tuple[NDArray[np.bytes_], Ints]] = []
        """Each file's labelled items and their classes, including those that are not fitted on."""
        for file, name in files.items():
            self._add(file, name)
        # Files may share items. The last file's label then stands.
        merit = 1 + (self.truth != GAP) * np.arange(1, len(self.truth) + 1)
        never = np.zeros(len(merit), bool)
        is_kept = ~find_repeats(self.fingerprints, merit, never)
        is_kept &= ~find_repeats(self._answer_hashes, merit * (self._answer_hashes != b""), never)
        for name in ("answers", "truth", "is_random", "is_selective", "fingerprints"):
            setattr(self, name, getattr(self, name)[is_kept])

    def match(self, scanned: Scan) -> Ints:
        """Return where each scanned item is among these rows, or -1. A labelled row comes first.

        The scan also shows which rows of different files are one item, and all but one are retired.
        """
        found, has_label = np.full(len(scanned.problems), -1), np.append(self.truth != GAP, False)
        if not len(self.truth):
            return found
        matched = np.zeros(len(has_label), bool)
        for fingerprints in (scanned.fingerprints, *scanned.under_other_keys):
            places = find_among(fingerprints.astype(_SHORT), self.fingerprints)
            places[~scanned.has_item] = -1
            found, matched[places] = np.where(has_label[places] | (found < 0), places, found), True
        matched[found] = False
        self.truth[matched[:-1]], self.is_selective[matched[:-1]] = GAP, True
        return found

    def labels_of(self, scanned: Scan) -> Ints:
        """Return each scanned item's true class, or `GAP`. The last file that has one decides."""
        found = np.full(len(scanned.problems), GAP)
        for known, classes in self._labels:
            for fingerprints in (scanned.fingerprints, *scanned.under_other_keys):
                places = find_among(fingerprints.astype(_SHORT), known)
                is_found = (places >= 0) & scanned.has_item
                found[is_found] = classes[places[is_found]]
        return found

    def _add(self, file: EarlierFile, question: str) -> None:
        path = file.path
        recording, fingerprints = read_with_fingerprints(path, question)
        if (positions := new_positions(recording.classes, self._classes, self._renames)) is None:
            raise ConfigError(f"{path} is for {mismatch(recording.classes, self._classes)}")
        ours = [j for j, name in enumerate(self.providers) if name in recording.providers]
        theirs = [recording.providers.index(self.providers[j]) for j in ours]
        has_answer = (recording.votes[:, theirs] != GAP) & ~recording.is_local[:, None]
        if not has_answer.any():
            raise ConfigError(
                f"{path} has no answers from any of these providers, so it can teach nothing. "
                f"Providers are matched by name, and it has {list(recording.providers)}"
            )
        is_current = np.array([self.providers[j] not in file.outdated for j in ours])
        is_answered = has_answer[:, is_current].any(axis=1)
        table, n = AnswerTable(recording.answers, len(recording.classes)), len(is_answered)
        truth = np.full(n, GAP) if recording.truth is None else recording.truth
        if (is_labelled := truth != GAP).any() and file.has_lost_key:
            raise StateError(
                f"{path} holds true labels, which can't be matched to this file's items without "
                f"its key. Put the key beside it, as {path}.key. To learn from it without "
                "matching, run `aggregator export` on it, and give that file to --learn-from"
            )
        self._labels.append(
            (fingerprints[is_labelled].astype(_SHORT), np.array(positions)[truth[is_labelled]])
        )
        most = most_to_fit(len(self.providers), len(self._classes))
        rows = np.union1d(
            table.some_of(np.flatnonzero(is_answered & (truth != GAP)), most, fewest=most),
            table.some_of(np.flatnonzero(is_answered & recording.learn_from), MOST_SAMPLED_ITEMS),
        )
        given: Answers = table.rows(rows).of_providers(np.array(theirs))
        answers = np.full((len(rows), *self.answers.shape[1:]), np.nan)
        answers[:, ours] = regrouped(given.dense(), positions, len(self._classes))
        answers[~answers.any(axis=2)] = np.nan
        answers[:, np.array(ours)[~is_current]] = np.nan
        # Where a file has no fingerprints, a copy of it must still count only once.
        start = hashlib.sha256(recording.votes.tobytes()).digest()
        made_up = [hashlib.sha256(start + row.tobytes()).digest() for row in rows]
        known = np.where(fingerprints[rows] == b"", made_up, fingerprints[rows]).astype(_SHORT)

        def flags(mask: Bools | None, usually: bool) -> Bools:
            return np.full(len(rows), usually) if mask is None else mask[rows]

        self.answers = np.concatenate([self.answers, answers])
        self.truth = np.append(self.truth, np.append(positions, GAP)[truth[rows]])
        # Without the rows that a local model kept, the others are no fair sample.
        is_fair = flags(recording.chosen_at_random, True) & (not recording.is_local.any())
        self.is_random = np.append(self.is_random, is_fair)
        self.is_selective = np.append(self.is_selective, flags(recording.selective, False))
        self.fingerprints = np.append(self.fingerprints, known)
        self._answer_hashes = np.append(self._answer_hashes, answer_hashes(answers))


def read_earlier(
    files: Iterable[EarlierFile], task: Task, providers: Mapping[str, Sequence[str]]
) -> dict[str, Earlier]:
    """Both `providers` and the result are by question. A file may hold only some of them."""
    names: dict[str, dict[EarlierFile, str]] = {name: {} for name in task.by_name}
    for file in files:
        theirs = read_task(file.path) or Task.of(read_with_fingerprints(file.path)[0].classes)
        if not (found := task.find_in(_classes_of(theirs))):
            raise ConfigError(f"{file.path} is for {theirs.describe()}, not {task.describe()}")
        for name, their_name in found.items():
            names[name][file] = their_name
    return {name: Earlier(names[name], providers[name], task.by_name[name]) for name in names}


def hashes_of(files: Iterable[EarlierFile]) -> list[Hash]:
    return [file.hash for file in files if file.hash]
