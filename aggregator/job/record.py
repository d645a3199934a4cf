"""Write a provider's record, and tell from the records when a vendor's version changed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from aggregator.client.asking import asking
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings
from aggregator.config.setup import setup_of
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.records import AnswerGroup

_MOST_VERSIONS = 4


def record_provider(
    store: AnswerStore, stored_name: str, provider: Provider, settings: Settings
) -> None:
    """Call it once the provider is described. Each call then adds any setup that differs."""
    protocol, aligner, _ = asking(provider, settings.task)
    store.records.add_setups([(stored_name, setup_of(provider, protocol, aligner.labels))])


def changes_in_job(store: AnswerStore, names: Sequence[str]) -> list[str]:
    if not store.records.have_versions_varied():
        return []
    return version_changes(store.records.read(names), "the job")


def version_changes(records: Mapping[str, list[AnswerGroup]], period: str) -> list[str]:
    """A new version under another model's name is the user's own doing, and so is left out."""
    sentences = []
    for name, groups in records.items():
        by_model = defaultdict[str | None, list[AnswerGroup]](list)
        for group in groups:
            by_model[group.setup.model if group.setup else None].append(group)
        for versions in map(by_version, by_model.values()):
            if len(versions) < 2:
                continue
            parts = [
                f"{version!r} gave {count_answers(own)} {dates(own)}".strip()
                for version, own in versions.items()
            ]
            if (n_more := len(parts) - _MOST_VERSIONS) > 1:
                parts[_MOST_VERSIONS:] = [f"there were {n_more} more"]
            sentences.append(
                f"The vendor's version of {name!r} changed during {period}: {'; '.join(parts)}."
            )
    return sentences


def by_version(groups: list[AnswerGroup]) -> dict[str, list[AnswerGroup]]:
    versions = dict.fromkeys(group.version for group in groups)
    return {name: [x for x in groups if x.version == name] for name in versions if name}


def count_answers(groups: list[AnswerGroup]) -> str:
    count = sum(group.answers for group in groups)
    return "1 answer" if count == 1 else f"{count:,} answers"


def dates(groups: list[AnswerGroup]) -> str:
    """Return the days, in UTC, on which these were given. It is empty if they are unknown."""
    times = [time for group in groups for time in (group.first, group.last) if time]
    if not times:
        return ""
    first, last = (datetime.fromtimestamp(end(times), UTC).date() for end in (min, max))
    return f"on {first}" if first == last else f"from {first} to {last}"
