"""The caller's kind of data frame, in and out. Only this module knows narwhals."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, Ints
from aggregator.tables.answers.columns import ArgumentNames, Columns
from aggregator.tables.answers.reader import TableAnswers
from aggregator.tables.answers.truth import find_items
from aggregator.tables.header import SEARCHED_ROWS, count_survey_rows
from aggregator.tables.names import fold, unused

_TYPES: dict[type, Any] = {str: nw.String, float: nw.Float64, bool: nw.Boolean, int: nw.Int64}


class Frame:
    def __init__(self, native: Any) -> None:
        try:
            frame = nw.from_native(native, pass_through=True)
        except DuplicateError:
            raise InputError("the table has two columns of one name; rename one") from None
        if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
            raise InputError(
                f"the table must be a pandas, Polars or Arrow frame, not a {type(native).__name__}"
                "; for an array, use combine"
            )
        self._is_lazy = isinstance(frame, nw.LazyFrame)
        self._frame: Any = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        self._keys = self._frame.columns
        self.columns = Columns(
            [str(key) for key in self._keys],
            len(self._frame),
            lambda position: _cells(self._series(position)),
            lambda row: f"row {row} (counting from 0)",
            ArgumentNames(),
        )
        self._refuse_survey_rows()

    def ordered_classes(self, names: Sequence[str]) -> list[Any] | None:
        """Return the order that these columns declare, if they are categoricals that agree."""
        orders = [
            series.cat.get_categories().to_list()
            for series in self._named(names)
            if nw.is_ordered_categorical(series)
        ]
        return orders[0] if orders and all(order == orders[0] for order in orders) else None

    def ids(self, table: TableAnswers | None) -> Sequence[Any]:
        """Return what the caller knows each item by. Without a `table`, each row is an item."""
        if table and table.items is not None:
            return table.items.values
        index = nw.maybe_get_index(self._frame)
        return range(len(self._frame)) if index is None else list(index)

    def by_item(self, given: Any, table: TableAnswers | None, what: str) -> tuple[list[Any], Ints]:
        """Return the cells of a mapping, a series or a list, and the item that each is about."""
        series, n_items = (
            nw.from_native(given, allow_series=True, pass_through=True),
            len(self.ids(table)),
        )
        keys: Any = None
        if isinstance(given, Mapping):
            keys, cells = list(given), [None if _is_null(x) else x for x in given.values()]
        elif isinstance(series, nw.Series):
            keys, cells = nw.maybe_get_index(series), _cells(series)
        elif hasattr(given, "to_pylist"):  # To narwhals, only a chunked Arrow array is a series.
            cells = given.to_pylist()
        elif isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1):
            cells = [None if _is_null(cell) else cell for cell in given]
        else:
            raise InputError(
                f"{what} must be a column's name, or a mapping or series by item, "
                f"not a {type(given).__name__}"
            )
        if (
            table
            and table.items is not None
            and _is_same_index(keys, nw.maybe_get_index(self._frame))
        ):
            raise InputError(
                f"{what} has an entry for each row, and not for each item; "
                "put it in the frame, and give the column's name"
            )
        if keys is not None and list(keys) != (ids := list(self.ids(table))):
            return cells, find_items(list(keys), ids, what)
        if len(cells) != n_items:
            raise InputError(
                f"{what} has {len(cells):,} entries; give one for each of {n_items:,} items"
            )
        return cells, np.arange(n_items)

    def output(
        self,
        table: TableAnswers,
        values: Sequence[Any],
        labels: Ints,
        others: Mapping[str, Any],
    ) -> Any:
        """Return a frame of this kind, with a row for each item. Integers stand for classes."""
        backend = self._frame.implementation
        classes = {name: x for name, x in others.items() if np.asarray(x[:1]).dtype.kind == "i"}
        try:
            result = nw.from_dict(
                {n: x for n, x in others.items() if n not in classes}, backend=backend
            )
        except UnicodeEncodeError:  # Each class names a column, and Arrow holds only valid text.
            raise InputError(
                "a label holds half of a character, such as a cut emoji; correct or empty its cells"
            ) from None
        if not backend.is_pandas_like():  # Outside pandas, NaN is a number and not a gap.
            result = result.with_columns(nw.selectors.numeric().fill_nan(None))
        named = {"label": labels} | classes
        result = result.with_columns(
            *(self._labels(table, values, each).alias(name) for name, each in named.items())
        ).select("label", *others)
        return self._like_the_callers(result, table)

    def of_cells(
        self, columns: Mapping[str, tuple[type, list[Any]]], table: TableAnswers | None = None
    ) -> Any:
        """Return a frame of this kind with these columns, each given as its type and its cells."""
        backend, series = self._frame.implementation, {}
        for name, (kind, cells) in columns.items():
            # pandas would turn a missing text into the word None, and has no type for lists.
            is_inferred = backend.is_pandas_like() and kind in (str, list)
            dtype = nw.List(_TYPES[_kind_in(cells)]) if kind is list else _TYPES[kind]
            series[name] = nw.new_series(
                name, cells, None if is_inferred else dtype, backend=backend
            )
        return self._like_the_callers(nw.from_dict(series, backend=backend), table)

    def _refuse_survey_rows(self) -> None:
        """They are not left out as a file's are, since the result has a row for each of ours."""
        columns = [_cells(series) for series in self._frame.head(SEARCHED_ROWS).iter_columns()]
        texts = [[x if isinstance(x, str) else "" for x in cells] for cells in columns]
        head = [row for row in zip(*texts, strict=True) if any(map(str.strip, row))]
        if count := count_survey_rows(self.columns.names, head):
            raise InputError(
                "the table starts with a survey tool's extra header rows; leave them out, as "
                f"pandas does with read_csv(..., skiprows={list(range(1, count + 1))})"
            )

    def _like_the_callers(self, result: Any, table: TableAnswers | None) -> Any:
        if table and table.long and table.items:
            name = unused(table.long[0], {fold(each) for each in result.columns})
            ids = self._series(self.columns.position_of(table.long[0]))[table.items.first_rows]
            result = result.with_columns(nw.maybe_reset_index(ids).alias(name)).select(
                name, *result.columns
            )
        elif (index := nw.maybe_get_index(self._frame)) is not None:
            return result.to_native().set_axis(index)
        return (result.lazy() if self._is_lazy else result).to_native()

    def _labels(self, table: TableAnswers, values: Sequence[Any], labels: Ints) -> Any:
        backend, kind = self._frame.implementation, self._categorical(table, values)
        series = nw.new_series("label", [*values, None], backend=backend)
        native = series.to_native()
        if backend.is_pandas_like():
            # A gap would turn integers into floats, unless their type can hold one.
            has_gaps, is_text = (labels == GAP).any(), isinstance(values[0], str)
            native = type(native)(values, name="label")
            native = native.convert_dtypes() if has_gaps and not is_text else native
            native = native if kind is None else native.astype(kind)
            return nw.from_native(native.reindex(labels).reset_index(drop=True), series_only=True)
        if kind is not None:
            series = nw.from_native(native.cast(kind), series_only=True)
        return series[np.where(labels == GAP, len(values), labels)]

    def _categorical(self, table: TableAnswers, values: Sequence[Any]) -> Any:
        """Return the answers' own type, if it is a categorical that has room for every class."""
        for series in self._named(table.long[2:] if table.long else table.providers):
            if series.dtype == nw.Categorical or series.dtype == nw.Enum:
                native = series.to_native()
                if self._frame.implementation.is_pyarrow():
                    return None
                if set(values) <= set(series.cat.get_categories().to_list()):
                    return native.dtype
        return None

    def _named(self, names: Sequence[str]) -> list[Any]:
        wanted = set(map(fold, names))
        return [self._series(j) for j, x in enumerate(self.columns.names) if fold(x) in wanted]

    def _series(self, position: int) -> Any:
        return self._frame.get_column(self._keys[position])


def _cells(series: Any) -> list[Any]:
    """Every library's way of marking a gap becomes None."""
    # As a Python float, a single-precision 1.1 would be another label than a double-precision one.
    cells: list[Any] = list(series.to_numpy()) if series.dtype == nw.Float32 else series.to_list()
    if getattr(series.dtype, "time_unit", None) == "ns" and series.implementation.is_polars():
        # Polars drops the nanoseconds, as Python's times have none.
        exact = series.to_numpy()
        for row in np.flatnonzero(exact.view(np.int64) % 1000).tolist():
            cells[row] = str(exact[row])
    for row in np.flatnonzero(series.is_null().to_numpy()).tolist():
        cells[row] = None
    return cells


def _kind_in(lists: list[Any]) -> type:
    return next((type(each[0]) for each in lists if each), str)


def _is_null(cell: Any) -> bool:
    pandas = nw.dependencies.get_pandas()
    return pandas is not None and (cell is pandas.NA or cell is pandas.NaT)


def _is_same_index(keys: Any, index: Any) -> bool:
    return index is not None and hasattr(keys, "equals") and bool(keys.equals(index))
