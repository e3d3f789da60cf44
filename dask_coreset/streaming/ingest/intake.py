"""Checks each batch against the stream so far, before any of it is taken in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dask_coreset.core.batch import Array, Batch, split_row_id
from dask_coreset.core.errors import BadRowError, InputError, StoreError
from dask_coreset.core.source import Part
from dask_coreset.core.tables import Cells, as_cells, decoded, is_number, is_text, with_column
from dask_coreset.data import DataSource, DataSpec, Encoding, fit_encoding, merge_profiles, open_source, profile_rows
from dask_coreset.data.features import TableEncoding, TableProfile
from dask_coreset.data.features.matrix import all_finite
from dask_coreset.data.spec import LAYOUT, listing, require_columns
from dask_coreset.data.values import BOOLEAN, as_type, as_words, matches, value_type
from dask_coreset.problems.base import Objective
from dask_coreset.problems.capabilities import check_targets
from dask_coreset.streaming.ingest.batches import UserBatch
from dask_coreset.streaming.tree.summary import Extent, Summary
from dask_coreset.streaming.tree.timing import Timing, read_timestamps

NUMBERS, TEXT, BOOLEANS = "a number", "text", "true or false"


class RefusedRowError(InputError):
    """A fault that leaving out one row of a chunk would mend. `columns` have words among their numbers."""

    def __init__(self, message: str, fault: str = "", row: int = 0, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.fault, self.row, self.columns = fault, row, columns


@dataclass(frozen=True, eq=False)
class Layout:
    """What the rows so far were like."""

    encoding: Encoding  # of all of them; it has their profile and the roles of their columns
    shape: Batch  # no rows, but their form
    labels: frozenset[str]  # what the targets can be taken for
    plain: bool = False  # they are arrays that need no work but a copy

    @classmethod
    def of(cls, rows: Batch, spec: DataSpec) -> Layout:
        return cls(fit_encoding(spec, profile_rows(spec, rows)), rows.take(np.zeros(0, np.intp)), _labels(rows, spec))

    def admit(self, rows: Batch, spec: DataSpec) -> tuple[Layout, Batch]:
        """The layout with these rows too, and the rows in the stream's form."""
        ours, labels = self.encoding.spec, _labels(rows, spec)
        if fault := _difference(spec, ours):
            raise InputError(f"the batch has {fault}")
        if not (labels & self.labels or labels == self.labels):
            now, before = (min(kinds, default="absent") for kinds in (labels, self.labels))
            raise BadRowError(f"the target is {now}, but was {before} in earlier rows", int(rows.index[0]))
        if sparse.issparse(rows.X) != sparse.issparse(self.shape.X):
            rows = replace(rows, X=rows.X.toarray() if sparse.issparse(rows.X) else sparse.csr_array(rows.X))
        if isinstance(self.encoding, TableEncoding):
            rows = replace(rows, table=_conformed(rows.table, self.encoding))
        profile = merge_profiles(ours, [self.encoding.profile, profile_rows(ours, rows)])
        # Judging text takes milliseconds a column, so it waits for news.
        if isinstance(profile, TableProfile) and _outline(profile) == _outline(self.encoding.profile):
            encoding: Any = self.encoding
            encoding = replace(encoding, profile=profile)
        else:
            encoding = fit_encoding(ours, profile)
        return replace(self, encoding=encoding, labels=labels | self.labels), rows

    def reopened(self, given: DataSpec, store: object) -> Layout:
        """A stored stream goes on with the roles that its columns have. Options that are given must agree with them."""
        ours = self.encoding.spec
        names = ("target", "weight", "exposure", "standardize", "features", "exclude")
        spec = replace(ours, **{name: getattr(given, name) for name in names if getattr(given, name)})
        if ours.columns and (given.features or given.exclude):
            spec = replace(spec, features=given.features, exclude=given.exclude, columns=None)
            others = {spec.target, spec.weight, spec.exposure}
            left_out = set(ours.columns) - set(ours.inputs) - set(ours.exclude) if ours.features is None else set()
            inputs = [
                name for name in given.features or ours.columns if name not in (others | left_out) or given.features
            ]
            spec = replace(spec, columns=ours.columns, inputs=tuple(filter(spec.uses, inputs)))
        fault = _difference(spec, ours)
        if not ours.columns and not ours.inputs:  # no column of its matrices had a role, or release 0.1 did not note it
            spec = ours
        elif not ours.columns and spec != ours:
            fault = fault or "another target or other features among its matrices' columns"
        if spec.weight != ours.weight or not {*given.categorical} & {*ours.roles} <= {*ours.categorical}:
            fault = fault or "other weights or other categorical columns than the stream"
        if fault:
            raise StoreError(f"the store {store} has a stream with other settings: this one has {fault}")
        # These tell how to read the rows to come, and change nothing for those that were accepted.
        missing, dropping = (
            tuple(dict.fromkeys((*ours.missing, *given.missing))),
            ours.drop_missing_target or given.drop_missing_target,
        )
        return replace(
            self, encoding=replace(self.encoding, spec=replace(ours, missing=missing, drop_missing_target=dropping))
        )


