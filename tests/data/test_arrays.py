"""Matrices in memory, in Dask, in .npy files and in Zarr."""

import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from dask_coreset import InputError
from dask_coreset.data import fit_encoding, is_one_shot
from dask_coreset.results.transformer import with_encoder

RNG = np.random.default_rng(0)
X, Y, W = RNG.normal(size=(100, 4)), RNG.normal(size=100), RNG.integers(0, 4, 100).astype(float)


def spoiled(values, place, value):
    values = values.astype(object if isinstance(value, str) else float)
    values[place] = value
    return values


def assert_rows(scanned):
    np.testing.assert_array_equal(scanned.X, X)
    np.testing.assert_array_equal(scanned.rows.y, Y)
    np.testing.assert_array_equal(scanned.rows.weights, W)


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, np.ndarray.tolist, sparse.coo_matrix, sparse.csc_array]
)
def test_every_form_gives_the_same_rows(scan, form):
    scanned = scan(form(X), Y[:, None], sample_weight=W, chunk_rows=30)
    assert_rows(scanned)
    assert [len(chunk) for chunk in scanned.chunks] == [30, 30, 30, 10]


def test_arrays_are_read_as_views_and_keep_float32(open_source):
    single = X.astype(np.float32)
    source = open_source(single, Y, chunk_rows=30)
    encoded = fit_encoding(source.spec, None).encode(source.reader.read(source.parts[1], 1, (), None))
    assert encoded.X.dtype == np.float32
    assert np.shares_memory(encoded.X, single)


@pytest.mark.parametrize("data", [np.asfortranarray(X), X[:, ::2], X[::-1], X[:, :3]])
def test_memory_order_survives_pickling(open_source, data):
    source = open_source(data, Y, chunk_rows=30)
    parts = source.parts[1], pickle.loads(pickle.dumps(source.parts[1]))
    here, there = (source.reader.read(part, 1, (), None).X for part in parts)
    assert (here.strides[1] == 8) == (there.strides[1] == 8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": spoiled(X, (42, 2), np.nan)}, "row 42: the feature in column 2 is NaN"),
        ({"data": sparse.csr_array(spoiled(X, (42, 2), -np.inf))}, "row 42: the feature in column 2 is infinite"),
        ({"data": spoiled(X, (42, 2), "many")}, "row 42: column 2 must be a number, but is 'many'"),
        ({"y": spoiled(Y, [71, 72], np.nan)}, "row 71: the target is missing .* 2 rows"),
        ({"y": spoiled(Y, 71, np.inf)}, "row 71: the target is infinite"),
        ({"y": spoiled(Y, 71, "high")}, "row 71: the target must be a number, but is 'high'"),
        ({"y": ["a"] * 99 + [np.nan], "classifies": True}, "row 99: the target is missing"),
        ({"sample_weight": spoiled(W, 33, -1)}, r"row 33: the sample weight is negative \(-1.0\)"),
        ({"sample_weight": spoiled(W, 33, np.nan)}, "row 33: the sample weight is missing"),
        ({"sample_weight": spoiled(W, 33, np.inf)}, "row 33: the sample weight is infinite"),
        ({"y": Y[1:]}, "lengths differ: the data has 100 rows, but y has 99"),
        ({"y": X}, r"one value a row, but has shape \(100, 4\)"),
        ({"y": [{1}] * 100, "classifies": True}, "numbers or strings, not set"),
        ({"y": None}, "needs a target"),
        ({"data": Y}, "reshape"),
        ({"data": (X, Y)}, "pass X and y apart"),
        ({"data": [(X, Y), (X, Y)]}, r"iter\(batches\)"),
        ({"data": None}, "must be an array"),
        ({"data": X * 1j}, "complex"),
    ],
)
def test_bad_input_is_named(scan, changes, message):
    with pytest.raises(InputError, match=message):
        scan(**{"data": X, "y": Y, **changes}, chunk_rows=30)


