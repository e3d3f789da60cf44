"""Checked targets and weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError
from dask_coreset.core.tables import Cells, as_cells, decoded, is_text
from dask_coreset.data.spec import DataSpec
from dask_coreset.data.values import (
    as_numbers,
    as_type,
    as_words,
    category_names,
    distinct,
    first_fault,
    first_spellings,
    missing_words,
    sentinels,
)

LABEL_TYPES = (str, bytes, Real, Decimal, date, np.bool_, np.datetime64)


def native(values: Array) -> Array:
    """In this machine's byte order, the only one that Arrow and pandas take. Files such as FITS have the other."""
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def as_floats(values: Array, index: Array, what: str) -> Array:
    """Float64 values, NaN where one is missing."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64, copy=False)
    missing = pd.isna(values)
    if values.dtype.kind not in "OUST":
        first_fault(~missing, index, f"{what} must be a number, but has type {values.dtype}")
    numbers = np.asarray(pd.to_numeric(np.where(missing, np.nan, values.astype(object)), errors="coerce"), np.float64)
    first_fault(np.isnan(numbers) & ~missing, index, f"{what} must be a number, but is {{}}", values)
    return numbers


def checked_weights(values: Array, index: Array, what: str, absent: Array | None) -> Array:
    weights = as_floats(values, index, what)
    if absent is not None:
        weights = np.where(absent, 0.0, weights)
    if len(weights) and not (weights.min() >= 0 and weights.max() < np.inf):
        first_fault(np.isnan(weights), index, f"{what} is missing (NaN)")
        first_fault(np.isinf(weights), index, f"{what} is infinite")
        first_fault(weights < 0, index, f"{what} is negative ({{}})", weights)
    return weights


def as_rates(batch: Batch, spec: DataSpec) -> Batch:
    """Counts as rates, weighted by their exposure, which is how scikit-learn fits them."""
    assert batch.y is not None and batch.table is not None
    what, absent = f"the exposure {spec.exposure!r}", batch.weights == 0
    exposure = as_numbers(batch.table[spec.exposure], spec, what, batch.index)
    exposure = checked_weights(exposure, batch.index, what, absent)
    first_fault((exposure == 0) & (batch.y != 0) & ~absent, batch.index, f"{what} is zero, but the target is not")
    return replace(batch, y=batch.y / np.where(exposure > 0, exposure, 1), weights=batch.weights * exposure)


def column_targets(column: pa.ChunkedArray, spec: DataSpec, index: Array) -> tuple[Array, Array | None]:
    """A column's values in their own type, with a stand-in where one is missing, and where that is, if anywhere."""
    if spec.predicts == "numbers":
        return as_numbers(column, spec, spec.target_title, index), None
    plain = pa.types.is_integer(column.type) and not column.null_count and not spec.missing
    if plain or not (spec.predicts or spec.drop_missing_target):
        return decoded(column).to_numpy(), None
    if pa.types.is_nested(column.type):
        raise InputError(f"{spec.target_title} must hold one label a row, but has type {column.type}")
    values, codes = distinct(column)
    gaps, untyped = np.zeros(len(values), bool), isinstance(column.type, Cells)
    if is_text(values.type):
        markers = missing_words(spec, untyped and spec.target not in spec.categorical)
        gaps = np.isin(as_words(values).to_numpy(zero_copy_only=False), np.array(markers, object))
    labels = (as_words(values) if untyped else values).to_numpy(zero_copy_only=False)
    if spec.missing and labels.dtype.kind in "iuf":
        gaps = np.isin(labels, sentinels(spec))
    stand_in = labels[~gaps][:1] if not gaps.all() else np.zeros(1, labels.dtype)
    missing = np.append(gaps, True)[codes]
    return np.concatenate([np.where(gaps, stand_in, labels), stand_in])[codes], missing if missing.any() else None


def checked_targets(y: Array, spec: DataSpec, weights: Array, index: Array) -> tuple[Array, Array | None]:
    """The targets with a stand-in wherever one is missing, and where that is, if anywhere."""
    y = native(y)
    if y.dtype.kind in "UST":
        y = y.astype(str if y.dtype.kind == "S" else object).astype(object)
    # A target that is only carried along may be missing, unless such rows are to be dropped.
    if not (spec.predicts or spec.drop_missing_target) or (spec.predicts != "numbers" and y.dtype.kind in "biu"):
        return y, None
    if spec.predicts == "numbers" or y.dtype == np.float16:
        y = as_floats(y, index, spec.target_title)
    elif spec.predicts and len(y) and not (isinstance(y[0], LABEL_TYPES) or pd.isna(y[:1]).all()):
        raise InputError(f"{spec.target_title} must hold numbers or strings, not {type(y[0]).__name__}")
    missing = ~np.isfinite(y) if y.dtype.kind == "f" else pd.isna(y)
    if not missing.any():
        return _unboxed(y), None
    if y.dtype.kind == "f":
        first_fault(np.isinf(y) & (weights > 0), index, f"{spec.target_title} is infinite")
    y = y.copy()
    y[missing] = 0 if missing.all() else y[missing.argmin()]
    return _unboxed(y), missing


def _unboxed(labels: Array) -> Array:
    """Numbers that are held as objects in their own type, without which scikit-learn cannot score them."""
    boxed = labels.dtype.hasobject and len(labels) and isinstance(labels[0], Real | np.bool_)
    return pd.Series(labels).infer_objects().to_numpy(copy=True) if boxed else labels


def label_names(labels: Sequence[Any] | Array) -> list[str]:
    return [str(label) if type(label) in (str, int) else category_names(pa.array([label]))[0] for label in labels]


def typed_labels(labels: Array, kind: pa.DataType, spec: DataSpec) -> Array:
    """Distinct labels from chunks that may differ in type, in the type `kind` that they have together."""
    if not labels.dtype.hasobject or not any(isinstance(label, str) for label in labels):
        return _unboxed(labels)
    if is_text(kind.value_type if pa.types.is_dictionary(kind) else kind):
        return np.array(first_spellings(label_names(labels)), object)
    cells = as_cells(pa.chunked_array([[name.replace(",", ".") for name in label_names(labels)]]))
    return as_type(cells, kind, spec).to_numpy()


def no_target(spec: DataSpec, count: int | None = None, scope: str = "") -> str:
    extent = "" if count is None else f" in {count:,} row{'s' * (count != 1)}{scope}, starting here"
    hint = "pass drop_missing_target=True (--drop-missing-target) to leave such rows out"
    return f"{spec.target_title} is missing (NaN){extent}; {hint}"


def lacking_rows(batch: Batch, spec: DataSpec) -> Array | None:
    """The rows of a table that count although the target that they need is null, if there are any."""
    if batch.table is None or batch.y is None or spec.target is None or not spec.predicts:
        return None
    position = batch.table.schema.get_field_index(spec.target)
    if position < 0 or not batch.table[position].null_count:
        return None
    lacking = batch.table[position].is_null().to_numpy() & (batch.weights > 0)
    return lacking if lacking.any() else None


def telling_columns(table: pa.Table, spec: DataSpec) -> pa.Table:
    """The columns that show whether a row is empty. An unused date or id alone gives nothing to learn from."""
    if not spec.predicts or "not used" not in spec.roles.values():
        return table
    return table.select([name for name in table.schema.names if spec.roles.get(name, "not used") != "not used"])
