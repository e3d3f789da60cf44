"""The user's own `Problem`."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor

import dask_coreset as dc
from dask_coreset.problems import resolve
from dask_coreset.store.manifest import differences

rng = np.random.default_rng(0)
X = rng.standard_t(5, (6000, 9)) @ (np.eye(9) + rng.normal(size=(9, 9)) / 3)
Z = X @ rng.normal(size=9) / 3
REAL, LABELS = Z + rng.normal(size=len(X)), (Z + rng.logistic(size=len(X)) > 1).astype(int)


def logistic(X, y, query):
    z = X @ query[:-1] + query[-1]
    return np.logaddexp(0, z) - y * z


def squares(X, y, query):
    return (X @ query[:-1] + query[-1] - y) ** 2


def squares_gradient(X, y, query):
    return 2 * (X @ query[:-1] + query[-1] - y)[:, None] * np.c_[X, np.ones(len(X))]


def as_vector(model):
    return np.r_[np.ravel(model.coef_), model.intercept_]


def least_squares(X, y, weights):
    return as_vector(LinearRegression().fit(X, y, sample_weight=weights))


def fit_logistic(X, y, weights, C=np.inf):
    return LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10).fit(X, y, sample_weight=weights)


BEST_LOGISTIC = logistic(X, LABELS, as_vector(fit_logistic(X, LABELS, None))).sum()
BEST_SQUARES = squares(X, REAL, least_squares(X, REAL, None)).sum()
build = partial(dc.build, size=200, random_state=0)


@pytest.mark.parametrize(
    "columns",
    [X, X * np.geomspace(1e-4, 1e5, 9), X + 1e6, np.c_[X, X[:, 0] + X[:, 1], 0 * Z + 3, 0 * Z], sparse.csr_array(X)],
    ids=["plain", "unscaled", "offset", "redundant", "sparse"],
)
def test_a_bare_smooth_loss_is_solved_and_matched(columns):
    problem = dc.Problem(logistic, initial=np.zeros(columns.shape[1] + 1))
    coreset = build(columns, LABELS, problem=problem, pool_rows=2000)
    assert logistic(columns, LABELS, coreset.model).sum() / BEST_LOGISTIC - 1 < 1e-6
    np.testing.assert_allclose(np.bincount(coreset.y, coreset.weights), np.bincount(LABELS))
    assert not coreset.shortfalls


@pytest.mark.parametrize("given", [{"solve": least_squares}, {"gradient": squares_gradient, "initial": [0] * 10}])
def test_a_given_function_is_used(given):
    name, calls = next(iter(given)), []

    def counted(*arguments):
        calls.append(1)
        return given[name](*arguments)

    coreset = build(X, REAL, problem=dc.Problem(squares, **{**given, name: counted}))
    assert squares(X, REAL, coreset.model).sum() / BEST_SQUARES - 1 < 1e-9
    assert calls


def test_the_penalty_counts_once():
    problem = dc.Problem(logistic, initial=np.zeros(10), penalty=lambda query: 500 * query[:-1] @ query[:-1])
    expected = as_vector(fit_logistic(X, LABELS, None, C=1e-3))
    np.testing.assert_allclose(build(X, LABELS, problem=problem).model, expected, atol=1e-5)


def test_a_kinked_loss_is_solved_closely():
    def absolute(X, y, query):
        return np.abs(X @ query[:-1] + query[-1] - y)

    best = dc.build(X, REAL, problem=QuantileRegressor(alpha=0), size=len(X)).solution
    coreset = build(X, REAL, problem=dc.Problem(absolute, initial=np.zeros(10)))
    assert absolute(X, REAL, coreset.model).sum() / absolute(X, REAL, best).sum() - 1 < 1e-3


def test_a_negative_loss_with_a_domain_and_a_dict_for_a_query_needs_no_target():
    def surprise(X, y, query):
        return np.log(query["spread"]) + 0.5 * ((X[:, 0] - query["mean"]) / query["spread"]) ** 2

    values = 5 + X[:, :1] / 1000
    coreset = build(values, problem=dc.Problem(surprise, initial={"mean": 0, "spread": 1}))
    assert coreset.model["mean"] == pytest.approx(values.mean(), abs=1e-7)
    assert coreset.model["spread"] == pytest.approx(values.std(), rel=1e-4)
    assert coreset.error < 1e-7


@pytest.mark.parametrize("classes", [False, True])
def test_a_query_may_be_any_object_and_labels_stay_the_inputs_own(classes):
    def log_loss(X, y, model):
        return -np.log(model.predict_proba(X)[np.arange(len(y)), (y == "yes").astype(int)])

    y = np.array(["no", "yes"])[LABELS]
    coreset = build(X, y, problem=dc.Problem(log_loss, solve=fit_logistic, classes=classes))
    assert log_loss(X, y, coreset.model).sum() / BEST_LOGISTIC - 1 < 1e-3
    assert coreset.weights[coreset.y == "yes"].sum() == pytest.approx(LABELS.sum())


def test_a_rare_label_is_kept_though_the_problem_does_not_mention_classes():
    y = np.where(np.arange(len(X)) % 2000 == 7, 2, LABELS)
    coreset = build(X, y, problem=dc.Problem(squares, initial=np.zeros(10)), pool_rows=1000)
    np.testing.assert_allclose(np.bincount(coreset.y, coreset.weights), np.bincount(y), rtol=1e-6)


def writes_to_its_input(X, y, query):
    X -= 1
    return squares(X, y, query)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": lambda X, y, q: squares(X, y, q).mean()}, "one loss for each row.*leave the sum"),
        ({"loss": lambda X, y, q: (X @ q[:-1] - y[:, None]) ** 2}, "one loss for each row"),
        ({"loss": lambda X, y, q: None}, "real numbers"),
        ({"loss": lambda X, y, q: X @ q}, r"loss\(X, y, query\) raised ValueError"),
        ({"loss": lambda X, y, q: squares(X, y, q) / len(y)}, "different losses in different calls"),
        ({"loss": lambda X, y, q: np.where(y == REAL[4321], np.nan, squares(X, y, q))}, "row 4321: the loss is nan"),
        ({"loss": lambda X, y, q: -squares(X, y, q)}, "falls without bound"),
        ({"loss": writes_to_its_input}, "read-only"),
        ({"gradient": lambda X, y, q: squares_gradient(X, y, q) / 2}, "does not agree with the loss"),
        ({"gradient": lambda X, y, q: squares_gradient(X, y, q).sum(axis=0)}, "each row's gradient"),
        ({"solve": lambda X, y, w: least_squares(X, y, None)}, "ignores its weights"),
        ({"solve": lambda X, y, w: None}, "returned None"),
        ({"penalty": lambda q: q**2}, "one number"),
        ({"penalty": lambda q: np.nan}, "finite number"),
        ({"initial": None}, "needs solve=, or initial="),
        ({"initial": [np.nan] * 10}, "finite numbers"),
        ({"loss": "squares"}, "loss must be a function"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(dc.InputError, match=message):
        build(X, REAL, problem=dc.Problem(**{"loss": squares, "initial": np.zeros(10), **changes}))


def test_a_forgotten_or_missing_target_is_named():
    problem, frame = dc.Problem(squares, initial=np.zeros(10)), pd.DataFrame(X).assign(y=REAL)
    with pytest.raises(dc.InputError, match="no target was given"):
        build(X, problem=problem)
    frame.loc[17, "y"] = np.nan
    with pytest.raises(dc.InputError, match=r"row 17: the target is missing"):
        build(frame, target="y", problem=problem)


def test_a_solver_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr("dask_coreset.problems.custom.descent._LEGS", 0)
    coreset = build(X, REAL, problem=dc.Problem(squares, initial=np.zeros(10)))
    assert any("stopped short" in note for note in coreset.shortfalls)


SOURCE = """
import numpy as np
import dask_coreset as dc

