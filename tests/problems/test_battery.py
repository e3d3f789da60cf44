"""What holds for every built-in problem."""

import json

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import dask_coreset as dc
from dask_coreset.problems import restore
from dask_coreset.problems.registry import NAMES, OBJECTIVES, named_estimator, resolve

PENALTY_OFF = {"alpha": 0.0, "C": 1e9, "fit_intercept": True}


def outputs(model, X):
    """What a model says about rows, in a form that does not depend on the order of its clusters."""
    if hasattr(model, "cluster_centers_"):
        return model.cluster_centers_[model.predict(X)]
    methods = ("transform", "score_samples", "predict_proba", "decision_function", "predict")
    return next(getattr(model, name)(X) for name in methods if hasattr(model, name))


def assert_agrees_with_its_estimator(case):
    X, y, weights = case.data()
    objective, batch, solution = case.solved(X, y, weights)
    rows = np.arange(len(X)).repeat(weights.astype(int))
    theirs = clone(case.estimator).fit(X[rows], None if y is None else y[rows])
    ours = objective.model(batch, solution)
    tolerance = 0.03 if type(theirs).__name__.startswith("SGD") else 1e-3
    if type(theirs).__name__ == "SVC":  # with more than two classes its decision function counts votes
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=tolerance)
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    else:
        np.testing.assert_allclose(outputs(ours, X), outputs(theirs, X), atol=tolerance, rtol=tolerance)
    if hasattr(theirs, "score"):
        assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=tolerance, rel=tolerance)
    if hasattr(theirs, "coef_"):
        assert np.shape(ours.intercept_) == np.shape(theirs.intercept_)
        if tolerance < 0.01:
            np.testing.assert_array_equal(np.ravel(ours.coef_) == 0, np.abs(theirs.coef_).ravel() < 1e-10)


def test_the_solution_is_that_of_the_estimator_on_repeated_rows(case):
    assert_agrees_with_its_estimator(case)


@pytest.mark.parametrize("kind", ["balanced", "dict"])
def test_class_weight_means_what_it_means_to_the_estimator(classifier, kind):
    chosen = kind if kind == "balanced" else {"yes": 2.5} if classifier.target == "binary" else {3: 2.0, 9: 0.5}
    assert_agrees_with_its_estimator(classifier.with_parameters(class_weight=chosen))


def test_losses_are_those_of_single_rows_and_single_queries(case):
    objective, batch, solution = case.solved(*case.data())
    queries = [solution, *objective.neighbours(batch, solution, 16, np.random.default_rng(0))[:3]]
    losses = objective.losses(batch, queries)
    assert losses.shape == (len(batch), 4)
    some = batch.take(np.array([7, 2]))
    np.testing.assert_allclose(objective.losses(some.with_weights(np.ones(2)), queries[2:3]), losses[[7, 2], 2:3])
    assert objective.losses(batch.take(np.zeros(0, int)), queries).shape == (0, 4)
    assert min(objective.value(batch, query) for query in queries[1:]) > objective.value(batch, solution)


def test_an_expansion_measures_the_totals_of_its_columns(case):
    objective, batch, solution = case.solved(*case.data())
    for size in (8, 1000):
        expansion = objective.expand(batch, solution, np.random.default_rng(0), size)
        losses, scores, totals = expansion.measure(batch)
        np.testing.assert_allclose(losses, objective.losses(batch, [solution])[:, 0], atol=1e-9)
        np.testing.assert_allclose(totals, batch.weights @ expansion.columns(batch), atol=1e-4)
        assert scores.min() >= 0
        assert np.average(scores, weights=batch.weights) == pytest.approx(1, abs=0.5)


