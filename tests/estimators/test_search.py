import time
import warnings

import dask
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import dask_coreset as dc

GRID = {"C": [1e-4, 1e-3, 1.0]}
TIGHT = LogisticRegression(solver="newton-cholesky", tol=1e-9)


def both(estimator, grid, X, y, fit=None, build=None, **options):
    ours = dc.CoresetSearchCV(estimator, grid, random_state=0, **options).fit(X, y, **fit or {}, **build or {})
    return ours, GridSearchCV(estimator, grid, **options).fit(X, y, **fit or {})


def assert_scores_agree(ours, theirs, rtol, prefix="split"):
    names = [name for name in theirs.cv_results_ if name.startswith(prefix)]
    assert names
    for name in names:
        np.testing.assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], rtol=rtol, err_msg=name)


def test_scores_and_choice_match_grid_search_on_a_rare_class(rare):
    scoring = ["neg_log_loss", "accuracy", "f1", "roc_auc", "average_precision"]
    ours, theirs = both(TIGHT, GRID, *rare, scoring=scoring, refit="neg_log_loss", cv=3, build={"chunk_rows": 7000})
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    assert_scores_agree(ours, theirs, 0.02, "mean_test")
    assert ours.best_params_ == theirs.best_params_
    assert len(ours.coreset_) <= 1000
    np.testing.assert_allclose(ours.best_estimator_.coef_, theirs.best_estimator_.coef_, atol=2e-3)
    assert ours.score(*rare) == pytest.approx(theirs.score(*rare), rel=1e-5)


def test_ranking_metrics_count_every_row_and_heed_the_positive_label(rare):
    X, y = rare[0], np.array(["well", "ill"])[rare[1]]
    precision = make_scorer(average_precision_score, response_method="decision_function", pos_label="ill")
    for scoring in ("roc_auc", precision):
        assert_scores_agree(*both(TIGHT, GRID, X, y, scoring=scoring, refit=False, cv=2), 0.002)


def test_passes_do_not_grow_with_folds_or_candidates(rare):
    labels = {}
    search = dc.CoresetSearchCV(TIGHT, {"C": np.logspace(-3, 1, 6)}, cv=7, refit=False)
    search.fit(*rare, progress=lambda progress: labels.setdefault(progress.label))
    assert list(labels) == ["survey", "folds", "scores"]
    assert not hasattr(search, "predict")


SPLITTERS = [
    4,
    StratifiedKFold(3, shuffle=True, random_state=0),
    TimeSeriesSplit(3, gap=17, max_train_size=150),
    ShuffleSplit(9, train_size=0.5, test_size=0.2, random_state=0),
    RepeatedStratifiedKFold(n_splits=4, n_repeats=3, random_state=0),
    [(np.arange(200), np.arange(150, 403))],
]


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_small_data_gives_grid_search_s_own_splits(cv):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(403, 3))
    y = np.array(["z", "a", "m"])[(X + rng.gumbel(size=X.shape)).argmax(axis=1)]
    estimator = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-10)
    options = {"fit": {"sample_weight": rng.random(403) + 0.5}, "build": {"chunk_rows": 97}}
    assert_scores_agree(*both(estimator, {"C": [0.01, 1]}, X, y, cv=cv, scoring="neg_log_loss", **options), 1e-6)


def test_leave_one_out():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(70, 2)), rng.normal(size=70)
    ours, theirs = both(Ridge(), {"alpha": [1, 30]}, X, y, cv=LeaveOneOut(), scoring="neg_mean_absolute_error")
    assert_scores_agree(ours, theirs, 1e-7)


def test_time_ordered_splits_do_not_see_the_future():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(80_000, 3))
    y = X[:, 0] * np.where(np.arange(len(X)) < 40_000, 1, -3) + rng.normal(size=len(X))
    ours, theirs = both(Ridge(), {"alpha": [1, 1e5]}, X, y, cv=TimeSeriesSplit(3))
    assert ours.cv_results_["split1_test_score"][0] < -0.5
    assert_scores_agree(ours, theirs, 1e-6)


def test_folds_of_light_rows_are_scored_as_well_as_heavy_ones(rare):
    fit = {"sample_weight": np.geomspace(1e-6, 1, 60_000)}
    options = {"cv": TimeSeriesSplit(3), "scoring": "neg_brier_score", "refit": False, "build": {"chunk_rows": 5000}}
    assert_scores_agree(*both(TIGHT, {"C": [100]}, *rare, fit=fit, **options), 0.004)


def test_a_model_that_memorizes_scores_no_better_than_chance():
    rng = np.random.default_rng(4)
    X, y = rng.normal(size=(40_000, 2)), rng.integers(2, size=40_000)
    search = dc.CoresetSearchCV(DecisionTreeClassifier(), {"max_depth": [2, None]}, size=3000, cv=2, refit=False)
    np.testing.assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], 0.5, atol=0.012)


def test_files_with_a_group_column_match_frames(shops, tmp_path):
    shops.to_parquet(tmp_path / "shops.parquet", row_group_size=700)
    search = dc.CoresetSearchCV("logistic", GRID, cv=GroupKFold(3), scoring="roc_auc", size=100, random_state=0)
    expected = search.fit(shops[["price", "kind"]], shops.sold, groups=shops.shop).cv_results_["mean_test_score"]
    search.fit(tmp_path / "shops.parquet", target="sold", groups="shop", chunk_rows=700)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)
    assert search.coreset_.encoding.width == 5
    assert search.predict_proba(shops).shape == (3000, 2)


def test_a_scorer_without_weights_sees_rows_in_proportion(rare):
    X, y = rare
    search = dc.CoresetSearchCV(TIGHT, {"C": [1]}, cv=2, refit=False, scoring=lambda model, X, y: y.mean())
    assert search.fit(X, y).best_score_ == pytest.approx(y.mean(), rel=0.03)


