"""A table's rows as a numeric matrix: the numbers, then their missing-value indicators, then the categories."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from dask_coreset.core.batch import Array, Batch, Matrix
from dask_coreset.core.errors import InputError
from dask_coreset.core.tables import Cells, decoded, is_number, without_unused_values
from dask_coreset.data.features.matrix import all_finite
from dask_coreset.data.features.profile import TableProfile, refuse_infinity
from dask_coreset.data.features.verdict import Category, Number, Verdict
from dask_coreset.data.spec import DataSpec, require_columns
from dask_coreset.data.targets import lacking_rows, no_target, typed_labels
from dask_coreset.data.values import Levels, as_numbers, as_type, first_fault

# Rows are sparse when they are wider than this and no more than this share of their entries can be non-zero.
DENSE_WIDTH = 256
SPARSE_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class TableEncoding:
    """Small, picklable and the same for every chunk."""

    spec: DataSpec
    profile: TableProfile  # kept so that the encodings of shards can be merged
    numbers: tuple[Number, ...]
    categories: tuple[Category, ...]

    @classmethod
    def fit(cls, spec: DataSpec, profile: TableProfile) -> TableEncoding:
        verdict = Verdict.of(spec, profile)
        if not verdict.numbers and not verdict.categories:
            raise InputError("every feature is empty")
        return cls(spec, verdict.profile, tuple(verdict.numbers), tuple(verdict.categories))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return (
            *(number.name for number in self.numbers),
            *(f"{number.name} (missing)" for number in self.numbers if number.gaps),
            *(
                f"{column.name} (missing)" if value is None else f"{column.name}={value}"
                for column in self.categories
                for value in column.levels.names
            ),
        )

    @property
    def width(self) -> int:
        return len(self.feature_names)

    @property
    def category_shares(self) -> Mapping[int, float]:
        """For each 0/1 column that stands for a category, its share of the total weight."""
        shares = [share for column in self.categories for share in column.shares]
        return dict(enumerate(shares, self.width - len(shares)))

    @property
    def notes(self) -> Mapping[str, str]:
        """What was done with each of the input's columns."""
        return {
            **self.spec.roles,
            **dict.fromkeys(self.spec.inputs, "empty, skipped"),
            **{number.name: number.note(self.spec.standardize) for number in self.numbers},
            **{column.name: column.note() for column in self.categories},
        }

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that are read."""
        return (*(number.name for number in self.numbers), *(column.name for column in self.categories))

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """Each column's one type, which follows from all the rows."""
        types = dict(zip(self.profile.types.names, self.profile.types.types, strict=True))
        numeric = [column for column in self.categories if is_number(types[column.name])]
        return types | {column.name: pa.string() for column in numeric if not column.levels.spelled_as_numbers}

    def labels(self, found: Array) -> Array:
        """The label that each of these distinct raw ones stands for."""
        return typed_labels(found, self.types[self.spec.target or ""], self.spec)

    def shown(self, rows: Batch) -> Batch:
        """Rows as users get them: each column in its one type, and with no trace of the rows that were left out."""
        if rows.table is None:
            return rows
        own = dict(zip(rows.table.schema.names, rows.table.columns, strict=True))
        gap = pa.chunked_array([pa.nulls(len(rows))])
        typed = {name: as_type(own.get(name, gap), kind, self.spec) for name, kind in self.types.items()}
        return replace(rows, table=without_unused_values(pa.table(typed)))

    def row_weights(self, rows: Batch) -> Array:
        """How many of the input's rows each one stands for. Its weight in a fit includes its exposure too."""
        if self.spec.exposure is None or rows.table is None:
            return rows.weights
        return rows.weights / as_numbers(rows.table[self.spec.exposure], self.spec, "the exposure", rows.index)

    def encode(self, batch: Batch) -> Batch:
        """The batch with a finite float `X`, dense or CSR. Raises `BadRowError` for a value that is not allowed."""
        table, target = self._name_columns(batch.X) if batch.table is None else batch.table, self.spec.target
        if (lacking := lacking_rows(batch, self.spec)) is not None:
            first_fault(lacking, batch.index, no_target(self.spec))
        if not self.spec.predicts and batch.y is not None and isinstance(_type_of(table, target), Cells):
            batch = replace(batch, y=decoded(as_type(table[target], self.types[target or ""], self.spec)).to_numpy())
        try:
            table = table.select(self.inputs)
        except KeyError:
            require_columns(self.inputs, table.schema.names, "the data")
            raise InputError("the data has more than one column with the name of a feature") from None
        dense = self._dense(table, batch)
        return replace(batch, X=self._with_categories(dense, table) if self.categories else dense)

    def decode(self, rows: Batch) -> Batch:
        """Encoded rows as a reader gives them, so that another encoding can take them."""
        return replace(rows, X=np.empty((len(rows), 0)))

    def _name_columns(self, X: Matrix) -> pa.Table:
        if sparse.issparse(X) or X.shape[1] != len(self.spec.inputs):
            raise InputError(f"the rows must be a table with the columns {', '.join(self.spec.inputs)}")
        return pa.table(dict(zip(self.spec.inputs, X.T, strict=True)))

    @cached_property
    def _statistics(self) -> tuple[Array, Array, Array]:
        """The numbers' means and scales, and the positions of those that have an indicator."""
        means, scales = np.array([(number.mean, number.scale) for number in self.numbers]).reshape(-1, 2).T
        return means, scales, np.flatnonzero([number.gaps for number in self.numbers])

    def _dense(self, table: pa.Table, batch: Batch) -> Array:
        means, scales, flagged = self._statistics
        X = self._numbers(table, batch)
        indicators = np.isnan(X[:, flagged])
        if not all_finite(X):
            for position in np.flatnonzero(~np.isfinite(X).all(axis=0)):
                column = X[:, position]
                refuse_infinity(column, self.numbers[position].name, batch)
                column[~np.isfinite(column)] = means[position]
        if self.spec.standardize:
            X -= means
            X /= scales
        return np.concatenate([X.T, indicators.T]).T if len(flagged) else X

    def _numbers(self, table: pa.Table, batch: Batch) -> Array:
        """A fresh matrix in Fortran order, with NaN for what is missing."""
        dtype = np.float32 if self.profile.single else np.float64
        if self.numbers and len(table) and not self.spec.missing:
            numeric = table.select(range(len(self.numbers))) if self.categories else table
            try:
                tensor = numeric.combine_chunks().to_batches()[0].to_tensor(null_to_nan=True, row_major=False)
                return np.require(tensor.to_numpy(), dtype, "W")
            except (TypeError, NotImplementedError):
                pass  # some column holds its numbers in another type, such as text or decimals
        X = np.empty((len(table), len(self.numbers)), dtype, order="F")
        for position, number in enumerate(self.numbers):
            what = f"the feature in column {number.name!r}"
            X[:, position] = as_numbers(table[position], self.spec, what, batch.index, batch.weights)
        return X

    def _with_categories(self, dense: Array, table: pa.Table) -> Matrix:
        rows, offset = dense.shape
        hot = np.empty((rows, len(self.categories)), np.int32)  # each row's column, or -1 for an unseen category
        for position, column in enumerate(self.categories):
            codes = column.levels.codes(table[column.name])
            hot[:, position] = np.where(codes < 0, -1, codes + offset)
            offset += len(column.shares)
        if self.width <= DENSE_WIDTH or dense.shape[1] + hot.shape[1] > SPARSE_SHARE * self.width:
            X = np.zeros((rows, self.width + 1), dense.dtype, order="F")  # the spare column takes the unseen
            X[:, : dense.shape[1]] = dense
            X[np.arange(rows)[:, None], hot] = 1
            return X[:, :-1]
        entries = np.hstack([dense, hot >= 0])
        columns = np.hstack([np.broadcast_to(np.arange(dense.shape[1], dtype=np.int32), dense.shape), hot])
        stored = entries != 0
        pointers = np.append(0, stored.sum(axis=1).cumsum()).astype(np.int32 if stored.size < 2**31 else np.int64)
        return sparse.csr_array((entries[stored], columns[stored], pointers), (rows, self.width))

    def describe(self) -> dict[str, Any]:
        """JSON from which `restore_encoding` makes this encoding again."""
        parts = {"numbers": list(map(asdict, self.numbers)), "categories": list(map(asdict, self.categories))}
        return {
            "kind": "table",
            "version": 2,
            "spec": self.spec.describe(),
            "profile": self.profile.describe(),
            **parts,
        }

    @classmethod
    def restore(cls, description: Mapping[str, Any]) -> TableEncoding:
        return cls(
            DataSpec(**description["spec"]),
            TableProfile.restore(description["profile"]),
            tuple(Number(**number) for number in description["numbers"]),
            tuple(Category(**{**each, "levels": Levels(**each["levels"])}) for each in description["categories"]),
        )


def _type_of(table: pa.Table, name: str | None) -> pa.DataType | None:
    return table.schema.field(name).type if name in table.schema.names else None
