"""The totals that a pool or a coreset must keep: class masses, then the loss, then the gradient."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Batch, Matrix
from dask_coreset.core.facts import Facts
from dask_coreset.core.linalg import side_by_side
from dask_coreset.core.weights import weighted_mean


@dataclass(frozen=True, eq=False)
class Constraints:
    matrix: Matrix  # rows x constraints, scaled alike
    present: Array  # the classes that have a column
    scales: Array  # of the class columns and the loss column

    @classmethod
    def of(cls, facts: Facts, batch: Batch, losses: Array, columns: Matrix) -> Constraints:
        strata = facts.strata(batch)
        masses = np.bincount(strata, batch.weights)
        present = np.flatnonzero(masses)
        scales = np.r_[masses[present] / masses.sum(), weighted_mean(np.square(losses), batch.weights)] ** -0.5
        leading = np.vstack([present[:, None] == strata, losses]).T * scales
        return cls(side_by_side([leading, columns]), present, scales)

    @property
    def classes(self) -> int:
        return len(self.present)

    def targets(self, masses: Array, loss: float, columns: Array) -> Array:
        return np.r_[np.r_[masses[self.present], loss] * self.scales, columns]
