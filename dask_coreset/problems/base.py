"""What the engine needs from every problem. `capabilities` has what a problem may offer besides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, final

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import BadRowError
from dask_coreset.core.facts import Facts
from dask_coreset.problems.expansion import Expansion, LossExpansion


@dataclass(frozen=True)
class Tolerance:
    """When a problem counts as solved, unless the user gives a `tol`."""

    excess: float  # of the model, relatively
    standard_errors: float | None  # its typical distance from the optimum, which is the tighter bound on many rows
    refit_excess: float = 1e-4

    def on(self, rows: int, parameters: int, dispersion: float = 2.0) -> float:
        """The excess to stop at. `dispersion` is a row's, in units of the mean loss.

        A model that lies one standard error from the optimum in every direction has the excess
        dispersion x parameters / (2 x rows), so on many rows only a very small one is negligible.
        """
        if self.standard_errors is None or not parameters:
            return self.excess
        return min(self.excess, max(self.standard_errors**2 * dispersion * parameters / (2 * rows), 1e-13))


SMOOTH = Tolerance(1e-7, 0.025)  # which leaves the worst of a hundred coefficients within 0.1
KINKED = Tolerance(2e-6, 0.3)  # rows that cross a kink make the error fall more slowly from pass to pass
LOCAL = Tolerance(1e-3, None, 2e-2)  # local optima differ by far more than a standard error


@dataclass(frozen=True)
class Traits:
    """What kind of problem it is, and how large. The counts hold once the objective is bound."""

    target: Literal["classes", "numbers"] | None = None  # what `y` must hold; None if it may be absent
    parameters: int = 0  # the entries of the gradient; 0 if there is none
    least_size: int = 1  # the fewest rows on which it can be solved
    ample_size: int | None = None  # rows enough for a good refit, where the parameters would mislead
    moments: int | None = None  # how many second moments fix the loss at every query, if they do
    row_values: int = 1  # predictions or distances that a solver holds for each row
    tolerance: Tolerance = SMOOTH
    convex: bool = True  # if not, a fresh solve on a coreset may find another optimum, which is checked
    signed: bool = False  # losses may be negative, so excess is a difference per unit of weight
    hidden_kinks: bool = False  # it has kinks, and its scores cannot favour the rows next to them
    sampled_steps: bool = False  # it has transformers that depend on the sample that they are fitted to
    black_box: bool = False  # it is known by its fits alone, so rows are sampled for it and no totals are matched


@dataclass(frozen=True, eq=False, kw_only=True)
class Objective(ABC):
    """The sum of weight x loss, plus a penalty counted once.

    Methods take prepared batches, and need the objective to be bound to the data's facts first.
    """

    facts: Facts = field(default_factory=lambda: Facts(0, np.zeros(1)))

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    def bind(self, facts: Facts, sample: Batch | None = None) -> Self:
        """This objective for data with these facts, tried on a sample if there is one. Refuses what it cannot solve."""
        return replace(self, facts=facts)

    @abstractmethod
    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        """Rows x queries, float64, unweighted and without the penalty. Raises `BadRowError` unless finite."""

    def penalty(self, query: Query) -> float:
        return 0.0

    @abstractmethod
    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        """The query that minimizes the objective on these weighted rows: near `start` if given, else afresh.

        A `rough` solution need only be within about 1e-3 of the best.
        """

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        """The objective near `query`, for a coreset of `size` rows, fitted to a batch that stands for all rows.

        A `full` expansion is for finding the model: it adds up all that a pass can afford, however small `size` is.
        """
        return LossExpansion.fit(self.losses, batch, query)

    @abstractmethod
    def model(self, batch: Batch, query: Query) -> Any:
        """The estimator whose parameters are `query`, as if fitted to `batch`. It predicts on encoded rows."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """JSON that tells this problem from any other. `problems.restore` makes built-in ones from it."""

    # The rest follows from the above.

    @final
    @property
    def classifies(self) -> bool:
        return self.traits.target == "classes"

    @final
    @property
    def needs_target(self) -> bool:
        return self.traits.target is not None

    @final
    def value(self, batch: Batch, query: Query) -> float:
        return float(batch.weights @ self.losses(batch, [query])[:, 0]) + self.penalty(query)

    @final
    def excess(self, value: float, best: float) -> float:
        """How far an objective value lies above the best one."""
        return float(value - best) / excess_unit(self, best)


def excess_unit(objective: Objective, value: float) -> float:
    """What a difference from the objective value `value` is measured against."""
    return objective.facts.total_weight if objective.traits.signed or value < 0 else max(float(value), 1e-200)


def finite_losses(losses: Array, batch: Batch) -> Array:
    """The losses, rows x queries, if every row that is present has finite ones."""
    if not np.isfinite(losses.sum()):
        faulty = ~np.isfinite(losses)
        rows = np.flatnonzero(faulty.any(axis=1) & (batch.weights > 0))
        if len(rows):
            raise BadRowError(f"the loss is {losses[rows[0]][faulty[rows[0]]][0]}", int(batch.index[rows[0]]))
        return np.where(faulty, 0.0, losses)
    return losses
