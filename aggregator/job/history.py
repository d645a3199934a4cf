"""How far each row of a journal has got with each provider, and which calls are left."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._results import FailureKind
from aggregator.client.asking import asking, providers_by_question
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings
from aggregator.ensemble.answers import Bools
from aggregator.job.journal import Journal
from aggregator.job.versions import last_change
from aggregator.storage.old_versions import last_unclear_abstention
from aggregator.storage.outcomes import CallStatus

MAY_BE_THE_ITEMS = {
    *(FailureKind.TIMEOUT, FailureKind.CONNECTION, FailureKind.SERVER_ERROR),
    *(FailureKind.REJECTED, FailureKind.BAD_REPLY),
}
"""Kinds of failure that an item can cause."""
_MOST_UNREADABLE = 2
TURNED_DOWN = (FailureKind.REJECTED, FailureKind.UNSUPPORTED_ITEM, FailureKind.WITHHELD)


@dataclass(frozen=True)
class Gaps:
    """How many items each provider has not answered, by the reason."""

    missing: dict[str, int] = field(default_factory=dict)
    """Another run could get these."""
    turned_down: dict[str, int] = field(default_factory=dict)
    unreadable: dict[str, int] = field(default_factory=dict)


class CallHistory:
    """Its arrays are by row and provider. Outdated answers count as failures."""

    def __init__(
        self,
        journal: Journal,
        settings: Settings,
        is_wanted: Bools,
        sensitivity: int,
        *,
        ask_again: bool,
        numbers: NDArray[np.floating[Any]] | None = None,
        candidates: Mapping[str, str] | None = None,
    ) -> None:
        """With random `numbers`, the rows are asked about in the order of those.

        If there are `candidates`, only they are asked. Each maps to the name that it is stored by.
        """
        self.numbers, self.candidates = numbers, candidates
        self.journal, self.settings, self.sensitivity = journal, settings, sensitivity
        self._outcomes, self._holders = journal.store.outcomes, journal.holders
        self.first_rows = journal.first_rows()
        self.is_wanted = is_wanted
        """By row. The others have no item, or this run leaves them out."""
        self.is_asked: Bools = is_wanted & (self.first_rows == np.arange(len(is_wanted)))
        """The wanted rows, less those that repeat one of these."""
        names = [provider.name for provider in settings.providers]
        self.stored_names = {name: name for name in names} | dict(candidates or {})
        self.viewers = list(dict.fromkeys([*names, *journal.store.providers.every_name()]))
        """The providers, and after them those that the journal had before."""
        self.statuses = np.zeros((len(journal.ids), len(names)), np.int8)
        self.is_unreadable = np.zeros(self.statuses.shape, bool)
        """The provider's reply was unreadable twice, so it is not asked again."""
        for column, provider in enumerate(settings.providers):
            self.statuses[:, column], self.is_unreadable[:, column] = self._read(
                provider, ask_again
            )

    @cached_property
    def has_seen(self) -> Bools:
        """By row and viewer: the item may have reached it."""
        sent = [self._outcomes.were_sent(self._holders, name) for name in self.viewers]
        return np.column_stack(sent)

    def open_calls(self, is_local: Bools) -> Bools:
        """Mark the calls that a run might make.

        Only required providers are asked about the rows that the local model answered.
        """
        settings, statuses = self.settings, self.statuses
        is_cleared = np.array(
            [provider.trust >= self.sensitivity for provider in settings.providers]
        )
        is_required = np.array([provider.required for provider in settings.providers])
        is_open: Bools = (statuses < CallStatus.DECLINED) & self.is_asked[:, None] & is_cleared
        is_open[is_local] &= is_required
        if self.candidates is not None:
            is_open &= np.array([name in self.candidates for name in self.stored_names])
        if settings.frugal or settings.enough_answers or settings.max_providers:
            # A row that skipped some is finished, unless there is news for it.
            is_answered = statuses == CallStatus.ANSWERED
            has_label, has_plenty = np.ones((2, len(statuses)), bool)
            for name, answering in providers_by_question(settings.providers, settings.task).items():
                is_answering = np.array(
                    [provider.name in answering for provider in settings.providers]
                )
                n_answers = (is_answered & is_answering).sum(axis=1)
                n_missing = (is_required & is_answering & ~is_answered).sum(axis=1)
                has_label &= settings.task.by_name[name].has_enough(n_answers, n_missing)
                has_plenty &= n_answers >= min(settings.enough_answers or 0, len(answering))
            has_news = (is_open & (statuses == CallStatus.UNASKED)).any(axis=1)
            has_failure = (statuses == CallStatus.FAILED).any(axis=1)
            was_made_good = (statuses == CallStatus.SKIPPED).any(axis=1) & (
                settings.max_providers is None
            )
            is_open &= (has_news | ~has_label | (has_failure & ~was_made_good))[:, None]
            if settings.enough_answers is not None:
                is_open &= ~(has_label & has_plenty)[:, None]
        if settings.max_providers is not None:
            has_room = self.has_seen.sum(axis=1) < settings.max_providers
            is_open &= self.has_seen[:, : statuses.shape[1]] | has_room[:, None]
        return is_open

    def gaps(self, is_local: Bools) -> Gaps:
        """An answer that a row didn't need is no gap."""
        gaps = Gaps()
        is_owed = self.open_calls(is_local) & (self.statuses != CallStatus.SKIPPED)
        for j, (name, stored) in enumerate(self.stored_names.items()):
            # A provider that turns down every item more likely has a wrong setting.
            is_refused = is_owed[:, j] & (self.statuses[:, j] == CallStatus.ANSWERED).any()
            if is_refused.any():
                is_refused &= self._outcomes.last_failed(self._holders, stored, TURNED_DOWN)
            for counts, is_marked in (
                (gaps.missing, is_owed[:, j] & ~is_refused),
                (gaps.turned_down, is_refused),
                (gaps.unreadable, self.is_asked & self.is_unreadable[:, j]),
            ):
                if is_marked.any():
                    counts[name] = int(is_marked.sum())
        return gaps

    def _read(self, provider: Provider, ask_again: bool) -> tuple[NDArray[np.int8], Bools]:
        store, holders, name = self.journal.store, self._holders, self.stored_names[provider.name]
        asked, outdated = [], 0
        for question, covers in asking(provider, self.settings.task).covers.items():
            asked.append(classes := store.questions[question].classes)
            outdated = max(outdated, classes.asked_after)
            if ask_again:
                outdated = max(outdated, int(classes.known_after[covers].max()))
        unclear = max(outdated, last_unclear_abstention(store, provider))
        statuses = self._outcomes.statuses(holders, name, outdated, unclear)
        is_answered = statuses == CallStatus.ANSWERED
        if not self.settings.task.is_single:
            is_complete = self._outcomes.are_complete(holders, name, asked)
            statuses[is_answered & ~is_complete] = CallStatus.FAILED
        is_final = statuses == CallStatus.FAILED
        if is_final.any():
            _, changed_after = last_change(self.journal, name)
            since = max(outdated, changed_after)
            is_final &= self._outcomes.count_unreadable(holders, name, since) >= _MOST_UNREADABLE
            statuses[is_final] = CallStatus.DECLINED
            statuses[is_final & is_answered] = CallStatus.ANSWERED  # For the other questions.
        return statuses, is_final
