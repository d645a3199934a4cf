"""Find each provider's columns, and tell when a table is not of the shape that was claimed."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, SUM_TOLERANCE, Floats
from aggregator.ensemble.table import long_columns
from aggregator.tables.answers.cells import ColumnAnswers, read_numbers
from aggregator.tables.answers.columns import ArgumentNames, Columns
from aggregator.tables.class_reader import ClassReader, is_missing, spelling_key
from aggregator.tables.values import name_of

_SEPARATOR = "[_.:]"
_MARK = re.compile(f"(?:p|prob|proba){_SEPARATOR}(?=.)")
TRUTH_NAME = re.compile(
    r"(ground.?)?truth|gold|y.?true|(true|gold).?(label|class)s?", re.IGNORECASE
)
_FRACTION = re.compile(r"^-?\d*[.,]\d+(e-\d+)?$|[:=(] ?0\.\d")
_MANY, _LONGEST_LABEL = 20, 100


def probability_columns(
    names: Sequence[str], provider: str, others: Sequence[str] = ()
) -> dict[int, str]:
    """Return the class that each of this provider's columns is for, by the column's position."""

    def prefix(name: str) -> re.Pattern[str]:
        return re.compile(f"{re.escape(name)}{_SEPARATOR}(?=.)", re.IGNORECASE)

    # The column gpt_mini_cat is gpt_mini's, and not gpt's.
    own, longer = prefix(provider), [prefix(name) for name in others if len(name) > len(provider)]
    found = {
        position: name[start.end() :]
        for position, name in enumerate(names)
        if (start := own.match(name))
        and name not in others
        and not any(other.match(name) for other in longer)
    }
    marked = {j: name[mark.end() :] for j, name in found.items() if (mark := _MARK.match(name))}
    return marked if len(marked) >= min(2, len(found)) else found


def find_providers(columns: Columns, left_out: Sequence[int]) -> list[str]:
    """Take each column for a provider, or each run of like-named ones that sum to 1."""
    names, providers = columns.names, dict(enumerate(columns.names))
    for position in left_out:
        providers.pop(position, None)
    starts = Counter(
        name[: found.start()]
        for name in providers.values()
        for found in re.finditer(_SEPARATOR, name)
    )
    for start in sorted(starts, key=len, reverse=True):
        if not start or starts[start] < 2 or re.search(f"{_SEPARATOR}(p|prob|proba)$", start):
            continue
        free = [j for j in probability_columns(names, start) if providers.get(j) == names[j]]
        providers |= dict.fromkeys(_summing_to_1(columns, free), start)
    arguments = columns.arguments
    for position, name in providers.items():
        if not name.strip():
            raise InputError(f"column {position + 1} has no name; {if_not_answers(arguments)}")
        if TRUTH_NAME.fullmatch(name):
            raise InputError(
                f"column {name!r} seems to hold true labels; give it as {arguments.labels}, "
                f"or name the columns of answers with {arguments.providers}"
            )
    return list(dict.fromkeys(providers.values()))


def check_wide(
    answers: Sequence[ColumnAnswers],
    counts: Sequence[Counter[str]],
    columns: Columns,
    *,
    are_named: bool,
) -> None:
    """Refuse a column that shares few of its labels with the others."""
    arguments, n_rows = columns.arguments, columns.n_rows
    n_users: Counter[str] = Counter()
    for each, own in zip(answers, counts, strict=True):
        n_users.update({spelling_key(name_of(label)) for label in [*own, *each.keys]})
    if sum(1 for each in answers if each.keys or each.labels.values) < 2:
        return
    for each, own in zip(answers, counts, strict=True):
        given = {label: n for label, n in own.items() if not is_missing(label)}
        lone = [n for label, n in given.items() if n_users[spelling_key(label)] == 1]
        is_foreign = 2 * sum(lone) > sum(given.values()) and len(lone) >= (2 if n_rows >= 10 else 3)
        # A rule that only ever votes for one class has gaps, where a constant column has none.
        if is_foreign or (not are_named and sum(lone) == n_rows >= 10):
            raise InputError(
                f"column {each.name!r} mostly holds values that no other column has, so it looks "
                "like an id or a text, or uses other names for the classes; "
                f"{if_not_answers(arguments)}. If these are labels, give {arguments.classes}, and "
                f"name any code for no answer in {arguments.missing}"
            )


def check_labels(name: str, counts: Counter[str], arguments: ArgumentNames, advice: str) -> None:
    """Refuse a column that by itself looks like ids, texts or scores."""
    if sum(bool(_FRACTION.search(label)) for label in counts) > _MANY:
        raise InputError(
            f"column {name!r} holds scores, and not labels; give probabilities from 0 to 1, and "
            f"name any code for no answer in {arguments.missing}. If these are labels, give "
            f"{arguments.classes}"
        )
    is_long = any(len(label) > _LONGEST_LABEL for label in counts)
    if is_long or len(counts) > max(_MANY, 0.9 * counts.total()):
        raise InputError(
            f"column {name!r} looks like an id or a text, and not labels; {advice}. If these are "
            f"labels or a judge's grades, give {arguments.classes}"
        )


def if_not_answers(arguments: ArgumentNames) -> str:
    return (
        f"name the columns of answers with {arguments.providers}, "
        f"or give {arguments.long} if each row is one answer"
    )


def check_not_long(answers: Sequence[ColumnAnswers], arguments: ArgumentNames) -> None:
    if len(answers) != 3:
        return
    numbers: dict[str, int] = {}
    codes = []
    for each in answers:
        names = map(name_of, each.labels.values)
        codes.append(each.labels.mapped([numbers.setdefault(x, len(numbers)) for x in names]))
    cells = np.column_stack(codes)
    if found := long_columns(cells[(cells != GAP).all(axis=1)]):
        raise InputError(
            f"each row of the table seems to be one answer; give {arguments.long} with the columns "
            f"of items, providers and labels: {', '.join(repr(answers[j].name) for j in found)}"
        )


def _summing_to_1(columns: Columns, positions: Sequence[int]) -> list[int]:
    """Return those of the columns that hold numbers, if together they are probabilities."""
    found: dict[int, Floats] = {}
    for position in positions:
        with suppress(InputError):
            found[position] = read_numbers(columns, position, ClassReader(()))
    if len(found) < 2:
        return []
    shares = np.column_stack([*found.values()])
    shares = np.nan_to_num(shares[~np.isnan(shares).all(axis=1)], posinf=2, neginf=2)
    is_whole = np.abs(shares.sum(axis=1) - 1) <= SUM_TOLERANCE
    # Columns of zeros and ones may be labels, which in a few rows can sum to 1 by chance.
    is_sure = is_whole.mean() > 0.5 if (shares % 1).any() else is_whole.all() and len(shares) >= 10
    return list(found) if is_sure else []
