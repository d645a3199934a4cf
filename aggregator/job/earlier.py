"""What the earlier files teach a job: their true labels, and a sample of their answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError, StateError
from aggregator.config.task import Question, Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.labels import most_to_fit
from aggregator.ensemble.repeats import answer_hashes, find_among, first_of_each
from aggregator.ensemble.table import CELLS_PER_SAMPLE
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.job.chain.file import EarlierFile, FileId, ScannedItems
from aggregator.job.scan import Scan
from aggregator.storage.array_file import Arrays
from aggregator.storage.excerpts import DISPUTED, Names, fingerprints_of
from aggregator.storage.items import NARROW

# A service keeps only this much of a fingerprint.
SHORT_FINGERPRINT = np.dtype("S8")
_FEWEST_SAMPLED = 100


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
    is_disputed: Bools
    """For each of our own rows: an earlier job's reviewers still disagree on its item."""

    @classmethod
    def none(cls, n_rows: int, n_providers: int, n_classes: int) -> Self:
        return cls(
            answers=np.zeros((0, n_providers, n_classes)),
            truth=np.zeros(0, np.int64),
            weights=np.zeros(0),
            is_selective=np.zeros(0, bool),
            fingerprints=np.zeros(0, SHORT_FINGERPRINT),
            places=np.broadcast_to(-1, n_rows),
            inherited=np.broadcast_to(NARROW(GAP), n_rows),
            is_disputed=np.zeros(n_rows, bool),
        )

    def for_rows(self, rows: Ints) -> Self:
        """Describe these of our own rows, where -1 stands for a row that is new."""
        places = np.append(self.places, -1).astype(NARROW)[rows]
        inherited = np.append(self.inherited, GAP).astype(NARROW)[rows]
        is_disputed = np.append(self.is_disputed, False)[rows]
        return replace(self, places=places, inherited=inherited, is_disputed=is_disputed)


class _Labels(NamedTuple):
    names: Names
    """As their own files have them."""
    identities: Names
    classes: Ints
    """A class, or `DISPUTED`."""
    weights: Floats
    files: Ints


class _Sample(NamedTuple):
    """Rows of one file."""

    file: EarlierFile
    names: Names
    answers: Floats
    is_selective: Bools


