"""One pass that gives both sides of every split a calibrated pool, valid over a whole grid of objectives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dask_coreset.core.batch import Batch
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Chunk
from dask_coreset.methods.calibrated.pooling import CalibratedPool, PoolScan, Totals, calibrated_rows
from dask_coreset.methods.sizing import fold_pool_sizes
from dask_coreset.methods.survey import Survey, View
from dask_coreset.model_selection.anchors import Pilot, Unanchored
from dask_coreset.model_selection.folds import Folds
from dask_coreset.problems.base import Objective
from dask_coreset.problems.expansion import Expansion


@dataclass(frozen=True, eq=False)
class Pools:
    """Makes the summaries of a side's atoms into one pool that has their totals."""

    view: View
    objective: Objective  # the first anchor's
    expansion: Expansion
    training_rows: int
    test_rows: int

    def training(self, sides: Sequence[Totals]) -> Batch:
        """Prepared rows."""
        return self._calibrate(self.scan(self.training_rows).merge(sides))

    def test(self, sides: Sequence[Totals]) -> Batch:
        """Encoded rows with the input's own labels."""
        return self.view.restore(self._calibrate(self.scan(self.test_rows).merge(sides)))

    def scan(self, capacity: int, total_weight: float | None = None) -> PoolScan:
        return PoolScan(self.view, self.expansion, capacity, total_weight)

    @property
    def anchored(self) -> bool:
        return not isinstance(self.expansion, Unanchored)

    def _calibrate(self, totals: Totals) -> Batch:
        if not self.anchored:
            return CalibratedPool.drawn(self.objective.facts, self.view, totals).rows
        return calibrated_rows(self.objective, self.view, self.expansion, totals)


@dataclass(frozen=True, eq=False)
class FoldScan:
    """Its summary is the `Totals` for each atom that has rows."""

    folds: Folds
    pools: Pools
    total_weight: float | None  # None if the pools hold every row
    rows: int
    seed: int

    @classmethod
    def plan(cls, found: Survey, folds: Folds, pilot: Pilot, settings: Settings) -> FoldScan:
        parameters = max(objective.traits.parameters for objective in pilot.objectives)
        training, test = fold_pool_sizes(settings, parameters, len(folds.test), anchored=bool(pilot.solutions))
        total_weight: float | None = found.facts.total_weight
        if found.present <= 2 * training:
            training, test, total_weight = found.present, found.present, None
        pools = Pools(found.view, pilot.objective, pilot.expansion, training, test)
        return cls(folds, pools, total_weight, int(found.chunk_rows.sum()), settings.seed)

    def summarize(self, chunk: Chunk) -> dict[int, Totals]:
        sides = {}
        for atom, batch in self.folds.cut(chunk, self.pools.view):
            if batch.weights.any():
                rng = keyed_rng(self.seed, "fold", atom, chunk.number)
                scan = self.pools.scan(self._capacity(atom), self._atom_weight(atom, batch))
                sides[atom] = scan.measure(batch, rng)[1]
        return sides

    def merge(self, summaries: Sequence[dict[int, Totals]]) -> dict[int, Totals]:
        return {
            atom: self.pools.scan(self._capacity(atom)).merge([each[atom] for each in summaries if atom in each])
            for atom in sorted(set().union(*summaries))
        }

    def _capacity(self, atom: int) -> int:
        """An atom keeps enough rows for its share of the smallest side that it is part of."""
        folds, pools, share = self.folds, self.pools, self.folds.shares[atom]
        if self.total_weight is None:
            return pools.training_rows
        rate = max(
            rows / (member[member[:, atom]] @ folds.shares).min(initial=1.0)
            for member, rows in ((folds.train, pools.training_rows), (folds.test, pools.test_rows))
        )
        return 64 + int(rate * share)

    def _atom_weight(self, atom: int, batch: Batch) -> float | None:
        """A low guess, so that a fold whose rows are all light, as old rows may be, still fills its pool."""
        if self.total_weight is None:
            return None
        return float(self.folds.shares[atom] * min(self.total_weight, self.rows * batch.weights.mean()))
