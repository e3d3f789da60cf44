"""Class labels of any type, as the codes that problems work on."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pandas as pd

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError
from dask_coreset.data import Encoding
from dask_coreset.data.targets import label_names
from dask_coreset.data.values import Levels

MAX_CLASSES = 10_000


def factorize(labels: Array) -> tuple[Array, Array]:
    """Each label's code, and the distinct labels: sorted, unless chunks have given them in different types."""
    if labels.dtype.kind in "biu" and len(labels) and int(labels.max()) - int(labels.min()) < 256:
        # Counting is several times quicker than hashing.
        lowest = labels.min().astype(np.intp)
        codes = labels.astype(np.intp, copy=False) - lowest if lowest else labels.astype(np.intp, copy=False)
        present = np.bincount(codes) > 0
        found = (np.flatnonzero(present) + lowest).astype(labels.dtype)
        return codes if present.all() else (present.cumsum() - 1).take(codes), found
    codes, found = pd.factorize(labels)
    if len(found) > MAX_CLASSES:
        raise too_many_classes(f"more than {MAX_CLASSES:,} distinct values")
    order = np.arange(len(found))
    with suppress(TypeError):
        order = np.argsort(found)
    return np.argsort(order)[codes], np.asarray(found[order], labels.dtype)


def settle_classes(encoding: Encoding, found: Array, masses: Array) -> tuple[Array, Array]:
    """The classes that these distinct raw labels stand for, and their weights."""
    codes, classes = factorize(encoding.labels(found))
    try:
        np.sort(classes)
    except TypeError:
        kinds = ", ".join(sorted({type(label).__name__ for label in classes}))
        raise InputError(f"the target mixes labels of different types ({kinds})") from None
    return classes, np.bincount(codes, masses, len(classes))


def label_codes(labels: Array, classes: Array) -> Array:
    """Each label's position in `classes`, whichever way a reader prints it, or -1 for a label that is not there."""
    counting = classes.dtype.kind in "biu" and np.array_equal(classes, np.arange(len(classes)))
    if counting and labels.dtype.kind in "biu" and len(labels) and labels.min() >= 0 and labels.max() < len(classes):
        return labels.astype(np.intp, copy=False)
    if labels.dtype.kind in "biuf" and classes.dtype.kind in "biuf" and len(classes) == 2:
        return (2 * (labels == classes[1]).view(np.int8) + (labels == classes[0]).view(np.int8) - 1).astype(np.intp)
    codes, found = pd.factorize(labels, use_na_sentinel=False)
    known = pd.Index(classes).get_indexer(found)
    if (known < 0).any():
        levels = Levels(label_names(classes))
        known[known < 0] = [levels.find(name) for name in label_names(found[known < 0])]
    return known[codes]


def too_many_classes(values: str) -> InputError:
    return InputError(f"the target has {values}, too many for classes; use a regression problem such as 'linear'")