def test_clusters_are_scored_on_all_held_out_rows(rare):
    X = rare[0] + 9 * np.eye(5)[np.arange(60_000) % 3]
    ours, theirs = both(KMeans(n_init=2, random_state=0), {"n_clusters": [1, 3]}, X, None, cv=2, refit=False)
    assert_scores_agree(ours, theirs, 0.005)


def test_a_split_that_cannot_be_fitted_gets_the_error_score():
    X = np.random.default_rng(0).normal(size=(120, 2))
    y = np.r_[np.zeros(30), np.arange(30) % 2, np.arange(60) % 3].astype(int)
    search = dc.CoresetSearchCV(TIGHT, {"C": [1]}, cv=TimeSeriesSplit(3), error_score=0)
    with pytest.warns(FitFailedWarning, match="1 of 3 fits failed.*one class"):
        results = search.fit(X, y).cv_results_
    assert results["split0_test_score"] == 0
    assert results["split1_test_score"] == pytest.approx(TIGHT.fit(X[:60], y[:60]).score(X[60:90], y[60:90]))
    with pytest.raises(dc.InputError, match="one class"):
        search.set_params(error_score="raise").fit(X, y)


@pytest.mark.parametrize(
    ("options", "fit", "message"),
    [
        ({"cv": 1}, {}, "cv must be an integer of at least 2"),
        ({"cv": 500}, {}, "needs at least 500 rows"),
        ({}, {"groups": np.arange(100)}, "would ignore groups"),
        ({"cv": [([0, 0, 1], [2])]}, {}, "repeats some of its training rows"),
        ({"cv": [([0, 1], [100])]}, {}, "names row 100"),
        ({"cv": []}, {}, "no splits"),
        ({"scoring": ["f1", "accuracy"]}, {}, "refit must be False or one of f1, accuracy"),
        ({"param_grid": {"C": [1, -1]}}, {}, "C must be a positive number"),
        ({}, {"chunk_row": 5}, "did you mean 'chunk_rows'"),
    ],
)
def test_bad_arguments_are_named(rare, options, fit, message):
    with pytest.raises(dc.InputError, match=message):
        dc.CoresetSearchCV(TIGHT, GRID).set_params(**options).fit(rare[0][:100], rare[1][:100], **fit)


@pytest.mark.slow
def test_a_cluster_gives_the_same_results(rare):
    from dask_coreset.runtime import connect

    search = dc.CoresetSearchCV(TIGHT, GRID, scoring=["f1", "roc_auc"], refit="roc_auc", random_state=0)
    here, indices = search.fit(*rare, chunk_rows=9000).cv_results_, search.coreset_.indices
    with connect(workers=2) as client:
        there = search.fit(*rare, chunk_rows=9000, client=client).cv_results_
    for name in ("mean_test_f1", "mean_test_roc_auc"):
        np.testing.assert_array_equal(here[name], there[name])
    np.testing.assert_array_equal(indices, search.coreset_.indices)


def test_a_pipeline_s_own_steps_can_be_tuned():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(40_000, 2)) * [1, 30]
    y = (X[:, 0] ** 2 + X[:, 1] / 30 + rng.logistic(size=len(X)) > 1).astype(int)
    pipeline = Pipeline([("scale", StandardScaler()), ("powers", PolynomialFeatures()), ("model", TIGHT)])
    grid = {"powers__degree": [1, 2], "model__C": [1e-3, 1]}
    ours, theirs = both(pipeline, grid, X, y, cv=2, scoring="neg_log_loss")
    assert_scores_agree(ours, theirs, 0.01)
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_estimator_["powers"].degree == 2


def test_folds_that_differ_get_a_second_pass():
    rng = np.random.default_rng(6)
    X = rng.normal(size=(60_000, 3))
    y = (np.where(np.arange(len(X)) < 30_000, 4 * X[:, 0], 4 * X[:, 1]) + rng.logistic(size=len(X)) > 2).astype(int)
    labels = set()
    build = {"progress": lambda progress: labels.add(progress.label)}
    assert_scores_agree(*both(TIGHT, GRID, X, y, cv=2, scoring="neg_log_loss", refit=False, build=build), 0.002)
    assert "folds again" in labels


def test_trees_are_tuned_on_coresets_of_the_given_size():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(40_000, 2))
    y = (X[:, 0] > 0) ^ (X[:, 1] > 0.5) ^ (rng.random(len(X)) < 0.1)
    search = dc.CoresetSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 3]}, size=400, cv=2, random_state=0)
    search.set_params(scoring={"rows": lambda tree, X, y: tree.tree_.n_node_samples[0], "right": "accuracy"})
    search.set_params(refit="right").fit(X, y)
    assert search.cv_results_["mean_test_rows"].max() <= 400
    assert search.best_params_ == {"max_depth": 3}
    assert search.best_score_ == pytest.approx(search.score(X, y), abs=0.03)


def test_a_search_leaves_the_warning_filters_alone(rare):
    def meddle(model, X, y):  # as scikit-learn's own fits do, but held open until the threads overlap
        with warnings.catch_warnings(action="ignore"):
            time.sleep(0.02)
        return 0.0

    dc.CoresetSearchCV(DecisionTreeClassifier(), {"max_depth": [2]}, size=100, cv=2).fit(rare[0][:500], rare[1][:500])
    before = list(warnings.filters)
    with dask.config.set(num_workers=4):
        search = dc.CoresetSearchCV(DecisionTreeClassifier(), {"max_depth": [2, 3, 4]}, size=100, cv=4, scoring=meddle)
        search.fit(rare[0][:3000], rare[1][:3000])
    assert warnings.filters == before
