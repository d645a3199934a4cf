"""`--learn-from`: the answers and true labels of earlier journals and recordings."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError, StateError
from aggregator.config.task import Question, Task
from aggregator.config.versions import Version, differences
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.class_changes import mismatch, new_positions, regrouped
from aggregator.ensemble.labels import most_to_fit
from aggregator.ensemble.repeats import answer_hashes, find_among, first_of_each
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.job.description import JobDescription
from aggregator.job.scan import Hash, Scan
from aggregator.storage.answer_store import read_property
from aggregator.storage.dataset import dataset_of
from aggregator.storage.hashed_store import KEY_CHECK, read_key
from aggregator.storage.reader import read_task, read_versions, read_with_fingerprints

# A service keeps only this much of a fingerprint.
SHORT_FINGERPRINT = np.dtype("S8")
_BY_ROW = ("answers", "truth", "weights", "is_selective", "fingerprints")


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


@dataclass(frozen=True, kw_only=True)
class EarlierRows:
    """The earlier files' labelled rows and a sample of their others, for one question."""

    answers: Floats
    """(earlier rows, our providers, our classes), with NaN for a gap."""
    truth: Ints
    weights: Floats
    """Those that the labels had in their own file, with a mean of 1."""
    is_selective: Bools
    fingerprints: NDArray[np.bytes_]
    places: Ints
    """For each of our own rows, the earlier row that holds the same item, or -1."""
    inherited: Ints
    """For each of our own rows, its item's true class in the earlier files, or `GAP`."""

    @classmethod
    def none(cls, n_rows: int, n_providers: int, n_classes: int) -> Self:
        return cls(
            answers=np.zeros((0, n_providers, n_classes)),
            truth=np.zeros(0, np.int64),
            weights=np.zeros(0),
            is_selective=np.zeros(0, bool),
            fingerprints=np.zeros(0, SHORT_FINGERPRINT),
            places=np.full(n_rows, -1),
            inherited=np.full(n_rows, GAP),
        )

    def for_rows(self, rows: Ints) -> Self:
        """Describe these of our own rows, where -1 stands for a row that is new."""
        places, inherited = np.append(self.places, -1), np.append(self.inherited, GAP)
        return replace(self, places=places[rows], inherited=inherited[rows])


