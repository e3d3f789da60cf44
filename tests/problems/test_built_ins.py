"""What holds for single built-in problems."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.mixture import GaussianMixture

import dask_coreset as dc
from dask_coreset.problems import resolve
from dask_coreset.problems.clustering.kmedian import KMedian


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (lm.LinearRegression(positive=True), "positive"),
        (lm.Ridge(alpha=-1), "alpha"),
        (lm.Ridge(alpha=np.ones(2)), "alpha"),
        (lm.Lasso(positive=True), "positive"),
        (lm.ElasticNet(l1_ratio=2), "l1_ratio"),
        (lm.HuberRegressor(epsilon=0.5), "epsilon"),
        (lm.QuantileRegressor(quantile=1), "quantile"),
        (lm.TweedieRegressor(power=0.5), "power"),
        (lm.TweedieRegressor(power=1, link="identity"), "link"),
        (lm.LogisticRegression(C=0), "C"),
        (lm.SGDClassifier(loss="perceptron"), "loss"),
        (lm.RidgeClassifier(positive=True), "positive"),
        (svm.LinearSVC(multi_class="crammer_singer"), "multi_class"),
        (svm.SVC(kernel="precomputed"), "kernel"),
        (svm.SVC(kernel="linear", probability=True), "probability"),
        (PCA("mle"), "n_components"),
        (GaussianMixture(covariance_type="round"), "covariance_type"),
        (KMedian(0), "n_clusters"),
        (lm.Ridge, r"an instance, Ridge\(\)"),
        (np.abs, "Problem"),
        ("lassso", "lasso"),
    ],
)
def test_what_is_not_handled_is_refused_by_name(estimator, name):
    with pytest.raises(dc.InputError, match=name):
        resolve(estimator)


@pytest.mark.parametrize(("name", "value"), [("poisson", -1), ("tweedie", -1), ("gamma", 0)])
def test_a_target_out_of_range_is_named_unless_its_row_is_absent(cases, name, value):
    X, y, weights = cases["gamma"].data(3000)
    y[2345] = value
    with pytest.raises(dc.InputError, match=f"row 2345: .* needs a .*target.*, but it is {value}"):
        dc.build(X, y, problem=name, size=50, pool_rows=200)
    weights[2345] = 0
    assert 2345 not in dc.build(X, y, problem=name, size=50, sample_weight=weights).indices


def test_exposure_gives_the_model_of_the_rate(cases):
    X, _, _ = cases["poisson"].data(3000)
    rng = np.random.default_rng(1)
    years = rng.uniform(0.1, 2, len(X))
    claims = rng.poisson(years * np.exp(0.3 * X[:, 0] - 1))
    frame, estimator = pd.DataFrame(X).assign(years=years, claims=claims), cases["poisson"].estimator
    coreset = dc.build(frame, target="claims", exposure="years", problem=estimator, size=100, random_state=0)
    full = clone(estimator).fit(X, claims / years, sample_weight=years)
    refit = clone(estimator).fit(coreset.X, coreset.y, sample_weight=coreset.weights)
    np.testing.assert_allclose(refit.predict(X), full.predict(X), rtol=1e-5)


def test_an_outlier_that_the_first_fit_did_not_see_does_not_derail_an_exponential(cases):
    X, y, weights = cases["poisson"].data(5000)
    X[123, 0] = 1e4
    objective, batch, solution = cases["poisson"].solved(X, y, weights)
    options = {"sample_weight": weights, "size": 100, "pool_rows": 600, "random_state": 0}
    coreset = dc.build(X, y, problem=objective.estimator, **options)
    assert objective.excess(objective.value(batch, coreset.solution), objective.value(batch, solution)) < 1e-5


def test_one_lasso_coreset_is_exact_for_every_strength(cases):
    X, y, _ = cases["lasso"].data(3000)
    coreset = dc.build(X, y, problem="lasso", size=40, random_state=0)
    for alpha in (1e-3, 0.1, 0.5):
        lasso = lm.Lasso(alpha=alpha, tol=1e-12, max_iter=100_000)
        ours = clone(lasso).fit(coreset.X, coreset.y, sample_weight=coreset.weights)
        np.testing.assert_allclose(ours.coef_, lasso.fit(X, y).coef_, atol=1e-8)


def test_a_lasso_on_more_columns_than_rows_finds_the_same_few(cases):
    X = sparse.random_array((200, 1500), density=0.05, rng=0, format="csr")
    y = X[:, :30] @ np.linspace(-3, 3, 30)
    case = cases["lasso"].with_parameters(alpha=2e-3)
    theirs = clone(case.estimator).fit(X.toarray(), y).coef_
    ours = case.solved(X, y, np.ones(200))[2][:-1]
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    np.testing.assert_array_equal(ours == 0, theirs == 0)


def test_huber_estimates_the_scale_and_survives_an_exact_fit_of_most_rows(cases):
    X, y, weights = cases["huber"].data()
    objective, batch, solution = cases["huber"].solved(X, y, weights)
    theirs = clone(objective.estimator).fit(X, y, sample_weight=weights)
    assert solution[-1] == pytest.approx(theirs.scale_, rel=1e-4)
    np.testing.assert_array_equal(objective.model(batch, solution).outliers_, theirs.outliers_)
    exact = np.where(np.arange(len(X)) % 5, X @ [1, 2, 3, 4], y)
    np.testing.assert_allclose(cases["huber"].solved(X, exact, weights)[2], [1, 2, 3, 4, 0, 0], atol=1e-6)


@pytest.mark.parametrize(
    "estimator", [PCA(2), PCA(), PCA(0.9), PCA(2, whiten=True), TruncatedSVD(2, algorithm="arpack")]
)
def test_a_subspace_from_second_moments_is_exact(cases, estimator):
    X = cases["pca"].data(3000)[0]
    ours, theirs = dc.build(X, problem=estimator, size=20, random_state=0).model, clone(estimator).fit(X)
    for name in vars(theirs):
        if name.endswith("_"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-7, err_msg=name)


@pytest.mark.parametrize(("width", "density"), [(30, 1.0), (1200, 0.01)])
def test_a_subspace_with_too_many_moments_is_still_close(width, density):
    X = sparse.random_array((3000, width), density=density, rng=0, format="csr") * 0.7 ** np.arange(width).clip(0, 8)
    coreset = dc.build(X, problem=TruncatedSVD(3), size=300, random_state=0)
    best = TruncatedSVD(3, algorithm="arpack").fit(X)
    kept = [np.square(model.transform(X)).sum() for model in (coreset.model, best)]
    assert kept[0] / kept[1] > (1 - 1e-9 if density == 1 else 0.9)


def test_a_mixtures_loss_is_its_negative_log_likelihood_and_its_excess_is_per_row(cases):
    X, _, weights = cases["mixture-full"].data()
    objective, batch, solution = cases["mixture-full"].solved(X / 1000, None, weights)
    losses = objective.losses(batch, [solution])[:, 0]
    np.testing.assert_allclose(losses, -objective.model(batch, solution).score_samples(X / 1000))
    assert losses.mean() < 0
    assert objective.excess(-10.0, -20.0) == pytest.approx(10 / weights.sum())


def test_one_median_is_the_geometric_median(cases):
    X, _, weights = cases["kmedian"].data()
    best = optimize.minimize(lambda centre: weights @ np.linalg.norm(X - centre, axis=1), np.zeros(4))
    model = KMedian(1, random_state=0).fit(X, sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_[0], best.x, atol=1e-3)
    assert model.score(X, sample_weight=weights) == pytest.approx(-best.fun)


def test_a_solver_that_stops_short_says_so(cases):
    for name in ("logistic", "lasso", "mixture-full"):
        objective, batch, solution = cases[name].solved(*cases[name].data())
        assert not objective.shortfalls(batch, solution)
        assert "stopped short" in objective.shortfalls(batch, 1.05 * solution)[0]


@pytest.mark.parametrize("seed", range(2))
def test_a_mixture_with_many_parameters_does_not_overfit_its_coreset(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(6000, 12)) / np.sqrt(rng.chisquare(4, (6000, 1)) / 4)
    coreset = dc.build(X, problem=GaussianMixture(3), size=600, random_state=seed)
    assert coreset.model.score(X) > GaussianMixture(3, random_state=seed).fit(X).score(X) - 1e-3


@pytest.mark.skipif("alpha" not in lm.LogisticRegression().get_params(), reason="needs scikit-learn 1.10")
@pytest.mark.parametrize(
    "estimator",
    [
        lambda: lm.LogisticRegression(alpha=300.0, tol=1e-10),
        lambda: lm.PoissonRegressor(alpha=0.05, l1_ratio=0.7, tol=1e-10),
        lambda: lm.TweedieRegressor(alpha=0.05, l1_ratio=0.7, tol=1e-10),
    ],
)
def test_the_penalties_of_newer_scikit_learn_are_honoured(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    y = (X[:, 0] + 0.3 * X[:, 1] + rng.logistic(size=len(X)) > 0).astype(int)
    model = dc.build(X, y, problem=estimator(), size=100, random_state=0).model
    np.testing.assert_allclose(model.coef_, estimator().fit(X, y).coef_, atol=1e-5)
    assert len(model.predict(X)) == len(X)


def test_collinear_columns_get_the_smallest_coefficients_as_in_scikit_learn(cases):
    X, y, _ = cases["logistic"].data(2000)
    X, estimator = np.c_[X, X[:, 0] - 3 * X[:, 1]], lm.LogisticRegression(C=np.inf, tol=1e-10)
    np.testing.assert_allclose(dc.build(X, y, problem=estimator).model.coef_, estimator.fit(X, y).coef_, atol=1e-5)


def test_pairwise_decisions_are_those_of_svc(cases):
    X, y, _ = cases["svm-pairs"].data()
    ours, theirs = dc.build(X, y, problem=cases["svm-pairs"].estimator).model, clone(cases["svm-pairs"].estimator)
    np.testing.assert_allclose(ours.decision_function(X), theirs.fit(X, y).decision_function(X), atol=1e-3)


def test_clusters_keep_the_numbers_of_their_initial_centres():
    centres = np.array([[5.0, 5], [0, 0], [-5, 5], [0, -8]])
    X = centres.repeat(500, axis=0) + np.random.default_rng(0).normal(size=(2000, 2))
    assert dc.build(X, problem=KMeans(4, init=centres), random_state=0).model.predict(centres).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("problem", "penalty"),
    [
        ("linear", "none"),
        ("poisson", "L2 with alpha=1"),
        (lm.ElasticNet(0.1), "L1 and L2 with alpha=0.1, l1_ratio=0.5"),
    ],
)
def test_the_summary_states_the_penalty(cases, problem, penalty):
    assert dc.build(*cases["poisson"].data()[:2], problem=problem).summary()["penalty"] == penalty
