"""Each round measures a query on all the rows, and a pool that is corrected by those totals gives the next."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Pass, Round, Step
from dask_coreset.methods.calibrated.pooling import CalibratedPool, PoolScan, Totals, calibrate_pool, pool_rows
from dask_coreset.methods.calibrated.proposing import Proposal, has_outliers, propose
from dask_coreset.methods.calibrated.reduce import Reduction, reduce_rows
from dask_coreset.methods.calibrated.stopping import Decision, Policy, Reason, RoundResult, decide
from dask_coreset.methods.contents import UNCHECKED_TOL, conclude
from dask_coreset.methods.sizing import choose_size
from dask_coreset.methods.survey import Survey
from dask_coreset.problems.base import Objective, excess_unit
from dask_coreset.problems.capabilities import fresh_fit, search, solver_shortfalls, statistics
from dask_coreset.problems.expansion import Expansion

MAX_ROUNDS = 8
_COSTLY_PASS_ROWS = 400_000  # from here on, a pass takes longer than a search on a pool
_ROUNDING = 1e-24  # a share of the loss at zero that only an exact fit gets below, whose excess means nothing
_DOUBLINGS = 4  # of a size that the user left open


def start(
    survey: Survey,
    sample: Batch,
    objective: Objective,
    settings: Settings,
    may_grow: bool,
    first_round: tuple[Expansion, Totals] | None,
) -> Step:
    """With `may_grow`, the size is raised if a fit to so many rows would miss its tolerance."""
    run, rng = _Run(survey, objective, settings, may_grow), keyed_rng(settings.seed, "pilot")
    if first_round is not None:
        return replace(run, queries=(first_round[0].query,)).advance(*first_round)
    if run.searches_first:
        return run.next_pass(sample, search(objective, sample, rng))
    # A fit to a sample is no better than its rows, but one to all the rows is the answer.
    return run.next_pass(sample, objective.solve(sample, rng, rough=len(sample) < survey.present))


@dataclass(frozen=True, eq=False)
class _Run:
    survey: Survey
    objective: Objective
    settings: Settings
    may_grow: bool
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
        number, pool = len(self.queries), CalibratedPool.drawn(self.survey.facts, self.survey.view, totals)
        rng = keyed_rng(self.settings.seed, "solve", number)
        proposal = propose(self.objective, pool, expansion, totals, rng, self._searches)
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

    def _searches(self, pool: Batch, losses: Array) -> bool:
        return len(self.queries) == 1 and (not self.searches_first or has_outliers(self.objective, pool, losses))

    def _policy(self, dispersion: float | None) -> Policy:
        settings, traits = self.settings, self.objective.traits
        unit = excess_unit(self.objective, min(result.measured for result in self.results))
        relative = 2.0 if dispersion is None else dispersion * self.survey.facts.total_weight / unit
        tolerance = settings.tol or traits.tolerance.on(self.survey.present, traits.parameters, relative)
        asked = settings.stop is not None and bool(settings.stop(self.history))
        return Policy(tolerance, unit, settings.max_rounds or MAX_ROUNDS, asked)

    def _finish(self, proposal: Proposal, totals: Totals, decision: Decision, policy: Policy) -> Step:
        objective, settings, view = self.objective, self.settings, self.survey.view
        pool, minimum, tolerance = proposal.pool, proposal.minimum, self.objective.traits.tolerance
        if minimum is not None:
            pool = calibrate_pool(objective, pool, minimum.expansion, minimum.loss, minimum.totals)
        everything = pool.rows if minimum is None or minimum.rows is None else minimum.rows  # stands for all the rows
        solution, error = (
            proposal.solution if decision.takes_step else self.queries[decision.best_round],
            decision.error,
        )
        allowed = max(tolerance.refit_excess, 2 * (settings.tol or 0.0))
        size, reduction, refit, lost = self._choose_rows(pool.rows, proposal.solution, everything, solution, allowed)
        rng = keyed_rng(settings.seed, "polish")
        if (
            -lost > policy.tolerance
            and pool.sampled
            and not objective.traits.convex
            and self._may_go_on(decision, policy)
        ):
            return self.next_pass(pool.rows, objective.solve(pool.rows, rng, refit))  # it has found a better optimum
        # A refit that is better on all the rows is as good as a pass.
        if lost < 0 and not pool.sampled and not objective.traits.sampled_steps:
            solution, lost = refit, 0.0
            if not objective.traits.convex:
                solution = objective.solve(everything, rng, refit)
                lost = objective.excess(objective.value(everything, refit), objective.value(everything, solution))
        if error is not None and tolerance.standard_errors is None:
            error = max(error, -lost)
        reason = decision.reason.value.format(rounds=len(self.history))
        shortfalls = list(reduction.shortfalls)
        if minimum is not None and minimum.expansion.complete and not pool.met:
            shortfalls.append(
                f"the rows have the second moments only approximately; try pool_rows={4 * len(pool.rows)}"
            )
        if error is not None and error > policy.tolerance:
            shortfalls.append(_missed_tolerance(reason, error, decision, policy, len(pool.rows)))
        if error is not None and tolerance.standard_errors is None:
            error = max(error, tolerance.excess)  # a search takes optima that are this close for the same
        if abs(lost) + (0.0 if shortfalls else error or 0.0) > allowed:
            enough = max(choose_size(objective, None, self.survey.present), 2 * size)
            shortfalls.append(
                f"a fit to the rows alone has an excess of about {abs(lost) + (error or 0.0):.1e}, above "
                f"{allowed:.0e}{reduction.cause}; use `model`, or try size={enough}"
            )
        # The rows are far quicker to check, and have whatever is wrong with the pool.
        if solver_shortfalls(objective, reduction.rows, reduction.solution):
            faults = solver_shortfalls(objective, pool.rows, proposal.solution)
            shortfalls, error = [*shortfalls, *faults], None if faults else error
        if objective.traits.sampled_steps:  # nothing has measured what the transformers lose against a fit to all rows
            error = None
        if error is None and settings.tol and not shortfalls:
            shortfalls.append(UNCHECKED_TOL)
        return conclude(
            self.survey,
            objective,
            replace(settings, size=size),
            reduction.rows,
            solution,
            self.queries,
            self.history,
            None if totals.top is None else view.prepare(totals.top.rows),
            decision.reason is Reason.ROUND_LIMIT,
            error=error,
            refit_error=None if error is None else error + abs(lost),
            shortfalls=tuple(shortfalls),
            stop_reason=reason,
            statistics=statistics(objective, everything, solution),
        )

    def _choose_rows(
        self, pool: Batch, target: Query, everything: Batch, solution: Query, allowed: float
    ) -> tuple[int, Reduction, Query, float]:
        """The size, rows that have `target` as their solution, their refit and what it loses against `solution`."""
        least, shares = self.settings.size, self.survey.view.encoding.category_shares
        for doubling in range(1 + _DOUBLINGS * self.may_grow):
            size, rng = max(least, min(least << doubling, len(pool))), keyed_rng(self.settings.seed, "reduce")
            reduction = reduce_rows(self.objective, pool, size, rng, target, shares)
            refit, lost = self._refit(reduction, everything, solution)
            if lost <= 0.8 * allowed or size >= len(pool):
                break
        return size, reduction, refit, lost

    def _may_go_on(self, decision: Decision, policy: Policy) -> bool:
        return (
            decision.reason is Reason.CONVERGED and not policy.asked_to_stop and len(self.history) < policy.max_rounds
        )

    def _refit(self, reduction: Reduction, everything: Batch, solution: Query) -> tuple[Query, float]:
        """What `Coreset.refit` will find on the rows, and its excess over `solution`."""
        objective, traits = self.objective, self.objective.traits
        anew = not traits.convex or traits.sampled_steps
        refit = fresh_fit(objective, reduction.rows, self.settings.seed) if anew else reduction.solution
        if reduction.error is not None and not traits.sampled_steps:
            return refit, reduction.error
        value = objective.value(everything, refit)
        if traits.moments and traits.target and isinstance(refit, np.ndarray):
            at_zero = objective.value(everything, np.zeros_like(refit))
            if value <= _ROUNDING * at_zero:
                return refit, 0.0
        return refit, objective.excess(value, objective.value(everything, solution))


def _missed_tolerance(reason: str, error: float, decision: Decision, policy: Policy, pool_rows: int) -> str:
    remedies = {Reason.ROUND_LIMIT: f"max_rounds={2 * policy.max_rounds}", Reason.ASKED: "a later stop"}
    remedy = remedies.get(decision.reason, f"pool_rows={4 * pool_rows}")
    return f"the build {reason}, with an excess of about {error:.1e} (tol={policy.tolerance:.1g}); try {remedy}"