class EarlierAnswers:
    """Reads the files for one question, before our own items are known.

    Where files share an item, the last one's label stands, and so do the last one's answers.
    """

    def __init__(
        self, files: Sequence[EarlierFile], providers: Sequence[str], question: Question
    ) -> None:
        self._providers, self._question = providers, question
        places = ((file, file.place_of(question.name)) for file in reversed(files) if file.teaches)
        self._places = {file: place for file, place in places if place is not None}
        """The files that have the question, the last one first."""
        self._labels = labels = self._read_labels()
        none = EarlierRows.none(0, len(providers), len(question.classes))
        samples = self._without_repeats(self._read_samples())[::-1]
        self._names = np.concatenate([labels.names[:0], *(each.names for each in samples)])
        identities = np.concatenate([labels.names[:0], *map(_identities, samples)])
        found = find_among(identities, labels.identities)
        self._rows = replace(
            none,
            answers=np.concatenate([none.answers, *(each.answers for each in samples)]),
            truth=np.append(labels.classes, GAP)[found].clip(GAP),
            weights=np.append(labels.weights, 0)[found],
            is_selective=np.concatenate([none.is_selective, *(x.is_selective for x in samples)]),
            fingerprints=fingerprints_of(identities),
        )

    @property
    def overruled(self) -> dict[Path, int]:
        """Count the labels that a later file contradicts, in the files that were read just now."""
        labels = self._labels
        standing = labels.classes[find_among(labels.identities, labels.identities)]
        is_overruled = (labels.classes != standing) & (labels.classes != DISPUTED)
        counts = np.bincount(labels.files[is_overruled], minlength=len(self._places)).tolist()
        pairs = zip(self._places, counts, strict=True)
        return {file.path: count for file, count in pairs if count and not file.is_copy}

    def match(self, scanned: Scan) -> EarlierRows:
        """Find each scanned item among the earlier rows. A labelled row comes first.

        The scan also shows which rows of different files are one item, and all but one are retired.
        """
        rows, n_rows = self._rows, len(scanned.problems)
        if not self._places:
            return rows.for_rows(np.full(n_rows, -1))
        items, inherited, found = ScannedItems(scanned), np.full(n_rows, GAP), np.full(n_rows, -1)
        ours, theirs = items.pairs(self._labels.names)
        last = first_of_each(ours, prefer=[-theirs])
        inherited[ours[last]] = self._labels.classes[theirs[last]]

        ours, theirs = items.pairs(self._names)
        best = first_of_each(ours, prefer=[rows.truth[theirs] != GAP, theirs])
        ours, chosen = ours[best], theirs[best]
        found[ours] = chosen
        is_retired = np.isin(np.arange(len(rows.truth)), np.setdiff1d(theirs, chosen))
        truth = np.where(is_retired, GAP, rows.truth)
        truth[chosen] = inherited[ours].clip(GAP)
        rows = replace(
            rows,
            truth=truth,
            is_selective=rows.is_selective | is_retired,
            places=found,
            inherited=inherited.clip(GAP),
            is_disputed=inherited == DISPUTED,
        )
        return _with_bare_labels(rows, items.own)

    def _read_labels(self) -> _Labels:
        """Return every label of every file, the last file's first."""
        names = np.zeros(0, np.uint64)
        found = [_Labels(names, names, np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64))]
        for n, (file, place) in enumerate(self._places.items()):
            self._check(file)
            positions = np.append(file.positions(place, self._question.classes), [DISPUTED, GAP])
            for digest in file.excerpt.labelled:
                with file.part(digest) as part:
                    truth = positions[part[f"truth {place}"]]
                    names, weights = part["names"][truth != GAP], part[f"weights {place}"]
                    own = names, file.identities(names), truth[truth != GAP], weights[truth != GAP]
                found.append(_Labels(*own, np.full(len(names), n)))
        return _Labels._make(map(np.concatenate, zip(*found, strict=True)))

    def _check(self, file: EarlierFile) -> None:
        path, excerpt = file.path, file.excerpt
        theirs = [column.name for column in excerpt.columns if column.is_current]
        if file.is_named and not (file.parents or set(theirs) & set(self._providers)):
            raise ConfigError(
                f"{path} has no answers from any of these providers, so it can teach nothing. "
                f"Providers are matched by name, and it has {theirs}"
            )
        if excerpt.labelled and file.has_lost_key:
            raise StateError(
                f"{path} holds true labels, which can't be matched to this file's items without "
                f"its key. Put the key beside it, as {path}.key. To learn from it without "
                "matching, run `aggregator export` on it, and give that file to --learn-from"
            )

    def _read_samples(self) -> list[_Sample]:
        """Take the latest rows, as many as a fit can use. Each named file has that room anew."""
        n_providers, n_classes = len(self._providers), len(self._question.classes)
        fitting = max(CELLS_PER_SAMPLE // max(n_providers * n_classes, 1), _FEWEST_SAMPLED)
        most = np.array([min(MOST_SAMPLED_ITEMS, fitting), most_to_fit(n_providers, n_classes)])
        room, samples, taken = most.copy(), [], self._labels.names[:0]
        labelled = self._labels.identities[self._labels.classes >= 0]
        for file, place in self._places.items():
            room = most.copy() if file.is_named else room
            for digest in file.excerpt.parts if file.usable.keys() & self._providers else ():
                with file.part(digest) as part:
                    names = part["names"]
                    identities = file.identities(names)
                    has_label = np.isin(identities, labelled)
                    is_wanted = np.where(has_label, room[1] > 0, part["is_learnt"] & (room[0] > 0))
                    is_wanted &= ~part["is_local"] & ~np.isin(identities, taken)
                    if not len(rows := np.flatnonzero(is_wanted)):
                        continue
                    answers = self._answers(file, part, place, rows)
                    kinds, is_kept = has_label[rows], np.any(answers[..., 0] >= 0, axis=1)
                    for kind in (0, 1):
                        is_kept[np.flatnonzero(is_kept & (kinds == kind))[room[kind] :]] = False
                        room[kind] -= np.sum(is_kept & (kinds == kind))
                    rows = rows[is_kept]
                    own = names[rows], answers[is_kept], part["is_selective"][rows]
                samples.append(_Sample(file, *own))
                taken = np.append(taken, identities[rows])
        return samples

    def _answers(self, file: EarlierFile, part: Arrays, place: int, rows: Ints) -> Floats:
        given = file.answers(part, place, rows, self._question.classes)
        answers = np.full((len(rows), len(self._providers), given.shape[2]), np.nan)
        for j, name in enumerate(self._providers):
            for column in file.usable.get(name, ()):
                has_answer = given[:, column].any(axis=1)
                answers[has_answer, j] = given[has_answer, column]
        return answers

    def _without_repeats(self, samples: list[_Sample]) -> list[_Sample]:
        """Go by the answers between files that can't have recognised each other's items."""
        by_file: dict[EarlierFile, list[_Sample]] = {}
        for sample in samples:
            by_file.setdefault(sample.file, []).append(sample)
        merged = [
            _Sample(file, *map(np.concatenate, list(zip(*own, strict=True))[1:]))
            for file, own in by_file.items()
        ]
        if len({file.key_check or file.id for file in by_file}) < 2:
            return merged
        compared, labels = _compared(list(self._places)), self._labels
        hashes = [answer_hashes(each.answers) for each in merged]
        has_label = [np.isin(_identities(each), labels.identities) for each in merged]
        is_kept: list[Bools] = [np.ones(len(each), bool) for each in hashes]
        holders: dict[bytes, EarlierFile] = {}
        for wants_label in (True, False):
            for n, file in enumerate(by_file):
                for row in np.flatnonzero(has_label[n] == wants_label).tolist():
                    other = holders.setdefault(hashes[n][row], file) if hashes[n][row] else file
                    is_kept[n][row] = _know_each_other(file, other, compared)
        return [
            _Sample(each.file, each.names[kept], each.answers[kept], each.is_selective[kept])
            for each, kept in zip(merged, is_kept, strict=True)
        ]


def _with_bare_labels(rows: EarlierRows, names: Names) -> EarlierRows:
    """Add a row for each label whose answers are of no use. It teaches through our own answers."""
    bare, shape = np.flatnonzero((rows.inherited != GAP) & (rows.places < 0)), rows.answers.shape
    firsts = bare[first_of_each(names[bare], prefer=[])][: most_to_fit(*shape[1:])]
    if not len(firsts):
        return rows
    found, places = find_among(names[bare], names[firsts]), rows.places.copy()
    places[bare] = np.where(found < 0, -1, shape[0] + found)
    return replace(
        rows,
        answers=np.concatenate([rows.answers, np.full((len(firsts), *shape[1:]), np.nan)]),
        truth=np.append(rows.truth, rows.inherited[firsts]),
        weights=np.append(rows.weights, np.zeros(len(firsts))),
        is_selective=np.append(rows.is_selective, np.zeros(len(firsts), bool)),
        fingerprints=np.append(rows.fingerprints, fingerprints_of(names[firsts])),
        places=places,
    )


def _identities(sample: _Sample) -> Names:
    return sample.file.identities(sample.names)


def _compared(files: Sequence[EarlierFile]) -> dict[EarlierFile, set[EarlierFile]]:
    """Return the files in which each one's job looked for its items. The last file comes first."""
    found: dict[FileId, tuple[EarlierFile, set[EarlierFile]]] = {}
    for file in reversed(files):
        parents = [found[each] for each in file.parents if file.has_compared and each in found]
        found[file.id] = file, {file}.union(*(theirs for _, theirs in parents))
    return dict(found.values())


def _know_each_other(
    one: EarlierFile, other: EarlierFile, compared: Mapping[EarlierFile, set[EarlierFile]]
) -> bool:
    has_same_key = one.key_check is not None and one.key_check == other.key_check
    return has_same_key or one in compared[other] or other in compared[one]


def read_earlier(
    files: Sequence[EarlierFile],
    task: Task,
    providers: Mapping[str, Sequence[str]],
    notice: Callable[[str], None],
) -> dict[str, EarlierAnswers]:
    """Both `providers` and the result are by question. A file may hold only some of them."""
    found = {name: EarlierAnswers(files, providers[name], x) for name, x in task.by_name.items()}
    for name, answers in found.items():
        for path, count in answers.overruled.items():
            problem = f"{count:,} labels in {path} differ from a later job's, which stand."
            notice(task.by_name[name].about(problem))
    return found
