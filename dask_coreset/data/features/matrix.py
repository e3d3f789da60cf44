"""Input that is a numeric matrix already, dense or sparse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from dask_coreset.core.batch import Array, Batch, Matrix
from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.data.features.moments import Moments, as_lists
from dask_coreset.data.nonzeros import OPEN_WIDTH, scaled, unscaled
from dask_coreset.data.spec import DataSpec, require_columns
from dask_coreset.data.targets import as_floats


def all_finite(values: Array) -> bool:
    if values.flags.c_contiguous or values.flags.f_contiguous:
        flat = values.ravel("K")
        if np.isfinite(np.vdot(flat, flat)):  # the quickest read there is; it fails on overflow too
            return True
    return bool(np.isfinite(values).all())


def finite_floats(batch: Batch, X: Matrix) -> Matrix:
    """`X` as floats. NaN and infinity are refused, but in absent rows they become zero."""
    if X.dtype.kind in "biu":
        return X.astype(np.float64)
    if X.dtype.kind != "f":
        X = np.column_stack([as_floats(column, batch.index, f"column {j}") for j, column in enumerate(X.T)])
    elif X.dtype not in (np.float32, np.float64):
        X = X.astype(np.float32 if X.dtype.itemsize <= 4 else np.float64)
    if all_finite(X.data if sparse.issparse(X) else X):
        return X
    X = X.copy()
    values = X.data if sparse.issparse(X) else X
    bad = np.nonzero(~np.isfinite(values))
    rows, columns = (np.searchsorted(X.indptr, bad[0], "right") - 1, X.indices[bad]) if sparse.issparse(X) else bad
    for fault in np.flatnonzero(batch.weights[rows])[:1]:
        kind = "NaN" if np.isnan(values[bad][fault]) else "infinite"
        raise BadRowError(f"the feature in column {columns[fault]} is {kind}", int(batch.index[rows[fault]]))
    values[bad] = 0
    return X


@dataclass(frozen=True, eq=False)
class MatrixProfile:
    first: int  # the columns in use
    stop: int
    sparse: bool
    moments: Moments | None

    @classmethod
    def of(cls, spec: DataSpec, batch: Batch) -> MatrixProfile | None:
        if spec.width is not None and not spec.standardize:
            return None
        X, first, stop, moments = batch.X, 0, batch.X.shape[1], None
        if spec.width is None:
            first, stop = int(X.indices.min(initial=1)), int(X.indices.max(initial=1)) + 1
        if spec.standardize:
            blocks = list(batch.blocks(8192)) or [batch]
            moments = Moments.merge([Moments.of(finite_floats(b, b.X[:, :stop]), b.weights) for b in blocks])
        return cls(first, stop, sparse.issparse(X), moments)

    @classmethod
    def merge(cls, profiles: Sequence[MatrixProfile]) -> MatrixProfile | None:
        if profiles[0] is None:
            return None
        first, stop = min(profile.first for profile in profiles), max(profile.stop for profile in profiles)
        moments = profiles[0].moments and Moments.merge([profile._padded(stop) for profile in profiles])
        return cls(first, stop, any(profile.sparse for profile in profiles), moments)

    def _padded(self, stop: int) -> Moments:
        assert self.moments is not None
        extra = (0, stop - self.stop)
        mass = np.full(stop, self.moments.mass[0])
        return Moments(mass, np.pad(self.moments.mean, extra), np.pad(self.moments.squares, extra))

    def describe(self) -> dict[str, Any]:
        return {**vars(self), "moments": self.moments and as_lists(self.moments)}

    @classmethod
    def restore(cls, plain: Mapping[str, Any]) -> MatrixProfile:
        return cls(
            plain["first"], plain["stop"], plain["sparse"], plain["moments"] and Moments.restore(plain["moments"])
        )


@dataclass(frozen=True, eq=False)
class MatrixEncoding:
    """It has the methods of `TableEncoding`, most of them with nothing to do."""

    spec: DataSpec
    profile: MatrixProfile | None = None

    @property
    def width(self) -> int:
        return self.profile.stop - self.profile.first if self.profile else len(self.spec.inputs) or self.spec.width or 0

    @cached_property
    def scale(self) -> Array | None:
        return self.profile.moments.scale[self.profile.first :] if self.profile and self.profile.moments else None

    @property
    def mean(self) -> Array | None:
        """Sparse rows are scaled but not centred."""
        return self.profile.moments.mean if self.profile and self.profile.moments and not self.profile.sparse else None

    @property
    def feature_names(self) -> None:
        return None

    @property
    def category_shares(self) -> Mapping[int, float]:
        return {}

    @property
    def notes(self) -> Mapping[str, str]:
        return {} if self.scale is None else {"all columns": "scaled" if self.mean is None else "standardized"}

    def labels(self, found: Array) -> Array:
        return found

    def shown(self, rows: Batch) -> Batch:
        return rows

    def row_weights(self, rows: Batch) -> Array:
        return rows.weights

    def encode(self, batch: Batch) -> Batch:
        X = batch.X
        if batch.table is not None and not X.shape[1]:
            names = [f"x{position}" for position in range(self.width)]
            require_columns(names, batch.table.schema.names, "the first rows were an array, and this table")
            X = np.column_stack(batch.table.select(names).columns)
        if X.shape[1] == OPEN_WIDTH:
            X = _narrow(X, self.profile.first if self.profile and self.spec.width is None else 1, self.width)
        if X.shape[1] != self.width:
            raise InputError(f"the rows have {X.shape[1]} columns, where {self.width} are expected")
        X = finite_floats(batch, X)
        if self.scale is not None and self.mean is None and sparse.issparse(X):
            return scaled(replace(batch, X=X), self.scale)
        if self.scale is not None:
            X = ((X - (0 if self.mean is None else self.mean)) / self.scale).astype(X.dtype, copy=False)
        return batch if X is batch.X else replace(batch, X=X)

    def decode(self, batch: Batch) -> Batch:
        """Encoded rows as a reader gives them, up to rounding, so that another encoding can take them."""
        batch = unscaled(batch)
        X = batch.X
        if self.scale is not None and not sparse.issparse(X):
            X = (X * self.scale + (0 if self.mean is None else self.mean)).astype(X.dtype)
        if self.profile is not None and self.spec.width is None:
            X = sparse.csr_array((X.data, X.indices + self.profile.first, X.indptr), (len(batch), OPEN_WIDTH))
        return replace(batch, X=X)

    def describe(self) -> dict[str, Any]:
        profile = self.profile and self.profile.describe()
        return {"kind": "matrix", "version": 2, "spec": self.spec.describe(), "profile": profile}

    @classmethod
    def restore(cls, description: Mapping[str, Any]) -> MatrixEncoding:
        profile = description["profile"]
        return cls(DataSpec(**description["spec"]), profile and MatrixProfile.restore(profile))


def _narrow(X: Matrix, first: int, width: int) -> Matrix:
    """Columns that the encoding has never seen are left out, like unseen categories."""
    if X.nnz and X.indices.min() < first:
        raise InputError("these rows number their columns from 0, but the first rows numbered them from 1")
    return X[:, first : first + width]
