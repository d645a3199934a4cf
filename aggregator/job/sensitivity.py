"""A job's rows stay as sensitive as the user once said, until the user says otherwise."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from aggregator._errors import ConfigError
from aggregator.config.settings import Settings
from aggregator.job.chain.file import EarlierFile
from aggregator.job.description import JobDescription
from aggregator.job.journal import journal_beside, journals_in
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.atomic import locked
from aggregator.storage.old_versions import find_left_out


def remembered_sensitivity(
    journal: Path, source: Path, earlier: Iterable[EarlierFile], settings: Settings
) -> int:
    """Return the highest of the job's own, and those of the jobs whose items it may hold."""
    files = [file for file in earlier if file.teaches]
    inherited = max((file.sensitivity or 0 for file in files), default=0)
    own, related = JobDescription.read(journal), [journal, journal_beside(source)]
    if own is None or own.sensitivity is None:
        for path in journals_in([journal.parent, source.parent]):
            job = JobDescription.read(path)
            if job and job.source and job.source.resolve() == source.resolve():
                related.append(path)
        related += [file.path for file in files if not file.is_copy]
        return max(inherited, *(_of_journal(path, settings) for path in related))
    jobs = filter(None, map(JobDescription.read, related))
    return max(inherited, *(job.sensitivity or 0 for job in jobs))


def raise_sensitivity(journal: Path, sensitivity: int) -> None:
    """Store it before anything can stop the run, since the next run may leave the flag out."""
    job = JobDescription.read(journal)
    if job and not job.combined and sensitivity > (job.sensitivity or 0):
        with locked(journal, 0), closing(AnswerStore.for_review(journal)) as store:
            job.model_copy(update={"sensitivity": sensitivity}).write(store)


def _of_journal(path: Path, settings: Settings) -> int:
    job = JobDescription.read(path)
    if job is None or job.combined:
        return 0
    if job.sensitivity is not None:
        return job.sensitivity
    with AnswerStore.reading(path) as store:
        left_out = find_left_out(store, settings.providers)
    if left_out is not None:
        raise ConfigError(
            f"{path} doesn't say which --sensitivity its job had, and {left_out.name!r} was "
            "never sent its rows. Give --sensitivity once, even if it is 0"
        )
    return 0
