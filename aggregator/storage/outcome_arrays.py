"""Read one question's outcomes into arrays of the exchange layout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.storage.classes import StoredClasses
from aggregator.storage.database import Database, in_columns

# A row that repeats an item has its holder's outcomes, but took no time and cost nothing.
# The index gives each item's outcomes oldest first, with no need to sort.
_QUERY = """SELECT key, outcomes.id, provider, vote, vector, failure, coalesce(status, 0),
        iif(same_as IS NULL, seconds, NULL), iif(same_as IS NULL, cost, 0 * cost)
    FROM json_each(?) CROSS JOIN items ON items.id = value
    CROSS JOIN outcomes INDEXED BY outcomes_by_item ON item = coalesce(same_as, items.id)
    WHERE provider IN (SELECT value FROM json_each(?))"""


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
        cursor = connection.execute(_QUERY, [str(items.tolist()), str(providers.tolist())])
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
    if classes.known_after.any():
        is_unknown = answered_by[..., None] <= classes.known_after
        probs = _completed(probs, covers & is_unknown, covers & ~is_unknown)
    arrays = {"votes": votes, "failures": failures, "failure_kinds": names, "statuses": statuses}
    measured = {"seconds": seconds, "cost": costs}
    arrays |= {key: array for key, array in measured.items() if not np.isnan(array).all()}
    return arrays if votes_only else arrays | {"probs": probs}


def _completed(answers: Floats, lacks: Bools, knows: Bools) -> Floats:
    """An answer that is older than a class says nothing of it, so it takes the others' share."""
    knows = knows & ~np.isnan(answers)
    shares = np.where(knows, answers, 0).sum(axis=1) / np.maximum(knows.sum(axis=1), 1)
    lent = shares[:, None] * lacks
    mass = lent.sum(axis=2, keepdims=True)
    whole: Floats = answers * np.maximum(1 - mass, 0) + lent / np.maximum(mass, 1)
    return whole
