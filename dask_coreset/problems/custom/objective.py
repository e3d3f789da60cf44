"""The objective of a `Problem`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.core.linalg import live_whitening
from dask_coreset.core.weights import present, subsample
from dask_coreset.problems.base import KINKED, Objective, Tolerance, Traits, finite_losses
from dask_coreset.problems.custom.calls import Calls, penalty_of
from dask_coreset.problems.custom.checks import check_problem, is_flat
from dask_coreset.problems.custom.columns import ColumnExpansion, Labels
from dask_coreset.problems.custom.descent import descend
from dask_coreset.problems.custom.layout import flatten, unflatten
from dask_coreset.problems.custom.problem import MAX_PARAMETERS, Problem
from dask_coreset.problems.custom.surface import Surface
from dask_coreset.problems.expansion import Expansion, column_budget, sample_sizes

_DIFFERENCED_PARAMETERS = 512  # of a query from `solve`; each costs two evaluations of the loss in every pass
_PROBE_FITS = 32
_SAMPLE_ROWS = 2000
_TOLERANCE = Tolerance(5e-7, 0.1)


@dataclass(frozen=True, eq=False, kw_only=True)
class ProblemObjective(Objective):
    problem: Problem
    fingerprint: str
    parameters: int = 0  # of a query that is a vector
    kinked: bool = False
    flat: bool = False  # then its `solve` is all that there is to go by

    @property
    def traits(self) -> Traits:
        return Traits(
            "classes" if self.problem.classes else None,
            self.parameters,
            len(self.facts.masses),
            row_values=1 + self.parameters // 2,
            tolerance=KINKED if self.kinked else _TOLERANCE,
            convex=False,  # nothing says that it is
            hidden_kinks=self.kinked,
        )

    def bind(self, facts: Facts, sample: Batch | None = None) -> Self:
        point = flatten(self.problem.initial)
        bound = replace(self, facts=facts, parameters=0 if point is None else point.size)
        if sample is None:
            return bound
        rng = np.random.default_rng(0)
        sample = bound.subsample(sample, 300, rng)
        calls = bound.calls(sample)
        query = self.problem.initial if self.problem.solve is None else calls.solve()
        bound.value(sample, query)
        check_problem(calls, query, rng)
        if (frame := bound._frame(sample, query)) is None or is_flat(calls, query, rng):
            return replace(bound, parameters=0, flat=frame is not None or self.flat)
        kinked = Surface(calls, query).is_piecewise_linear(bound._point(query), frame @ rng.normal(size=frame.shape[1]))
        return replace(bound, parameters=len(frame), kinked=kinked)

    def describe(self) -> dict[str, Any]:
        name = getattr(self.problem.loss, "__name__", type(self.problem.loss).__name__)
        return {"name": f"Problem({name})", "digest": self.fingerprint}

    def calls(self, batch: Batch) -> Calls:
        return Calls.on(self.problem, batch, self.facts.classes)

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        if not len(batch) or not len(queries):
            return np.zeros((len(batch), len(queries)))
        calls = self.calls(batch)
        return finite_losses(np.array([calls.losses(query) for query in queries]).T, batch)

    def penalty(self, query: Query) -> float:
        penalty = penalty_of(self.problem, query)
        if not np.isfinite(penalty):
            raise InputError(f"penalty(query) must give a finite number, but gave {penalty}")
        return penalty

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        batch = present(batch)
        if self.problem.solve is not None:
            return self.calls(batch).solve()
        if start is None:
            start = self.problem.initial
            if len(batch) > 2 * (
                rows := _SAMPLE_ROWS + 20 * self.traits.parameters
            ):  # the long way is cheaper on a sample
                near = self._descend(self.subsample(batch, rows, rng), start)[0]
                surface = Surface(self.calls(batch), start)
                start = min(start, near, key=lambda query: surface.value(self._point(query)))
        return self._descend(batch, start)[0]

    def shortfalls(self, batch: Batch, query: Query) -> tuple[str, ...]:
        if self.problem.solve is not None:
            return ()
        further, settled = self._descend(present(batch), query)
        if settled and self.excess(self.value(batch, query), self.value(batch, further)) < 1e-5:
            return ()
        return ("the numerical solver stopped short of a minimum; give the Problem a solve, or a better initial",)

    def _descend(self, batch: Batch, start: Query) -> tuple[Query, bool]:
        self.value(batch, start)  # names a row whose loss is not finite
        point, settled = descend(Surface(self.calls(batch), self.problem.initial), self._point(start))
        return unflatten(point, self.problem.initial), settled

    def _point(self, query: Query) -> Array:
        point = flatten(query)
        if point is None:
            raise InputError(f"a query must hold floats, as initial does; got {query!r:.80}")
        return point

    def model(self, batch: Batch, query: Query) -> Any:
        return query

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        batch = present(batch)
        labels = None if self.classifies else Labels.find(batch, size)
        fit = partial(ColumnExpansion.fit, batch, query, partial(self._losses_at, query), labels=labels)
        frame = self._frame(batch, query)
        if frame is None:
            # Differences between the losses of nearby fits stand in for the gradient.
            count = _PROBE_FITS if full else min(_PROBE_FITS, size // 4)
            others = self._usable(
                batch, [self.solve(self.subsample(batch, _SAMPLE_ROWS, rng), rng) for _ in range(count)]
            )
            raw = partial(self._loss_changes, others)
            return fit(raw, live_whitening(raw(batch, query), batch.weights), partial=False)
        kept = column_budget(frame.shape[1], size, full)
        unit = Surface(self.calls(batch), query).unit(self._point(query))
        return fit(partial(self._slopes, frame[:, :kept]), np.eye(kept) / unit, partial=kept < frame.shape[1])

    def neighbours(self, batch: Batch, query: Query, count: int, rng: np.random.Generator) -> list[Query]:
        """Fits to samples and, for a vector, draws from the large-sample law of such fits."""
        batch = present(batch)
        sample = self.subsample(batch, _SAMPLE_ROWS, rng)
        frame = self._frame(sample, query)
        fitted = min(count, 16 if frame is None else 8 if self.problem.solve is not None else 0)
        sizes = sample_sizes(fitted)
        drawn = [self.solve(self.subsample(batch, rows, rng), rng) for rows in sizes]
        if frame is not None:
            point, surface = self._point(query), Surface(self.calls(sample), query)
            value, unit = surface.value(point), surface.unit(point)
            bends = np.array([surface.value(point + m) + surface.value(point - m) - 2 * value for m in 0.03 * frame.T])
            spread = 1 / np.maximum(bends / 0.03**2 / unit, 0.1)
            for rows in sample_sizes(count - fitted, len(point)):
                drawn.append(unflatten(point + frame @ (spread * rng.normal(size=len(point)) / np.sqrt(rows)), query))
        return self._usable(batch, drawn)

    def subsample(self, batch: Batch, rows: int, rng: np.random.Generator) -> Batch:
        """A subsample with every label in it, whether or not the problem says that they are classes."""
        labels = None if self.classifies else Labels.find(batch, rows)
        if labels is None:
            return self.facts.subsample(batch, rows, rng)
        return subsample(batch, labels.codes(batch), rows, rng)

    def _frame(self, batch: Batch, query: Query) -> Array | None:
        """The directions in which to differentiate, or None if the query is no vector that can be moved."""
        point = flatten(query)
        by_hand = self.problem.gradient is not None or self.problem.solve is None
        if self.flat or point is None or not 0 < len(point) <= (MAX_PARAMETERS if by_hand else _DIFFERENCED_PARAMETERS):
            return None
        try:
            frame, slopes = Surface(self.calls(batch), query).frame(point)
        except InputError:
            if by_hand:
                raise
            return None  # the loss takes only what `solve` gives, such as shares that add up to 1
        return frame if by_hand or slopes.any() else None

    def _usable(self, batch: Batch, queries: list[Query]) -> list[Query]:
        """The queries at which every loss is finite and not out of all proportion."""
        calls = self.calls(batch)
        sizes = np.array([batch.weights @ np.abs(calls.losses(query)) for query in queries])
        finite = np.isfinite(sizes)
        limit = 1e3 * np.median(sizes[finite]) if finite.any() else 0.0
        return [query for query, size in zip(queries, sizes, strict=True) if size <= limit]

    def _losses_at(self, query: Query, batch: Batch) -> Array:
        return self.losses(batch, [query])[:, 0]

    def _slopes(self, frame: Array, batch: Batch, query: Query) -> Array:
        point = flatten(query)
        if point is None or len(point) != len(frame):  # `solve` gave a query of another shape this time
            return np.zeros((len(batch), frame.shape[1]))
        return Surface(self.calls(batch), query).slopes(point, frame)

    def _loss_changes(self, others: list[Query], batch: Batch, query: Query) -> Array:
        return self.losses(batch, others) - self.losses(batch, [query])
