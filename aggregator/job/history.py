"""How far each row of a journal has got with each provider."""

from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from aggregator._results import LOCAL_MODEL, FailureKind
from aggregator.client.asking import asking
from aggregator.config.provider import Provider, protocol_of
from aggregator.config.settings import Settings
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.job.journal import OUTCOMES_OF, Journal
from aggregator.job.versions import settings_changed_after
from aggregator.protocols.prompting import Prompted
from aggregator.storage.old_versions import was_misread
from aggregator.storage.schema import ABSTAINED, ANSWERED, CURABLE, LAST_OF_VERSION_1
from aggregator.storage.sqlite import VECTOR_TYPE, get_property, in_columns, read_columns

MAY_BE_THE_ITEMS = {
    *(FailureKind.TIMEOUT, FailureKind.CONNECTION, FailureKind.SERVER_ERROR),
    *(FailureKind.REJECTED, FailureKind.BAD_REPLY),
}
"""Kinds of failure that an item can cause."""
_MOST_UNREADABLE = 2
_CURABLE = f"(failure = '{FailureKind.NO_VOTE}' AND status IS {CURABLE})"
_UNREADABLE = (
    f"({_CURABLE} OR failure IN ('{FailureKind.BAD_REPLY}', '{FailureKind.UNMAPPED_LABEL}'))"
)
_TURNED_DOWN = (FailureKind.REJECTED, FailureKind.UNSUPPORTED_ITEM, FailureKind.WITHHELD)


class CallStatus(IntEnum):
    """How far one row has got with one provider. A higher state is never undone."""

    UNASKED = 0
    SKIPPED = 1
    FAILED = 2
    DECLINED = 3
    """The provider abstained, or its reply was unreadable twice."""
    ANSWERED = 4


