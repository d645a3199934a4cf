"""Read a candidate configuration as a change to the job's, and find the providers to try."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aggregator._errors import ConfigError
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings, blaming, load_settings, read_table
from aggregator.config.task import Task
from aggregator.config.versions import Version, differences, host_digest, version_of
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
    if _classes_of(settings.task) != _classes_of(store.task):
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
            if provider.redact:
                _check_redaction(path, version, job, versions)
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
    own: dict[str, Any] = {}
    if job.config is not None and job.config.exists():
        settings = load_settings(job.config)
        own = {name: getattr(settings, name) for name in settings.model_fields_set}
    # A command's budget is whatever its file says now, but a program may have given its own.
    has_latest_limits = bool(own and job.output)
    kept = job.for_candidates.items()
    own |= {name: x for name, x in kept if not (has_latest_limits and name in LIMITS)}
    own |= {"key_file": job.key_file} | ({"ledger": job.ledger} if job.ledger else {})
    if own.get("max_providers"):
        _check_hosts(path, listed, job.hosts)
    names = {provider.name for provider in listed}
    others = [x for x in own.get("providers", ()) if x.name in set(job.providers) - names]
    if not (listed or others):
        raise ConfigError(f"the job has no configuration file, so {path} must list the providers")
    merged = own | stated | _ASK_EVERY_CANDIDATE | {"providers": [*listed, *others]}
    merged |= {name: own[name] for name in _OF_THE_JOB if own.get(name)}
    with blaming(path):
        settings = Settings(**merged)
        tighter = [x for x in LIMITS if own.get(x) is not None and own[x] < getattr(settings, x)]
        return settings.changed(**{name: own[name] for name in tighter})


def _check_hosts(path: Path, listed: list[Provider], hosts: dict[str, str]) -> None:
    """The cap counts names, so another party must not borrow one."""
    for provider in listed:
        host = host_digest(provider)
        if hosts.get(provider.name, host) != host:
            raise ConfigError(
                f"{provider.name!r} in {path} has another host than the job's, so `max_providers` "
                "must count it as another provider. Nothing was sent. Give it a new name"
            )


def _classes_of(task: Task) -> dict[str, tuple[str, ...]]:
    return {each.name: each.classes for each in task.questions}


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


def _check_redaction(
    path: Path, version: Version, job: JobDescription, versions: dict[str, Version]
) -> None:
    key = _PRIVACY["redact"]
    used = {versions.get(name, {}).get(key) for name in job.providers} - {None}
    if job.has_own_redactor:
        raise ConfigError(
            "the job's items were redacted by a `redactor` of your own, which this command can't "
            "use. Nothing was sent. To try the candidate, add it in Python, and give "
            "classify_table a `pilot`"
        )
    if used and version[key] not in used:
        raise ConfigError(
            f"{path} would redact the items in another way than the job did. Nothing was sent. "
            "Give it the same [redaction] table as the job had"
        )