class EarlierAnswers:
    """Reads the files for one question, before our own items are known."""

    def __init__(
        self, files: Mapping[EarlierFile, str], providers: Sequence[str], question: Question
    ) -> None:
        """`files` gives each file's name for the question."""
        self._providers, self._question = providers, question
        self._labels: list[tuple[NDArray[np.bytes_], Ints]] = []
        """Each file's labelled items and their classes, including those that are not fitted on."""
        none = EarlierRows.none(0, len(providers), len(question.classes))
        parts = [none, *(self._read(file, name, none) for file, name in files.items())]
        joined = {name: np.concatenate([vars(part)[name] for part in parts]) for name in _BY_ROW}
        hashes = np.array([each for part in parts for each in answer_hashes(part.answers)], "S16")
        # Files may share items. The last file's label then stands.
        rows = np.arange(len(hashes))
        prefer = [np.where(joined["truth"] == GAP, -1, rows)]
        by_answers = np.union1d(first_of_each(hashes, prefer), rows[hashes == b""])
        kept = np.intersect1d(first_of_each(joined["fingerprints"], prefer), by_answers)
        self._rows = replace(none, **{name: values[kept] for name, values in joined.items()})

    def match(self, scanned: Scan) -> EarlierRows:
        """Find each scanned item among the earlier rows. A labelled row comes first.

        The scan also shows which rows of different files are one item, and all but one are retired.
        """
        rows, spellings = self._rows, (scanned.fingerprints, *scanned.under_other_keys)
        found, has_label = np.full(len(scanned.problems), -1), np.append(rows.truth != GAP, False)
        is_retired = np.zeros(len(has_label), bool)
        for fingerprints in spellings:
            places = find_among(fingerprints.astype(SHORT_FINGERPRINT), rows.fingerprints)
            places[~scanned.has_item] = -1
            found = np.where(has_label[places] | (found < 0), places, found)
            is_retired[places] = True
        is_retired[found] = False
        inherited = np.full(len(found), GAP)
        for known, classes in self._labels:  # The last file that has a label decides.
            for fingerprints in spellings:
                places = find_among(fingerprints.astype(SHORT_FINGERPRINT), known)
                is_found = (places >= 0) & scanned.has_item
                inherited[is_found] = classes[places[is_found]]
        return replace(
            rows,
            truth=np.where(is_retired[:-1], GAP, rows.truth),
            is_selective=rows.is_selective | is_retired[:-1],
            places=found,
            inherited=inherited,
        )

    def _read(self, file: EarlierFile, question: str, none: EarlierRows) -> EarlierRows:
        path, providers, classes = file.path, self._providers, self._question.classes
        recording, fingerprints = read_with_fingerprints(path, question)
        positions = new_positions(recording.classes, classes, self._question.renamed_classes)
        if positions is None:
            raise ConfigError(f"{path} is for {mismatch(recording.classes, classes)}")
        ours = [j for j, name in enumerate(providers) if name in recording.providers]
        theirs = [recording.providers.index(providers[j]) for j in ours]
        has_answer = (recording.votes[:, theirs] != GAP) & ~recording.is_local[:, None]
        if not has_answer.any():
            raise ConfigError(
                f"{path} has no answers from any of these providers, so it can teach nothing. "
                f"Providers are matched by name, and it has {list(recording.providers)}"
            )
        is_current = np.array([providers[j] not in file.outdated for j in ours])
        is_answered = has_answer[:, is_current].any(axis=1)
        data = dataset_of(recording)
        table, truth = data.answers, np.append(positions, GAP)[data.labels.classes]
        is_labelled = truth != GAP
        if is_labelled.any() and file.has_lost_key:
            raise StateError(
                f"{path} holds true labels, which can't be matched to this file's items without "
                f"its key. Put the key beside it, as {path}.key. To learn from it without "
                "matching, run `aggregator export` on it, and give that file to --learn-from"
            )
        self._labels.append(
            (fingerprints[is_labelled].astype(SHORT_FINGERPRINT), truth[is_labelled])
        )
        most = most_to_fit(len(providers), len(classes))
        rows = np.union1d(
            table.some_of(np.flatnonzero(is_answered & is_labelled), most, fewest=most),
            table.some_of(np.flatnonzero(is_answered & data.is_learnt), MOST_SAMPLED_ITEMS),
        )
        given = table.rows(rows).of_providers(np.array(theirs))
        answers = np.full((len(rows), len(providers), len(classes)), np.nan)
        answers[:, ours] = regrouped(given.dense(), positions, len(classes))
        answers[~answers.any(axis=2)] = np.nan
        answers[:, np.array(ours)[~is_current]] = np.nan
        # Where a file has no fingerprints, a copy of it must still count only once.
        start = hashlib.sha256(recording.votes.tobytes()).digest()
        made_up = [hashlib.sha256(start + row.tobytes()).digest() for row in rows]
        known = np.where(fingerprints[rows] == b"", made_up, fingerprints[rows])
        weights = data.labels.weights[rows] * is_labelled[rows]
        weights /= weights.sum() / np.count_nonzero(weights) if weights.any() else 1
        return replace(
            none,
            answers=answers,
            truth=truth[rows],
            # Without the rows that a local model kept, the others are no fair sample.
            weights=weights if data.local is None else np.zeros(len(rows)),
            is_selective=data.is_selective[rows],
            fingerprints=known.astype(SHORT_FINGERPRINT),
        )


def read_earlier(
    files: Iterable[EarlierFile], task: Task, providers: Mapping[str, Sequence[str]]
) -> dict[str, EarlierAnswers]:
    """Both `providers` and the result are by question. A file may hold only some of them."""
    names: dict[str, dict[EarlierFile, str]] = {name: {} for name in task.by_name}
    for file in files:
        theirs = read_task(file.path) or Task.of(read_with_fingerprints(file.path)[0].classes)
        if not (found := task.find_in(_classes_of(theirs))):
            raise ConfigError(f"{file.path} is for {theirs.describe()}, not {task.describe()}")
        for name, their_name in found.items():
            names[name][file] = their_name
    return {
        name: EarlierAnswers(names[name], providers[name], task.by_name[name]) for name in names
    }


def hashes_of(files: Iterable[EarlierFile]) -> list[Hash]:
    return [file.hash for file in files if file.hash]