class History:
    """Its arrays are by row and provider. Outdated answers count as failures."""

    def __init__(self, journal: Journal, settings: Settings, *, ask_again: bool) -> None:
        self._journal, self._task, self._ask_again = journal, settings.task, ask_again
        with journal.store.transaction() as database:
            self._last_of_version_1 = int(get_property(database, LAST_OF_VERSION_1) or 0)
            query = "SELECT DISTINCT coalesce(name, former_name) FROM providers"
            known = [name for (name,) in database.execute(query) if name != LOCAL_MODEL]
        names = [provider.name for provider in settings.providers]
        self.viewers = list(dict.fromkeys([*names, *known]))
        """The providers, and after them those that the journal had before."""
        self.statuses = np.zeros((len(journal.ids), len(names)), np.int8)
        self.is_unreadable = np.zeros(self.statuses.shape, bool)
        """The provider's reply was unreadable twice, so it is not asked again."""
        for column, provider in enumerate(settings.providers):
            self.statuses[:, column], self.is_unreadable[:, column] = self._read(provider)

    @cached_property
    def has_seen(self) -> Bools:
        """By row and viewer: the item may have reached it."""
        return np.column_stack([self._has_seen(name) for name in self.viewers])

    def was_misread(self, provider: Provider) -> bool:
        return bool(self._last_of_version_1) and was_misread(provider, self._task)

    def count_failures(self, name: str) -> Ints:
        """Return how often each row may have made the provider fail."""
        return self._count(name, f"failure IN ({_quoted(MAY_BE_THE_ITEMS)})")

    def was_turned_down(self, name: str) -> Bools:
        """Mark the rows whose item the provider, or the privacy policy, would not take."""
        latest = f"SELECT max(outcomes.id) {OUTCOMES_OF.replace('?', '?1')} GROUP BY item"
        condition = f"failure IN ({_quoted(_TURNED_DOWN)}) AND outcomes.id IN ({latest})"
        return self._count(name, condition) > 0

    def _read(self, provider: Provider) -> tuple[NDArray[np.int8], Bools]:
        store, name = self._journal.store, provider.name
        outdated = self._last_of_version_1 * self.was_misread(provider)
        for question, covers in (asked := asking(provider, self._task).covers).items():
            classes = store.questions[question].classes
            lacking = int(classes.known_after[covers].max()) * self._ask_again
            outdated = max(outdated, classes.asked_after, lacking)
        # Version 1 didn't tell a language model's abstention from a reply that was cut off.
        unclear = self._last_of_version_1 * isinstance(protocol_of(provider), Prompted)
        statuses = self._statuses(name, outdated, max(outdated, unclear))
        is_answered = statuses == CallStatus.ANSWERED
        if not self._task.is_single:
            statuses[is_answered & ~self._has_all(name, asked)] = CallStatus.FAILED
        is_final = statuses == CallStatus.FAILED
        if is_final.any():
            since = max(outdated, settings_changed_after(self._journal, name))
            n_unreadable = self._count(name, f"{_UNREADABLE} AND outcomes.id > {since}")
            is_final &= n_unreadable >= _MOST_UNREADABLE
            statuses[is_final] = CallStatus.DECLINED
            statuses[is_final & is_answered] = CallStatus.ANSWERED  # For the other questions.
        return statuses, is_final

    def _count(self, name: str, condition: str) -> Ints:
        holders, query = self._journal.holders, f"SELECT item {OUTCOMES_OF} AND {condition}"
        with self._journal.store.transaction() as database:
            (items,) = read_columns(database, query, [np.int64], name)
        return np.bincount(items, minlength=holders.max(initial=0) + 1)[holders]

    def _has_seen(self, name: str) -> Bools:
        """An outcome's `sent` covers the earlier ones, so the last of each version decides."""
        query = (
            "SELECT item FROM (SELECT item, sent, max(outcomes.id) FROM outcomes JOIN providers "
            "ON providers.id = provider WHERE ? IN (name, former_name) GROUP BY item, provider) "
            "WHERE sent"
        )
        with self._journal.store.transaction() as database:
            return np.isin(self._journal.holders, read_columns(database, query, [int], name)[0])

    def _has_all(self, name: str, questions: Iterable[str]) -> Bools:
        """Mark the rows for which the provider has answered or declined each of these questions."""
        store, holders = self._journal.store, self._journal.holders
        stored = [store.questions[question].classes for question in questions]
        width, has = len(stored[0].rows), np.zeros((holders.max(initial=0) + 1, len(stored)), bool)
        is_own = np.column_stack([classes.to_current != GAP for classes in stored])
        query = f"SELECT item, vote, vector, {ABSTAINED} {OUTCOMES_OF} AND item < ? AND {ANSWERED}"
        with store.transaction() as database:
            cursor = database.execute(query, [name, len(has)])
            for items, votes, vectors, declined in in_columns(cursor, 1 + 200_000 // width):
                padded = b"".join((vector or b"").ljust(8 * width, b"\0") for vector in vectors)
                is_said = np.frombuffer(padded, VECTOR_TYPE).reshape(-1, width) > 0
                is_said |= np.array(votes, float)[:, None] == np.arange(width)
                is_said |= np.array(declined, bool)[:, None]
                np.logical_or.at(has, np.array(items), is_said @ is_own)
        has_all: Bools = np.asarray(has[holders].all(axis=1))
        return has_all

    def _statuses(self, name: str, answers_after: int, abstentions_after: int) -> NDArray[np.int8]:
        query = (
            f"SELECT item, CASE WHEN {ANSWERED} AND outcomes.id > ? THEN {CallStatus.ANSWERED} "
            f"WHEN failure IS NULL AND NOT {ANSWERED} THEN {CallStatus.SKIPPED} "
            f"WHEN {ABSTAINED} AND outcomes.id > ? THEN {CallStatus.DECLINED} "
            f"ELSE {CallStatus.FAILED} END {OUTCOMES_OF}"
        )
        with self._journal.store.transaction() as database:
            items, found = read_columns(
                database, query, [np.int64, np.int8], answers_after, abstentions_after, name
            )
        holders = self._journal.holders
        by_id = np.zeros(1 + max(items.max(initial=0), holders.max(initial=0)), np.int8)
        np.maximum.at(by_id, items, found)
        return by_id[holders]


def _quoted(kinds: Iterable[str]) -> str:
    return ", ".join(f"'{kind}'" for kind in kinds)
