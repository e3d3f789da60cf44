"""Statistics of a table's columns, which merge over chunks."""

from __future__ import annotations

import base64
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.tables import Cells, as_cells, common_type, is_number, is_text
from dask_coreset.data.features.moments import Moments, as_lists
from dask_coreset.data.spec import DataSpec
from dask_coreset.data.targets import lacking_rows, telling_columns
from dask_coreset.data.values import as_numbers, category_names, distinct, first_fault, parse_numbers, value_type

# Text with more distinct values than this, all of them numbers, is counted as numbers straight away.
FEW_WORDS = 5000
ID_NAME = re.compile(r"(?i:^(unnamed: \d+|index|row_?(num(ber)?|names?))$|(^|[^a-z])(uu)?id$)|[a-z](Id|ID)$")


@dataclass(frozen=True, eq=False)
class Words:
    """The distinct values of a column that does not hold numbers."""

    values: Array  # sorted strings
    masses: Array
    counts: Array
    first: Array  # the id of the first row with each value
    declared: bool  # its type or the user says that these are categories
    decimal: str | None = None  # the decimal mark, if they come from cells

    @classmethod
    def of(cls, column: pa.ChunkedArray, values: pa.Array, codes: Array, batch: Batch, declared: bool) -> Words:
        present = batch.weights > 0
        codes, slots = codes[present], len(values) + 1
        first = np.full(slots, np.iinfo(np.int64).max)
        np.minimum.at(first, codes, batch.index[present])
        masses, counts = np.bincount(codes, batch.weights[present], slots), np.bincount(codes, minlength=slots)
        names, decimal = np.array(category_names(values), object), getattr(column.type, "decimal", None)
        words = cls(names, masses[:-1], counts[:-1], first[:-1], declared, decimal)
        return cls.merge([words.take(words.counts > 0)])

    @classmethod
    def merge(cls, parts: Sequence[Words]) -> Words:
        values, masses, counts, first = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("values", "masses", "counts", "first")
        )
        codes, values = pd.factorize(values, sort=True)
        earliest = np.full(len(values), np.iinfo(np.int64).max)
        np.minimum.at(earliest, codes, first)
        masses, counts = np.bincount(codes, masses, len(values)), np.bincount(codes, counts, len(values))
        decimal = min((part.decimal for part in parts if part.decimal), default=None)
        return cls(values, masses, counts.astype(np.int64), earliest, any(part.declared for part in parts), decimal)

    def take(self, kept: Array) -> Words:
        return Words(
            self.values[kept], self.masses[kept], self.counts[kept], self.first[kept], self.declared, self.decimal
        )

    def column(self) -> pa.Array:
        text = pa.array(self.values, pa.string())
        return text if self.decimal is None else as_cells(text, self.decimal)


