"""The page's lists of rows to look through: by a filter, disputed, suspect, or often mistaken."""

from enum import StrEnum
from typing import Any

import numpy as np

from aggregator.fit.mistakes import commonest_mistakes, suspect_labels
from aggregator.review.lookup import Filter, find_rows
from aggregator.review.session import Session

_MOST_PAIRS, _MOST_ROWS_OF_A_PAIR = 30, 50


class Show(StrEnum):
    ALL = "all"
    REVIEWED = "reviewed"
    SKIPPED = "skipped"
    DISPUTED = "disputed"
    SUSPECT = "suspect"


class Lists:
    def __init__(self, session: Session) -> None:
        self._project, self._store = session.project, session.store
        self._cards, self._planner = session.cards, session.planner

    def rows(self, show: Show, wanted: Filter, after: int) -> dict[str, Any]:
        fits = self._planner.current().plan.fits
        notes = self._suspects() if show is Show.SUSPECT else {}
        among = None if show is Show.ALL else np.array([*notes] or self._among(show), np.int64)
        rows, cursor = find_rows(self._project, fits, wanted, among, max(after, 0))
        entries = self._cards.listed_as_decided(rows, fits)
        for entry in entries:
            entry["note"] = notes.get(entry["row"], entry["note"])
        return {"rows": entries, "after": cursor}

    def mistakes(self) -> list[dict[str, Any]]:
        fits = self._planner.current().plan.fits
        found = [(name, each) for name, fit in fits.items() for each in commonest_mistakes(fit)]
        found = sorted(found, key=lambda pair: -len(pair[1].rows))[:_MOST_PAIRS]
        positions = self._project.positions
        shown = [x.rows[positions[x.rows] >= 0][:_MOST_ROWS_OF_A_PAIR].tolist() for _, x in found]
        self._cards.items.starts_of(row for rows in shown for row in rows)  # In one pass.
        return [
            {
                "question": name,
                "truth": fits[name].data.classes[mistake.truth],
                "given": fits[name].data.classes[mistake.given],
                "count": len(mistake.rows),
                "rows": self._cards.listed_as_decided(rows, fits),
            }
            for (name, mistake), rows in zip(found, shown, strict=True)
        ]

    def _among(self, show: Show) -> list[int]:
        """Return the rows of a list other than the suspects."""
        disputed, rows_to_show = self._store.reviews.disputed(), self._project.rows_to_show
        if show is Show.DISPUTED:
            return list(rows_to_show(disputed).values())
        ids = self._project.worklist.ids
        is_listed = np.zeros(len(ids), bool)
        for stored in self._store.questions.values():
            labels = stored.true_labels(ids)
            is_listed |= (show is Show.REVIEWED) & (labels.classes >= 0)
            is_listed |= (show is Show.SKIPPED) & labels.is_skipped & ~labels.is_disputed
        rows: list[int] = np.flatnonzero(is_listed).tolist()
        return rows

    def _suspects(self) -> dict[int, str]:
        """Say what speaks against each one. A label that was given twice is no slip."""
        notes: dict[int, str] = {}
        for name, fit in self._planner.outlook.plan.fits.items():
            classes, about = fit.data.classes, f"for {name}, " if name else ""
            for row, rival in suspect_labels(fit):
                label = classes[fit.data.labels.classes[row]]
                if sum(entry.label == label for entry in self._cards.records(row)[name]) < 2:
                    notes.setdefault(row, f"{about}the evidence says {classes[rival]}")
        return notes