def test_an_absent_row_may_hold_anything_and_input_is_not_written_to(scan):
    data, weights = spoiled(X, 5, np.nan), spoiled(W, 5, 0)
    assert np.isfinite(scan(data, spoiled(Y, 5, np.nan), sample_weight=weights).X).all()
    assert np.isnan(data[5]).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_standardizing_counts_weights_as_repeats(scan, form):
    data = np.where(X > 0, X + 1e3, 0)
    scanned = scan(form(data), Y, sample_weight=W, standardize=True, chunk_rows=30)
    scaler = StandardScaler(with_mean=form is np.asarray).fit(np.repeat(data, W.astype(int), axis=0))
    np.testing.assert_allclose(scanned.X, scaler.transform(data))
    np.testing.assert_allclose(sparse.csr_array(scanned.encoding.decode(scanned.rows).X).toarray(), data, atol=1e-9)
    model = Ridge().fit(scanned.X, Y)
    np.testing.assert_allclose(with_encoder(scanned.encoding, model).predict(form(data)), model.predict(scanned.X))


def test_columns_of_a_matrix_are_chosen_by_position(scan):
    assert_rows(scan(np.column_stack([Y, X, W, Y]), target=0, sample_weight="5", exclude=[6]))


def cuts():
    return st.lists(st.integers(0, 100), max_size=4).map(lambda at: tuple(np.diff([0, *sorted(at), 100]).tolist()))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(cuts(), cuts(), cuts(), st.booleans(), st.sampled_from([None, 17]))
def test_dask_arrays_line_up_however_they_are_chunked(scan, x_chunks, y_chunks, w_chunks, unknown, chunk_rows):
    arrays = da.from_array(X, (x_chunks, 3)), da.from_array(Y, (y_chunks,)), da.from_array(W, (w_chunks,))
    if unknown:
        arrays = [array[da.ones(100, dtype=bool, chunks=(array.chunks[0],))] for array in arrays]
    assert_rows(scan(*arrays[:2], sample_weight=arrays[2], chunk_rows=chunk_rows))


def test_dask_mixes_with_numpy_and_has_a_stable_identity(open_source, scan):
    lazy = da.from_array(X, 30)
    assert_rows(scan(lazy.persist(), Y, sample_weight=da.from_array(W, 7)))
    assert open_source(lazy, Y).identity() == open_source(da.from_array(X.copy(), 30), Y.copy()).identity()
    assert open_source(lazy, Y).identity()["data"] != open_source(lazy + 1, Y).identity()["data"]
    assert open_source(lazy, Y).identity()["y"] != open_source(lazy, spoiled(Y, 50, 0)).identity()["y"]


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_files(scan, tmp_path, order):
    (tmp_path / "X").mkdir()
    np.save(tmp_path / "X/2.npy", np.asarray(X[:45], order=order))
    np.save(tmp_path / "X/10.npy", np.asarray(X[45:], order=order))
    np.save(tmp_path / "y.npy", Y)
    assert_rows(scan(tmp_path / "X", str(tmp_path / "y.npy"), sample_weight=W, chunk_rows=30))
    (tmp_path / "X/10.npy").write_bytes((tmp_path / "X/10.npy").read_bytes()[:-8])
    with pytest.raises(InputError, match=r"10\.npy is truncated"):
        scan(tmp_path / "X", Y)


def test_zarr_arrays_and_groups(open_source, scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.save_group("data.zarr", X=X, y=Y, w=W)
    assert_rows(scan("data.zarr", target="y", sample_weight="w", chunk_rows=30))
    assert_rows(scan(zarr.open("data.zarr/X", mode="r"), "data.zarr/y", sample_weight=W))
    with pytest.raises(InputError, match="no array 'label'; its arrays are 'X', 'w', 'y'"):
        scan("data.zarr", target="label")
    source = open_source("data.zarr", "y")
    (tmp_path / "data.zarr").rename(tmp_path / "gone")
    with pytest.raises(InputError, match="cannot read"):  # and not a chunk of zeros
        source.reader.read(source.parts[0], 0, (), None)


def test_only_iterators_are_one_shot():
    assert is_one_shot(iter([X]))
    assert not any(map(is_one_shot, [X, [X], "a.csv", da.from_array(X)]))
