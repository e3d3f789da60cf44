"""Each round measures a query on all the rows, and a pool that is corrected by those totals gives the next."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dask_coreset.core.batch import Batch, Query
from dask_coreset.core.matrices import row_squares
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Done, Pass, Round, Step
from dask_coreset.loop.calibrated.pooling import CalibratedPool, PoolScan, Totals, calibrate_pool, pool_rows
from dask_coreset.loop.calibrated.reduce import reduce_rows
from dask_coreset.loop.calibrated.stopping import Decision, Policy, Reason, RoundResult, decide, default_tolerance
from dask_coreset.loop.outcome import conclude
from dask_coreset.loop.sizing import choose_size
from dask_coreset.loop.survey import Survey
from dask_coreset.problems.capabilities import fresh_fit, search, solver_shortfalls, statistics
from dask_coreset.problems.expansion import Expansion, Minimum
from dask_coreset.problems.objective import Objective, excess_unit

MAX_ROUNDS = 8
_COSTLY_PASS_ROWS = 400_000  # from here on, a pass takes longer than a search on a pool
_RARE = 1e-3
_SEARCH_RESOLUTION = 2e-4  # a search among local optima does not pursue smaller gains, so it can promise no less
_ESTIMATE_WORK = 10**8  # rows x columns^2


def start(survey: Survey, sample: Batch, objective: Objective, settings: Settings) -> Step:
    run, rng = _Run(survey, objective, settings), keyed_rng(settings.seed, "pilot")
    if run.searches_first:
        return run.next_pass(sample, search(objective, sample, rng))
    # A fit to a sample is no better than its rows, but one to all the rows is the answer.
    return run.next_pass(sample, objective.solve(sample, rng, rough=len(sample) < survey.present))


@dataclass(frozen=True, eq=False)
class _Proposal:
    """The step that a round's pool proposes."""

    solution: Query
    result: RoundResult
    pool: CalibratedPool
    minimum: Minimum | None  # if the step came from this, the pool has yet to be calibrated


