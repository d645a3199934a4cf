"""Keep each answer in a journal with the version of the provider that gave it.

A version that is replaced keeps its row and its answers, but loses its name. It gets the name back
if the provider returns to those settings.
"""

import json
import sqlite3

import numpy as np

from aggregator.client.asking import asking
from aggregator.client.pricing import flat_price
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings
from aggregator.config.versions import differences, digest, version_of
from aggregator.job.journal import OUTCOMES_OF, Journal
from aggregator.storage.old_versions import spell_for_journal
from aggregator.storage.schema import ANSWERED
from aggregator.storage.sqlite import get_property, set_property, value_of

_UNKNOWN = "its settings"
_LAST_CHANGE = "last change of "


def outdated_answers(journal: Journal, settings: Settings) -> dict[str, list[str]]:
    """Return the providers whose answers were given under other settings, and those settings."""
    changes = {each.name: _changes(journal, each, settings) for each in settings.providers}
    return {name: x for name, x in changes.items() if x and _has_answered(journal, name)}


def adopt_versions(journal: Journal, settings: Settings, *, keep: bool, ask_again: bool) -> None:
    """Describe today's providers. Unless told to `keep` them, put outdated outcomes aside."""
    store = journal.store
    for provider in settings.providers:
        name, version = provider.name, version_of(provider, settings.task, settings.redaction)
        if _changes(journal, provider, settings) and not keep:
            _switch(journal, name, version)
        covers = asking(provider, settings.task).aligner.covers
        with store.transaction() as database:
            known = value_of(database, f"SELECT covers {OUTCOMES_OF} AND {ANSWERED}", name)
        if known is not None:  # It knows every class that it has ever covered.
            before = [each.classes.covers(known) for each in store.questions.values()]
            covers = covers | np.concatenate(before)
        store.describe(name, covers, provider.family, flat_price(provider))
        store.flush()
        # A new host or limit changes no answer, but it may make an unreadable reply readable.
        everything = version, provider.url, provider.options, provider.max_reply_bytes
        now, last = journal.key.hash(digest(everything).encode()).hex(), journal.last_outcome()
        with store.transaction("write") as database:
            query = "UPDATE providers SET version = ? WHERE name = ?"
            database.execute(query, [json.dumps(version), name])
            if ask_again or _last_change(database, name)[0] != now:
                set_property(database, _LAST_CHANGE + name, json.dumps([now, last]))


def settings_changed_after(journal: Journal, name: str) -> int:
    """Return the last outcome before any of the provider's settings changed."""
    with journal.store.transaction() as database:
        return _last_change(database, name)[1]


def _last_change(database: sqlite3.Connection, name: str) -> tuple[str, int]:
    """Return a hash of the provider's settings, and the last outcome from before they were so."""
    stored = get_property(database, _LAST_CHANGE + name)
    settings, outcome = json.loads(stored) if stored else ("", 0)
    return settings, outcome


def _has_answered(journal: Journal, name: str) -> bool:
    with journal.store.transaction() as database:
        return bool(value_of(database, f"SELECT 1 {OUTCOMES_OF} AND {ANSWERED}", name))


def _changes(journal: Journal, provider: Provider, settings: Settings) -> list[str]:
    has_changed_classes = journal.store.has_changed_classes
    with journal.store.transaction() as database:
        stored = value_of(database, "SELECT version FROM providers WHERE name = ?", provider.name)
        old_hash = get_property(database, f"settings of {provider.name}")
    if stored is not None:
        version = version_of(provider, settings.task, settings.redaction)
        return differences(json.loads(stored), version, have_classes_changed=has_changed_classes)
    # Earlier releases kept one hash, which left out the address and the code.
    spellings = spell_for_journal(provider, settings.task, settings.redaction)
    is_same = old_hash is None or old_hash in map(journal.key.hash, spellings)
    return [] if is_same else [_UNKNOWN]


def _switch(journal: Journal, name: str, version: dict[str, str]) -> None:
    with journal.store.transaction("write") as database:
        query = "SELECT id, version FROM providers WHERE former_name = ? AND version NOT NULL"
        earlier = database.execute(query, [name]).fetchall()
        database.execute(
            "UPDATE providers SET former_name = name, name = NULL WHERE name = ?", [name]
        )
        if same := [id_ for id_, old in earlier if not differences(json.loads(old), version)]:
            query = "UPDATE providers SET name = former_name, former_name = NULL WHERE id = ?"
            database.execute(query, [same[-1]])