def test_slopes_and_curvatures_are_the_derivatives_of_the_loss(linear):
    objective, batch = linear.bound(*linear.data())
    form = objective.at(0.7).form if hasattr(objective, "at") else objective.form
    y = form.targets(batch)[0]
    z, step = np.random.default_rng(0).normal(size=y.shape), 1e-6 * np.eye(len(y))[:, :1]
    here, up, down = (form.loss.terms(at, y, 0.01) for at in (z, z + step, z - step))
    np.testing.assert_allclose(here.value, form.loss.value(z, y), atol=0.02 if linear.shape == "kinked" else 1e-12)
    np.testing.assert_allclose((up.value - down.value)[0] / 2e-6, here.slope[0], atol=1e-6, rtol=1e-6)
    bends = (up.slope - down.slope)[0] / 2e-6
    if bends.min() > -1e-6:  # a loss that is not convex reports a positive stand-in
        np.testing.assert_allclose(bends, here.curvature[0], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("change", ["unscaled", "offset", "redundant"])
def test_an_unpenalized_fit_does_not_depend_on_how_the_columns_are_written(linear, change):
    known = linear.estimator.get_params()
    names = (PENALTY_OFF.keys() & known.keys()) - ({"alpha"} if "C" in known else set())  # never both
    case = linear.with_parameters(**{name: PENALTY_OFF[name] for name in names})
    X, y, weights = case.data()
    if change == "offset" and "intercept_scaling" in known:
        case = case.with_parameters(intercept_scaling=1e6)
    changed = {
        "unscaled": X * [1e-2, 1, 1e3, 1e7],
        "offset": X + 1e6,
        "redundant": np.c_[X, X[:, 0] - 2 * X[:, 1], X[:, 3], np.full(len(X), 7.0), np.zeros(len(X))],
    }[change]
    plain, other = (
        objective.value(batch, solution)
        for objective, batch, solution in (case.solved(columns, y, weights) for columns in (X, changed))
    )
    assert other == pytest.approx(plain, rel=1e-6)


@pytest.mark.parametrize("name", ["pca", "kmeans", "kmedian", "mixture-full", "mixture-diag"])
def test_an_offset_or_a_constant_column_moves_no_cluster_and_no_component(cases, name):
    X, _, weights = cases[name].data()
    losses = []
    for columns in (X, X + 1e6, np.c_[X, np.full(len(X), 7.0)]):
        objective, batch, solution = cases[name].solved(columns, None, weights)
        own = objective.losses(batch, [solution])[:, 0]
        losses.append(own - own.mean())  # a constant column adds a constant to a log-likelihood
    np.testing.assert_allclose(losses[1:], [losses[0]] * 2, atol=2e-3)


def test_weights_of_a_million_only_rescale_the_penalty(case):
    X, y, weights = case.data()
    known, name = case.estimator.get_params(), type(case.estimator).__name__
    by_sum = name in ("Ridge", "RidgeClassifier", "HuberRegressor")
    rescaled = {"C": known["C"] / 1e6} if "C" in known else {"alpha": known["alpha"] * 1e6} if by_sum else {}
    objective, batch, solution = case.solved(X, y, weights)
    heavy = case.with_parameters(**rescaled).solved(X, y, 1e6 * weights)[2]
    assert objective.excess(objective.value(batch, heavy), objective.value(batch, solution)) < 1e-7


def test_sparse_rows_give_the_dense_solution(case):
    X, y, weights = case.data()
    X[np.abs(X) < 0.7] = 0
    objective, batch, solution = case.solved(X, y, weights)
    _, thin, found = case.solved(sparse.csr_array(X), y, weights)
    assert objective.value(thin, found) == pytest.approx(objective.value(batch, solution), rel=1e-7)


def test_a_description_restores_the_problem(case):
    description = json.loads(json.dumps(resolve(case.estimator).describe()))
    assert restore(description).estimator.get_params() == case.estimator.get_params()


@pytest.mark.parametrize("pool_rows", [None, pytest.param(3000, marks=pytest.mark.slow)])
def test_a_coreset_has_the_solution_of_all_rows(case, pool_rows):
    X, y, weights = case.data(30_000 if pool_rows else 1500)
    coreset = dc.build(
        X, y, problem=case.estimator, sample_weight=weights, size=150, random_state=0, pool_rows=pool_rows
    )
    objective, batch, solution = case.solved(X, y, weights)
    excess = objective.excess(objective.value(batch, coreset.solution), objective.value(batch, solution))
    assert excess < {"smooth": 1e-6, "kinked": 1e-5, "local": 1e-4}[case.shape]
    assert len(coreset.weights) <= 150
    assert coreset.weights.sum() == pytest.approx(weights.sum())
    assert not coreset.shortfalls
    assert len(outputs(coreset.model, X)) == len(X)


def test_five_distinct_rows_are_ordinary(case):
    X, y, _ = case.data()
    first = np.arange(5) if y is None else np.r_[0, 1, 2, np.argmin(y), np.argmax(y)]
    rows = np.tile(first, 100)
    coreset = dc.build(X[rows], None if y is None else y[rows], problem=case.estimator, size=60, random_state=0)
    objective, batch, solution = case.solved(X[rows], None if y is None else y[rows], np.ones(len(rows)))
    best = objective.value(batch, solution)
    assert objective.value(batch, coreset.solution) <= best + 1e-3 * abs(best) + 1e-3


def test_every_name_and_every_built_in_estimator_is_in_the_battery(cases):
    covered = {type(case.estimator).__name__ for case in cases.values()} | {"MiniBatchKMeans"}
    assert {path.rpartition(".")[2] for path in OBJECTIVES} == covered
    assert all(type(named_estimator(name)).__name__ in covered and not resolve(name).traits.black_box for name in NAMES)
