"""The chain of steps that builds a coreset."""

from __future__ import annotations

from functools import partial

from dask_coreset.core.batch import Batch
from dask_coreset.core.errors import InputError
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Step
from dask_coreset.data import DataSource
from dask_coreset.loop import calibrated
from dask_coreset.loop.paper import passes as paper
from dask_coreset.loop.survey import Survey, survey
from dask_coreset.problems.objective import Objective

SAMPLE_ROWS = 16_384


def plan_build(source: DataSource, objective: Objective, settings: Settings) -> Step:
    """Steps that end in `Done(Outcome)`."""
    return survey(
        source,
        partial(begin, objective, settings),
        classifies=objective.classifies,
        sample_rows=max(settings.pool_rows or SAMPLE_ROWS, 2 * settings.size),
        seed=settings.seed,
    )


def begin(objective: Objective, settings: Settings, found: Survey, sample: Batch) -> Step:
    """The method's first step, once the data is surveyed."""
    classes = found.facts.classes
    if classes is not None and len(classes) > settings.size and classes.dtype.kind == "f" and (classes % 1).any():
        raise InputError(
            f"the target has {len(classes):,} distinct values with fractions, too many for classes at "
            f"size={settings.size}; use a regression problem such as 'linear'"
        )
    objective = objective.bind(found.facts)
    if settings.size < objective.least_size:
        raise InputError(
            f"size={settings.size} is too small for the problem's classes or clusters; "
            f"the smallest size that works is {objective.least_size}"
        )
    objective.check(sample, keyed_rng(settings.seed, "check"))
    # Input that fits in `size` comes back whole under every method, which the calibrated one sees to.
    method = calibrated if settings.method == "calibrated" or found.present <= settings.size else paper
    return method.start(found, sample, objective, settings)
