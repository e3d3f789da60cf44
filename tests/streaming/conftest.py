import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from dask_coreset.streaming.tree.budget import Budget


@pytest.fixture
def small_tree(monkeypatch):
    """Leaves of 1,024 rows and nodes of 256, so that a few thousand rows make a deep tree."""
    monkeypatch.setattr(Budget, "of", classmethod(lambda cls, size, rows: cls(64, 256, 1024, 1024)))


@pytest.fixture
def labelled():
    def make(rows, seed=0, slope=(1.5, -1.0, 0.5)):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((rows, len(slope)))
        return X, (X @ slope + rng.logistic(size=rows) > 1).astype(int)

    return make


@pytest.fixture
def frames(labelled):
    def make(rows, seed=0):
        X, y = labelled(rows, seed)
        return pd.DataFrame(X, columns=list("abc")).assign(label=y)

    return make


@pytest.fixture
def send():
    def send(stream, X, y, step, first=0, last=None):
        """Batch number `n` has the id `n`."""
        for start in range(first * step, X.shape[0] if last is None else last * step, step):
            stream.update(
                X[start : start + step], None if y is None else y[start : start + step], batch_id=start // step
            )
        return stream

    return send


@pytest.fixture
def excess():
    def measure(coreset, X, y):
        """By scikit-learn's own solver."""

        def objective(*rows):
            model = LogisticRegression(solver="newton-cholesky", tol=1e-11).fit(*rows)
            z = model.decision_function(X)
            return np.logaddexp(0, z).sum() - z @ y + 0.5 * np.square(model.coef_).sum()

        return objective(coreset.X, coreset.y, coreset.weights) / objective(X, y) - 1

    return measure


@pytest.fixture
def check():
    def check(coreset, X, y, rows=None, weights=None):
        """The coreset has distinct rows from among `rows`, and their weight class by class."""
        rows = np.arange(len(X)) if rows is None else np.asarray(rows)
        weights = np.ones(len(X)) if weights is None else weights
        assert len(coreset) <= coreset.settings.size and (np.diff(coreset.indices) > 0).all()
        assert np.isin(coreset.indices, rows).all() and (coreset.weights > 0).all()
        np.testing.assert_array_equal(coreset.X, X[coreset.indices])
        np.testing.assert_array_equal(coreset.y, y[coreset.indices])
        for label in np.unique(y[rows]):
            expected = weights[rows][y[rows] == label].sum()
            assert coreset.weights[coreset.y == label].sum() == pytest.approx(expected, rel=1e-9)

    return check


@pytest.fixture
def same():
    def same(first, second):
        np.testing.assert_array_equal(first.indices, second.indices)
        np.testing.assert_array_equal(first.weights, second.weights)

    return same
