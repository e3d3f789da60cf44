"""The chain of steps that builds a coreset."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import cast

from dask_coreset.core.batch import Batch
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Step
from dask_coreset.data import DataSource
from dask_coreset.methods.calibrated import rounds as calibrated
from dask_coreset.methods.calibrated.pooling import Totals
from dask_coreset.methods.labels import too_many_classes
from dask_coreset.methods.paper import passes as paper
from dask_coreset.methods.preview import can_preview, preview
from dask_coreset.methods.sampled import rounds as sampled
from dask_coreset.methods.sizing import LEAST_DEFAULT_SIZE, choose_size, sample_size
from dask_coreset.methods.survey import Survey, SurveyScan, survey
from dask_coreset.problems.base import Objective
from dask_coreset.problems.expansion import Expansion


def plan_build(source: DataSource, objective: Objective, settings: Settings) -> Step:
    """Steps that end in `Done(Contents)`."""
    then, rows = partial(begin, objective, settings), sample_size(objective, settings, *_extent(source))
    first = survey(source, then, classifies=objective.classifies, sample_rows=rows, seed=settings.seed)
    if settings.method == "calibrated" and can_preview(source, objective):
        return preview(source, cast(SurveyScan, first.scan), then)
    return first


def begin(
    objective: Objective,
    settings: Settings,
    found: Survey,
    sample: Batch,
    first_round: tuple[Expansion, Totals] | None = None,
) -> Step:
    """The method's first step once the data is surveyed, or its next if that pass was also its `first_round`."""
    classes, facts = found.facts.classes, found.facts
    if classes is not None and classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > _room(settings):
        raise too_many_classes(f"{len(classes):,} distinct values with fractions")
    objective = objective.bind(facts, sample)
    may_grow = settings.size is None
    settings = replace(settings, size=choose_size(objective, settings.size, found.present))
    if settings.size < objective.traits.least_size:
        raise InputError(
            f"size={settings.size} is too small for the problem's classes or clusters; "
            f"the smallest size that works is {objective.traits.least_size}"
        )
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
