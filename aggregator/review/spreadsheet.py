"""Review in a spreadsheet: write rows to label, and read their labels back.

Spreadsheets change text, dates and numbers, so a row is known only by its `review_id`. The journal,
and not the sheet, remembers which rows were drawn or searched, and in what order.
"""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from aggregator._errors import ConfigError, InputError
from aggregator._text import visible
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP
from aggregator.fit.finding import Search
from aggregator.job.description import files_of
from aggregator.job.fed_back import own_columns
from aggregator.review.guide import Guide, column_for
from aggregator.review.importing import (
    MOST_EXPORTS,
    FileLabels,
    Imported,
    Sheets,
    has_new_labels,
    import_labels,
    repeated_imports,
    task_with_old_names,
)
from aggregator.review.project import Project
from aggregator.review.search import Finder
from aggregator.review.team import Pick, Team, read_name
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.guard import Target
from aggregator.storage.reviews import Reviewer
from aggregator.tables import ReadOptions, open_table
from aggregator.tables.delimited import unescaped, write_delimited
from aggregator.tables.label_columns import columns_of_labels
from aggregator.tables.names import fold, matches
from aggregator.tables.values import as_text
from aggregator.tables.writing import make_way

ID_COLUMN = "review_id"
_DRAWN, _SEARCHED = "row", "find"
# The last part is a checksum of the item's text, which the sheets of earlier releases lack.
_ID = re.compile(
    rf"(?P<id>(?P<kind>{_DRAWN}|{_SEARCHED})(?P<item>\d{{1,15}})_[0-9a-f]{{8}})"
    r"(?:_(?P<checksum>[0-9a-f]{8}))?"
)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def sheet_target(
    store: AnswerStore, path: Path, *, overwrite: bool, on_copy: Callable[[Path], None]
) -> Target:
    """An edited sheet is kept as a copy. It may hold notes, or labels that can't be read."""
    if not is_workbook(path) and path.suffix.lower() != ".csv":
        raise ConfigError(
            "--export writes a workbook or a CSV file; end its name with .xlsx or .csv"
        )
    for library in ("xlsxwriter", "python_calamine") if is_workbook(path) else ():
        if find_spec(library) is None:
            raise ConfigError(
                f"Excel files need {library}; install the `files` extra, or export a .csv file"
            )
    is_sheet = False
    with suppress(InputError):
        found = _read_sheet(store, path, ReadOptions())
        is_sheet = True
        if not overwrite and has_new_labels(store, found):
            raise ConfigError(
                f"{path} has labels that were not imported; use --import first, or add --overwrite"
            )
    return Target(
        path=path,
        kind="sheet",
        overwrite=overwrite,
        needed=files_of(store.path),
        journals=[store.path],
        copy_name="edited" if is_sheet or overwrite else None,
        on_copy=on_copy,
    )


def export_rows(
    project: Project, target: Target, guide: Guide, count: int, reviewer: Reviewer
) -> int:
    """Return how many rows were written."""
    target.check()
    plan = project.worklist.plan(count + len(project.store.holds.current()))
    # They stay in the order of the draw, so that any part from the top is a smaller draw.
    with _writing(project, target, guide, reviewer, plan.drawn, count, _DRAWN) as (sheets, picks):
        plan.offer(project.store, [row for row, is_second in picks if not is_second])
        items = project.worklist.ids[[row for row, _ in picks]].tolist()
        sheets.note_export(items)
    return len(picks)


def export_search(
    project: Project, target: Target, guide: Guide, count: int, reviewer: Reviewer, finder: Finder
) -> tuple[int, Search]:
    """Return how many rows were written, and how far the search has got."""
    target.check()
    queue = finder.queue(project.worklist.refit())
    disputed = set(project.rows_of(project.store.reviews.disputed()).values())
    rows = (row for row in map(int, queue.rows) if row not in disputed)
    with _writing(project, target, guide, reviewer, rows, count, _SEARCHED) as (sheets, picks):
        finder.offer(project.store, queue, [row for row, is_second in picks if not is_second])
        sheets.search = finder.goal.name, finder.goal.min_recall
    return len(picks), queue.search


