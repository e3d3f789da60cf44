import numpy as np
import pytest

from dask_coreset.core.batch import Batch
from dask_coreset.summarizers.calibration import calibrate
from dask_coreset.summarizers.pool import CLASS_FLOOR, Pool
from dask_coreset.summarizers.thinning import thin


def calibrated(columns, targets):
    even = np.full(len(columns), 1 / len(columns))
    return calibrate(columns, even, targets, freedom=even, floor=0 * even, softness=np.zeros(len(targets)))


def test_calibration_meets_dependent_totals():
    rng = np.random.default_rng(0)
    columns = np.c_[np.ones(300), rng.normal(size=(300, 20))]
    columns = np.c_[columns, columns[:, 1] + columns[:, 2], np.zeros(300)]
    targets = rng.dirichlet(np.full(300, 0.1)) @ columns
    fit = calibrated(columns, targets)
    assert fit.met and fit.weights.min() == 0
    np.testing.assert_allclose(fit.weights @ columns, targets, atol=1e-11)


def test_calibration_reports_totals_out_of_reach():
    assert not calibrated(np.c_[np.ones(50), np.linspace(0, 1, 50)], np.array([1.0, 1.5])).met


@pytest.mark.parametrize("size", [200, 40, 21])
def test_thinning_keeps_hard_totals_and_pinned_rows(size):
    rng = np.random.default_rng(size)
    columns = np.c_[np.ones(3000), rng.standard_t(3, (3000, 15)), np.arange(3000) == 7]
    weights, pinned = rng.lognormal(size=3000), np.arange(3000) < 3
    thinned = thin(columns, weights, size, rng, noise=np.zeros(17), scores=np.ones(3000), pinned=pinned)
    assert len(thinned.rows) <= size and {0, 1, 2, 7} <= set(thinned.rows) and thinned.matched == 17
    np.testing.assert_allclose(thinned.weights @ columns[thinned.rows], weights @ columns, atol=1e-7)


def test_a_merged_pool_is_unbiased_and_keeps_rare_classes():
    rng = np.random.default_rng(0)
    values, strata = rng.lognormal(size=2000), (np.arange(2000) < 40).astype(int)
    batch = Batch.of(values[:, None], strata)
    totals = []
    for _ in range(300):
        pools = [Pool.draw(part, np.sqrt(part.X[:, 0]), part.y, 60, rng) for part in batch.blocks(500)]
        merged = Pool.concat(pools)
        rows = merged.trim(100, merged.rows.y).weighted()
        assert np.count_nonzero(rows.y) >= CLASS_FLOOR
        totals.append(rows.weights @ rows.X[:, 0])
    assert np.mean(totals) == pytest.approx(values.sum(), rel=0.02)
