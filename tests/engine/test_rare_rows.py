"""A few rows that decide a parameter are found and kept, and what cannot be right says so."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.mixture import GaussianMixture

import dask_coreset as dc

pytestmark = pytest.mark.filterwarnings("error::dask_coreset.ShortfallWarning", "ignore:do not call fit")


def with_dummies(rows, count, members, rng):
    dummies = np.zeros((rows, count))
    for column in dummies.T:
        column[rng.choice(rows, members, replace=False)] = 1
    return np.c_[rng.normal(size=(rows, 2)), dummies]


@pytest.mark.parametrize("seed", range(3))
def test_a_bare_loss_finds_the_coefficients_of_rare_columns(seed):
    def loss(X, y, query):
        return np.logaddexp(0, (1 - 2 * y) * (X @ query[:-1] + query[-1]))

    rng = np.random.default_rng(1)
    X = with_dummies(120_000, 3, 12, rng)
    y = 1.0 * (rng.random(len(X)) < expit(X @ [1, -0.5, 4.5, 4, 3.5] - 4))
    full = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, y)
    coreset = dc.build(X, y, problem=dc.Problem(loss, initial=np.zeros(6)), size=400, random_state=seed)
    np.testing.assert_allclose(coreset.model, np.r_[full.coef_[0], full.intercept_], atol=0.02)
    assert loss(X, y, coreset.model).sum() <= min(line.objective for line in coreset.history)


@pytest.mark.parametrize("size", [20, 60])
@pytest.mark.parametrize("unit", [1.0, 1e-3])
def test_least_squares_is_exact_at_any_size_and_keeps_rare_columns_if_there_is_room(size, unit, recwarn):
    rng = np.random.default_rng(size)
    X = with_dummies(100_000, 10, 6, rng)
    y = X @ (5 * rng.normal(size=12)) + rng.normal(size=len(X))
    X[:, 2:] *= unit
    coreset, full = dc.build(X, y, problem="linear", size=size, random_state=0), LinearRegression().fit(X, y)
    np.testing.assert_allclose(coreset.model.coef_, full.coef_, rtol=1e-7)
    assert coreset.passes == 2
    if size == 60 or not coreset.shortfalls:
        assert coreset.X.any(axis=0).all() and not coreset.shortfalls
        np.testing.assert_allclose(coreset.refit().coef_, full.coef_, rtol=1e-5)


def test_pca_is_exact_at_any_size_and_a_default_size_grows_until_the_rows_are_too():
    X = np.random.default_rng(0).normal(size=(80_000, 50)) * np.linspace(3, 1, 50)
    X[:, -1] = 700 * (np.arange(len(X)) < 4)
    full = PCA(3).fit(X)
    with pytest.warns(dc.ShortfallWarning, match=r"use `model`, or try size=1000"):
        small = dc.build(X, problem=PCA(3), size=100, random_state=0)
    for name in ("components_", "explained_variance_", "mean_", "noise_variance_"):
        np.testing.assert_allclose(getattr(small.model, name), getattr(full, name), rtol=1e-8, atol=1e-8)

    def left_out(model):
        return np.square(X - model.inverse_transform(model.transform(X))).sum()

    assert small.refit_error == pytest.approx(left_out(small.refit()) / left_out(full) - 1)
    assert left_out(dc.build(X, problem=PCA(3), random_state=0).refit()) / left_out(full) - 1 < 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_a_mixture_finds_small_far_components(seed):
    rng = np.random.default_rng(5)
    means, counts = np.r_[6 * rng.normal(size=(3, 3)), [[45, 15, 15], [15, 45, 15]]], [50_000] * 3 + [100] * 2
    X = rng.permutation(means.repeat(counts, axis=0) + rng.normal(size=(sum(counts), 3)))
    model = dc.build(X, problem=GaussianMixture(5), random_state=seed).model
    np.testing.assert_allclose(np.sort(model.weights_) * len(X), sorted(counts), rtol=0.02)


@pytest.mark.slow
def test_a_mixture_of_many_unequal_components_is_within_its_error():
    rng, count, width = np.random.default_rng(0), 15, 5
    means, shares = 8 * rng.normal(size=(count, width)), np.arange(1, count + 1) ** -2.5
    shares /= shares.sum()
    own = rng.choice(count, 120_000, p=shares)
    X = means[own] + rng.normal(size=(len(own), width)) * rng.uniform(0.2, 2, (count, width))[own]
    start = {"means_init": means, "weights_init": shares, "precisions_init": np.tile(np.eye(width), (count, 1, 1))}
    best = GaussianMixture(count, **start, init_params="random_from_data", random_state=0).fit(X)
    with pytest.warns(UserWarning, match="do not call fit"):
        coreset = dc.build(X, problem=GaussianMixture(count), random_state=0)
    assert best.score(X) - coreset.model.score(X) <= 10 * coreset.error


@pytest.mark.parametrize("rows", [3000, 100_000])
@pytest.mark.parametrize("kind", ["complete", "one dummy", "no counts"])
def test_separation_is_reported(rows, kind):
    rng = np.random.default_rng(0)
    X = with_dummies(rows, 1, 20, rng)
    problem, y = LogisticRegression(C=np.inf), X[:, 0] > 0
    if kind == "one dummy":
        y = (X[:, 0] + rng.logistic(size=rows) > 0) | (X[:, 2] == 1)
    elif kind == "no counts":
        problem, y = PoissonRegressor(alpha=0), rng.poisson(np.exp(X[:, 0] / 2)) * (1 - X[:, 2])
    with pytest.warns(dc.ShortfallWarning, match="separate .* add a penalty"):
        assert dc.build(X, y, problem=problem, size=100, random_state=0).error is None


def test_a_flat_loss_is_refused_unless_it_has_a_solver():
    def mistakes(X, y, query):
        return 1.0 * (y * (X @ query) <= 0)

    def solve(X, y, weights):
        return LogisticRegression(fit_intercept=False).fit(X, y, sample_weight=weights).coef_[0]

    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3))
    y = np.sign(X[:, 0] + rng.logistic(size=len(X)))
    for initial in (np.zeros(3), np.ones(3)):
        with pytest.raises(dc.InputError, match="flat almost everywhere"):
            dc.build(X, y, problem=dc.Problem(mistakes, initial=initial))
    with pytest.warns(dc.ShortfallWarning, match="rows alone"):
        coreset = dc.build(X, y, problem=dc.Problem(mistakes, solve=solve), size=500, pool_rows=5000, random_state=0)
    assert coreset.error is coreset.refit_error is None
    assert mistakes(X, y, coreset.model).sum() == min(line.objective for line in coreset.history)


@pytest.mark.filterwarnings("ignore::dask_coreset.ShortfallWarning")
@pytest.mark.parametrize("size", [15, 1000])
def test_least_squares_is_exact_on_nearly_collinear_columns(size):
    rng = np.random.default_rng(0)
    years = rng.uniform(1950, 2020, 100_000)
    X, y = years[:, None] ** np.arange(1, 5), np.sin(years / 10) + rng.normal(size=len(years))
    coreset = dc.build(X, y, problem="linear", size=size, random_state=0)
    best = np.polynomial.Polynomial.fit(years, y, 4)(years)
    np.testing.assert_allclose(coreset.model.predict(X), best, atol=1e-6)
    assert coreset.passes == 2


def test_least_squares_is_exact_though_the_pool_lacks_some_products_of_columns():
    rng = np.random.default_rng(1)
    X = np.c_[
        rng.normal(size=(90_000, 6)) * (rng.random((90_000, 6)) < 0.02), np.eye(30)[rng.integers(30, size=90_000)]
    ]
    y = X @ rng.normal(size=36) + rng.normal(size=len(X))
    with pytest.warns(dc.ShortfallWarning, match="second moments only approximately; try pool_rows="):
        coreset = dc.build(X, y, problem="linear", pool_rows=1000, random_state=1)
    np.testing.assert_allclose(coreset.model.predict(X), LinearRegression().fit(X, y).predict(X), atol=1e-9)
    assert (coreset.passes, coreset.error) == (2, 0)
