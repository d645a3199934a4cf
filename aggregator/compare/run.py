"""Ask the candidates about the reviewed items, and judge them by those items' true labels."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator.compare.candidates import Proposal, read_proposal
from aggregator.compare.contrasts import Contrast, contrasts
from aggregator.compare.reviewed import Reviewed
from aggregator.config.prompt import example_texts
from aggregator.ensemble.answers import Bools, Ints
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.ensemble.repeats import find_among
from aggregator.job.cost import CostEstimate, estimate
from aggregator.job.description import JobDescription
from aggregator.job.fetch import JobFetcher, Watcher
from aggregator.job.history import CallHistory, Gaps
from aggregator.job.journal import Journal
from aggregator.job.scan import Scan, fingerprint, scan
from aggregator.job.stored import StoredJob
from aggregator.job.versions import describe_provider
from aggregator.job.writer import Progress
from aggregator.review.project import Request, source_of
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.atomic import locked
from aggregator.storage.comparisons import Trial, add_trial, read_trials
from aggregator.storage.items import FINGERPRINT
from aggregator.storage.outcomes import CallStatus
from aggregator.tables import Table, open_table

MOST_ITEMS = 1000


@dataclass(frozen=True, kw_only=True)
class Comparison:
    contrasts: list[Contrast]
    """The last is that of the candidate configuration as a whole."""
    level: float
    labels: int
    """How many random labels there are among the `items`."""
    items: int
    number: int
    """How many comparisons these labels have judged, counting this one."""
    is_fresh: bool
    has_skips: bool
    pilot: int | None
    """While a pilot's file is unfinished, how many of its items have been asked about."""
    gaps: Gaps
    progress: Progress

    @property
    def has_figures(self) -> bool:
        return any(each.difference.change for each in self.contrasts)


@dataclass(frozen=True)
class Compare:
    """`open_comparison` makes one."""

    job: JobDescription
    proposal: Proposal
    journal: Journal
    table: Table
    scanned: Scan
    reviewed: Reviewed
    stored_names: Mapping[str, str]
    """The names under which the journal keeps the candidates' answers."""
    watcher: Watcher
    is_fresh: bool

    @cached_property
    def positions(self) -> Ints:
        """Each reviewed item's row in the table."""
        return find_among(self.reviewed.ids, self.journal.ids)

    def estimate(self) -> CostEstimate:
        history = self._history()
        is_open = history.open_calls(np.zeros_like(history.is_asked))
        return estimate(history, is_open, self.table, {})

    def run(self, level: float, max_wait: float | None) -> Comparison:
        store, reviewed, history = self.journal.store, self.reviewed, self._history()
        is_local = np.zeros_like(history.is_asked)
        self._say_what_is_barred(history)
        fetcher = JobFetcher(
            self.proposal.settings, self.watcher, max_wait=max_wait, is_strict=False
        )
        with closing(fetcher):
            asyncio.run(fetcher.ask(self.table, self.scanned, history, None))
        trial = Trial.of(self._tried, reviewed.ids.tolist(), self.is_fresh)
        number = sum(each.overlaps(trial) for each in {*read_trials(store), trial})
        risk = (1 - level) / number
        found = contrasts(reviewed, self.proposal, self.job.providers, self.stored_names, risk)
        if any(each.difference.change for each in found):
            add_trial(store, trial)
        draws = next(iter(reviewed.fits.values())).data.labels.draws
        return Comparison(
            contrasts=found,
            level=level,
            labels=reviewed.n_random,
            items=len(reviewed.rows),
            number=number,
            is_fresh=self.is_fresh,
            has_skips=reviewed.skipped > 0,
            pilot=int(draws.is_asked.sum()) if draws and draws.pilot else None,
            gaps=self._history().gaps(is_local),
            progress=fetcher.progress,
        )

    @property
    def _tried(self) -> list[str]:
        return sorted([*self.stored_names.values(), *self.proposal.dropped])

    def _history(self) -> CallHistory:
        holders = self.journal.holders
        return CallHistory(
            self.journal,
            self.proposal.settings,
            np.isin(holders, holders[self.positions]),
            self.job.sensitivity or 0,
            ask_again=False,
            # If the budget ends the calls, the items that were asked about are a random part.
            numbers=self.scanned.random_numbers,
            candidates=self.stored_names,
        )

    def _say_what_is_barred(self, history: CallHistory) -> None:
        is_open = history.open_calls(np.zeros_like(history.is_asked))
        is_barred = (history.statuses < CallStatus.DECLINED) & ~is_open & history.is_asked[:, None]
        for provider, count in zip(history.settings.providers, is_barred.sum(axis=0), strict=True):
            if provider.name in self.stored_names and count:
                why = "they have been shown to as many providers as `max_providers` allows"
                if provider.trust < history.sensitivity:
                    why = f"its `trust` is below the job's --sensitivity of {history.sensitivity}"
                self.watcher.notice(f"{provider.name} is not sent {count:,} items, since {why}.")

    def with_usable_items(self) -> "Compare":
        """Leave out the reviewed items that may not be sent, or that would be no fair test."""
        reviewed, store = self.reviewed, self.journal.store
        unusable: dict[str, Bools] = {
            "the input no longer has them": self.positions < 0,
            "the local model keeps them at home": reviewed.is_local,
            "a prompt has them as examples": self._are_examples(),
        }
        is_usable = ~np.any(list(unusable.values()), axis=0)
        if self.is_fresh:
            trials = (x for x in read_trials(store) if not x.is_fresh_test_of(self._tried))
            is_usable &= ~np.isin(reviewed.ids, [item for each in trials for item in each.items])
        unusable[f"a comparison takes at most {MOST_ITEMS:,}"] = is_usable & (
            is_usable.cumsum() > MOST_ITEMS
        )
        for why, is_left_out in unusable.items():
            if count := int(is_left_out.sum()):
                self.watcher.notice(f"{count:,} reviewed items are left out, since {why}.")
                is_usable &= ~is_left_out
        return replace(self, reviewed=reviewed.where(is_usable))

    def _are_examples(self) -> Bools:
        texts = [x for each in self.proposal.settings.providers for x in example_texts(each)]
        known = np.array([fingerprint(text, self.journal.key.hash) for text in texts], FINGERPRINT)
        return np.isin(self.positions, np.flatnonzero(np.isin(self.scanned.fingerprints, known)))


