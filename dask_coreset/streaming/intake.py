"""Checks each batch against the stream so far, before any of it is taken in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from dask_coreset.core.batch import Array, Batch, split_row_id
from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.core.source import Part, Reader, Source
from dask_coreset.problems.capabilities import check_targets
from dask_coreset.problems.objective import Objective
from dask_coreset.sources import ReadOptions, open_source
from dask_coreset.sources.matrices import all_finite
from dask_coreset.sources.profiles import TableProfile
from dask_coreset.sources.roles import listing
from dask_coreset.streaming.given import Given
from dask_coreset.streaming.summary import Extent, Summary
from dask_coreset.streaming.timing import Timing, read_timestamps


class RefusedRowError(InputError):
    """A fault that leaving out one row of a chunk would mend."""

    def __init__(self, message: str, fault: str = "", row: int = 0) -> None:
        super().__init__(message)
        self.fault = fault
        self.row = row


@dataclass(frozen=True, eq=False)
class Layout:
    """What the rows so far were like."""

    reader: Reader
    encoding: Any  # of all of them; it has their profile
    shape: Batch  # no rows, but their columns and types
    labels: str | None  # what the targets are, in words
    plain: bool = False  # they are arrays that need no work but a copy

    def _of(self, profile: Any) -> Layout:
        """The layout for rows of this profile. Judging text takes milliseconds a column, so it waits for news."""
        if isinstance(profile, TableProfile) and _outline(profile) == _outline(self.encoding.profile):
            return replace(self, encoding=replace(self.encoding, profile=profile))
        return replace(self, encoding=self.reader.encoding(profile))

    def admit(self, rows: Batch, reader: Any) -> tuple[Layout, Batch]:
        """The layout with these rows too, and the rows in the stream's form."""
        ours: Any = self.reader
        if rows.table is not None and self.shape.table is not None and reader.target.column:
            # A target that is given apart from a frame is named after its series, if it is one.
            names = (
                {reader.target.column: ours.target.column} if ours.target.column not in rows.table.schema.names else {}
            )
            rows = replace(rows, table=rows.table.rename_columns(names)) if names and ours.target.column else rows
        if _columns(rows) != _columns(self.shape):
            raise InputError(f"the batch has {_differences(rows, self.shape)}")
        if rows.table is not None and set(reader.recipe.features) != set(ours.recipe.features):
            mine, known = listing(reader.recipe.features), listing(ours.recipe.features)
            raise InputError(f"the batch's features are {mine}, but the stream's are {known}")
        if _labels(rows) != self.labels:
            fault = f"the target is {_labels(rows) or 'absent'}, but was {self.labels or 'absent'} in earlier rows"
            raise BadRowError(fault, int(rows.index[0]))
        if sparse.issparse(rows.X) != sparse.issparse(self.shape.X):
            rows = replace(rows, X=rows.X.toarray() if sparse.issparse(rows.X) else sparse.csr_array(rows.X))
        profile = self.reader.merge_profiles([self.encoding.profile, self.reader.profile(rows)])
        return replace(self._of(profile), shape=_typed(self.shape, rows)), rows


