"""Find all the files behind `--learn-from`, and hand them on to the next job.

A journal keeps a copy of the excerpt of every file that its job learnt from, directly or through
others. So the last journal of a chain is enough. A file that has changed is read again.
"""

import hashlib
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from aggregator._errors import ConfigError, StateError
from aggregator.config.settings import Settings
from aggregator.config.task import UNNAMED, Task
from aggregator.config.versions import version_of
from aggregator.job.chain.copies import keep_copies, read_copies
from aggregator.job.chain.file import EarlierFile, FileId, Reading
from aggregator.job.description import JobDescription
from aggregator.job.fed_back import copy_key
from aggregator.job.journal import Journal, is_of_combine
from aggregator.job.scan import Hash, Scan
from aggregator.storage.answer_store import AnswerStore, read_property
from aggregator.storage.excerpts import make_excerpt
from aggregator.storage.hashed_store import KEY_CHECK, Key, read_key
from aggregator.storage.reader import read_task

Notice = Callable[[str], None]


class Chain:
    """The files that a job inherits from. In `files`, each follows those that it learnt from.

    Args:
        journal: The job's own, which need not exist.
        settings: Those of a job that asks providers.
        keep: Answers count as today's providers', whatever settings they were given under.
    """

    def __init__(
        self,
        paths: Iterable[Path],
        journal: Path,
        task: Task,
        notice: Notice,
        settings: Settings | None = None,
        *,
        keep: bool = False,
    ) -> None:
        self._task, self._notice, self._settings = task, notice, settings
        self._key_file = settings.key_file if settings else None
        self._known: dict[FileId, EarlierFile] = {}
        self._read_at: dict[Path, EarlierFile] = {}
        self._spool, self._questions = _Spool(), dict[str, dict[str, str]]()
        own, own_parents = read_copies(journal, self._find_key(journal))
        named = [self._open(path, own) for path in paths]
        for file in own:
            self._note(file)
        own_id = _ticket_of(journal), journal.resolve()
        lost = self._refresh(named, own_id)
        self._parents = list(dict.fromkeys(file.id for file in named))
        # In a cycle, the job takes over what the others knew only through itself.
        if (itself := self._known.pop(own_id, None)) is not None:
            self._parents[:0] = itself.parents
        for file in named:
            self._known[file.id].is_named = True
        taught = list(self._in_order(self._parents))
        for file in taught:
            file.teaches = True
        self.files = [*(file for file in self._known.values() if not file.teaches), *taught]
        self._say_what_is_gone([x for x in lost if x.teaches], own_parents)
        self._follow_settings(keep)

    @property
    def hashes(self) -> list[Hash]:
        """What made the files' fingerprints, each only once."""
        return list({file.key_check: file.key.hash for file in self.files if file.key}.values())

    def share_key(self, journal: Path) -> None:
        """Give a new journal the last one's key, so that a long chain hashes each item once."""
        if self._key_file or journal.exists() or Path(f"{journal}.key").exists():
            return
        for file in reversed(self.files):
            if file.is_named and file.key_check and _key_in(f"{file.path}.key", file.key_check):
                copy_key(file.path, journal)
                return

    def hand_on(self, journal: Journal, scanned: Scan) -> None:
        keep_copies(journal, self.files, self._parents, scanned)

    def _open(self, path: Path, own: Sequence[EarlierFile]) -> EarlierFile:
        """Read a named file. If it has gone since the job's last run, the job has a copy."""
        copies = [file for file in own if file.id[1] == path.resolve()]
        return self._note(copies[-1] if copies and not path.exists() else self._read(path))

    def _note(self, file: EarlierFile) -> EarlierFile:
        """Keep the file itself rather than a copy, and of two copies the later. Return that."""
        known = self._known.setdefault(file.id, file)
        if known is not file:
            best = max(known, file, key=lambda x: (not x.is_copy, x.excerpt.progress))
            best.aliases = np.unique(np.hstack([known.aliases, file.aliases]), axis=1)
            best.key = known.key or file.key
            self._known[file.id] = best
        return self._known[file.id]

    def _read(self, path: Path) -> EarlierFile:
        """Read a file as it is now, and take note of the files that it learnt from."""
        if (file := self._read_at.get(path.resolve())) is not None:
            return file
        stamp, job, key = _stamp_of(path), JobDescription.read(path), self._find_key(path)
        check = read_property(path, KEY_CHECK)
        copies, parents = read_copies(path, key)
        excerpt = make_excerpt(
            path,
            self._spool.keep,
            has_asked=check is not None and not is_of_combine(path),
            has_earlier=bool(parents),
        )
        file = self._read_at[path.resolve()] = EarlierFile(
            path=path,
            stamp=stamp,
            excerpt=excerpt,
            read=self._spool.read,
            reading=Reading(asked=excerpt.questions),
            parents=parents,
            has_compared=bool(copies),
            key_check=check,
            key=key,
            sensitivity=job.sensitivity if job else None,
            key_columns=job.combined.layout.key if job and job.combined else None,
        )
        for copy in copies:
            self._note(copy)
        if job and not copies:  # An earlier release kept only their paths.
            file.parents = [parent.id for parent in self._read_parents(path, job.learn_from)]
        return file

    def _read_parents(self, child: Path, paths: Iterable[Path]) -> Iterator[EarlierFile]:
        for path in paths:
            if path.exists():
                yield self._note(self._read(path))
            else:
                self._notice(
                    f"{child} learnt from {path}, which is gone, and it has no copy. If that file "
                    "was moved, give it to --learn-from too, or its reviews are left out."
                )

    def _refresh(self, named: Sequence[EarlierFile], own_id: FileId) -> list[EarlierFile]:
        """Replace each copy whose file has changed or moved. Return those that must stand in."""
        lost, done = [], {own_id}
        while waiting := [file for file in self._known.values() if file.id not in done]:
            for copy in waiting:
                done.add(copy.id)
                if not copy.is_copy or copy.stamp == _stamp_of(copy.path) or self._read_again(copy):
                    continue
                moved = [
                    file.id
                    for file in named
                    if file.excerpt.ticket == copy.excerpt.ticket
                    and file.excerpt.progress >= copy.excerpt.progress
                    and file.id != copy.id
                ]
                if moved or (copy.excerpt.ticket == own_id[0] and not copy.path.exists()):
                    self._move(copy, moved[0] if moved else own_id)
                else:
                    lost.append(copy)
        return lost

    def _read_again(self, copy: EarlierFile) -> bool:
        """Say whether the file is still there, and still suits the task."""
        if _ticket_of(copy.path) not in ("", copy.excerpt.ticket):
            return False
        try:
            file = self._read(copy.path)
            if file.id != copy.id or file.excerpt.progress < copy.excerpt.progress:
                return False  # It is another file, or a backup that knows less.
            self._succeed(copy, file)
            replace(file).follow_classes(self._task, self._find_questions(file))
        except (ConfigError, StateError):
            self._known[copy.id] = copy
            return False
        return True

    def _succeed(self, copy: EarlierFile, file: EarlierFile) -> None:
        """Let the file take the place of its copy, with all that later jobs have found out."""
        file.aliases, file.key = copy.aliases, file.key or copy.key
        reading = copy.reading
        new = {
            name: x for name, x in file.excerpt.questions.items() if name not in reading.questions
        }
        file.reading = reading.model_copy(update={"asked": new | reading.asked})
        self._known[file.id] = file

    def _move(self, copy: EarlierFile, new: FileId) -> None:
        del self._known[copy.id]
        if new in self._known:
            self._succeed(copy, self._known[new])
        for file in self._known.values():
            file.parents = [new if parent == copy.id else parent for parent in file.parents]

    def _in_order(self, last: Sequence[FileId]) -> Iterator[EarlierFile]:
        """A chain may be too long for recursion."""
        seen, stack = set[FileId](), [(id_, False) for id_ in reversed(last)]
        while stack:
            id_, is_due = stack.pop()
            if is_due:
                yield self._known[id_]
            elif id_ in self._known and id_ not in seen:
                seen.add(id_)
                stack += [(id_, True), *((x, False) for x in reversed(self._known[id_].parents))]

    def _say_what_is_gone(self, lost: Sequence[EarlierFile], own_parents: list[FileId]) -> None:
        if lost:
            more = f" The same holds for {len(lost) - 1:,} more." if len(lost) > 1 else ""
            self._notice(
                f"{lost[-1].path} is no longer there, or no longer fits these classes.{more} The "
                "job goes by a later journal's copy, which lacks any reviews that were added "
                "since. If a file was moved, give it to --learn-from too."
            )
        for file in self.files:
            if file.id in own_parents and not file.teaches:
                self._notice(
                    f"The job's last run learnt from {file.path}, and this one leaves out that "
                    "file's reviews. To keep them, give it to --learn-from again."
                )

    def _follow_settings(self, keep: bool) -> None:
        task, settings, said = self._task, self._settings, set[str]()
        versions = {}
        if settings is not None:
            versions = {x.name: version_of(x, task, settings.redaction) for x in settings.providers}
        for file in reversed(self.files):
            found = self._find_questions(file)
            if file.is_named and not found:
                theirs = read_task(file.path) or Task.of(file.excerpt.questions[UNNAMED])
                raise ConfigError(f"{file.path} is for {theirs.describe()}, not {task.describe()}")
            try:
                have_changed = file.follow_classes(task, found)
            except ConfigError:
                if file.teaches:
                    raise
                continue
            outdated = file.follow_versions(versions, have_classes_changed=have_changed, keep=keep)
            if file.teaches and outdated and (file.is_named or not said.issuperset(outdated)):
                said.update(outdated)
                self._notice(
                    f"The answers of {', '.join(map(repr, outdated))} in {file.path} were given "
                    "under other settings, so they are left out. To use them, add --keep-answers."
                )
            if file.has_lost_key and file.excerpt.viewers:
                self._go_on_without_key(file)

    def _go_on_without_key(self, file: EarlierFile) -> None:
        problem = f"The items of {file.path} can't be recognised without its key"
        advice = f"Put the key beside it, as {file.path}.key"
        if self._settings and self._settings.max_providers is not None:
            raise StateError(f"{problem}, so max_providers can't count who has seen them. {advice}")
        if self._settings and not file.excerpt.labelled:
            self._notice(f"{problem}, so its answers teach, but are not reused. {advice}.")

    def _find_questions(self, file: EarlierFile) -> dict[str, str]:
        asked = file.reading.asked
        if (text := repr(asked)) not in self._questions:  # Any warning is given only once.
            self._questions[text] = self._task.find_in(asked)
        return self._questions[text]

    def _find_key(self, path: Path) -> Key | None:
        job, check = JobDescription.read(path), read_property(path, KEY_CHECK)
        places = filter(None, [f"{path}.key", job.key_file if job else None, self._key_file])
        return next(filter(None, (_key_in(place, check) for place in places)), None)


def _key_in(place: str | Path, check: bytes | None) -> Key | None:
    with suppress(StateError):
        key = read_key(Path(place), "", may_create=False)
        if check in (None, key.check):
            return key
    return None


def _ticket_of(journal: Path) -> str:
    with suppress(StateError), AnswerStore.reading(journal) as store:
        return store.items.first_ticket() or ""
    return ""


def _stamp_of(path: Path) -> str:
    """SQLite writes to a log beside the file first. A reader may leave that log empty."""
    facts = []
    for each in (path, Path(f"{path.resolve()}-wal")):
        with suppress(OSError):
            status = each.stat()
            facts += [status.st_size, status.st_mtime_ns] if status.st_size else []
    return str(facts)


class _Spool:
    """Holds parts on disk, in a file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, self._file.close)

    def keep(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        self._places[digest] = self._file.seek(0, 2), len(content)
        self._file.write(content)
        return digest

    def read(self, digest: str) -> bytes:
        start, size = self._places[digest]
        self._file.seek(start)
        return self._file.read(size)