@dataclass(frozen=True, eq=False)
class _Run:
    survey: Survey
    objective: Objective
    settings: Settings
    queries: tuple[Query, ...] = ()
    results: tuple[RoundResult, ...] = ()
    history: tuple[Round, ...] = ()

    @property
    def searches_first(self) -> bool:
        """Whether to choose among local optima before the first round, since a later choice costs another pass."""
        return not self.objective.traits.convex and self.survey.present > _COSTLY_PASS_ROWS

    def next_pass(self, rows: Batch, query: Query) -> Pass:
        number, settings = len(self.queries), self.settings
        sampled = pool_rows(self.survey, self.objective, settings) < self.survey.present
        rng = keyed_rng(settings.seed, "expand", number)
        expansion = self.objective.expand(rows, query, rng, settings.size, full=sampled)
        scan = PoolScan.of(self.survey, self.objective, settings, expansion, number)
        then = partial(replace(self, queries=(*self.queries, query)).advance, expansion)
        return Pass(f"round {number + 1}", scan, then, range(number, number + 1), self.history)

    def advance(self, expansion: Expansion, totals: Totals) -> Step:
        proposal, number = self._propose(expansion, totals), len(self.queries)
        result, rows = proposal.result, proposal.pool.rows
        line = Round(number, number + 1, result.measured, result.error, len(rows))
        run = replace(self, results=(*self.results, result), history=(*self.history, line))
        policy = run._policy((proposal.minimum.expansion if proposal.minimum else expansion).dispersion)
        decision = decide(run.results, policy)
        if decision.reason.value:
            return run._finish(proposal, totals, decision, policy)
        best = self.queries[decision.best_round]
        if decision.reason is Reason.RETREAT and self.objective.traits.convex and isinstance(best, np.ndarray):
            return run.next_pass(rows, (best + expansion.query) / 2)
        return run.next_pass(rows, proposal.solution)

    def _policy(self, dispersion: float | None) -> Policy:
        settings, traits = self.settings, self.objective.traits
        unit = excess_unit(self.objective, min(result.measured for result in self.results))
        relative = 2.0 if dispersion is None else dispersion * self.survey.facts.total_weight / unit
        tolerance = settings.tol or default_tolerance(
            traits.tolerance, traits.parameters, self.survey.present, relative
        )
        asked = settings.stop is not None and bool(settings.stop(self.history))
        return Policy(tolerance, unit, settings.max_rounds or MAX_ROUNDS, asked)

    def _propose(self, expansion: Expansion, totals: Totals) -> _Proposal:
        objective, query = self.objective, expansion.query
        measured = totals.loss + objective.penalty(query)
        pool = CalibratedPool.drawn(self.survey.facts, self.survey.view, totals)
        minimum = expansion.minimize(pool.rows, pool.variances, totals.loss, totals.columns) if pool.sampled else None
        if minimum is not None:
            solution = minimum.expansion.query
            predicted = minimum.loss + objective.penalty(solution)
            result = RoundResult(measured, predicted, minimum.error / excess_unit(objective, predicted))
            return _Proposal(solution, result, pool, minimum)
        pool = calibrate_pool(objective, pool, expansion, totals.loss, totals.columns)
        rows, rng = pool.rows, keyed_rng(self.settings.seed, "solve", len(self.queries))
        searches = len(self.queries) == 1 and (not self.searches_first or _has_outliers(objective, rows, query))
        solution = search(objective, rows, rng, query) if searches else objective.solve(rows, rng, query)
        after = objective.value(rows, solution)
        gain = objective.value(rows, query) - after
        # A pool that has the loss of all the rows predicts it without the rounding of a difference.
        predicted = after if pool.met else measured - gain
        error, floor = _expected_excess(objective, expansion, pool, solution, gain, predicted)
        return _Proposal(solution, RoundResult(measured, min(predicted, measured), error, floor), pool, None)

    def _finish(self, proposal: _Proposal, totals: Totals, decision: Decision, policy: Policy) -> Done:
        objective, settings, view = self.objective, self.settings, self.survey.view
        pool, minimum, traits = proposal.pool, proposal.minimum, self.objective.traits
        if minimum is not None:
            pool = calibrate_pool(objective, pool, minimum.expansion, minimum.loss, minimum.totals)
        solution = proposal.solution if decision.takes_step else self.queries[decision.best_round]
        everything = (
            pool.rows if minimum is None or minimum.rows is None else minimum.rows
        )  # it stands for all the rows
        rng = keyed_rng(settings.seed, "reduce")
        reduction = reduce_rows(
            objective, pool.rows, settings.size, rng, proposal.solution, view.encoding.category_shares
        )
        rows, error, refit_error = reduction.rows, decision.error, None
        if error is not None:
            lost = reduction.error
            if not traits.convex or everything is not pool.rows:
                refit = reduction.solution if traits.convex else fresh_fit(objective, rows, settings.seed)
                lost = objective.excess(objective.value(everything, refit), objective.value(everything, solution))
                if not pool.sampled and lost < 0:  # on all the rows, which is as good as a pass
                    solution, lost = refit, 0.0
            if traits.tolerance.standard_errors is None:
                error = max(error, -lost, _SEARCH_RESOLUTION)
            refit_error = error + abs(lost)
        reason = decision.reason.value.format(rounds=len(self.history))
        shortfalls = [
            *reduction.shortfalls,
            *self._misses(decision, policy, refit_error, reduction.cause, len(pool.rows)),
        ]
        # The rows are far quicker to check, and nearly always have whatever is wrong with the pool.
        if solver_shortfalls(objective, rows, reduction.solution) or (
            minimum is None and len(rows) < traits.parameters
        ):
            shortfalls += solver_shortfalls(objective, pool.rows, proposal.solution)
        return Done(
            conclude(
                self.survey,
                objective,
                settings,
                rows,
                solution,
                queries=self.queries,
                history=self.history,
                error=error,
                refit_error=refit_error,
                stop_reason=reason,
                statistics=statistics(objective, everything, solution),
                shortfalls=shortfalls,
                influential=None if totals.top is None else view.prepare(totals.top.rows),
            )
        )

    def _misses(
        self, decision: Decision, policy: Policy, refit_error: float | None, cause: str, pool: int
    ) -> list[str]:
        """How the model and the rows miss their tolerances, and what would mend that."""
        settings, error, found = self.settings, decision.error, []
        if error is not None and error > policy.tolerance:
            remedy = {Reason.ROUND_LIMIT: f"max_rounds={2 * policy.max_rounds}", Reason.ASKED: "a later stop"}
            found.append(
                f"the build {decision.reason.value.format(rounds=len(self.history))}, with an excess of about "
                f"{error:.1e} (tol={policy.tolerance:.1g}); try {remedy.get(decision.reason, f'pool_rows={4 * pool}')}"
            )
        allowed = max(self.objective.traits.tolerance.refit_excess, 2 * (settings.tol or 0.0))
        if (
            refit_error is not None
            and error is not None
            and refit_error > allowed
            and (not found or refit_error > 2 * error)
        ):
            enough = max(choose_size(self.objective, None, self.survey.present), 2 * settings.size)
            found.append(
                f"a fit to the rows alone has an excess of about {refit_error:.1e}, above {allowed:.0e}{cause}; "
                f"use `model`, or try size={enough}"
            )
        return found


