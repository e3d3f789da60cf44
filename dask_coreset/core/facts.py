"""What one read tells about all the rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.weights import rescaled, subsample


@dataclass(frozen=True, eq=False)
class Facts:
    width: int  # encoded columns
    masses: Array  # total weight of each class; one entry when there are no classes
    classes: Array | None = None  # sorted labels; a prepared batch's `y` holds positions in this
    counts: Array | None = None  # rows of each class; None where the weights are all that is known of them

    @property
    def total_weight(self) -> float:
        return float(self.masses.sum())

    def strata(self, batch: Batch) -> Array:
        """Each prepared row's class code, or zeros when there are no classes."""
        return np.zeros(len(batch), np.intp) if self.classes is None or batch.y is None else batch.y

    def labels(self, batch: Batch) -> Array | None:
        """A prepared batch's targets as the input has them."""
        return batch.y if self.classes is None or batch.y is None else self.classes[batch.y]

    def masses_of(self, batch: Batch) -> Array:
        return np.bincount(self.strata(batch), batch.weights, len(self.masses))

    def rescale(self, batch: Batch, masses: Array) -> Batch:
        """The batch with each class's weights scaled to add up to its mass."""
        return batch.with_weights(rescaled(batch.weights, self.strata(batch), masses))

    def subsample(self, batch: Batch, size: int, rng: np.random.Generator) -> Batch:
        """About `size` rows, with every class among them."""
        return subsample(batch, self.strata(batch), size, rng)
