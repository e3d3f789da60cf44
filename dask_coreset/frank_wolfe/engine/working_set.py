"""The loop for data of any size: solve on a working set, then add the rows that a pass finds worst."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, cast

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError
from dask_coreset.core.source import positions
from dask_coreset.core.steps import Done, Pass, Round, Step
from dask_coreset.frank_wolfe.engine.duals import OVERFLOW, RowProblem, S, WorkingSolution
from dask_coreset.frank_wolfe.engine.outcome import LEAST_TOL, Controls, warn_of
from dask_coreset.frank_wolfe.engine.reading import Target, dense, read_with
from dask_coreset.frank_wolfe.engine.violators import Violators, ViolatorScan
from dask_coreset.methods.survey import Survey
from dask_coreset.runtime.executor import map_tasks
from dask_coreset.runtime.limits import thread_count
from dask_coreset.simplex import Iteration

_ARRAY_SAMPLE_ROWS = 2048
_WIDEST_STRIDE = 127  # the sample grows with the rows, so that one pass stays enough to bound them all
_SMALL_ARRAY_VALUES = 1 << 17  # so few are solved at once, with no pass
_THREAD_VALUES = 1 << 22  # fewer values than this are not worth a thread
_WORTH_A_PASS = 1.25  # a solver that is stuck goes on while new rows raise the gap by this factor


@dataclass(frozen=True, eq=False)
class Outcome(Generic[S]):
    problem: RowProblem[S]
    model: S
    support: Batch
    tops: Array  # the highest score of any row, for each simplex
    gap: float
    passes: int
    history: tuple[Iteration, ...]
    shortfall: str | None
    survey: Survey | None

    def common(self, support: Batch | None = None) -> dict[str, Any]:
        """The fields that every result has."""
        rows = self.support if support is None else support
        if self.survey is not None:
            view = self.survey.view
            rows = replace(view.encoding.shown(view.restore(rows)), index=positions(rows.index, self.survey.chunk_rows))
        return {
            "indices": rows.index,
            "weights": rows.weights,
            "rows": rows,
            "encoding": None if self.survey is None else self.survey.view.encoding,
            **{name: getattr(self, name) for name in ("gap", "passes", "history", "shortfall")},
        }


@dataclass(frozen=True, eq=False)
class _Loop:
    problem: RowProblem
    controls: Controls
    survey: Survey | None  # None for a plain array, which needs none
    working: Batch
    complete: bool  # the working set is all the rows
    passes: int = 1
    history: tuple[Iteration, ...] = ()
    rounds: tuple[Round, ...] = ()

    def advance(self, previous: WorkingSolution | None = None, unseen: Callable[[Any], float] | None = None) -> Step:
        """Solve on the working set. `unseen` bounds the scores of all other rows under a model."""
        left = max(self.controls.max_iter - self.steps, 0)
        tol = max(0.9 * self.controls.tol, LEAST_TOL)  # leaves room for the rows that are not at hand
        fit = self.problem.solve(self.working, previous, replace(self.controls, tol=tol, max_iter=left))
        loop = replace(self, history=self.history + fit.history)
        scores = fit.model.scores(self.working.X, self.working.y)
        scores[self.working.index.searchsorted(fit.support.index)] = fit.slopes
        tops = self._tops(self.working, scores)
        if self.complete or (unseen and unseen(fit.model) <= tops.min()):
            return loop.finish(fit, tops, fit.status)
        count = max(_violators(self.working.X.shape[1]), len(fit.support))
        view = None if self.survey is None else self.survey.view
        scan = ViolatorScan(self.problem, fit.model, fit.support.index, view, count)
        then = partial(loop.review, fit, tops, count)
        return Pass(f"round {len(self.rounds) + 1}", scan, then, history=self.rounds)

    @property
    def steps(self) -> int:
        return max(len(self.history) - len(self.rounds), 0)  # each solve's history begins with its start

    def review(self, fit: WorkingSolution, known: Array, count: int, found: Violators) -> Step:
        """Stop if the certificate holds on all rows, or else take the worst of them in."""
        if not found.finite:
            raise InputError(OVERFLOW)
        tops = np.maximum(known, self._tops(found.vertices, found.scores))
        gap = self.problem.gap(fit, tops)
        line = Round(len(self.rounds) + 1, self.passes + 1, self.history[-1].value, gap, len(self.working))
        loop = replace(self, passes=line.passes, rounds=(*self.rounds, line))
        held, ids = self.working.index, found.vertices.index
        fresh = (held.take(held.searchsorted(ids), mode="clip") != ids).nonzero()[0]
        stuck = fit.status != "converged" and gap < _WORTH_A_PASS * self.problem.gap(fit, known)
        if gap <= self.controls.tol or stuck or not len(fresh):
            return loop.finish(fit, tops, fit.status)
        if loop.steps >= self.controls.max_iter:
            return loop.finish(fit, tops, "max_iter")
        if loop.passes >= self.controls.max_passes:
            return loop.finish(fit, tops, "max_passes")
        working = Batch.concat([self.working, found.vertices.take(fresh)])
        loop = replace(loop, working=working.take(working.index.argsort(kind="stable")))
        if len(found.scores) < count:
            return replace(loop, complete=True).advance(fit)
        return loop.advance(fit, partial(self.problem.ceiling, fit.model, found.scores.min()))

    def finish(self, fit: WorkingSolution, tops: Array, status: str) -> Done:
        gap = self.problem.gap(fit, tops)
        shortfall = self.controls.shortfall(status, gap)
        return Done(
            Outcome(self.problem, fit.model, fit.support, tops, gap, self.passes, self.history, shortfall, self.survey)
        )

    def _tops(self, vertices: Batch, scores: Array) -> Array:
        groups = self.problem.groups(vertices)
        if groups is None:
            return np.array([scores.max(initial=-np.inf)])
        return np.array([scores[groups == group].max(initial=-np.inf) for group in range(self.problem.simplices)])


def _violators(width: int) -> int:
    """The rows that a pass brings back for each simplex: more as supports grow with the width, within some memory."""
    return max(min(256 * width, 4096, (1 << 20) // width), 1024)


def optimize(
    declare: Callable[[Survey, Batch], RowProblem[S]],
    data: Any,
    y: Any,
    tol: float,
    options: dict[str, Any],
    needs: Target = None,
) -> Outcome[S]:
    """Solve the problem that `declare` makes from the survey and its sample."""
    controls, reading = Controls.split(tol, options)
    outcome = read_with(partial(_begin, declare, controls), data, y, needs=needs, **reading)
    warn_of(outcome.shortfall)
    return outcome


def _begin(declare: Callable[[Survey, Batch], RowProblem], controls: Controls, found: Survey, sample: Batch) -> Step:
    problem = declare(found, sample)
    controls = replace(controls, max_support=controls.max_support or problem.default_support)
    return _Loop(problem, controls, found, problem.vertices(sample), len(sample) == found.present).advance()


def optimize_array(problem: RowProblem[S], X: Array, controls: Controls) -> Outcome[S]:
    """The same loop on a matrix in memory, with no survey and no tasks, which would cost more than a cheap problem.

    Nothing checks the rows but their scores, so a value that is not finite raises an `InputError` that names no row.
    """
    stride = 1 if X.size <= _SMALL_ARRAY_VALUES else min(len(X) // _ARRAY_SAMPLE_ROWS or 1, _WIDEST_STRIDE)
    sample = dense(_rows(X, range(0, len(X), stride)))
    sample = replace(sample, X=np.ascontiguousarray(sample.X))
    step = _Loop(problem, controls, None, sample, stride == 1, passes=int(stride == 1)).advance()
    while isinstance(step, Pass):
        step = step.then(_sweep(cast(ViolatorScan, step.scan), X))
    warn_of(step.result.shortfall)
    return step.result


def _rows(X: Array, span: range) -> Batch:
    view = X[span.start : span.stop : span.step]
    return Batch(view, None, np.broadcast_to(1.0, len(span)), np.arange(span.start, span.stop, span.step))


def _sweep(scan: ViolatorScan, X: Array) -> Violators:
    threads = min(thread_count(), X.size // _THREAD_VALUES)
    if threads < 2:
        return scan.find(_rows(X, range(len(X))))
    spans = [range(len(X) * part // threads, len(X) * (part + 1) // threads) for part in range(threads)]
    return scan.merge(list(map_tasks(lambda span: scan.find(_rows(X, span)), spans, client=False)))
