"""Read one question's outcomes into arrays of the exchange layout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.storage.classes import StoredClasses
from aggregator.storage.database import Database, in_columns

# The index gives each item's outcomes oldest first, with no need to sort.
_QUERY = """SELECT key, outcomes.id, provider, vote, vector {}
    FROM json_each(?) CROSS JOIN items ON items.id = value
    CROSS JOIN outcomes INDEXED BY outcomes_by_item ON item = coalesce(same_as, items.id)
    WHERE provider IN (SELECT value FROM json_each(?))"""
# A row that repeats an item has its holder's outcomes, but took no time and cost nothing.
_DETAILS = """, failure, coalesce(status, 0),
    iif(same_as IS NULL, seconds, NULL), iif(same_as IS NULL, cost, 0 * cost)"""


def read_answers(
    database: Database, items: Ints, providers: Ints, covers: Bools, classes: StoredClasses
) -> Floats:
    """Return only the `probs` of `read_outcomes`, in about half the time."""
    shape = len(items), len(providers)
    probs, answered_by = np.full((*shape, len(classes.current)), np.nan), np.zeros(shape, np.uint32)
    with database.reading() as connection:
        cursor = connection.execute(_QUERY.format(""), _as_json(items, providers))
        for place, id_, provider, vote, vector in in_columns(cursor, classes.rows_at_once):
            answers = classes.decode(classes.decode_votes(vote), vector)
            has_answer = ~np.isnan(answers[:, 0])
            columns = find_among(np.array(provider), providers)
            cells = np.array(place)[has_answer], columns[has_answer]
            probs[cells], answered_by[cells] = answers[has_answer], np.array(id_)[has_answer]
    return _completed(probs, answered_by, covers, classes)


def read_outcomes(
    database: Database,
    items: Ints,
    providers: Ints,
    covers: Bools,
    classes: StoredClasses,
    *,
    votes_only: bool,
) -> dict[str, NDArray[Any]]:
    """Return items by providers. A later outcome replaces an earlier one, and their costs add up.

    `covers` has the classes that each provider knows.
    """
    shape = len(items), len(providers)
    probs = np.full((*shape, 0 if votes_only else len(classes.current)), np.nan)
    votes, failures = np.full(shape, GAP, np.int16), np.full(shape, -1, np.int16)
    statuses, answered_by = np.zeros(shape, np.int16), np.zeros(shape, np.uint32)
    seconds, costs = np.full(shape, np.nan, np.float32), np.full(shape, np.nan)
    kinds: dict[str | None, int] = {None: -1}
    with database.reading() as connection:
        cursor = connection.execute(_QUERY.format(_DETAILS), _as_json(items, providers))
        for chunk in in_columns(cursor, classes.rows_at_once):
            place, id_, provider, vote, vector, failure, status, duration, cost = chunk
            cells = np.array(place) * len(providers) + find_among(np.array(provider), providers)
            failures.put(cells, [kinds.setdefault(kind, len(kinds) - 1) for kind in failure])
            statuses.put(cells, status)

            # A reply may lack this question's answer, and must then leave an earlier one in place.
            voted = classes.decode_votes(vote)
            has_answer = voted != GAP
            if not votes_only:
                answers = classes.decode(voted, vector)
                has_answer = ~np.isnan(answers[:, 0])
                probs[np.unravel_index(cells[has_answer], shape)] = answers[has_answer]
            votes.put(cells[has_answer], voted[has_answer])
            answered_by.put(cells[has_answer], np.array(id_)[has_answer])
            is_timed = has_answer | (answered_by.take(cells) == 0)  # An answer's time stands.
            seconds.put(cells[is_timed], np.array(duration, float)[is_timed])

            paid = np.array(cost, float)
            cells, paid = cells[~np.isnan(paid)], paid[~np.isnan(paid)]
            costs.put(cells, np.nan_to_num(costs.take(cells)))
            np.add.at(costs.ravel(), cells, paid)
        names = np.array(list(kinds)[1:], str)
    failures[answered_by > 0], statuses[answered_by > 0] = -1, 0
    arrays = {"votes": votes, "failures": failures, "failure_kinds": names, "statuses": statuses}
    measured = {"seconds": seconds, "cost": costs}
    arrays |= {key: array for key, array in measured.items() if not np.isnan(array).all()}
    if not votes_only:
        arrays["probs"] = _completed(probs, answered_by, covers, classes)
    return arrays


def _as_json(*lists: Ints) -> list[str]:
    return [str(each.tolist()) for each in lists]


def _completed(
    answers: Floats, answered_by: NDArray[Any], covers: Bools, classes: StoredClasses
) -> Floats:
    """An answer that is older than a class says nothing of it, so it takes the others' share."""
    if not classes.known_after.any():
        return answers
    is_unknown = answered_by[..., None] <= classes.known_after
    lacks, knows = covers & is_unknown, covers & ~is_unknown & ~np.isnan(answers)
    shares = np.where(knows, answers, 0).sum(axis=1) / np.maximum(knows.sum(axis=1), 1)
    lent = shares[:, None] * lacks
    mass = lent.sum(axis=2, keepdims=True)
    whole: Floats = answers * np.maximum(1 - mass, 0) + lent / np.maximum(mass, 1)
    return whole
