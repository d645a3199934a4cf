"""Keep each answer in a journal with the version of the provider that gave it."""

import json
from collections.abc import Collection, Iterator

import numpy as np

from aggregator.client.asking import asking
from aggregator.client.pricing import flat_price
from aggregator.config.prompt import with_task_text
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings
from aggregator.config.versions import differences, digest, version_of
from aggregator.job.journal import Journal
from aggregator.job.record import record_provider
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.old_versions import had_other_settings

_UNKNOWN = "its settings"
_LAST_CHANGE = "last change of "


def outdated_answers(journal: Journal, settings: Settings) -> dict[str, list[str]]:
    """Return the providers whose answers were given under other settings, and those settings."""
    changes = {each.name: _changes(journal, each, settings) for each in settings.providers}
    outcomes = journal.store.outcomes
    return {name: x for name, x in changes.items() if x and outcomes.has_answered(name)}


def adopt_versions(journal: Journal, settings: Settings, *, keep: bool, ask_again: bool) -> None:
    """Describe today's providers. Unless told to `keep` them, put outdated outcomes aside."""
    store = journal.store
    for provider in settings.providers:
        name, version = provider.name, version_of(provider, settings.task, settings.redaction)
        is_new = not store.outcomes.was_asked(name)  # It may have answered as a candidate.
        if is_new or (_changes(journal, provider, settings) and not keep):
            store.providers.switch_version(name, version)
        describe_provider(store, name, provider, settings)
        store.providers.set_version(name, version)
        # A new host or limit changes no answer, but it may make an unreadable reply readable.
        options = with_task_text(provider, settings.task).options
        everything = version, provider.url, options, provider.max_reply_bytes
        now = journal.key.hash(digest(everything).encode()).hex()
        if ask_again or last_change(journal, name)[0] != now:
            store.properties.set(_LAST_CHANGE + name, json.dumps([now, store.outcomes.last()]))


def describe_provider(
    store: AnswerStore, stored_name: str, provider: Provider, settings: Settings
) -> None:
    covers = asking(provider, settings.task).aligner.covers
    if store.outcomes.has_answered(stored_name):  # It knows every class that it has ever covered.
        before = [each.describe([stored_name]).covers[0] for each in store.questions.values()]
        covers = covers | np.concatenate(before)
    store.describe(stored_name, covers, provider.family, flat_price(provider))
    record_provider(store, stored_name, provider, settings)


def are_mostly_replaced(journal: Journal, settings: Settings, names: Collection[str]) -> bool:
    """Say whether a comparison has already paid for most of these providers' new answers."""
    store = journal.store
    for provider in (each for each in settings.providers if each.name in names):
        version = version_of(provider, settings.task, settings.redaction)
        alias, count = store.providers.alias(provider.name, version), store.outcomes.count_answered
        if alias is None or 2 * count(alias) < count(provider.name):
            return False
    return True


def new_classes(journal: Journal, *, ask_again: bool) -> Iterator[str]:
    """Say what a new class or question means for the answers so far."""
    for name, stored in journal.store.questions.items():
        classes = stored.classes
        added = [classes.current[k] for k in np.flatnonzero(classes.known_after)]
        if added and not ask_again:
            yield (
                f"The answers so far were given without {', '.join(map(repr, added))}, and "
                "count as not knowing it. To pay for new ones, add --ask-again. "
                "A provider that has `labels` is asked again only if those cover the new class."
            )
        if classes.asked_after and classes.asked_after == journal.store.outcomes.last():
            yield f"{name!r} is new, so its providers are asked about every row."


def last_change(journal: Journal, name: str) -> tuple[str, int]:
    """Return a hash of the provider's settings, and the last outcome from before they were so."""
    settings, outcome = journal.store.properties.get(_LAST_CHANGE + name, json.loads) or ("", 0)
    return settings, outcome


def _changes(journal: Journal, provider: Provider, settings: Settings) -> list[str]:
    store = journal.store
    if (stored := store.providers.versions().get(provider.name)) is None:
        return [_UNKNOWN] if had_other_settings(store, journal.key, provider, settings) else []
    version = version_of(provider, settings.task, settings.redaction)
    return differences(stored, version, have_classes_changed=store.has_changed_classes)
