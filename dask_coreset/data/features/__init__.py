"""From raw rows to the matrix that problems see: a profile of all rows decides the encoding of every chunk."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

from dask_coreset.core.batch import Batch
from dask_coreset.core.errors import InputError, StoreError
from dask_coreset.data.features.matrix import MatrixEncoding, MatrixProfile
from dask_coreset.data.features.profile import TableProfile
from dask_coreset.data.features.table import TableEncoding
from dask_coreset.data.features.verdict import refuse_early
from dask_coreset.data.spec import DataSpec

Encoding: TypeAlias = TableEncoding | MatrixEncoding
Profile: TypeAlias = Any  # a TableProfile, a MatrixProfile, or None for a matrix that needs no statistics


def profile_rows(spec: DataSpec, rows: Batch, as_words: Collection[str] = ()) -> Profile:
    """Statistics of a raw batch. The columns `as_words` have their values counted even where they are numbers."""
    if spec.columns is None:
        return MatrixProfile.of(spec, rows)
    return refuse_early(spec, TableProfile.of(spec, rows, as_words))


def merge_profiles(spec: DataSpec, profiles: Sequence[Profile]) -> Profile:
    return MatrixProfile.merge(profiles) if spec.columns is None else refuse_early(spec, TableProfile.merge(profiles))


def fit_encoding(spec: DataSpec, profile: Profile) -> Encoding:
    return MatrixEncoding(spec, profile) if spec.columns is None else TableEncoding.fit(spec, profile)


def merge_encodings(encodings: Sequence[Encoding]) -> Encoding:
    """The encoding that the rows behind all of these would have had together."""
    spec = encodings[0].spec
    for other in encodings[1:]:
        for name, value in other.spec.meaning().items():
            if value != spec.meaning()[name]:
                raise InputError(f"the columns differ: {name} is {spec.meaning()[name]!r:.300}, against {value!r:.300}")
    return fit_encoding(spec, merge_profiles(spec, [encoding.profile for encoding in encodings]))


def restore_encoding(description: Mapping[str, Any]) -> Encoding:
    kind, version = description.get("kind"), description.get("version")
    if kind not in ("table", "matrix") or version != 2:
        raise StoreError(f"this release cannot read an encoding of kind {kind!r}, version {version}; upgrade it")
    return TableEncoding.restore(description) if kind == "table" else MatrixEncoding.restore(description)
