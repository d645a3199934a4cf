"""A job's rows stay as sensitive as the user once said, until the user says otherwise."""

from collections.abc import Iterable
from pathlib import Path

from aggregator._errors import ConfigError
from aggregator.config.settings import Settings
from aggregator.job.description import JobDescription
from aggregator.job.journal import OUTCOMES_OF
from aggregator.storage.schema import FORMAT
from aggregator.storage.sqlite import value_of


def remembered_sensitivity(journal: Path, related: Iterable[Path], settings: Settings) -> int:
    """Without a journal of its own, a job takes the highest of those whose items it may hold."""
    own = JobDescription.read(journal)
    if own is not None and own.sensitivity is not None:
        return own.sensitivity
    return max(_of_journal(path, settings) for path in [journal, *related])


def _of_journal(path: Path, settings: Settings) -> int:
    job = JobDescription.read(path)
    if job is None or job.combined:
        return 0
    if job.sensitivity is not None:
        return job.sensitivity
    # An earlier release didn't keep it, but whom the job left out may give it away.
    with FORMAT.reading(path) as database:
        asked = [
            provider.trust
            for provider in settings.providers
            if value_of(database, f"SELECT 1 {OUTCOMES_OF}", provider.name)
        ]
    for provider in settings.providers:
        if provider.trust < min(asked, default=0):
            raise ConfigError(
                f"{path} doesn't say which --sensitivity its job had, and {provider.name!r} was "
                "never sent its rows. Give --sensitivity once, even if it is 0"
            )
    return 0
