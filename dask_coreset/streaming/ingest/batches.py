"""A batch and its id, as users give them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sized
from datetime import date
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd

from dask_coreset.core.errors import InputError


class UserBatch(NamedTuple):
    """One batch, as the user gave it."""

    data: Any
    y: Any = None
    sample_weight: Any = None
    timestamps: Any = None


def as_batch(data: Any, y: Any, sample_weight: Any, timestamps: Any = None) -> UserBatch:
    """One row becomes a batch of one."""
    if isinstance(data, pd.Series) and data.index.inferred_type == "string":
        data = data.to_dict()
    if isinstance(data, dict) and not any(np.ndim(value) for value in data.values()):
        data = [data]
    elif isinstance(data, np.ndarray | list) and len(data) and np.isscalar(data[0]) and not isinstance(data[0], str):
        if isinstance(y, Sized) and not isinstance(y, str) and len(y) != 1:
            return UserBatch(
                data, y, sample_weight, timestamps
            )  # a column of rows, which the reader will ask to reshape
        data = np.reshape(data, (1, -1))
    else:
        return UserBatch(data, y, sample_weight, timestamps)
    names_column = isinstance(y, str) and isinstance(data, list) and y in data[0]
    weight = sample_weight if isinstance(sample_weight, str | None) else np.ravel(sample_weight)
    return UserBatch(data, y if y is None or names_column else np.ravel(y), weight, timestamps)


def batches_of(given: UserBatch) -> Iterator[UserBatch]:
    if not isinstance(given.y, str | None) or not isinstance(given.sample_weight, str | None):
        raise InputError("with an iterator, yield (X, y) pairs or (X, y, sample_weight) triples, or name the columns")
    for item in given.data:
        parts = item if isinstance(item, tuple) else (item,)
        if not 1 <= len(parts) <= 3:
            raise InputError(f"a batch must be X, (X, y) or (X, y, sample_weight); got a tuple of {len(parts)}")
        yield as_batch(*parts, *given[len(parts) : 3])


def batch_name(batch_id: object) -> str:
    if isinstance(batch_id, tuple):
        return "/".join(map(batch_name, batch_id))
    if isinstance(batch_id, bool) or not isinstance(batch_id, str | int | np.integer | os.PathLike | UUID | date):
        raise InputError(f"batch_id must be a string or an integer, got {batch_id!r}")
    return str(batch_id)


def check_replay(name: str, data: Any, taken: range) -> None:
    length = getattr(data, "shape", (None,))[0]
    if isinstance(length, int) and length != len(taken):
        raise InputError(f"the batch {name!r} had {len(taken):,} rows and now has {length:,}; new rows need a new id")
