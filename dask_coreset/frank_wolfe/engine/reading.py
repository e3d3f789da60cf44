"""Data of any kind as dense float64 rows, through the reader and the runtime that `build` uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from dask_coreset import runtime
from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.core.steps import Step
from dask_coreset.data import OPTIONS, DataSpec, Encoding, open_source
from dask_coreset.methods.survey import Survey, View, survey

Target: TypeAlias = Literal["two classes", "numbers"] | None
MAX_SPARSE_WIDTH = 50_000  # rows are made dense, a block at a time
BLOCK_VALUES = 1 << 18
SAMPLE_ROWS = 4096


def read_with(
    begin: Callable[[Survey, Batch], Step],
    data: Any,
    y: Any = None,
    *,
    needs: Target = None,
    sample_rows: int = SAMPLE_ROWS,
    client: Any = None,
    progress: Any = None,
    **options: Any,
) -> Any:
    """Survey the data, and run the steps that `begin` makes from the findings and a dense sample."""
    if options.pop("sample_weight", None) is not None:
        raise InputError("the Frank-Wolfe problems take no row weights (sample_weight, --weight)")
    for name in options.keys() - set(OPTIONS):
        raise InputError(f"there is no option {name!r} for this Frank-Wolfe problem")
    classifies = needs == "two classes"
    spec = DataSpec(**options).for_problem(bool(needs), classifies)
    source = open_source(data, y, spec=replace(spec, coreset_weights=False))
    # The sample only speeds the search, and the certificate does not rest on it, so one fixed seed serves.
    first = survey(source, partial(_check, begin), classifies=classifies, sample_rows=sample_rows, seed=0)
    return runtime.run(source, first, client=client, progress=progress)


def _check(begin: Callable[[Survey, Batch], Step], found: Survey, sample: Batch) -> Step:
    classes = found.facts.classes
    if classes is not None and len(classes) != 2:
        raise InputError(f"this problem needs exactly two classes, but the target has {len(classes)}")
    if sparse.issparse(sample.X) and found.facts.width > MAX_SPARSE_WIDTH:
        raise InputError(f"sparse rows may have up to {MAX_SPARSE_WIDTH:,} columns here, not {found.facts.width:,}")
    return begin(found, dense(sample))


def dense(batch: Batch) -> Batch:
    X = batch.X.toarray() if sparse.issparse(batch.X) else batch.X
    return batch if X is batch.X and X.dtype == np.float64 else replace(batch, X=X.astype(np.float64, copy=False))


def prepared(batch: Batch, view: View | None) -> Batch:
    """Raw rows as dense ones. With no view they are a plain matrix already."""
    return dense(batch if view is None else view.prepare(batch))


def prepared_blocks(batch: Batch, view: View | None) -> Iterator[Batch]:
    width = batch.X.shape[1] if view is None else view.encoding.width
    return (prepared(block, view) for block in batch.blocks(max(BLOCK_VALUES // width, 64)))


def encode(data: Any, encoding: Encoding | None, width: int) -> Array:
    """New rows in memory, in the columns that a solution has."""
    source = open_source(data, spec=DataSpec())
    if source.graph:
        raise InputError("pass rows in memory; for a Dask collection, use map_blocks or map_partitions")
    try:
        raw = [source.reader.read(part, chunk, (), None) for chunk, part in enumerate(source.parts)]
        X = dense(Batch.concat([batch if encoding is None else encoding.encode(batch) for batch in raw])).X
    except BadRowError as error:
        raise source.locate(error) from None
    if X.shape[1] != width:
        raise InputError(f"the rows have {X.shape[1]} columns, where {width} are expected")
    return X