def _has_outliers(objective: Objective, pool: Batch, query: Query) -> bool:
    """Whether rows too rare for the survey's sample have enough of the loss to make another optimum the best."""
    losses = objective.losses(pool, [query])[:, 0]
    cut = np.quantile(losses, 1 - _RARE, weights=pool.weights, method="inverted_cdf")
    beyond = float(pool.weights @ np.maximum(losses - cut, 0))
    return beyond > 10 * _SEARCH_RESOLUTION * excess_unit(objective, float(pool.weights @ losses))


def _expected_excess(
    objective: Objective, expansion: Expansion, pool: CalibratedPool, solution: Query, gain: float, value: float
) -> tuple[float | None, float]:
    """The excess that sampling leaves in a calibrated pool's solution, and the part of it that no round removes.

    The step from the measured query gained a known amount. Calibration made the gradient at that query exact, so only
    the gradient's change along the step rests on the sample: the excess is the gain x that change's relative variance.
    """
    if pool.columns is None or (expansion.complete and pool.met):
        return 0.0, 0.0
    width, parameters, unit = pool.columns.shape[1], objective.traits.parameters, excess_unit(objective, value)
    if not parameters or not width:
        return None, 0.0
    # With many columns a part of the rows tells as much, at a fraction of the cost.
    stride = max(1, len(pool.rows) // max(8 * width, _ESTIMATE_WORK // width**2))
    rows = pool.rows.take(np.arange(0, len(pool.rows), stride)) if stride > 1 else pool.rows
    change = expansion.columns(rows, solution) - pool.columns[::stride]
    squares = row_squares(change)
    signal = stride**2 * float(np.square(rows.weights @ change).sum() - (1 - 1 / stride) * rows.weights**2 @ squares)
    noise = stride * float(pool.variances[::stride] @ squares)
    share = np.clip(noise / signal, 0.25 * width / len(pool.rows), 1.0) if signal > 0 and pool.met else 1.0
    # Each entry of the gradient that is not matched costs what it does in a plain sample.
    total = pool.rows.weights.sum()
    each = (
        pool.variances.sum()
        / total**2
        * (1.0 if expansion.dispersion is None else expansion.dispersion * total / unit / 2)
    )
    floor = max(parameters - width, 0) * each if expansion.partial else 0.0
    return float(abs(gain) / unit * share + floor + pool.miss * each * len(pool.rows)), float(floor)
