"""A stream of full-sized leaves keeps its accuracy in the last build."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import dask_coreset as dc


@pytest.mark.parametrize("seed", range(3))
def test_the_last_reduction_loses_nothing_on_heavy_tails(seed):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 16)) @ (np.eye(16) + rng.normal(size=(16, 16)) / 4)
    X /= np.sqrt(rng.chisquare(4, (len(X), 1)) / 4)
    y = X @ rng.normal(size=16) / 4 + rng.logistic(size=len(X)) > 4.2
    with dc.Stream("logistic", 1000, random_state=seed) as rows:
        for start in range(0, len(X), 10_000):
            rows.update(X[start : start + 10_000], y[start : start + 10_000])
    best = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    ours, least = (
        np.logaddexp(0, (1 - 2 * y) * model.decision_function(X)).sum() + (model.coef_**2).sum() / 2
        for model in (rows.coreset().model, best)
    )
    assert ours / least - 1 < 1e-7