@dataclass(frozen=True, eq=False)
class Intake:
    objective: Objective
    timing: Timing
    spec: DataSpec  # as it was given
    timestamp_column: str | None

    def spec_after(self, layout: Layout | None) -> DataSpec:
        """What the next batch is read by: the roles that the columns have had so far, and this stream's options."""
        if layout is None:
            return self.spec
        own = {name: getattr(self.spec, name) for name in (*LAYOUT, "chunk_rows", "storage_options")}
        spec = layout.encoding.spec
        if not (spec.columns or spec.inputs) and (self.spec.target or self.spec.features or self.spec.exclude):
            return replace(self.spec, standardize=spec.standardize)  # its width is that of the features alone
        return replace(spec, **own, predicts=self.spec.predicts, exclude=(*spec.exclude, *self.spec.exclude))

    def open(self, given: UserBatch, layout: Layout | None, options: Mapping[str, Any]) -> DataSource:
        spec, timestamp = self.spec_after(layout).with_options(**options), self.timestamp_column
        if self.timing.timed != (timestamp is not None or given.timestamps is not None):
            raise InputError(
                "a stream with a duration needs times: name their column with timestamp, or pass timestamps to update"
                if self.timing.timed
                else "timestamps need a stream that runs on time: give it a duration as window or half_life"
            )
        name = getattr(given.y, "name", None) if hasattr(given.y, "to_frame") else None
        if name and isinstance(name, str) and spec.columns and (spec.target or "").rstrip("_") not in (name, "target"):
            raise InputError(
                f"y is named {name!r}, but the stream's target is {spec.target!r}; rename it if it is that"
            )
        if timestamp is not None and timestamp not in (*(spec.features or ()), *spec.exclude):
            spec = replace(spec, exclude=(*spec.exclude, timestamp))
        return open_source(given.data, given.y, sample_weight=given.sample_weight, spec=spec)

    def chunks(
        self, source: DataSource, timestamps: Any, layout: Layout | None, position: int, now: float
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
                    layout, rows = self._admit(source.spec, layout, rows)
                    summary = Summary.of(rows, self._clock(rows, timestamps, start, now))
                    now = max(now, summary.extent.last)
            except BadRowError as error:
                if error.row_id < position:
                    raise InputError(f"row {error.row_id} of the stream: {error.fault}") from None
                error.row_id = int(chunk.index[error.row_id - position])
                raise _located(source, error) from None
            yield len(chunk), summary, layout
            position += len(chunk)

    def copy_plain(self, given: UserBatch, layout: Layout | None, position: int) -> Summary | None:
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

    def _admit(self, spec: DataSpec, layout: Layout | None, rows: Batch) -> tuple[Layout, Batch]:
        layout, rows = (Layout.of(rows, spec), rows) if layout is None else layout.admit(rows, spec)
        check_targets(self.objective, rows)
        if rows.table is None:  # a table's profile has looked at every value already
            numbers = layout.encoding.encode(rows).X
            rows = rows if rows.X.dtype.kind in "biuf" else replace(rows, X=rows.X.astype(numbers.dtype))
        plain = rows.table is None and not sparse.issparse(rows.X) and TEXT not in layout.labels
        bare = not (spec.inputs or spec.standardize or spec.drop_missing_target or self.timing.timed)
        return replace(layout, plain=plain and bare), rows

    def _clock(self, rows: Batch, timestamps: Any, start: int, now: float) -> Array:
        if not self.timing.timed:
            return rows.index.astype(np.float64)
        if timestamps is not None:
            times = np.asarray(timestamps)[rows.index - start] if np.ndim(timestamps) else [timestamps] * len(rows)
        elif rows.table is None:
            raise InputError("timestamp names a column, but the batch has no named columns; pass timestamps to update")
        else:
            require_columns([self.timestamp_column or ""], rows.table.schema.names, "the batch")
            column = rows.table[self.timestamp_column]
            times = as_type(column, value_type(column, self.spec), self.spec).to_pandas()
        return read_timestamps(times, rows.index, now)


def _needed(source: DataSource, part: Part) -> Any:
    if not part.needs:
        return ()
    from dask import base, threaded

    get: Any = base.get_scheduler() or threaded.get
    return get(dict(source.graph), list(part.needs))


def _located(source: DataSource, error: BadRowError) -> RefusedRowError:
    return RefusedRowError(
        str(source.locate(error)), error.fault, split_row_id(error.row_id)[1], getattr(error, "columns", ())
    )


def _vector(values: Any, length: int) -> Array | None:
    """A copy of finite numbers, one a row."""
    if not isinstance(values, np.ndarray | list) or np.ma.isMaskedArray(values):
        return None
    values = np.array(values)
    kind = values.dtype.kind
    return values if values.shape == (length,) and (kind in "biu" or (kind == "f" and all_finite(values))) else None


def _outline(profile: Any) -> tuple[Any, ...]:
    words = {name: len(found.values) for name, found in profile.words.items()}
    numbers = (profile.numbers > 0).tolist(), profile.unique.any() and profile.rows
    return profile.rows.bit_length(), words, numbers, profile.unusable, profile.lacking, profile.types


def _difference(new: DataSpec, old: DataSpec) -> str | None:
    """How the meaning of a batch's columns differs from the stream's."""
    if new.columns and old.columns and set(new.inputs) != set(old.inputs):
        found = {"the new column": set(new.inputs) - set(old.inputs), "no column": set(old.inputs) - set(new.inputs)}
        words = [f"{what} {listing(sorted(names))}" for what, names in found.items() if names]
        return f"{' and '.join(words)} among its features, unlike the stream"
    if bool(new.columns) != bool(old.columns) or new.meaning()["features"] != old.meaning()["features"]:
        now, before = ("named columns" if spec.columns else spec.meaning()["features"] for spec in (new, old))
        return f"{now}, but the stream has {before}"
    changed = [(name, value) for name, value in old.meaning().items() if new.meaning()[name] != value]
    return next((f"{name}={new.meaning()[name]!r}, but the stream has {value!r}" for name, value in changed), None)


def _labels(rows: Batch, spec: DataSpec) -> frozenset[str]:
    if rows.y is None:
        return frozenset()
    if rows.table is None or spec.columns is None or spec.predicts != "classes":
        return frozenset([TEXT if isinstance(rows.y[0], str) and spec.columns is None else NUMBERS])
    column = rows.table[spec.target]
    column = column if isinstance(column.type, Cells) else decoded(column)
    kind = value_type(column, spec)
    booleans = kind == pa.bool_() or (is_text(kind) and matches(as_words(pc.unique(decoded(column))), BOOLEAN).any())
    kinds = {NUMBERS: not is_text(kind), TEXT: is_text(column.type), BOOLEANS: booleans}
    return frozenset(name for name, holds in kinds.items() if holds)


def _conformed(table: pa.Table, encoding: TableEncoding) -> pa.Table:
    """A batch may by chance hold only numbers in a column of categories, or only booleans in one of numbers."""
    for category in encoding.categories:
        if is_number(table.schema.field(category.name).type) and category.name not in encoding.spec.categorical:
            table = with_column(table, category.name, as_cells(table[category.name]))
    for number in encoding.numbers:
        column = table[number.name]
        if not is_number(column.type) and 0 <= number.mean <= 1 and value_type(column, encoding.spec) == pa.bool_():
            table = with_column(table, number.name, as_type(column, pa.int8(), encoding.spec))
    return table
