"""From a chunk's pieces to a raw batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from dask_coreset.core.batch import Array, Batch, Matrix, row_ids, split_row_id
from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.core.source import Part, Source
from dask_coreset.core.tables import concat_tables, decoded, with_column
from dask_coreset.data.cursors import Cursors
from dask_coreset.data.features import Encoding
from dask_coreset.data.formats.memory import arrow_values
from dask_coreset.data.nonzeros import OPEN_WIDTH, from_lists
from dask_coreset.data.pieces import Context, Piece
from dask_coreset.data.spec import WEIGHT_COLUMN, DataSpec, flag, listing, require_columns
from dask_coreset.data.targets import (
    as_rates,
    checked_targets,
    checked_weights,
    column_targets,
    native,
    no_target,
    telling_columns,
)
from dask_coreset.data.values import as_numbers, as_type, empty_rows, first_fault, value_type

# To name a row of a text file, the text before it is parsed again, up to this much.
RECOUNT_BYTES = 256 << 20


class Payload(NamedTuple):
    data: tuple[Piece, ...]
    y: tuple[Piece, ...] = ()
    weights: tuple[Piece, ...] = ()


@dataclass(frozen=True, eq=False)
class PieceReader:
    spec: DataSpec
    ragged: bool = False
    cursors: Cursors = field(default_factory=Cursors)

    def read(self, part: Part, chunk: int, needed: Sequence[Any], scratch: Path | None) -> Batch:
        if isinstance(part.payload, Batch):
            return replace(part.payload, index=row_ids(chunk, len(part.payload)))
        context = Context(dict(zip(part.needs, needed, strict=True)), scratch, self.cursors)
        data, y, weights = (_join([piece.read(context) for piece in pieces]) for pieces in part.payload)
        y, weights, index = self._vector(y), self._vector(weights), row_ids(chunk, data.shape[0])
        if any(len(vector) != len(index) for vector in (y, weights) if vector is not None):
            raise InputError(f"the partitions of {part.name} and of y or sample_weight differ in length; pass a column")
        if self.spec.columns is None:
            return self._matrix(data, y, weights, index)
        if not isinstance(data, pa.Table):
            raise InputError("some chunks of the data are tables and some are not")
        data = data if y is None else with_column(data, self.spec.target or "", arrow_values(y))
        return self._table(self._in_order(data, part.name), y, weights, index)

    def _vector(self, values: Any) -> Array | None:
        if isinstance(values, pa.Table):
            return decoded(as_type(values[0], value_type(values[0], self.spec), self.spec)).to_numpy()
        return None if values is None else (values.toarray() if sparse.issparse(values) else values).reshape(-1)

    def _matrix(self, X: Any, y: Array | None, weights: Array | None, index: Array) -> Batch:
        spec = self.spec
        if isinstance(X, pa.Table):
            X, y = from_lists(X, ("columns", "values"), OPEN_WIDTH), X["label"].to_numpy() if y is None else y
        if spec.inputs:
            y = _column(X, spec.target) if y is None else y
            weights = _column(X, spec.weight) if weights is None else weights
            X = X[:, list(map(int, spec.inputs))]
        if sparse.issparse(X) and not X.has_canonical_format:
            X = X.copy()  # SciPy would sort the user's own arrays in place
            X.sum_duplicates()
        y, weights, lacking = self._weigh(y, weights, index)
        self._refuse(lacking, index)
        if not spec.standardize or sparse.issparse(X):
            return Batch(X, y, weights, index)
        # Standardizing replaces the values, which the output must still show.
        columns = {f"x{position}": column for position, column in enumerate(native(X).T)}
        return Batch(X, y, weights, index, pa.table(columns if y is None else {**columns, "target": arrow_values(y)}))

    def _table(self, table: pa.Table, y: Array | None, weights: Array | None, index: Array) -> Batch:
        """A row that lacks its target keeps its weight and has a null in the table, so that the profile can count all
        such rows before they are refused. The encoding refuses them too."""
        spec, missing = self.spec, None
        if weights is None:
            weights = self._column_weights(table, index)
        if y is None and spec.target is not None:
            y, missing = column_targets(table[spec.target], spec, index)
        y, weights, lacking = self._weigh(y, weights, index, empty_rows(telling_columns(table, spec)), missing)
        if lacking is not None:
            if lacking.sum() == np.count_nonzero(weights):  # no label shows what type a stand-in should have
                self._refuse(lacking, index)
            blanked = table[spec.target].take(pa.array(np.arange(len(index)), mask=lacking))
            table = with_column(table, spec.target or "", blanked)
        batch = Batch(np.empty((len(index), 0)), y, weights, index, table)
        return batch if spec.exposure is None else as_rates(batch, spec)

    def _column_weights(self, table: pa.Table, index: Array) -> Array | None:
        """The rows of a coreset stand for many. Plain rows beside them have their own weight, or 1."""
        spec = self.spec
        own = None if spec.weight is None else as_numbers(table[spec.weight], spec, self._weight_title, index)
        if spec.roles.get(WEIGHT_COLUMN) != "weight":
            return own
        stood_for = as_numbers(table[WEIGHT_COLUMN], replace(spec, missing=()), WEIGHT_COLUMN, index)
        return np.where(np.isnan(stood_for), 1.0 if own is None else own, stood_for)

    def _in_order(self, table: pa.Table, where: str) -> pa.Table:
        roles, names = self.spec.roles, table.schema.names
        if names == list(roles):
            return table
        if self.ragged and (late := [name for name in names if name and name not in roles and self.spec.uses(name)]):
            raise InputError(
                f"{where} has keys that its first rows lack ({listing(late)}); list the ones to use in features "
                f"(--features), or pass exclude={late} ({flag('exclude', late[0])})"
            )
        used = [name for name, role in roles.items() if role != "not used"]
        require_columns([] if self.ragged else [name for name in used if name != WEIGHT_COLUMN], names, where)
        columns = dict(zip(names, table.columns, strict=True))
        kept = dict.fromkeys([*roles, *filter(None, names)])
        return pa.table({name: columns[name] if name in columns else pa.nulls(len(table)) for name in kept})

    @property
    def _weight_title(self) -> str:
        return "the sample weight" + ("" if self.spec.weight is None else f" {self.spec.weight!r}")

    def _weigh(
        self,
        y: Array | None,
        weights: Array | None,
        index: Array,
        absent: Array | None = None,
        missing: Array | None = None,
    ) -> tuple[Array | None, Array, Array | None]:
        """Checked targets and weights, and the rows that must be refused for want of a target, if any."""
        if weights is None:
            weights = np.ones(len(index)) if absent is None else (~absent).astype(np.float64)
        else:
            weights = checked_weights(weights, index, self._weight_title, absent)
        if y is None:
            return None, weights, None
        y, found = checked_targets(y, self.spec, weights, index)
        missing = found if missing is None else missing
        if missing is not None and self.spec.drop_missing_target:
            return y, np.where(missing, 0.0, weights), None
        lacking = None if missing is None else missing & (weights > 0)
        return y, weights, lacking if lacking is not None and lacking.any() else None

    def _refuse(self, lacking: Array | None, index: Array) -> None:
        if lacking is not None:
            first_fault(lacking, index, no_target(self.spec, int(lacking.sum()), f" of a chunk of {len(index):,}"))


def _join(blocks: Sequence[Any]) -> Any:
    if len(blocks) <= 1:
        return blocks[0] if blocks else None
    if isinstance(blocks[0], pa.Table):
        return concat_tables([table for table in blocks if len(table)] or blocks[:1]).combine_chunks()
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def _column(X: Matrix, position: str | None) -> Array | None:
    if position is None:
        return None
    column = X[:, [int(position)]]
    return (column.toarray() if sparse.issparse(column) else column)[:, 0]


@dataclass(frozen=True, eq=False, kw_only=True)
class DataSource(Source):
    spec: DataSpec
    encoding: Encoding | None = None  # if it is known already, so that no profile is needed
    no_rows: str = "every row has weight zero"  # the cause, if none of its rows counts
    skipped: tuple[str, ...] = ()  # the files beside the input that are no data

    @classmethod
    def of_rows(cls, rows: Batch, encoding: Encoding) -> DataSource:
        """Raw rows that have been read and checked before, and that stand for all those behind `encoding`."""
        spec = encoding.spec
        return cls([Part("the rows", rows, rows=len(rows))], PieceReader(spec), dict, spec=spec, encoding=encoding)

    def locate(self, error: BadRowError) -> InputError:
        """A chunk may span several files."""
        chunk, row = split_row_id(error.row_id)
        payload = self.parts[chunk].payload
        if isinstance(payload, Batch):
            return InputError(f"row {payload.index[row]}: {error.fault}")
        *others, piece = payload.data
        for other in others:
            rows = _count(other)
            if row < rows:
                piece = other
                break
            row -= rows
        first_row = self._first_row(piece)
        if first_row is None:
            return super().locate(error)
        return InputError(f"{piece.name}, row {first_row + row}: {error.fault}")

    def _first_row(self, piece: Piece) -> int | None:
        if piece.first_row is not None or piece.needs:
            return piece.first_row
        same_file = [other for part in self.parts for other in part.payload.data if other.name == piece.name]
        before = same_file[: same_file.index(piece)]
        if same_file[0].first_row != 0 or sum(other.nbytes for other in before) > RECOUNT_BYTES:
            return None
        return sum(map(_count, before))


def _count(piece: Piece) -> int:
    return piece.read(Context()).shape[0] if piece.rows is None else piece.rows
