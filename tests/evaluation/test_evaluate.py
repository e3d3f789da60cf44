import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import dask_coreset as dc
from dask_coreset.cli import main
from dask_coreset.evaluation import evaluating


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_t(5, (12_000, 4))
    return X, np.where(X @ [1, -1, 0.5, 0] + rng.logistic(size=len(X)) > 2, "yes", "no")


@pytest.fixture(scope="module")
def coreset(data):
    return dc.build(*data, problem="logistic", size=100, random_state=0)


@pytest.fixture
def large(monkeypatch):
    """Makes the data too large to keep from the first read."""
    monkeypatch.setattr(evaluating, "HELD_VALUES", 0)
    monkeypatch.setattr(evaluating, "POOL_ROWS", 3000)


def losses(X, y, query):
    return np.logaddexp(0, np.where(y == "yes", -1, 1) * (X @ query[:-1] + query[-1]))


def objective(data, query):
    return losses(*data, query).sum() + query[:-1] @ query[:-1] / 2


@pytest.mark.parametrize("passes", [1, 2])
def test_the_figures_are_exact_and_the_reads_are_counted(data, passes, request):
    if passes == 2:
        request.getfixturevalue("large")
    (X, y), reads = data, []
    rough = dc.build(X, y, problem="logistic", size=300, method="uniform", max_rounds=1, random_state=0)
    lazy = da.from_array(X, chunks=(3000, 4)).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    queries = np.random.default_rng(1).normal(size=(3, 5))
    found = dc.evaluate(rough, lazy, y, queries=queries, random_state=0)
    assert found.passes == passes and len(reads) == 4 * passes and found.input_rows == len(X)

    errors = [abs(rough.weights @ losses(rough.X, rough.y, q) / losses(X, y, q).sum() - 1) for q in queries]
    assert found.coreset.unseen_error == pytest.approx(max(errors))
    assert found.coreset.median_unseen_error == pytest.approx(np.median(errors))
    assert found.coreset.objective == pytest.approx(objective(data, rough.solution), rel=1e-12)
    full = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    optimum = objective(data, np.r_[full.coef_[0], full.intercept_])
    assert found.coreset.excess == pytest.approx(found.coreset.objective / optimum - 1, rel=0.02)


def test_a_default_coreset_beats_both_samples_and_the_seed_repeats(coreset, data):
    found = dc.evaluate(coreset, *data, random_state=0)
    assert found == dc.evaluate(coreset, *data, random_state=0)
    for sample in (found.uniform, found.stratified):
        assert sample.rows == len(coreset)
        assert found.coreset.excess < sample.excess / 1000 and found.coreset.unseen_error < sample.unseen_error / 3
    assert list(found.to_frame().index) == ["coreset", "uniform", "stratified", "model"]
    assert "30 unseen queries" in repr(found) and not found.notes


def test_weights_count_as_repeated_rows(coreset, data):
    X, y = data
    weights = np.arange(len(X)) % 3
    weighted = dc.evaluate(coreset, X, y, sample_weight=weights, queries=2, trials=1)
    repeated = dc.evaluate(coreset, X.repeat(weights, axis=0), y.repeat(weights), queries=2, trials=1)
    assert weighted.coreset.objective == pytest.approx(repeated.coreset.objective)
    assert weighted.reference == pytest.approx(repeated.reference)


def test_other_data_rescales_the_coreset_and_says_so(coreset, data):
    found = dc.evaluate(coreset, data[0][:6000], data[1][:6000], queries=5, trials=1, random_state=0)
    assert found.coreset.unseen_error < 0.1 and "scaled" in found.notes[0]


def test_a_uniform_sample_that_lacks_a_class_has_no_model(data):
    X, y = data[0], np.arange(12_000) < 5
    found = dc.evaluate(dc.build(X, y, problem="logistic", size=30), X, y, queries=2, random_state=0)
    assert found.uniform.objective == np.inf and np.isfinite(found.stratified.objective)
    assert "lack a class" in repr(found)


