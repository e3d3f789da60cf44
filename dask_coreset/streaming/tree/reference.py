"""The query by which rows are reduced. It is solved on the stream so far, and again whenever that has changed much."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.weights import rescaled
from dask_coreset.data import DataSpec, fit_encoding
from dask_coreset.methods.calibrated.pooling import condense
from dask_coreset.methods.labels import factorize, settle_classes
from dask_coreset.methods.survey import View
from dask_coreset.problems.base import Objective
from dask_coreset.problems.capabilities import neighbours
from dask_coreset.problems.expansion import Expansion
from dask_coreset.streaming.tree.moments import Unsolved
from dask_coreset.summarizers.classes import reduce_classes
from dask_coreset.summarizers.pool import Pool

QUERIES = 32  # the loss columns that the paper's summarizers work on


def class_masses(objective: Objective, rows: Batch) -> tuple[Array | None, Array, Array]:
    """Raw rows' sorted labels (None without classes), each row's code and each class's weight."""
    if not objective.classifies or rows.y is None:
        return None, np.zeros(len(rows), np.intp), rows.weights.sum(keepdims=True)
    codes, classes = factorize(rows.y)
    return classes, codes, np.bincount(codes, rows.weights)


@dataclass(frozen=True, eq=False)
class ReferenceSample:
    """What a reference follows from. A stored stream keeps this, because a user's query can be any object."""

    rows: Batch  # raw, and weighted to stand for the stream
    profile: Any
    now: float
    position: int


@dataclass(frozen=True, eq=False)
class ReferenceModel:
    """Small enough to go to a worker with each leaf."""

    objective: Objective
    view: View
    expansion: Expansion
    method: str = "calibrated"
    queries: Sequence[Query] = ()

    @classmethod
    def fit(cls, objective: Objective, settings: Settings, spec: DataSpec, sample: ReferenceSample) -> ReferenceModel:
        rng = keyed_rng(settings.seed, "guide", sample.position)
        classes, _, masses = class_masses(objective, sample.rows)
        encoding = fit_encoding(spec, sample.profile)
        if classes is not None:
            classes, masses = settle_classes(encoding, classes, masses)
        view = View(encoding, classes)
        facts = Facts(view.encoding.width, masses, classes)
        rows = view.prepare(sample.rows)
        try:
            objective = objective.bind(facts)
        except InputError:  # as when a class has not come yet; if the fault lasts, `Stream.coreset` reports it
            objective = Unsolved(facts=facts, classes=objective.classifies)
        query = objective.solve(rows, rng)
        expansion = objective.expand(rows, query, rng, settings.size)
        if settings.method == "calibrated" or isinstance(objective, Unsolved):
            return cls(objective, view, expansion)
        queries = [query, *neighbours(objective, rows, query, QUERIES - 1, rng)]
        return cls(objective, view, expansion, settings.method, queries)

    def reduce(self, rows: Batch, capacity: int, rng: np.random.Generator) -> Batch:
        """About `capacity` of these raw rows or fewer, with the same weight class by class."""
        if len(rows) <= capacity:
            return rows
        if self.method == "calibrated":
            return condense(self.objective, rows, self.view, self.expansion, capacity, rng)
        prepared = self.view.prepare(rows)
        losses = self.objective.losses(prepared, self.queries)
        losses /= np.maximum(rows.weights @ np.abs(losses), np.finfo(float).tiny)
        capacity = max(capacity, self.objective.traits.least_size)
        kept, weights = reduce_classes(
            self.method, losses, rows.weights, self.objective.facts.strata(prepared), capacity, rng
        )
        return rows.take(kept).with_weights(weights)


def draw_sample(objective: Objective, rows: Batch, capacity: int, rng: np.random.Generator) -> Batch:
    """A sample by weight alone, for when there is no reference yet. Every class keeps its weight."""
    classes, codes, masses = class_masses(objective, rows)
    sample = Pool.draw(rows, None, None if classes is None else codes, capacity, rng).weighted()
    return sample.with_weights(rescaled(sample.weights, class_masses(objective, sample)[1], masses))
