"""Read a candidate configuration as a change to the job's, and find the providers to try."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aggregator._errors import ConfigError
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings, blaming, load_settings, read_table
from aggregator.config.versions import Version, differences, version_of
from aggregator.job.description import LIMITS, JobDescription
from aggregator.storage.answer_store import AnswerStore

_ANY_CLASSES = ("a", "b")  # The providers are read before the classes are known.
_OF_THE_JOB = ("ledger", "key_file", "state", "state_password_env")
_ASK_EVERY_CANDIDATE = {"frugal": None, "enough_answers": None, "local_model": None}
# Each privacy setting of a provider, with what its version calls it.
_PRIVACY = {"redact": "redaction", "fields": "fields"}


@dataclass(frozen=True)
class Candidate:
    provider: Provider
    version: Version
    changes: list[str]
    """The settings in which it differs from the job's provider of that name, if there is one."""


@dataclass(frozen=True)
class Proposal:
    settings: Settings
    """Those under which the candidates are asked."""
    candidates: list[Candidate]
    dropped: list[str]
    """The job's providers that an edited copy of its configuration leaves out."""


def read_proposal(path: Path, job: JobDescription, store: AnswerStore) -> Proposal:
    with blaming(path):
        stated = read_table(path)
        listed = Settings(classes=_ANY_CLASSES, providers=stated.get("providers", [])).providers
    settings, versions = _merged(path, stated, listed, job), store.providers.versions()
    if _classes_of(settings) != {each.name: each.classes for each in store.task.questions}:
        raise ConfigError(
            f"{path} has other classes or questions than the job, or has them in another order, "
            "so the reviews can't judge it. Leave them out of the file to use the job's"
        )
    candidates = []
    for provider in listed or settings.providers:
        version = version_of(provider, settings.task, settings.redaction)
        is_new = provider.name not in job.providers
        changes = [] if is_new else differences(versions.get(provider.name, version), version)
        if is_new or changes:
            rivals = job.providers if is_new else [provider.name]
            _check_privacy(path, provider, {name: versions.get(name, {}) for name in rivals})
            candidates.append(Candidate(provider, version, changes))
    # A file that has nothing but candidates says nothing of the other providers.
    names = {provider.name for provider in listed}
    is_a_copy = len(listed) > len(candidates)
    dropped = [name for name in job.providers if is_a_copy and name not in names]
    if not (candidates or dropped):
        raise ConfigError(
            f"{path} has no provider or prompt that differs from the job's, so there is nothing "
            "to compare. To compare the methods of combining, run `aggregator evaluate`"
        )
    return Proposal(settings, candidates, dropped)


def _merged(
    path: Path, stated: dict[str, Any], listed: list[Provider], job: JobDescription
) -> Settings:
    """The file can tighten the job's privacy rules and budget, but it can't loosen them."""
    own: dict[str, Any] = {"key_file": job.key_file, "ledger": job.ledger, **job.limits}
    if job.config is not None and job.config.exists():
        settings = load_settings(job.config)
        own = {name: getattr(settings, name) for name in settings.model_fields_set}
    elif "classes" not in stated and "questions" not in stated:
        raise ConfigError(f"the job has no configuration file, so {path} must give the classes")
    names = {provider.name for provider in listed}
    others = [each for each in own.get("providers", ()) if each.name not in names]
    merged = own | stated | _ASK_EVERY_CANDIDATE | {"providers": [*listed, *others]}
    merged |= {name: own[name] for name in _OF_THE_JOB if own.get(name)}
    with blaming(path):
        settings = Settings(**merged)
        tighter = [x for x in LIMITS if own.get(x) is not None and own[x] < getattr(settings, x)]
        return settings.changed(**{name: own[name] for name in tighter})


def _classes_of(settings: Settings) -> dict[str, tuple[str, ...]]:
    return {each.name: each.classes for each in settings.task.questions}


def _check_privacy(path: Path, provider: Provider, rivals: dict[str, Version]) -> None:
    """A line that was forgotten in a hurried file must not send more than the job does."""
    for setting, key in _PRIVACY.items():
        guarded = [name for name, version in rivals.items() if key in version]
        if guarded and setting not in provider.model_fields_set:
            raise ConfigError(
                f"the job's provider {guarded[0]!r} has `{setting}`, but {provider.name!r} in "
                f"{path} does not, so it would be sent more. Nothing was sent. Give it "
                f"`{setting}`, even if that is to let it see everything"
            )
