"""Tells a spreadsheet's row of totals from data, by the sums of the rows above it."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dask_coreset.core.tables import is_number

_LABEL = re.compile(r"(?i)\W*(\w+ )?(totals?|sum)\W*")


class Sums:
    """For each column of numbers so far: its sum, how many are not zero, and the largest size."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[float, int, float]] = {}
        self._rows = 0

    def add(self, table: pa.Table) -> None:
        self._rows += len(table)
        for name, column in zip(table.schema.names, table.columns, strict=True):
            if is_number(column.type):
                values = np.nan_to_num(column.to_numpy(), posinf=0, neginf=0).astype(np.float64, copy=False)
                total, count, peak = self._columns.get(name, (0.0, 0, 0.0))
                peak = max(peak, np.abs(values).max(initial=0))
                self._columns[name] = total + values.sum(), count + int(np.count_nonzero(values)), peak

    def could_precede(self, row: pa.Table) -> bool:
        """Whether a row may be the total of these rows and of earlier ones, which are costly to add."""
        return _is_labelled(row) or any(abs(value) > 2 * peak for value, _, _, peak in self._beside(row))

    def are_in(self, row: pa.Table) -> bool:
        """Whether a row is the total. Without a label that says so, it takes more to rule out chance."""
        columns = [column for column in self._beside(row) if column[0] or column[1]]
        if _is_labelled(row):  # its other columns may hold means
            values, totals, counts, _ = np.reshape(columns, (-1, 4)).T
            summed = (counts > 1) & np.isclose(values, totals, 1e-2, 0)
            averaged = np.isclose(values * self._rows, totals, 5e-2, 0)
            return bool(summed.any() and 2 * (summed | averaged).sum() >= len(columns))
        sums = [
            count > 3 and np.isclose(value, total, 1e-3, 0) and (abs(value) > peak or value % 1 > 0)
            for value, total, count, peak in columns
        ]
        return 2 * sum(map(bool, sums)) > len(columns)

    def _beside(self, row: pa.Table) -> Iterator[tuple[float, float, int, float]]:
        for name, column in zip(row.schema.names, row.columns, strict=True):
            if name in self._columns and is_number(column.type) and (value := column[0].as_py()) is not None:
                yield value, *self._columns[name]


def _is_labelled(row: pa.Table) -> bool:
    return any(isinstance(word := column[0].as_py(), str) and _LABEL.fullmatch(word) for column in row.columns[:5])
