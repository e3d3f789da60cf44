"""`refit` means what the estimator means on all the rows, also where its own weighted `fit` does not."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn import linear_model as lm
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVC, LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeClassifier

import dask_coreset as dc

rng = np.random.default_rng(0)
X = rng.normal(size=(12_000, 4)) * [2, 1.5, 1, 0.5]
Z = X @ [1, -0.7, 0.5, 0]
REAL, RARE = Z + rng.normal(size=len(X)), (Z + rng.logistic(size=len(X)) > 5.5).astype(int)
TREE = DecisionTreeClassifier(max_depth=2, class_weight="balanced")


def build_warned(estimator, y, **options):
    with pytest.warns(UserWarning, match=r"do not call fit.*coreset.refit\(\)"):
        return dc.build(X, y, problem=estimator, size=400, random_state=0, **options)


def name(estimator):
    return type(estimator).__name__


@pytest.mark.parametrize(
    "estimator",
    [
        lm.RidgeClassifier(class_weight="balanced"),
        TREE,
        ensemble.HistGradientBoostingClassifier(max_iter=15, max_depth=2, class_weight="balanced"),
        ensemble.VotingClassifier([("tree", TREE)], voting="soft"),
        ensemble.BaggingClassifier(TREE, 3, random_state=0),
    ],
    ids=name,
)
def test_balanced_classes_stay_balanced(estimator):
    y = np.array(["usual", "rare"])[RARE]
    coreset, full = build_warned(estimator, y), clone(estimator).fit(X, y).predict(X)
    for model in (coreset.model, coreset.refit()):
        assert balanced_accuracy_score(y, model.predict(X)) > balanced_accuracy_score(y, full) - 0.07


@pytest.mark.filterwarnings("ignore:do not call fit")
@pytest.mark.parametrize(
    "estimator",
    [
        lm.RidgeClassifier(),
        SVC(kernel="linear", C=0.01, tol=1e-6),
        lm.LogisticRegression(tol=1e-10),
        LinearSVC(tol=1e-10),
    ],
    ids=name,
)
def test_balanced_follows_the_estimators_own_rule_for_weights(estimator, tmp_path):
    estimator, rows = clone(estimator).set_params(class_weight="balanced"), slice(2000)
    weights = 1 + 4.0 * RARE[rows]
    coreset = dc.build(X[rows], RARE[rows], sample_weight=weights, problem=estimator, size=200, random_state=0)
    coreset.save(tmp_path / "saved.parquet")
    full = clone(estimator).fit(X[rows], RARE[rows], sample_weight=weights)
    for model in (coreset.model, coreset.refit(), dc.load(tmp_path / "saved.parquet").refit(estimator)):
        np.testing.assert_allclose(model.decision_function(X), full.decision_function(X), atol=5e-3)
        assert model.coef_.shape == full.coef_.shape


@pytest.mark.parametrize(
    ("estimator", "y", "reference"),
    [
        (lm.LogisticRegression(solver="saga"), RARE, lm.LogisticRegression(tol=1e-10)),
        (lm.Ridge(solver="sag"), REAL, lm.Ridge()),
        (lm.SGDRegressor(alpha=0.1), REAL, lm.Ridge(alpha=0.1 * len(X))),
        (LinearSVR(C=0.01), REAL, LinearSVR(C=0.01, tol=1e-6, max_iter=100_000, random_state=0)),
    ],
    ids=["saga", "sag", "SGD", "LinearSVR"],
)
def test_solvers_that_fail_on_large_weights_are_not_used(estimator, y, reference):
    model = build_warned(estimator, y).refit()
    assert type(model) is type(estimator) and not hasattr(estimator, "coef_")
    np.testing.assert_allclose(model.coef_, reference.fit(X, y).coef_, atol=1e-3)


def test_estimators_that_take_no_weights_get_them():
    np.testing.assert_allclose(build_warned(PCA(2), None).refit().components_, PCA(2).fit(X).components_, atol=1e-8)
    assert build_warned(GaussianMixture(1), None).refit().score(X) == pytest.approx(GaussianMixture(1).fit(X).score(X))


def test_a_plain_fit_that_is_right_and_the_wrappers_draw_no_warning():
    with warnings.catch_warnings(action="error"):
        dc.build(X, RARE, problem=lm.LogisticRegression(class_weight="balanced"), size=100)
        dc.CoresetClassifier(lm.LogisticRegression(solver="saga"), size=100).fit(X, RARE)


def test_another_estimator_and_some_features_of_a_table():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.where(X[:, 0] > 1, "high", "low"), y=REAL)
    coreset = dc.build(frame, target="y", problem="linear", size=100, random_state=0)
    ours = coreset.refit(lm.Ridge(alpha=3000), features=["kind", "b"]).predict(frame)
    columns = np.c_[frame.b, frame.kind == "high", frame.kind == "low"]
    np.testing.assert_allclose(ours, lm.Ridge(alpha=3000).fit(columns, REAL).predict(columns), atol=1e-7)
    assert len(coreset.refit(KMeans(2)).predict(frame)) == len(frame)
    with pytest.raises(dc.InputError, match=r"features must be some of a, b, c, d, kind"):
        coreset.refit(features=["y"])
    with pytest.raises(dc.InputError, match="classifier"):
        coreset.refit("logistic")


@pytest.mark.parametrize("standardize", [False, True])
def test_some_features_of_an_array(standardize):
    coreset = dc.build(X, REAL, problem="linear", size=100, standardize=standardize, random_state=0)
    some = X[:, [2, 0]]
    expected = lm.LinearRegression().fit(some, REAL).predict(some)
    np.testing.assert_allclose(coreset.refit(features=[2, 0]).predict(some), expected, atol=1e-7)


@pytest.mark.filterwarnings("ignore")
def test_a_file_keeps_the_model_of_all_the_rows_and_both_errors(tmp_path):
    coreset = dc.build(X, problem=PCA(2), size=4, pool_rows=1000, random_state=0)
    coreset.save(tmp_path / "saved.parquet")
    loaded = dc.load(tmp_path / "saved.parquet")
    np.testing.assert_allclose(loaded.model.explained_variance_, PCA(2).fit(X).explained_variance_)
    np.testing.assert_array_equal(loaded.refit().components_, coreset.refit().components_)
    assert (loaded.error, loaded.refit_error, loaded.stop_reason) == (0, coreset.refit_error, "reached its tolerance")
    assert loaded.refit_error > 1e-4 and loaded.shortfalls == coreset.shortfalls


def test_streams_merges_and_iterators_warn_once():
    with warnings.catch_warnings(action="ignore"):
        halves = [dc.build(X[half::2], RARE[half::2], problem="logistic", size=3) for half in (0, 1)]
    for make in (lambda: dc.merge(halves), lambda: dc.build(iter([(X, RARE)]), problem="logistic", size=3)):
        with pytest.warns(dc.ShortfallWarning) as caught:
            assert make().shortfalls
        assert len(caught) == 1


def test_a_refit_takes_its_features_in_the_order_given():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc"))
    coreset = dc.build(table, table.a + 2 * table.c, problem="linear", size=50, random_state=0)
    assert coreset.shortfalls == ()  # the fit is exact, so what a refit loses is rounding
    model = coreset.refit(features=["c", "a"])
    np.testing.assert_allclose(model.predict(table[["c", "a"]]), table.a + 2 * table.c, atol=1e-9)


def test_a_pipeline_whose_transformers_learn_from_a_sample_claims_no_error():
    rng = np.random.default_rng(0)
    X = rng.standard_t(4, (40_000, 6))
    y = X[:, 0] - X[:, 1] + rng.logistic(size=len(X)) > 0
    learning = make_pipeline(StandardScaler(), PCA(3), lm.LogisticRegression())
    with pytest.warns(dc.ShortfallWarning, match="a fit to the rows alone"):
        coreset = dc.build(X, y, problem=learning, size=500, random_state=0)
    assert coreset.error is None and coreset.refit_error is None
    fixed = make_pipeline(StandardScaler(), PolynomialFeatures(2), lm.LogisticRegression())
    assert dc.build(X, y, problem=fixed, random_state=0).refit_error < 1e-4
