"""What `aggregator compare` prints and exports."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from aggregator._display import percent
from aggregator.cli.job_display import missing_answers, this_run
from aggregator.compare.contrasts import Contrast
from aggregator.compare.run import Compare, Comparison
from aggregator.config.task import YES, Task
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.paired import SMALLEST_WORTH_TELLING, Difference, Labelling
from aggregator.job.cost import money
from aggregator.job.fed_back import own_columns
from aggregator.tables.names import listed_rows
from aggregator.tables.values import as_text
from aggregator.tables.writing import make_way

_MOST_CLASSES, _MOST_EXAMPLES, _EXAMPLE_WIDTH, _FRESH_ROWS = 8, 3, 70, 100
_EXPORTED = ("comparison", "change", "data_row", "true_label", "before", "after")


def comparison_lines(
    compare: Compare, found: Comparison, config: Path, export: Path | None
) -> Iterator[str]:
    which = "fresh " if found.is_fresh else ""
    picked = f", of which {found.labels:,} are random" if found.labels < found.items else ""
    yield f"Compared {config} with the job on {found.items:,} {which}reviewed rows{picked}."
    yield from missing_answers(found.gaps, found.progress)
    for contrast in found.contrasts:
        yield ""
        yield f"{contrast.subject}, against {contrast.rival}: {_verdict(contrast.difference)}"
        if contrast.difference.change:
            yield from (f"  {line}" for line in _figures(contrast, compare, found))
    yield ""
    if not found.has_figures:
        yield from this_run(found.progress)
        return
    yield from _examples(compare, found.contrasts[-1])
    if export is None:
        yield "To see every row that got better or worse, add --export changes.csv."
    else:
        yield f"Wrote {export}, with every row that got better or worse."
    yield ""
    yield from _cautions(found)
    yield from this_run(found.progress)
    yield "No output was changed. If you adopt a candidate, its answers are not paid for again."


def _verdict(difference: Difference) -> str:
    if difference.change is None:
        return (
            f"can't tell. Only {difference.labels} rows with random labels have both answers, and "
            f"at least {FEWEST_LABELS} are needed."
        )
    if difference.verdict:
        return f"{difference.verdict}."
    if (more := difference.more_labels) is None:
        return "can't tell, while so many drawn rows lack a label or an answer."
    if abs(difference.change.value) < SMALLEST_WORTH_TELLING:
        size = f"{100 * SMALLEST_WORTH_TELLING:g} points"
        return f"too close to tell. About {more:,} more labels would show a difference of {size}."
    return f"can't tell yet. About {more:,} more labels would tell, if the difference holds."


def _figures(contrast: Contrast, compare: Compare, found: Comparison) -> Iterator[str]:
    difference = contrast.difference
    if difference.change and difference.accuracy:
        value, low, high = (f"{100 * x:+.1f}" for x in asdict(difference.change).values())
        line = f"Accuracy: {value} points ({low} to {high})"
        if not contrast.is_combination:  # The job's own accuracy has one figure, in its audit.
            line += ", from {} to {}".format(*(percent(x, 1) for x in difference.accuracy))
        if difference.labels < found.labels:
            line += f", on the {difference.labels:,} rows that both were asked about"
        yield f"{line}."
        if any((each == GAP).any() for side in contrast.labellings for each in side.values()):
            yield "A refusal or an unreadable reply counts as a wrong label."
        yield from _recalls(difference)
    before, after = ("an unknown amount" if x is None else money(x) for x in contrast.cost)
    if contrast.cost == (None, None):
        yield "Cost for 1,000 rows: unknown, for want of a `price` or of an answer to price."
    else:
        yield f"Cost for 1,000 rows: from {before} to {after}."
    if found.contrasts[2:] and contrast is not found.contrasts[-1]:
        yield f"{len(difference.better):,} rows got better, and {len(difference.worse):,} worse."
        return
    for word, items in _changes(difference):
        rows = listed_rows(sorted(compare.positions[items].tolist()))
        yield f"{len(items):,} got {word}" + (f": data rows {rows}." if items else ".")


def _changes(difference: Difference) -> list[tuple[str, list[int]]]:
    return [("better", difference.better), ("worse", difference.worse)]


def _recalls(difference: Difference) -> Iterator[str]:
    recalls = list(difference.recall.items())
    if len(recalls) > _MOST_CLASSES:
        recalls.sort(key=lambda pair: -abs(pair[1][1] - pair[1][0]) * pair[1][2])
    for name, (old, new, count) in recalls[:_MOST_CLASSES]:
        labels = f"{count:,} label{'s' * (count != 1)}"
        yield f"Recall of {name}: from {percent(old)} to {percent(new)}, by {labels}."
    if (n_more := len(recalls) - _MOST_CLASSES) > 0:
        yield f"The recall of {n_more:,} more classes moved no further. They are in --json."


def _examples(compare: Compare, contrast: Contrast) -> Iterator[str]:
    task, table, difference = compare.reviewed.task, compare.table, contrast.difference
    for word, items in _changes(difference):
        if shown := items[:_MOST_EXAMPLES]:
            yield f"Some rows on which the combination got {word}:"
        cells_by_row = table.cells_of_rows(compare.positions[shown].tolist()) if shown else []
        for item, cells in zip(shown, cells_by_row, strict=True):
            text = " ".join(as_text(cells[n])[: 4 * _EXAMPLE_WIDTH] for n in table.item_positions)
            start = textwrap.wrap(text, _EXAMPLE_WIDTH, max_lines=1, placeholder=" ...")
            before, after = (_label(task, each, item) or "no label" for each in contrast.labellings)
            yield f"  From {before} to {after}: {''.join(start)}"


def _cautions(found: Comparison) -> Iterator[str]:
    yield (
        f"All these intervals hold together {100 * found.level:g}% of the time. Both combinations "
        "of a pair were fitted on the reviewed rows alone."
    )
    if found.has_skips:
        yield "Some drawn rows were skipped. They widen the intervals until they have labels."
    if found.number > 1:
        yield (
            f"This is comparison {found.number} on these labels, and the intervals have been "
            "widened to allow for the earlier ones."
        )
    elif not found.is_fresh:
        yield "This is the first comparison on these labels."
    if found.is_fresh:
        return
    larger = f"run the job with --pilot {found.pilot + _FRESH_ROWS}, " if found.pilot else ""
    yield (
        "A prompt that was written while looking at these rows will look too good on them. To "
        f"confirm it on fresh rows, {larger}review {_FRESH_ROWS} more, and add --fresh to this "
        "command."
    )


def _label(task: Task, labelling: Labelling, item: int) -> str:
    given = {
        name: task.by_name[name].classes[labels[item]]
        for name, labels in labelling.items()
        if labels[item] != GAP
    }
    if task.is_multi_label:
        return "; ".join(name for name, label in given.items() if label == YES)
    return "; ".join(f"{name}: {label}" if name else label for name, label in given.items())


def changed_rows(compare: Compare, found: Comparison) -> tuple[list[str], list[list[Any]]]:
    """Return the columns and the rows of the file to export."""
    table, task, truth = compare.table, compare.reviewed.task, compare.reviewed.judge.truth
    positions, own = compare.positions.tolist(), own_columns(table.columns)
    cells, rows = table.cells_of_rows(positions), []
    for contrast in found.contrasts:
        difference = contrast.difference
        for word, items in _changes(difference):
            for item in sorted(items, key=positions.__getitem__):
                labels = (_label(task, each, item) for each in (truth, *contrast.labellings))
                start = contrast.subject, word, positions[item] + 1
                rows.append([*start, *labels, *(cells[item][n] for n in own)])
    return [*_EXPORTED, *make_way([table.columns[n] for n in own], _EXPORTED)[0]], rows


def as_json(compare: Compare, found: Comparison) -> dict[str, Any]:
    return {
        "level": found.level,
        "labels": found.labels,
        "comparisons_on_these_labels": found.number,
        "fresh": found.is_fresh,
        "missing": found.gaps.missing,
        "contrasts": [_contrast_as_json(compare, each) for each in found.contrasts],
    }


def _contrast_as_json(compare: Compare, contrast: Contrast) -> dict[str, Any]:
    difference, sides = contrast.difference, ("before", "after")
    return {
        "subject": contrast.subject,
        "rival": contrast.rival,
        "is_combination": contrast.is_combination,
        **asdict(difference),
        "accuracy": difference.accuracy and dict(zip(sides, difference.accuracy, strict=True)),
        "recall": {
            name: dict(zip((*sides, "labels"), figures, strict=True))
            for name, figures in difference.recall.items()
        },
        "better": sorted((compare.positions[difference.better] + 1).tolist()),
        "worse": sorted((compare.positions[difference.worse] + 1).tolist()),
        "cost_per_1000": dict(zip(sides, contrast.cost, strict=True)),
    }