@contextmanager
def open_comparison(
    request: Request, config: Path, watcher: Watcher, *, is_fresh: bool, is_trial: bool
) -> Iterator[Compare]:
    """One that `is_trial` works on a copy of the journal."""
    job = JobDescription.read(request.journal)
    if job is None or job.combined:
        raise ConfigError(
            f"{request.journal} is not the journal of a job that asked providers. Run `aggregator "
            "classify` first, with --pilot to ask about only a few rows"
        )
    if job.sensitivity is None or not job.for_candidates:
        raise ConfigError(
            f"{request.journal} was written by an earlier release, and lacks the settings that a "
            "comparison needs. Run the job's "
            "`aggregator classify` command once more, which asks nothing that it has asked before"
        )
    with ExitStack() as stack:
        if not is_trial:
            stack.enter_context(locked(request.journal, 0))
        with AnswerStore.reading(request.journal) as found:
            task = found.task
        store = stack.enter_context(closing(AnswerStore(request.journal, task, is_trial=is_trial)))
        proposal, stored = read_proposal(config, job, store), StoredJob(store, job)
        table = stack.enter_context(open_table(*source_of(request, job, is_journal=True)))
        journal = Journal(store, job.key_file)
        journal.match(scanned := scan(table, journal.key.hash))
        items, task = store.items.current(), stored.task()
        reviewed = Reviewed.of(task, stored.rows(task, items.ids, items.identities))
        names = {}
        for each in proposal.candidates:
            names[each.provider.name] = store.providers.candidate(each.provider.name, each.version)
            describe_provider(store, names[each.provider.name], each.provider, proposal.settings)
        compare = Compare(
            job, proposal, journal, table, scanned, reviewed, names, watcher, is_fresh
        ).with_usable_items()
        if (n_random := compare.reviewed.n_random) < FEWEST_LABELS:
            which = (
                "that no earlier comparison has used" if is_fresh else "that were picked at random"
            )
            raise InputError(
                f"a comparison needs at least {FEWEST_LABELS} reviewed rows {which}, and there are "
                f"{n_random}. Nothing was sent. Label about 100 rows with `aggregator review`"
            )
        yield compare