@contextmanager
def _writing(
    project: Project,
    target: Target,
    guide: Guide,
    reviewer: Reviewer,
    rows: Iterable[int],
    count: int,
    kind: str,
) -> Iterator[tuple[Sheets, list[Pick]]]:
    """Write a sheet of the reviewer's share of the rows. The block notes them in the journal."""
    store, table, team = project.store, project.table, Team(project, project.store)
    picks = list(islice(team.pick(reviewer, rows), count))
    picked, blank = [row for row, _ in picks], [column.name for column in guide.columns]
    items, shown = project.worklist.ids[picked].tolist(), own_columns(table.columns)
    cells_by_row = table.cells_of_rows(project.positions[picked].tolist())
    lines = []
    for item, cells in zip(items, cells_by_row, strict=True):
        longest = max((as_text(cells[n]) for n in table.item_positions), key=len)
        review_id = f"{_id_of(store, item, kind)}_{_checksum(longest)}"
        lines.append([review_id, *(cells[n] for n in shown), *(None for _ in blank)])
    own, _ = make_way([table.columns[n] for n in shown], [ID_COLUMN, *blank])
    with target.writing(store) as file:
        if is_workbook(target.path):
            from aggregator.review.workbook import write_workbook

            write_workbook(file, [ID_COLUMN, *own, *blank], lines, guide)
        else:  # Without a byte-order mark, Excel garbles whatever is not ASCII.
            delimiter = ";" if table.style.output_delimiter == ";" else ","
            write_delimited(file, [ID_COLUMN, *own, *blank], lines, delimiter, "utf-8-sig")
        sheets = Sheets.read(store)
        yield sheets, picks
        sheets.owners = [*sheets.owners, (reviewer.name, set(items))][-MOST_EXPORTS:]
        sheets.write(store)
        team.hold(reviewer, picked)


def import_sheet(
    store: AnswerStore, path: Path, reading: ReadOptions, *, reviewer: str, overwrite: bool
) -> Imported:
    """Without a `reviewer`, the labels are those of the person for whom the sheet was made.

    Labels that were imported as another person's stay theirs, or with `overwrite` move.
    """
    found, place = _read_sheet(store, path, reading), path.resolve().as_uri()
    with store.atomically():
        sheets = Sheets.read(store)
        name = read_name(store, reviewer) or sheets.owner_of(set(found.by_item))
        repeated = repeated_imports(store, sheets, found, name, place)
        if overwrite:
            store.reviews.reassign([each.action for each in repeated], name)
        else:
            found.leave_out(repeated)
        done = import_labels(store, found, name, is_sheet=True, overwrite=overwrite)
        # An empty sheet that held rows gives them back.
        if not (done.n_labels or done.n_awaited or repeated):
            columns = ", ".join(_columns_to_fill(store.task))
            raise InputError(f"{path} has no label in its column {columns}; fill it in and save it")
        if name and done.action is not None:
            sheets.imports[done.action] = place
            sheets.write(store)
    return replace(done, repeated=repeated)


def _columns_to_fill(task: Task) -> list[str]:
    return list(dict.fromkeys(column_for(task, each) for each in task.questions))


def _read_sheet(store: AnswerStore, path: Path, reading: ReadOptions) -> FileLabels:
    labels, task = FileLabels(), task_with_old_names(store)
    changed: dict[str, tuple[str, set[str]]] = {}
    reading = replace(reading, columns=_columns_to_fill(task)[:1], multiline=True)
    with open_table(path, reading) as table:
        if not matches(ID_COLUMN, table.columns):
            raise InputError(
                f"{path} has lost its column {ID_COLUMN}, which says which row is which"
            )
        id_place = table.position_of(ID_COLUMN)
        columns = columns_of_labels(table, task, partial(column_for, task))
        readers = [(each, table.position_of(each.column)) for each in columns]
        for number, row in enumerate(table.rows(), 2):
            review_id = fold(str(row.cells[id_place] or ""))
            found = _ID.fullmatch(review_id)
            place = f"row {number} of {path}{f' ({review_id})' if found else ''}"
            row.check_cells(place)
            own = {
                each.question: store.task.by_name[each.question].classes[k]
                for each, position in readers
                if (k := each.read(row.cells[position], place)) != GAP
            }
            if not own and not found:
                continue
            if not found or _id_of(store, item := int(found["item"]), found["kind"]) != found["id"]:
                raise InputError(
                    f"the {ID_COLUMN} in {place} is missing or changed, or is from another job"
                )
            labels.add(item, own, place)
            if found["kind"] == _SEARCHED:
                labels.searched.add(item)
            shown = set(map(_checksum, row.cells))
            if found["checksum"] and found["checksum"] not in shown:
                changed[found["checksum"]] = place, shown
    # A changed text does no harm, unless it is the one that another row has lost.
    for place, shown in changed.values():
        if not changed.keys().isdisjoint(shown):
            raise InputError(
                f"{place} shows another row's item, so the sheet was sorted without its column "
                f"{ID_COLUMN}. Nothing was imported. Undo the sort, or export a sheet under a new "
                "name and copy each label to its item there"
            )
    return labels


def _checksum(cell: Any) -> str:
    return f"{zlib.crc32(visible(unescaped(as_text(cell))).encode(errors='replace')):08x}"


def _id_of(store: AnswerStore, item: int, kind: str) -> str:
    """The checksum ties it to this journal. No spreadsheet takes it for a number or a date."""
    names = store.items.names(item)
    return f"{kind}{item}_{zlib.crc32(names.ticket.encode()):08x}" if names else ""