@dataclass(frozen=True, eq=False)
class Intake:
    objective: Objective
    timing: Timing
    options: ReadOptions
    weight_column: str | None
    timestamp_column: str | None

    def open(self, given: Given) -> Source:
        options, timestamp = self.options, self.timestamp_column
        if self.timing.timed != (timestamp is not None or given.timestamps is not None):
            raise InputError(
                "a stream with a duration needs times: name their column with timestamp, or pass timestamps to update"
                if self.timing.timed
                else "timestamps need a stream that runs on time: give it a duration as window or half_life"
            )
        if timestamp is not None and timestamp not in (options.features or ()):
            options = replace(options, exclude=(*options.exclude, timestamp))
        return open_source(
            given.data,
            given.y,
            sample_weight=self.weight_column if given.sample_weight is None else given.sample_weight,
            options=options,
            needs_target=self.objective.needs_target,
            classifies=self.objective.classifies,
        )

    def chunks(
        self, source: Source, timestamps: Any, layout: Layout | None, position: int, now: float
    ) -> Iterator[tuple[int, Summary | None, Layout | None]]:
        """For each chunk its length, a checked copy of its rows that have weight, and the layout after it."""
        start = position
        if np.ndim(timestamps) and len(timestamps) != source.rows:
            raise InputError(f"lengths differ: the data has {source.rows} rows, but timestamps has {len(timestamps)}")
        for number, part in enumerate(source.parts):
            try:
                chunk = source.reader.read(part, number, _needed(source, part), None)
            except BadRowError as error:
                raise _located(source, error) from None
            present, summary = np.flatnonzero(chunk.weights), None
            rows = replace(chunk.take(present), index=present + position)
            try:
                if len(rows):
                    layout, rows = self._admit(source.reader, layout, rows)
                    summary = Summary.of(rows, self._clock(rows, timestamps, start, now))
                    now = max(now, summary.extent.last)
            except BadRowError as error:
                if error.row_id < position:
                    raise InputError(f"row {error.row_id} of the stream: {error.fault}") from None
                raise _located(source, BadRowError(error.fault, int(chunk.index[error.row_id - position]))) from None
            yield len(chunk), summary, layout
            position += len(chunk)

    def copy_plain(self, given: Given, layout: Layout | None, position: int) -> Summary | None:
        """The short way for arrays like the last ones, which makes one-row updates cheap. None if in any doubt."""
        X, y = given.data, given.y
        if layout is None or not layout.plain or type(X) is not np.ndarray or X.dtype != layout.shape.X.dtype:
            return None
        if X.shape[1:] != layout.shape.X.shape[1:] or not len(X) or given.timestamps is not None:
            return None
        if (y is None) != (layout.shape.y is None):
            return None
        weights = np.ones(len(X)) if given.sample_weight is None else _vector(given.sample_weight, len(X))
        if weights is None or (given.sample_weight is not None and not weights.min() > 0):
            return None
        if layout.shape.y is not None:
            y = _vector(y, len(X))
            if y is None:
                return None
            y = y if self.objective.classifies else y.astype(np.float64, copy=False)
        index = np.arange(position, position + len(X))
        rows = Batch(X.copy(), y, weights.astype(np.float64, copy=False), index)
        try:
            check_targets(self.objective, rows)
        except BadRowError:
            return None
        extent = Extent(len(X), position, position + len(X), float(position), position + len(X) - 1.0)
        return Summary(rows, index.astype(np.float64), extent) if all_finite(rows.X) else None

    def _admit(self, reader: Reader, layout: Layout | None, rows: Batch) -> tuple[Layout, Batch]:
        if layout is None:
            layout = Layout(reader, reader.encoding(reader.profile(rows)), _typed(rows, rows), _labels(rows))
        else:
            layout, rows = layout.admit(rows, reader)
        check_targets(self.objective, rows)
        if rows.table is None:  # a table's profile has looked at every value already
            numbers = layout.encoding.encode(rows).X
            rows = rows if rows.X.dtype.kind in "biuf" else replace(rows, X=rows.X.astype(numbers.dtype))
        plain = rows.table is None and not sparse.issparse(rows.X) and layout.labels != "text"
        bare = self.options == ReadOptions() and self.weight_column is None and not self.timing.timed
        return replace(layout, plain=plain and bare), rows

    def _clock(self, rows: Batch, timestamps: Any, start: int, now: float) -> Array:
        if not self.timing.timed:
            return rows.index.astype(np.float64)
        if timestamps is not None:
            times = np.asarray(timestamps)[rows.index - start] if np.ndim(timestamps) else [timestamps] * len(rows)
        elif rows.table is None:
            raise InputError("timestamp names a column, but the batch has no named columns; pass timestamps to update")
        else:
            times = rows.table[self.timestamp_column].to_pandas()
        return read_timestamps(times, rows.index, now)


def _needed(source: Source, part: Part) -> Any:
    if not part.needs:
        return ()
    from dask import base, threaded

    get: Any = base.get_scheduler() or threaded.get
    return get(dict(source.graph), list(part.needs))


def _located(source: Source, error: BadRowError) -> RefusedRowError:
    return RefusedRowError(str(source.locate(error)), error.fault, split_row_id(error.row_id)[1])


def _vector(values: Any, length: int) -> Array | None:
    """A copy of finite numbers, one a row."""
    if not isinstance(values, np.ndarray | list) or np.ma.isMaskedArray(values):
        return None
    values = np.array(values)
    kind = values.dtype.kind
    return values if values.shape == (length,) and (kind in "biu" or (kind == "f" and all_finite(values))) else None


def _outline(profile: TableProfile) -> tuple[Any, ...]:
    words = {name: len(found.values) for name, found in profile.words.items()}
    numbers = (profile.numbers > 0).tolist(), profile.unique.any() and profile.rows
    return profile.rows.bit_length(), words, numbers, profile.unusable, profile.lacking


def _columns(rows: Batch) -> int | set[str]:
    return rows.X.shape[1] if rows.table is None else set(rows.table.column_names)


def _differences(rows: Batch, shape: Batch) -> str:
    new, old = _columns(rows), _columns(shape)
    if isinstance(new, set) and isinstance(old, set):
        found = {"the new column": sorted(new - old), "no column": sorted(old - new)}
        return (
            " and ".join(f"{what} {listing(names)}" for what, names in found.items() if names) + ", unlike the stream"
        )
    words = [f"{columns} columns" if isinstance(columns, int) else "named columns" for columns in (new, old)]
    return f"{words[0]}, but the stream has {words[1]}"


def _labels(rows: Batch) -> str | None:
    return None if rows.y is None else "text" if isinstance(rows.y[0], str) else "a number"


def _typed(shape: Batch, rows: Batch) -> Batch:
    """No rows, of the new ones' form. A column keeps the first type in which it had a value."""
    empty = rows.take(np.zeros(0, np.intp))
    if rows.table is None or shape.table is None:
        return empty
    known = {} if shape is rows else {field.name: field.type for field in shape.table.schema if field.type != pa.null()}
    fields = [
        (name, known.get(name, pa.null() if rows.table[name].null_count == len(rows) else rows.table[name].type))
        for name in shape.table.column_names
    ]
    return replace(empty, table=pa.schema(fields).empty_table())
