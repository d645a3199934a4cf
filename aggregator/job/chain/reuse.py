"""Give a journal the calls that earlier jobs have paid for, and who has seen its items."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from aggregator._results import FailureKind
from aggregator.client.asking import asking
from aggregator.config.provider import Provider
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.job.chain.file import EarlierFile, ScannedItems
from aggregator.job.history import CallHistory
from aggregator.job.scan import Scan
from aggregator.storage.answer_store import CallRecord
from aggregator.storage.array_file import Arrays
from aggregator.storage.outcomes import CallStatus
from aggregator.storage.reuse import Origin, add_reused, add_viewer

_Call = tuple[int, str, CallRecord]


def reuse_calls(
    files: Sequence[EarlierFile],
    scanned: Scan,
    history: Callable[[], CallHistory],
    notice: Callable[[str], None],
) -> None:
    """Fill the journal's open calls, from the last file that has an answer."""
    if not (files := [file for file in files if file.excerpt.viewers and file.key]):
        return
    reuse, items = _Reuse(history()), ScannedItems(scanned)
    with reuse.store.atomically():
        for file in reversed(files):
            n_shared = sum(reuse.take(file, digest, items) for digest in file.excerpt.parts)
            has_versions = any(map(file.version_of, file.excerpt.columns))
            if n_shared and file.is_named and not has_versions:
                notice(
                    f"{file.path} doesn't say which settings gave its answers, so they teach, but "
                    "are not reused. If the providers are unchanged, add --keep-answers."
                )
        reuse.note_viewers()
    if reuse.n_answers:
        notice(f"{reuse.n_answers:,} answers from earlier jobs are reused, and cost nothing.")


class _Reuse:
    def __init__(self, history: CallHistory) -> None:
        self.store, self._holders = history.journal.store, history.journal.holders
        self._task, self._providers = history.settings.task, history.settings.providers
        self._covers = [asking(provider, self._task).covers for provider in self._providers]
        self._is_asked, self._statuses = history.is_asked, history.statuses
        self._is_local = self.store.local_answers.mark(self._holders)[0]
        self._seen: dict[str, Bools] = {}
        self.n_answers = 0

    def take(self, file: EarlierFile, digest: str, items: ScannedItems) -> int:
        """Take what one part has for our rows. Return how many of those had open calls."""
        with file.part(digest) as part:
            ours, theirs = items.find(part["names"])
            ours, theirs = ours[self._is_asked[ours]], theirs[self._is_asked[ours]]
            if not len(ours):
                return 0
            for name, seen in zip(file.excerpt.viewers, part["seen"][theirs].T, strict=True):
                self._seen.setdefault(name, np.zeros_like(self._is_asked))[ours[seen]] = True
            is_open = (self._statuses[ours] < CallStatus.DECLINED).any(axis=1)
            is_open &= ~self._is_local[ours]
            ours, theirs = ours[is_open], theirs[is_open]
            before = self._statuses[ours]
            calls = list(self._calls(file, part, ours, theirs)) if len(ours) else []
            is_selective = (part["is_selective"] | part["is_local"])[theirs]
        add_reused(self.store, calls)
        # Answers that chose who else was asked are no fair sample here either.
        is_selective &= (self._statuses[ours] != before).any(axis=1)
        marked = self._holders[ours[is_selective]].tolist()
        self.store.items.set_selective(dict.fromkeys(marked, True))
        return len(ours)

    def note_viewers(self) -> None:
        for name, is_seen in self._seen.items():
            is_new = is_seen & ~self.store.outcomes.were_sent(self._holders, name)
            if is_new.any():
                add_viewer(self.store, name, self._holders[is_new])

    def _calls(self, file: EarlierFile, part: Arrays, ours: Ints, theirs: Ints) -> Iterator[_Call]:
        statuses, answers, width = {}, {}, sum(len(x.classes) for x in self._task.questions)
        for name, question in self._task.by_name.items():
            if (place := file.place_of(name)) is not None and file.usable:
                statuses[name] = part[f"statuses {place}"][theirs]
                answers[name] = file.answers(part, place, theirs, question.classes)
        origins, places = [*file.excerpt.origins, (None, None)], part["origins"][theirs]
        for j, provider in enumerate(self._providers):
            for column in reversed(file.usable.get(provider.name, [])):
                if not self._is_same_call(file, column, j):
                    continue
                asked = self._covers[j]
                status = np.min([statuses[name][:, column] for name in asked], axis=0)
                before = self._statuses[ours, j]
                is_new = (before < status) & (before < CallStatus.DECLINED)
                vectors = np.zeros((is_new.sum(), width))
                for name in asked:
                    vectors[:, self._task.spans[name]] = answers[name][is_new, column]
                self._statuses[ours[is_new], j] = status[is_new]
                self.n_answers += int(np.sum(status[is_new] >= CallStatus.DECLINED))
                holders = self._holders[ours[is_new]].tolist()
                cells = zip(holders, status[is_new], vectors, places[is_new, column], strict=True)
                for item, each, vector, n in cells:
                    yield item, provider.name, _record(provider, each, vector, origins[n])

    def _is_same_call(self, file: EarlierFile, column: int, j: int) -> bool:
        """It was a known version, and was asked every question with every class that it is now."""
        if file.version_of(file.excerpt.columns[column]) is None:
            return False
        for name, covers in self._covers[j].items():
            place, classes = file.place_of(name), self._task.by_name[name].classes
            if place is None or (covers & ~file.knows(column, place, classes)).any():
                return False
        return True


def _record(provider: Provider, status: int, vector: Floats, origin: Origin) -> CallRecord:
    if status == CallStatus.SKIPPED:
        return CallRecord(sent=False)
    return CallRecord(
        vector if vector.any() else None,
        failure=FailureKind.NO_VOTE if status == CallStatus.DECLINED else None,
        cost=None if provider.price is None else 0,
        cached=True,
        setup=origin[0],
        version=origin[1],
    )
