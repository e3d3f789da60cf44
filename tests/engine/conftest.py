import numpy as np
import pytest
from scipy.special import expit

from dask_coreset.core.batch import Batch
from dask_coreset.methods.labels import label_codes


@pytest.fixture
def classification():
    def make(rows, columns=6, seed=0, classes=2):
        rng = np.random.default_rng(seed)
        X = rng.standard_t(5, (rows, columns)) @ (np.eye(columns) + 0.3 * rng.normal(size=(columns, columns)))
        if classes == 2:
            return X, (rng.random(rows) < expit(X @ rng.normal(size=columns) / 2 - 1)).astype(int)
        return X, (X @ rng.normal(size=(columns, classes)) / 2 + rng.gumbel(size=(rows, classes))).argmax(axis=1)

    return make


@pytest.fixture
def excess():
    """The excess of a fresh solve on the coreset. tests/problems holds the solvers to scikit-learn's."""

    def measure(coreset, X, y=None, weights=None, rows=None):
        objective, rng = coreset.objective, np.random.default_rng(0)
        if objective.classifies:
            y = label_codes(np.asarray(y), objective.facts.classes)
        batch = Batch.of(X, y, weights)
        rows = batch.take(coreset.indices).with_weights(coreset.weights) if rows is None else rows(objective, batch)
        best = objective.value(batch, objective.solve(batch, rng))
        return objective.value(batch, objective.solve(rows, rng)) / best - 1

    return measure


@pytest.fixture
def check_promises():
    """What holds for every coreset."""

    def check(coreset, X, y=None, weights=None, size=None):
        weights = np.ones(X.shape[0]) if weights is None else weights
        indices = coreset.indices
        assert len(set(indices)) == len(indices) <= (size or coreset.settings.size)
        assert (coreset.weights > 0).all() and (weights[indices] > 0).all()
        np.testing.assert_array_equal(coreset.X, X[indices])
        assert coreset.weights.sum() == pytest.approx(weights.sum(), rel=1e-11)
        if y is not None:
            np.testing.assert_array_equal(coreset.y, y[indices])
        if coreset.objective.classifies:
            for label in np.unique(y):
                assert coreset.weights[coreset.y == label].sum() == pytest.approx(weights[y == label].sum(), rel=1e-11)

    return check
