"""Unusual labels and columns keep their values and types from the input to the output and back."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dask_coreset as dc


def build(*data, **options):
    return dc.build(*data, **{"problem": "logistic", "size": 40, "random_state": 0, **options})


def copies(coreset, folder):
    coreset.save(folder / "coreset.parquet")
    return dc.Coreset.load(folder / "coreset.parquet"), pickle.loads(pickle.dumps(coreset)), copy.deepcopy(coreset)


@pytest.fixture
def rows(arrays):
    return arrays[0][:400], (arrays[1][:400] == "yes").astype(int)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("labels", [np.array([2**70, 2**70 + 1]), np.array([3, 4], ">i4")], ids=["huge", "big-endian"])
def test_labels_that_arrow_lacks(rows, form, labels, tmp_path):
    X, y = form(rows[0].astype(">f8")), labels[rows[1]]
    coreset = build(X, y, store=tmp_path / "store")
    assert list(map(int, coreset.to_frame()["target"])) == y[coreset.indices].tolist()
    for other in copies(coreset, tmp_path):
        assert other.y.tolist() == y[coreset.indices].tolist()
        assert (other.model.predict(X) == y).mean() > 0.8


@pytest.mark.parametrize("kind", [int, bool])
def test_numbers_held_as_objects_are_labels_that_can_be_scored(rows, kind):
    X, y = rows[0], rows[1].astype(kind)
    coreset = build(X, y.astype(object))
    assert coreset.y.dtype == y.dtype and coreset.model.score(X, y) > 0.8


def test_columns_keep_their_types_and_raise_no_warning(rows, tmp_path):
    X, y = rows
    frame = pd.DataFrame(
        {
            "a": X[:, 0],
            "grade": pd.Categorical(np.arange(400) % 3, [2, 0, 1, 9], ordered=True),
            "town": pd.Categorical(np.where(X[:, 1] > 0, "Rye", "Ely")),
            "when": pd.date_range("2020", periods=400, tz="Europe/Paris", unit="s"),
            "label": pd.Categorical(y),
        }
    )
    with warnings.catch_warnings(action="error"):
        coreset = build(frame, target="label", exclude="when")
        coreset.model.predict(frame)
    expected = frame.iloc[coreset.indices].reset_index(drop=True)
    expected["grade"] = expected["grade"].cat.remove_unused_categories()  # no row that is shown has a 9
    for other in (coreset, *copies(coreset, tmp_path)):
        pd.testing.assert_frame_equal(other.to_frame()[frame.columns], expected)


def test_a_pipeline_knows_a_frames_names(rows):
    frame, y = pd.DataFrame(rows[0], columns=list("abcd")), rows[1]
    coreset = build(frame, y, problem=make_pipeline(StandardScaler(), LogisticRegression()))
    with warnings.catch_warnings(action="error"):
        assert coreset.model.score(frame, y) > 0.8
        coreset.objective.losses(coreset.prepared, [coreset.solution])


@pytest.mark.parametrize("route", ["build", "libsvm", "merge", "stream"])
def test_scaled_sparse_rows_are_written_as_they_came(rows, route, tmp_path):
    dense, y = (rows[0] * (rows[0] > 0)).round(3), rows[1]
    X, halves = sparse.csr_matrix(dense), (slice(200), slice(200, None))
    if route == "libsvm":
        dump_svmlight_file(X, y, str(tmp_path / "rows.svm"), zero_based=False)
        coreset = build(tmp_path / "rows.svm", standardize=True)
    elif route == "merge":
        coreset = dc.merge([build(X[half], y[half], standardize=True) for half in halves])
    elif route == "stream":
        coreset = build(((X[half], y[half]) for half in halves), standardize=True)
    else:
        coreset = build(X, y, standardize=True, chunk_rows=150)
    for other in (coreset, *copies(coreset, tmp_path)):
        np.testing.assert_array_equal(other.to_frame().iloc[:, :4], dense[coreset.indices])
        np.testing.assert_allclose(other.X.toarray(), dense[coreset.indices] / dense.std(axis=0))
