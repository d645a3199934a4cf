"""Lay out the charts that need arithmetic. Positions are percentages, so any width will do."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from aggregator._audit import Estimate
from aggregator.fit.frontier import Level
from aggregator.report.data import Grid, WeightHistory

COLOURS, SHADES = 6, 8
_WIDE_RANGE = 20


@dataclass(frozen=True)
class Line:
    name: str
    points: str
    colour: int | None


@dataclass(frozen=True)
class LineChart:
    lines: list[Line]
    """The heaviest first."""
    x_ticks: dict[int, float]
    y_ticks: dict[str, float]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    low: float
    high: float


@dataclass(frozen=True)
class LevelChart:
    points: list[Point]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    is_log: bool


@dataclass(frozen=True)
class HeatMap:
    columns: list[str]
    rows: dict[str, list[Estimate | None]]
    low: float
    high: float

    def shade(self, share: float) -> int:
        return min(int(SHADES * (share - self.low) / (self.high - self.low)), SHADES - 1)


def line_chart(history: WeightHistory, most: int) -> LineChart:
    """Draw the `most` heaviest providers, and colour a few from the top and the bottom."""
    weights, end = history.weights, history.items[-1]
    heaviest = sorted(weights, key=lambda name: -abs(weights[name][-1]))[:most]
    names = sorted(heaviest, key=lambda name: -weights[name][-1])
    coloured = names if len(names) <= COLOURS else names[: COLOURS - 2] + names[-2:]
    low = min(0, *(min(weights[name]) for name in names))
    high = max(0, *(max(weights[name]) for name in names))
    step = _round_step((high - low) / 5)
    first, last = math.floor(low / step), math.ceil(high / step)

    def height(weight: float) -> float:
        return round(100 * (last - weight / step) / (last - first), 1)

    def line(name: str) -> Line:
        pairs = zip(history.items, weights[name], strict=True)
        points = " ".join(f"{100 * item / end:.1f},{height(weight)}" for item, weight in pairs)
        return Line(name, points, coloured.index(name) if name in coloured else None)

    stride = max(1, round(_round_step(end / 4)))
    return LineChart(
        lines=[line(name) for name in names],
        x_ticks={item: round(100 * item / end, 1) for item in range(0, end + 1, stride)},
        y_ticks={f"{tick * step:.3g}": height(tick * step) for tick in range(first, last + 1)},
    )


def level_chart(levels: Sequence[Level]) -> LevelChart:
    """Plot accuracy by cost. On a log scale, a set that is free stands apart at the left."""
    costs = [level.cost_per_thousand for level in levels]
    least, most = min(filter(None, costs)), max(costs)
    is_log = most > _WIDE_RANGE * least
    if is_log:
        start, end = math.floor(math.log10(least)), math.log10(most)
        powers = range(start, math.floor(end) + 1, math.ceil((end - start) / 4))
        ticks = [0.0] * (0 in costs) + [10.0**power for power in powers]
        left = start - (end - start) / 5 * (0 in costs)
    else:
        stride = _round_step(most / 4)
        ticks = [stride * tick for tick in range(math.floor(most / stride) + 1)]

    def across(cost: float) -> float:
        share = cost / most
        if is_log and cost:
            share = (math.log10(cost) - left) / (end - left)
        return round(3 + 94 * share, 1)

    low = min(level.accuracy.low for level in levels)
    high = max(level.accuracy.high for level in levels)
    step = _round_step(max((high - low) / 5, 0.01))
    first = min(math.floor(low / step), round(1 / step) - 1)
    last = max(math.ceil(high / step), first + 1)

    def height(share: float) -> float:
        return round(100 * (last - share / step) / (last - first), 1)

    return LevelChart(
        points=[
            Point(across(level.cost_per_thousand), *map(height, astuple(level.accuracy)))
            for level in levels
        ],
        x_ticks={f"{tick:,g}": across(tick) for tick in ticks},
        y_ticks={f"{tick * step:.0%}": height(tick * step) for tick in range(first, last + 1)},
        is_log=is_log,
    )


def heat_map(grid: Grid, rows: Sequence[str], columns: Sequence[str] = ()) -> HeatMap | None:
    """Return None if no cell is known. The scale spans the cells, in whole tenths."""
    if not (rows := [row for row in rows if row in grid]):
        return None
    shown = list(columns) or [x for x in grid[rows[0]] if any(grid[row][x] for row in rows)]
    cells = {row: [grid[row][column] for column in shown] for row in rows}
    if not (known := [share.value for row in cells.values() for share in row if share]):
        return None
    low = min(math.floor(10 * min(known)), 8)
    return HeatMap(shown, cells, low / 10, max(min(math.ceil(10 * max(known)), 10), low + 2) / 10)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next((factor * power for factor in (1, 2, 5) if factor * power >= least), 10 * power)
