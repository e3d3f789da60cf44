"""Problems whose vertices are columns: the mean over the rows of a concave function of `row @ x`.

A pass adds up the value, the gradient and the curvature. The solver then maximizes that quadratic model in memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.steps import Chunk, Done, Pass, Round, Step
from dask_coreset.frank_wolfe.engine.outcome import Controls, warn_of
from dask_coreset.frank_wolfe.engine.reading import Target, prepared_blocks, read_with
from dask_coreset.frank_wolfe.engine.violators import highest
from dask_coreset.methods.survey import Survey, View
from dask_coreset.simplex import Dense, Iteration, Point, Solution, solve

SAMPLE_ROWS = 16_384
COLUMNS = 128  # besides the support, a pass measures the curvature of this many promising columns
_RETREATS = np.array([0.999, 0.99, 0.9, 0.7, 0.5, 0.25, 0.1, 0.01, 1e-3, 1e-5])


class SummedProblem(Protocol):
    def check(self, sample: Batch) -> None:
        """Refuse data whose faults show only in many rows together."""

    def matrix(self, rows: Batch) -> tuple[Array, float]:
        """The rows that multiply the weights, and what these rows add to the total whatever the weights."""

    def terms(self, products: Array, rows: int) -> tuple[Array, Array, Array]:
        """Each term, its derivative and minus its second derivative, in a mean over `rows` rows."""

    def error(self, value: float, gap: float) -> float: ...


@dataclass(frozen=True, eq=False)
class _InMemory:
    problem: SummedProblem
    matrix: Array
    constant: float

    @property
    def vertices(self) -> int:
        return self.matrix.shape[1]

    def at(self, indices: Array, weights: Array) -> Point:
        face, rows = self.matrix[:, indices], len(self.matrix)
        values, first, second = self.problem.terms(face @ weights, rows)
        return Point(
            indices,
            weights,
            float(values.sum() + self.constant) / rows,
            first @ face / rows,
            lambda: first @ self.matrix / rows,
            lambda: Dense(_gram(face, second / rows)),
        )


def _gram(matrix: Array, weights: Array) -> Array:
    scaled = matrix * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


@dataclass(frozen=True, eq=False)
class Means:
    values: Array  # at the weights, and then at each retreat from them
    gradient: Array
    curvature: Array


@dataclass(frozen=True, eq=False)
class MeanScan:
    problem: SummedProblem
    view: View
    rows: int
    x: Array
    base: Array  # the weights that the step came from
    columns: Array

    def summarize(self, chunk: Chunk) -> Means:
        values, gradient = np.zeros(1 + len(_RETREATS)), np.zeros(len(self.x))
        curvature = np.zeros((len(self.columns),) * 2)
        for block in prepared_blocks(chunk.batch, self.view):
            matrix, constant = self.problem.matrix(
                block if block.weights.all() else block.take(block.weights.nonzero()[0])
            )
            products, before = matrix @ self.x, matrix @ self.base
            terms, first, second = self.problem.terms(products, self.rows)
            retreats = self.problem.terms(before + _RETREATS[:, None] * (products - before), self.rows)[0]
            values += np.append(terms.sum(), retreats.sum(axis=1)) + constant
            gradient += first @ matrix
            curvature += _gram(matrix[:, self.columns], second)
        return Means(values / self.rows, gradient / self.rows, curvature / self.rows)

    def merge(self, summaries: Sequence[Means]) -> Means:
        return Means(
            *(sum(parts[1:], parts[0]) for parts in zip(*(vars(each).values() for each in summaries), strict=True))
        )


@dataclass(frozen=True, eq=False)
class _Model:
    """The quadratic model of the gain from moving away from `x`, on some columns."""

    x: Array
    slopes: Array
    curvature: Array

    @property
    def vertices(self) -> int:
        return len(self.x)

    def at(self, indices: Array, weights: Array) -> Point:
        step = -self.x
        step[indices] += weights
        gradient = self.slopes - self.curvature @ step
        value = float(step @ (self.slopes + gradient)) / 2
        face = np.ix_(indices, indices)
        return Point(indices, weights, value, gradient[indices], lambda: gradient, lambda: Dense(self.curvature[face]))


@dataclass(frozen=True, eq=False)
class _Ascent:
    problem: SummedProblem
    controls: Controls
    survey: Survey
    history: tuple[Iteration, ...]
    steps: int
    rounds: tuple[Round, ...] = ()

    def measure(self, x: Array, base: Array, to_beat: float, gradient: Array) -> Pass:
        columns = np.union1d(x.nonzero()[0], highest(gradient, COLUMNS))
        scan = MeanScan(self.problem, self.survey.view, self.survey.present, x, base, columns)
        return Pass(f"round {len(self.rounds) + 1}", scan, partial(self.review, scan, to_beat), history=self.rounds)

    def review(self, scan: MeanScan, to_beat: float, totals: Means) -> Step:
        x, value, gains = scan.x, float(totals.values[0]), totals.gradient - totals.gradient @ scan.x
        gap = max(float(gains.max()), 0.0)
        line = Round(
            len(self.rounds) + 1, len(self.rounds) + 2, value, self.problem.error(value, gap), self.survey.present
        )
        history = (*self.history, Iteration(value, gap, int(np.count_nonzero(x))))
        loop = replace(self, history=history, rounds=(*self.rounds, line))
        rounding = 1e-14 * abs(value)
        if self.problem.error(value, gap) <= self.controls.tol or line.passes >= self.controls.max_passes:
            return loop.finish(x, value, gap, "max_passes")
        if loop.steps >= self.controls.max_iter:
            return loop.finish(x, value, gap, "max_iter")
        if value < to_beat - rounding:  # the model promised too much
            retreat = scan.base + _RETREATS[totals.values[1:].argmax()] * (x - scan.base)
            return loop.measure(retreat, scan.base, -np.inf, gains)
        if value <= to_beat + rounding and gap >= self.history[-1].gap:
            full = np.count_nonzero(x) == self.controls.max_support
            return loop.finish(x, value, gap, "max_support" if full else "stalled")
        held = x[scan.columns]
        model = _Model(held, gains[scan.columns], totals.curvature)
        solution = loop.solve(model, (held.nonzero()[0], held[held > 0]), tol=1e-4 * gap)
        moved = np.zeros(len(x))
        moved[scan.columns] = solution.x
        return replace(loop, steps=loop.steps + len(solution.history) - 1).measure(moved, x, value, gains)

    def solve(self, objective: Any, start: tuple[Array, Array], **stop: Any) -> Solution:
        controls = self.controls
        most = controls.max_support and max(controls.max_support, len(start[0]))
        left = controls.max_iter - self.steps
        return solve(objective, start, variant=controls.variant, max_iter=left, max_support=most, **stop)

    def finish(self, x: Array, value: float, gap: float, status: str) -> Done:
        error = self.problem.error(value, gap)
        common = {
            "indices": x.nonzero()[0],
            "weights": x[x > 0],
            "x": x,
            "gap": error,
            "passes": len(self.rounds) + 1,
            "history": self.history,
            "shortfall": self.controls.shortfall(status, error),
            "encoding": self.survey.view.encoding,
        }
        return Done((value, self.survey.view.classes, common))


def optimize_sum(
    problem: SummedProblem, data: Any, y: Any, tol: float, options: dict[str, Any], needs: Target = None
) -> tuple[float, Any, dict[str, Any]]:
    """The best value, the target's classes, and the fields that every such result has."""
    controls, reading = Controls.split(tol, options)
    value, classes, common = read_with(
        partial(_begin, problem, controls), data, y, needs=needs, sample_rows=SAMPLE_ROWS, **reading
    )
    warn_of(common["shortfall"])
    return value, classes, common


def _begin(problem: SummedProblem, controls: Controls, found: Survey, sample: Batch) -> Step:
    matrix, constant = problem.matrix(sample)
    problem.check(sample)
    objective = _InMemory(problem, np.asfortranarray(matrix), constant)
    best = np.argmax([problem.terms(column, len(matrix))[0].sum() for column in objective.matrix.T], keepdims=True)
    loop = _Ascent(problem, controls, found, (), 0)
    solution = loop.solve(objective, (best, np.ones(1)), tol=controls.tol, error=problem.error)
    loop = replace(loop, history=solution.history, steps=len(solution.history) - 1)
    if len(sample) == found.present:
        return loop.finish(solution.x, solution.value, solution.gap, solution.status)
    return loop.measure(solution.x, solution.x, -np.inf, objective.at(solution.indices, solution.weights).gradient())