@dataclass(frozen=True, eq=False)
class TableProfile:
    """Arrays have an entry for each feature. Absent rows do not count."""

    rows: int
    mass: float
    types: pa.Schema  # of all columns
    moments: Moments  # of the numbers
    numbers: Array  # how many rows hold a number
    unique: Array  # named like an id, and no whole number came twice in a chunk
    single: bool  # every feature is float32
    words: dict[str, Words]
    unusable: dict[str, str]  # columns whose type is neither number nor category
    lacking: int = 0  # rows without a target
    first_lacking: int = 0  # the id of the first
    lacking_filled: tuple[str, ...] = ()  # the columns in which any of them has a value

    @classmethod
    def of(cls, spec: DataSpec, batch: Batch, as_words: Collection[str] = ()) -> TableProfile:
        assert batch.table is not None
        table, weights = batch.table, batch.weights
        rows, mass, even = int(np.count_nonzero(weights)), float(weights.sum()), bool((weights == 1).all())
        statistics, unique = np.zeros((4, len(spec.inputs))), np.zeros(len(spec.inputs), bool)
        words, unusable = {}, {}
        columns = table.select(spec.inputs).columns
        for position, (name, column) in enumerate(zip(spec.inputs, columns, strict=True)):
            kind, counted = column.type, name in as_words or name in spec.categorical
            if column.null_count == len(column):
                continue
            if counted or not is_number(kind):
                declared = name in spec.categorical or pa.types.is_dictionary(kind)
                if pa.types.is_nested(kind) or not (counted or declared or is_text(kind) or _is_label(kind)):
                    unusable[name] = "a timestamp" if pa.types.is_temporal(kind) else f"of type {kind}"
                    continue
                values, codes = distinct(column)
                if counted or declared or len(values) <= FEW_WORDS or _has_words(values, kind, spec):
                    words[name] = Words.of(column, values, codes, batch, declared)
                    continue
            values = as_numbers(column, spec, f"column {name!r}", batch.index)
            total = values.sum(dtype=np.float64) if even else np.einsum("i,i", weights, values)
            known, count, known_mass = weights, rows, mass
            if not np.isfinite(total):
                refuse_infinity(values, name, batch)
                finite = np.isfinite(values)
                values, known = values[finite], weights[finite]
                total, count, known_mass = np.einsum("i,i", known, values), int(np.count_nonzero(known)), known.sum()
            mean = np.float64(total / (known_mass or 1))
            squares = np.einsum("i,i", known, (values - mean) ** 2) if spec.standardize else 0.0
            statistics[:, position] = known_mass, mean, squares, count
            if spec.features is None and ID_NAME.search(name) and not (values % 1).any():
                unique[position] = pc.count_distinct(pa.array(values)).as_py() == len(values)
        types = pa.schema(
            [(name, _type(name, column, spec)) for name, column in zip(table.schema.names, table.columns, strict=True)]
        )
        single = all(pa.types.is_float32(column.type) for column in columns)
        profile = cls(
            rows, mass, types, Moments(*statistics[:3]), statistics[3].astype(np.int64), unique, single, words, unusable
        )
        if (lacking := lacking_rows(batch, spec)) is None:
            return profile
        told = telling_columns(table.filter(lacking), spec)
        filled = tuple(name for name in told.schema.names if not pc.all(told[name].is_null(nan_is_null=True)).as_py())
        return replace(profile, lacking=len(told), first_lacking=int(batch.index[lacking][0]), lacking_filled=filled)

    @classmethod
    def merge(cls, profiles: Sequence[TableProfile]) -> TableProfile:
        types = reduce(_common_types, (profile.types for profile in profiles))
        profiles = [profile for profile in profiles if profile.rows] or profiles[:1]
        if len(profiles) == 1:
            return replace(profiles[0], types=types)
        worded = dict.fromkeys(name for profile in profiles for name in profile.words)
        return cls(
            sum(profile.rows for profile in profiles),
            sum(profile.mass for profile in profiles),
            types,
            Moments.merge([profile.moments for profile in profiles]),
            np.sum([profile.numbers for profile in profiles], axis=0),
            np.all([profile.unique for profile in profiles], axis=0),
            all(profile.single for profile in profiles),
            {name: Words.merge([each.words[name] for each in profiles if name in each.words]) for name in worded},
            {name: reason for profile in profiles for name, reason in profile.unusable.items()},
            sum(profile.lacking for profile in profiles),
            next((profile.first_lacking for profile in profiles if profile.lacking), 0),
            tuple(dict.fromkeys(name for profile in profiles for name in profile.lacking_filled)),
        )

    def describe(self) -> dict[str, Any]:
        """As JSON. Only the profile of an accepted table is stored, so faults are left out."""
        return {
            **{name: getattr(self, name) for name in ("rows", "mass", "single")},
            "types": base64.b64encode(self.types.serialize()).decode(),
            "moments": as_lists(self.moments),
            "numbers": self.numbers.tolist(),
            "words": {name: as_lists(words) for name, words in self.words.items()},
        }

    @classmethod
    def restore(cls, plain: Mapping[str, Any]) -> TableProfile:
        kinds = {"values": object, "masses": np.float64, "counts": np.int64, "first": np.int64}
        words = {
            name: Words(**{**entry, **{field: np.array(entry[field], kind) for field, kind in kinds.items()}})
            for name, entry in plain["words"].items()
        }
        types = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(plain["types"])))
        moments, numbers = Moments.restore(plain["moments"]), np.array(plain["numbers"], np.int64)
        unique = np.zeros(len(numbers), bool)
        return cls(plain["rows"], plain["mass"], types, moments, numbers, unique, plain["single"], words, {})


def refuse_infinity(values: Array, name: str, batch: Batch) -> None:
    first_fault(np.isinf(values) & (batch.weights > 0), batch.index, f"the feature in column {name!r} is infinite")


def _is_label(kind: pa.DataType) -> bool:
    return kind == pa.bool_() or getattr(kind, "extension_name", "") in (
        "arrow.uuid",
        "pandas.period",
        "pandas.interval",
    )


def _has_words(values: pa.Array, kind: pa.DataType, spec: DataSpec) -> bool:
    return bool(parse_numbers(values.cast(kind) if isinstance(kind, Cells) else values, spec)[1].any())


def _type(name: str, column: pa.ChunkedArray, spec: DataSpec) -> pa.DataType:
    verbatim = name == spec.target and name in spec.categorical and isinstance(column.type, Cells)
    return pa.string() if verbatim else value_type(column, spec)


def _common_types(one: pa.Schema, other: pa.Schema) -> pa.Schema:
    if one.equals(other):
        return one
    types = dict(zip(one.names, one.types, strict=True))
    for name, kind in zip(other.names, other.types, strict=True):
        types[name] = common_type(types.get(name, pa.null()), kind)
    return pa.schema([(name, pa.string() if isinstance(kind, Cells) else kind) for name, kind in types.items()])