@pytest.mark.parametrize("problem", ["linear", KMeans(3)])
def test_problems_without_classes(data, problem, large):
    X = data[0]
    y = X[:, 0] ** 2 if problem == "linear" else None
    found = dc.evaluate(dc.build(X, y, problem=problem, size=100, random_state=0), X, y, queries=3, random_state=0)
    assert 0 <= found.coreset.excess < found.stratified.excess < np.inf


def test_bad_input_is_refused(coreset, data):
    X, y = data
    for arguments, options, message in [
        ((X, X, y), {}, "must be a Coreset"),
        ((coreset, X), {}, "needs a target"),
        ((coreset, X[:, :3], y), {}, "3 columns"),
        ((coreset, X, np.where(y == "yes", "maybe", y)), {}, "'maybe' is not one of the known classes"),
        ((coreset, X, y), {"queries": 0}, "queries must be"),
        ((coreset, X, y), {"trails": 3}, "trails"),
        ((coreset, X, y), {"sample_weight": np.zeros(len(X))}, "weight zero"),
    ]:
        with pytest.raises(dc.InputError, match=message):
            dc.evaluate(*arguments, **options)


def test_the_command_reads_a_saved_coreset_and_a_table(data, tmp_path):
    frame = pd.DataFrame(data[0][:3000], columns=list("abcd")).assign(kind=list("xyz") * 1000, label=data[1][:3000])
    saved, table = str(tmp_path / "coreset.parquet"), str(tmp_path / "data.csv")
    frame.to_csv(table, index=False)
    dc.build(table, target="label", problem="logistic", size=100, random_state=0).save(saved)
    result = CliRunner().invoke(main, ["evaluate", saved, table, "--seed", "0", "--queries", "5", "--json"])
    assert result.exit_code == 0, result.output
    scores = json.loads(result.stdout)
    assert scores["coreset"]["excess"] < 1e-6 < scores["uniform"]["excess"]


def test_all_sides_are_fitted_alike_and_the_model_has_its_own_line():
    rng = np.random.default_rng(0)
    X = 3 * rng.normal(size=(30, 5))[rng.integers(30, size=20_000)] + rng.normal(size=(20_000, 5))
    with pytest.warns(dc.ShortfallWarning):
        coreset = dc.build(X, problem=KMeans(30), size=100, random_state=0)
    found = dc.evaluate(coreset, X, queries=2, trials=1, random_state=0)
    assert found.coreset.objective == pytest.approx(-coreset.refit().score(X))
    assert found.model.objective == pytest.approx(-coreset.model.score(X))
    assert found.model.excess < 0.01 < found.coreset.excess
    assert "\nmodel " in repr(found)


def test_without_a_reference_there_is_no_excess(data):
    coreset = dc.build(*data, problem=DecisionTreeClassifier(max_depth=3), size=200, random_state=0)
    found = dc.evaluate(coreset, *data, queries=2, trials=1, random_state=0)
    assert found.reference is found.coreset.excess is found.model.excess is coreset.error is None
    assert np.isfinite(found.coreset.objective) and "no excess" in repr(found)
    assert "unknown" in dc.report.to_html(coreset, found)


def test_the_worst_class_and_category_are_named(data):
    frame = pd.DataFrame(data[0], columns=list("abcd")).assign(label=data[1])
    frame["shop"] = np.where(np.arange(len(frame)) % 400, np.where(frame.d > 0, "east", "west"), "kiosk")
    coreset = dc.build(frame, target="label", problem="logistic", size=100, random_state=0)
    found, rows = dc.evaluate(coreset, frame, queries=2, trials=3, random_state=0), coreset.to_frame()

    def totals(table, weights, by):
        chances = coreset.model.predict_proba(table)[np.arange(len(table)), (table.label == "yes").to_numpy(int)]
        return pd.Series(-weights * np.log(chances)).groupby(table[by].to_numpy()).sum()

    by_label, by_shop = (abs(totals(rows, coreset.weights, by) / totals(frame, 1, by) - 1) for by in ("label", "shop"))
    assert (found.coreset.class_error, found.worst_class) == (pytest.approx(by_label.max()), by_label.idxmax())
    assert found.coreset.category_error == pytest.approx(by_shop.max())
    assert found.worst_category == f"shop={by_shop.idxmax()}" and found.uniform.category_error == 1
