"""Two reads put every coefficient within a tenth of a standard error of the full fit's, however many the rows."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import dask_coreset as dc

BLOCK = 125_000


def block(family, width, number):
    """Correlated columns, a skewed one, a heavy-tailed one and a 0/1 one, and then the target."""
    fixed, rng = np.random.default_rng(width), np.random.default_rng([width, number])
    mixing = np.eye(width) + fixed.normal(size=(width, width)) * 0.6 / np.sqrt(width)
    X = rng.standard_normal((BLOCK, width), np.float32) @ mixing
    X[:, 0], X[:, 1], X[:, 2] = np.exp(X[:, 0] / 2), rng.standard_t(5, BLOCK), X[:, 2] > 2
    z = X @ (fixed.normal(size=width) / np.sqrt(width))
    return np.c_[X, rng.random(BLOCK) < expit(1.5 * z - 1) if family == "logistic" else rng.poisson(np.exp(z / 2 - 1))]


def standard_errors_off(family, width, rows, seed):
    """How far each coefficient lies from the optimum, by a Newton step on all the rows, and the build's reads."""
    blocks = [dask.delayed(block)(family, width, number) for number in range(rows // BLOCK)]
    data = da.concatenate([da.from_delayed(each, (BLOCK, width + 1), float) for each in blocks])
    problem = LogisticRegression(C=np.inf) if family == "logistic" else PoissonRegressor(alpha=0)
    coreset = dc.build(data[:, :-1], data[:, -1], problem=problem, random_state=seed)
    assert not coreset.shortfalls
    query = np.r_[np.ravel(coreset.model.coef_), coreset.model.intercept_]
    gradient, hessian = 0, 0
    for number in range(rows // BLOCK):
        design = block(family, width, number)
        y, design[:, -1] = design[:, -1].copy(), 1
        mean = expit(design @ query) if family == "logistic" else np.exp(design @ query)
        gradient += (mean - y) @ design
        hessian += (design.T * (mean * (1 - mean) if family == "logistic" else mean)) @ design
    covariance = np.linalg.inv(hessian)
    return np.abs(covariance @ gradient) / np.sqrt(covariance.diagonal()), coreset.passes


@pytest.mark.parametrize("family", ["logistic", "poisson"])
@pytest.mark.parametrize(("width", "rows"), [(12, 1_000_000), pytest.param(24, 20_000_000, marks=pytest.mark.slow)])
def test_two_reads_are_within_a_tenth_of_a_standard_error(family, width, rows):
    distances, passes = standard_errors_off(family, width, rows, seed=0)
    assert distances.max() < 0.1 and passes <= 2
