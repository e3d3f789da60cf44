"""Every kind of input, on either driver and from the command line, gives the answer of the plain array."""

import json
import warnings
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

from dask_coreset import InputError, runtime
from dask_coreset import frank_wolfe as fw
from dask_coreset.cli import main


@pytest.fixture
def frame(rng, tmp_path, monkeypatch):
    frame = pd.DataFrame(rng.normal(size=(12_000, 3)), columns=["a", "b", "c"])
    frame["side"] = np.where(frame.a + frame.b > 0.5, "up", "down")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows").mkdir()
    for part, (start, stop) in enumerate([(0, 5000), (5000, 5000), (5000, 5001), (5001, None)]):
        frame[start:stop].to_parquet(f"rows/{part}.parquet", index=False)
    frame.to_csv("rows.csv", index=False)
    return frame


@pytest.fixture
def X(frame):
    return frame[["a", "b", "c"]].to_numpy()


@pytest.mark.parametrize("kind", ["frame", "dask frame", "dask array", "sparse", "folder", "csv"])
def test_inputs_agree(kind, frame, X):
    y = frame.side.to_numpy()
    data, labels = {
        "frame": (frame, None),
        "dask frame": (dd.from_pandas(frame, npartitions=3), None),
        "dask array": (da.from_array(X, chunks=(5000, 2)), y),
        "sparse": (sparse.csr_array(X), y),
        "folder": ("rows", None),
        "csv": ("rows.csv", None),
    }[kind]
    options = {"target": "side"} if labels is None else {}
    ball, expected = fw.minimum_enclosing_ball(data, **options), fw.minimum_enclosing_ball(X)
    assert ball.indices.tolist() == expected.indices.tolist() and ball.radius == pytest.approx(expected.radius)
    svm, expected = fw.hard_margin_svm(data, labels, **options), fw.hard_margin_svm(X, y)
    assert svm.indices.tolist() == expected.indices.tolist() and svm.margin == pytest.approx(expected.margin)


def test_a_model_of_a_table_predicts_on_tables(frame):
    frame["kind"] = np.where(frame.c > 0, "p", "q")
    svm = fw.hard_margin_svm(frame, target="side", standardize=True)
    assert (svm.predict(frame[["kind", "c", "b", "a"]]) == frame.side).all()
    assert (svm.predict(frame) == frame.side).all() and len(svm.feature_names) == len(svm.coef)


def test_rows_without_a_target_can_be_left_out(frame, X):
    whole = fw.hard_margin_svm(frame, target="side")
    frame.loc[whole.indices, "side"] = None
    rest = frame.dropna()
    found = fw.hard_margin_svm(frame, target="side", drop_missing_target=True)
    assert found.indices.tolist() == rest.index[fw.hard_margin_svm(rest, target="side").indices].tolist()


def test_progress_counts_the_passes(frame):
    seen = []
    ball = fw.minimum_enclosing_ball("rows", exclude=["side"], progress=seen.append)
    assert seen[-1].passes == ball.passes <= 3


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.zeros((0, 2)), {}, "no rows"),
        (np.zeros(4), {}, "2 dimensions"),
        (np.eye(2) * 1e200, {}, "too large"),
        (np.eye(2), {"tolerance": 1}, "no option 'tolerance'"),
        (np.eye(2), {"sample_weight": [1, 2]}, "no row weights"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message), warnings.catch_warnings(action="ignore"):
        fw.minimum_enclosing_ball(data, **options)


@pytest.mark.slow
def test_a_cluster_gives_the_same_results(frame, X, rng):
    likelihoods = rng.random((20_000, 4)) ** [1, 1, 2, 9]
    calls = [
        lambda **on: fw.minimum_enclosing_ball("rows", target="side", **on),
        lambda **on: fw.hard_margin_svm("rows", target="side", **on),
        lambda **on: fw.l2_svr("rows", target="a", features=["b", "c"], epsilon=2, **on),
        lambda **on: fw.minimum_enclosing_ellipsoid(X, chunk_rows=5000, **on),
        lambda **on: fw.k_center(X, 2, chunk_rows=5000, **on),
        lambda **on: fw.mixture_weights(likelihoods, chunk_rows=5000, **on),
    ]
    expected = [call() for call in calls]
    with runtime.connect(None, None, 2) as client:
        for call, local in zip(calls, expected, strict=True):
            found = call(client=client)
            assert (found.indices.tolist(), found.weights.tolist()) == (local.indices.tolist(), local.weights.tolist())
        with pytest.raises(InputError, match="not separable"):
            fw.hard_margin_svm(X, np.arange(len(X)) % 2, client=client)


def run(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_ball_command(frame, X):
    expected = fw.minimum_enclosing_ball(X)
    assert f"{expected.radius:.10g}" in run("ball rows --exclude side --output support.csv").stdout
    support = pd.read_csv("support.csv")
    assert support.coreset_row.tolist() == expected.indices.tolist()
    assert support.side.tolist() == frame.side[expected.indices].tolist()
    np.testing.assert_allclose(support.coreset_weight @ support[["a", "b", "c"]], expected.center, atol=1e-9)
    assert "iteration limit" in run("ball rows --exclude side --max-iter 1", code=1).stderr


def test_margin_command(frame, X):
    found = json.loads(run("margin rows.csv --target side --json -o support.parquet").stdout)
    assert found["classes"] == ["down", "up"] and found["feature_names"] == ["a", "b", "c"]
    assert ((X @ found["coef"] + found["intercept"] > 0) == (frame.side == "up")).all()
    assert pd.read_parquet("support.parquet").coreset_row.tolist() == found["indices"]
    assert "--C" in run("margin rows.csv --target side --features a,c", code=2).stderr
    assert "margin" in run("margin rows.csv --target side --features a,c --C 1").stdout
    assert "part of the input" in run("margin rows.csv --target side -o rows.csv", code=2).stderr


def test_supporting_rows_have_their_own_types_and_no_other_rows_values(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=60), "b": rng.normal(size=60), "code": ["NA", *map(str, range(59))]})
    table.to_csv(tmp_path / "a.csv", index=False)
    named = table.assign(code=pd.Categorical(table.code))
    for solve in (fw.minimum_enclosing_ball, partial(fw.densest_ball, tol=0.5)):
        assert solve(tmp_path / "a.csv", exclude="code").rows.table["code"].type == "int64"
        result = solve(named, exclude="code")
        assert set(result.rows.table["code"].chunk(0).dictionary.to_pylist()) == set(table.code[result.indices])