SETTINGS, seen = {"delta": 1.0, "names": {"a", "b", "c"}}, []

def residual(X, y, query):
    return X @ query - y

def make(power):
    def loss(X, y, query):
        seen.append(len(X))
        return np.abs(residual(X, y, query) / SETTINGS["delta"]) ** power
    return loss

problem = dc.Problem(make(2), initial=[0, 0])
"""


def described(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return resolve(namespace["problem"]).describe()


@pytest.mark.parametrize("change", [("1.0", "2.0"), ("make(2)", "make(3)"), ("- y", "+ y"), ("np.abs", "np.cosh")])
def test_other_code_or_other_constants_make_another_problem(change):
    assert described(SOURCE.replace(*change)) != described(SOURCE)


def test_settings_inside_a_librarys_objects_make_another_problem():
    for loss in (lambda scale: stats.norm(0, scale).logpdf, lambda scale: np.vectorize(lambda x: x * scale)):
        first, again, other = (resolve(dc.Problem(loss(scale), initial=[0])).describe() for scale in (1, 1, 2))
        assert first == again != other


def test_comments_do_not_make_another_problem():
    assert described(f"# moved down\n{SOURCE}") == described(SOURCE)


def test_a_value_that_the_loss_both_reads_and_adds_to_is_part_of_the_problem():
    def make(offset):
        def loss(X, y, query):
            total = X @ query
            total += offset
            return total

        return resolve(dc.Problem(loss, initial=[0])).describe()

    assert make(1.0) == make(1.0) != make(2.0)
    assert described(f"{SOURCE}\nseen.append(3)") != described(SOURCE)


@pytest.mark.slow
def test_a_problem_is_the_same_in_another_process():
    script = f"{SOURCE}\nfrom dask_coreset.problems import resolve\nprint(resolve(problem).describe())"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str(described(SOURCE))


def test_a_store_of_the_first_release_knows_a_problem_by_its_name_alone():
    now = resolve(dc.Problem(squares, initial=np.zeros(10))).describe()
    assert not list(differences({"name": "Problem(squares)", "fingerprint": "0f"}, now, "problem"))
    assert list(differences({"name": "Problem(logistic)", "fingerprint": "0f"}, now, "problem"))
    assert list(differences({**now, "digest": "0f"}, now, "problem"))
