"""How far each row of a journal has got with each provider."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from aggregator._results import FailureKind
from aggregator.client.asking import asking
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings
from aggregator.ensemble.answers import Bools, Ints
from aggregator.job.journal import Journal
from aggregator.job.versions import settings_changed_after
from aggregator.storage.old_versions import last_unclear_abstention
from aggregator.storage.outcomes import CallStatus

MAY_BE_THE_ITEMS = {
    *(FailureKind.TIMEOUT, FailureKind.CONNECTION, FailureKind.SERVER_ERROR),
    *(FailureKind.REJECTED, FailureKind.BAD_REPLY),
}
"""Kinds of failure that an item can cause."""
_MOST_UNREADABLE = 2
_TURNED_DOWN = (FailureKind.REJECTED, FailureKind.UNSUPPORTED_ITEM, FailureKind.WITHHELD)


class CallHistory:
    """Its arrays are by row and provider. Outdated answers count as failures."""

    def __init__(self, journal: Journal, settings: Settings, *, ask_again: bool) -> None:
        self._journal, self._task, self._ask_again = journal, settings.task, ask_again
        self._outcomes, self._holders = journal.store.outcomes, journal.holders
        names = [provider.name for provider in settings.providers]
        self.viewers = list(dict.fromkeys([*names, *journal.store.providers.every_name()]))
        """The providers, and after them those that the journal had before."""
        self.statuses = np.zeros((len(journal.ids), len(names)), np.int8)
        self.is_unreadable = np.zeros(self.statuses.shape, bool)
        """The provider's reply was unreadable twice, so it is not asked again."""
        for column, provider in enumerate(settings.providers):
            self.statuses[:, column], self.is_unreadable[:, column] = self._read(provider)

    @cached_property
    def has_seen(self) -> Bools:
        """By row and viewer: the item may have reached it."""
        sent = [self._outcomes.were_sent(self._holders, name) for name in self.viewers]
        return np.column_stack(sent)

    def count_failures(self, name: str) -> Ints:
        """Return how often each row may have made the provider fail."""
        return self._outcomes.count_failures(self._holders, name, MAY_BE_THE_ITEMS)

    def was_turned_down(self, name: str) -> Bools:
        """Mark the rows whose item the provider, or the privacy policy, would not take."""
        return self._outcomes.last_failed(self._holders, name, _TURNED_DOWN)

    def _read(self, provider: Provider) -> tuple[NDArray[np.int8], Bools]:
        store, holders, name = self._journal.store, self._holders, provider.name
        asked, outdated = [], 0
        for question, covers in asking(provider, self._task).covers.items():
            asked.append(classes := store.questions[question].classes)
            outdated = max(outdated, classes.asked_after)
            if self._ask_again:
                outdated = max(outdated, int(classes.known_after[covers].max()))
        unclear = max(outdated, last_unclear_abstention(store, provider))
        statuses = self._outcomes.statuses(holders, name, outdated, unclear)
        is_answered = statuses == CallStatus.ANSWERED
        if not self._task.is_single:
            is_complete = self._outcomes.are_complete(holders, name, asked)
            statuses[is_answered & ~is_complete] = CallStatus.FAILED
        is_final = statuses == CallStatus.FAILED
        if is_final.any():
            since = max(outdated, settings_changed_after(self._journal, name))
            is_final &= self._outcomes.count_unreadable(holders, name, since) >= _MOST_UNREADABLE
            statuses[is_final] = CallStatus.DECLINED
            statuses[is_final & is_answered] = CallStatus.ANSWERED  # For the other questions.
        return statuses, is_final
