"""What a build will take, told from a survey of a few of its chunks."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dask_coreset import runtime
from dask_coreset.core.batch import Batch
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Chunk, Done, Pass, Scan, Step
from dask_coreset.data import DataSource
from dask_coreset.methods.influence import INFLUENTIAL_ROWS
from dask_coreset.methods.plan import Demand, demand_of, survey_for, survey_rows
from dask_coreset.methods.preview import can_preview
from dask_coreset.methods.survey import Survey
from dask_coreset.problems.base import Objective
from dask_coreset.runtime.estimates import Footprint, Workload, footprint, spare_memory

# Spread over the input, since sorted rows hide classes and categories from any one chunk.
_CHUNKS_READ = 3


@dataclass(frozen=True)
class Estimate(Footprint):
    rows: int
    rows_counted: bool  # if not, they are projected from the chunks that were read
    chunks: int
    passes: int
    demand: Demand


def estimate(
    source: DataSource, objective: Objective, settings: Settings, *, store: Any = None, client: Any = None
) -> Estimate:
    """What a build will typically take. It writes nothing, and raises what the build would if it cannot fit."""
    read, demand = _survey_some(source, objective, settings, client)
    demand.check_fits(spare_memory(client, source))
    # After the survey, the default method takes one round if it adds up curvature too, and two if not.
    # The paper's loop gains for a while and then waits.
    calibrated = settings.method == "calibrated"
    rounds = demand.rounds if calibrated else 2 * settings.patience
    rounds = min(rounds, settings.max_rounds or rounds)
    initial = settings.initial_queries
    columns = rounds if calibrated else rounds + (len(initial) if isinstance(initial, Sized) else initial)
    rows, sizes = _project(source, read)
    work = Workload(
        rows,
        sizes,
        rounds + (not can_preview(source, objective, settings)),
        columns if store is not None or not calibrated else 0,
        survey_rows(source, objective, settings),
        demand.pool_rows + INFLUENTIAL_ROWS,
        demand.nbytes,
    )
    return Estimate(
        **vars(footprint(source, work, stored=store is not None, client=client)),
        rows=rows,
        rows_counted=source.rows is not None or len(read) == len(source.parts),
        chunks=len(source.parts),
        passes=work.passes,
        demand=demand,
    )


Read = dict[int, tuple[int, int]]  # by chunk, its rows and its decoded bytes


def _survey_some(source: DataSource, objective: Objective, settings: Settings, client: Any) -> tuple[Read, Demand]:
    first = survey_for(source, objective, settings, lambda found, sample: Done((found, sample)))
    conclude = partial(_demand, replace(source, graph={}, identity=None, parts=_bare(source)), objective, settings)
    some = frozenset(np.linspace(0, len(source.parts) - 1, _CHUNKS_READ).astype(int).tolist())
    if len(some) < len(source.parts):
        with suppress(InputError):  # such as one class only: the whole input shows whether that is so
            return runtime.run(source, _measured(conclude, some, {}, first), client=client)
    return runtime.run(source, _measured(conclude, None, {}, first), client=client)


def _bare(source: DataSource) -> list[Any]:
    return [replace(part, payload=None) for part in source.parts]


@dataclass(frozen=True)
class _Measuring:
    scan: Scan

    def summarize(self, chunk: Chunk) -> tuple[Read, Any]:
        X, table = chunk.batch.X, chunk.batch.table
        nbytes = (X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes) + getattr(table, "nbytes", 0)
        return {chunk.number: (len(chunk.batch), nbytes)}, self.scan.summarize(chunk)

    def merge(self, summaries: Sequence[tuple[Read, Any]]) -> tuple[Read, Any]:
        read = {chunk: sizes for some, _ in summaries for chunk, sizes in some.items()}
        return read, self.scan.merge([summary for _, summary in summaries])


def _measured(conclude: Any, chunks: frozenset[int] | None, read: Read, step: Step) -> Step:
    """The survey's steps on these chunks alone, which are measured on the way."""
    if isinstance(step, Done):
        return Done((read, conclude(read, *step.result)))
    then = step.then
    return Pass(
        step.label,
        _Measuring(step.scan),
        lambda root: _measured(conclude, chunks, root[0], then(root[1])),
        chunks=chunks,
    )


def _demand(
    source: DataSource, objective: Objective, settings: Settings, read: Read, found: Survey, sample: Batch
) -> Demand:
    share = _project(source, read)[0] / sum(rows for rows, _ in read.values())
    return demand_of(objective, settings, replace(found, present=round(share * found.present)), sample)[1]


def _project(source: DataSource, read: Read) -> tuple[int, list[int]]:
    """The input's rows and each chunk's decoded bytes, taking the chunks that were not read to be like the rest."""
    stored = np.array([part.nbytes if source.rows is None else part.rows for part in source.parts], float)
    shares = (stored if stored[list(read)].any() else np.ones(len(stored))).copy()
    shares /= shares[list(read)].sum()
    rows, nbytes = np.sum(list(read.values()), axis=0)
    return source.rows or round(rows * shares.sum()), (nbytes * shares).astype(int).tolist()
