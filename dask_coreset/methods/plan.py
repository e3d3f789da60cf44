"""The chain of steps that builds a coreset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from dask.utils import format_bytes
from scipy import sparse

from dask_coreset.core.batch import Batch
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Pass, Step
from dask_coreset.data import DataSource
from dask_coreset.methods.calibrated import rounds as calibrated
from dask_coreset.methods.calibrated.pooling import Totals, pool_rows
from dask_coreset.methods.labels import too_many_classes
from dask_coreset.methods.paper import passes as paper
from dask_coreset.methods.preview import can_preview, preview
from dask_coreset.methods.sampled import rounds as sampled
from dask_coreset.methods.sizing import LEAST_DEFAULT_SIZE, POOL_ROWS, choose_size, sample_size, working_bytes
from dask_coreset.methods.survey import Survey, SurveyScan, survey
from dask_coreset.problems.base import SMOOTH, Objective
from dask_coreset.problems.expansion import Expansion
from dask_coreset.problems.linear.taylor import DENSE_PARAMETERS


@dataclass(frozen=True)
class Demand:
    """How large a problem turns out to be on its data."""

    size: int
    pool_rows: int
    width: int  # encoded columns
    classes: int | None
    parameters: int
    rounds: int  # that the default method typically takes
    nbytes: int  # to solve on the pool and reduce it

    def check_fits(self, memory: int | None) -> None:
        if memory is not None and self.nbytes > memory:
            classes = f", {self.classes:,} classes" if self.classes else ""
            raise InputError(
                f"the build cannot fit: with {self.width:,} encoded columns{classes} and {self.parameters:,} "
                f"parameters, solving on a pool of {self.pool_rows:,} rows takes about {format_bytes(self.nbytes)}, "
                f"and a worker has {format_bytes(max(memory, 0))} to spare. Leave out columns that have many "
                "categories (exclude), lower size and pool_rows, or give each worker more memory"
            )


def plan_build(source: DataSource, objective: Objective, settings: Settings, memory: int | None = None) -> Step:
    """Steps that end in `Done(Contents)`. A build that needs more than `memory` is refused after the survey."""
    then = partial(begin, objective, settings, memory=memory)
    first = survey_for(source, objective, settings, then)
    return preview(source, cast(SurveyScan, first.scan), then) if can_preview(source, objective, settings) else first


def survey_for(
    source: DataSource, objective: Objective, settings: Settings, then: Callable[[Survey, Batch], Step]
) -> Pass:
    rows = survey_rows(source, objective, settings)
    return survey(source, then, classifies=objective.classifies, sample_rows=rows, seed=settings.seed)


def survey_rows(source: DataSource, objective: Objective, settings: Settings) -> int:
    return sample_size(objective, settings, *_extent(source))


def demand_of(objective: Objective, settings: Settings, found: Survey, sample: Batch) -> tuple[Objective, Demand]:
    """The objective, bound to the surveyed data, and what it asks for."""
    classes, facts = found.facts.classes, found.facts
    if classes is not None and classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > _room(settings):
        raise too_many_classes(f"{len(classes):,} distinct values with fractions")
    objective = objective.bind(facts, sample)
    traits, size = objective.traits, choose_size(objective, settings.size, found.present)
    if size < traits.least_size:
        raise InputError(
            f"size={size} is too small for the problem's classes or clusters; "
            f"the smallest size that works is {traits.least_size}"
        )
    pool = pool_rows(found, objective, replace(settings, size=size))
    nonzeros = sample.X.nnz / len(sample) if sparse.issparse(sample.X) else None
    nbytes = working_bytes(objective, size, pool, nonzeros)
    narrow = nonzeros is not None or traits.parameters <= DENSE_PARAMETERS
    second_order = traits.tolerance == SMOOTH and narrow and pool >= POOL_ROWS
    rounds = 1 if second_order or traits.moments or traits.black_box or pool == found.present else 2
    count = None if classes is None else len(classes)
    return objective, Demand(size, pool, facts.width, count, traits.parameters, rounds, nbytes)


def begin(
    objective: Objective,
    settings: Settings,
    found: Survey,
    sample: Batch,
    first_round: tuple[Expansion, Totals] | None = None,
    memory: int | None = None,
) -> Step:
    """The method's first step once the data is surveyed, or its next if that pass was also its `first_round`."""
    objective, demand = demand_of(objective, settings, found, sample)
    demand.check_fits(memory)
    may_grow, settings = settings.size is None, replace(settings, size=demand.size)
    # Input that fits in `size` comes back whole under every method, which the default one sees to.
    if settings.method != "calibrated" and found.present > settings.size:
        return paper.start(found, sample, objective, settings)
    if objective.traits.black_box:
        return sampled.start(found, sample, objective, settings)
    return calibrated.start(found, sample, objective, settings, may_grow, first_round)


def _room(settings: Settings) -> int:
    return settings.size if isinstance(settings.size, int) else LEAST_DEFAULT_SIZE


def _extent(source: DataSource) -> tuple[int, float]:
    """The input's rows and the bytes of each. Rows that are not counted yet are taken to be short."""
    nbytes = sum(part.nbytes for part in source.parts)
    rows = source.rows or nbytes // 100
    return rows, nbytes / max(rows, 1)
