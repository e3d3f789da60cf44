import copy
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression

import dask_coreset as dc
from dask_coreset.core.settings import SUMMARIZERS

pytestmark = pytest.mark.usefixtures("small_tree")


def stream(problem="logistic", size=100, **options):
    return dc.Stream(problem, size, random_state=0, **options)


@pytest.mark.parametrize(("order", "bound"), [("shuffled", 1e-5), ("by label", 2e-3), ("by feature", 2e-3)])
def test_a_deep_tree_trains_the_same_model(order, bound, labelled, send, check, excess):
    X, y = labelled(20_000)
    rows = np.argsort({"shuffled": np.zeros(len(y)), "by label": y, "by feature": X[:, 0]}[order], kind="stable")
    X, y = X[rows], y[rows]
    coreset = send(stream(), X, y, 700).coreset()

    check(coreset, X, y)
    assert excess(coreset, X, y) < bound  # a uniform sample of this size has about 4e-2
    assert coreset.provenance["covered"] == {"rows": 20_000, "start": 0, "stop": 20_000}


def test_the_result_depends_on_neither_batching_nor_asking(labelled, send, same):
    X, y = labelled(6000)
    asked = stream()
    for number in range(6):
        send(asked, X, y, 1000, number, number + 1).coreset()
    single = stream()
    for row, label in zip(X, y, strict=True):
        single.update(row, label)

    for other in (asked, single, send(stream(), X, y, 6000)):
        same(other.coreset(), send(stream(), X, y, 333).coreset())


def test_few_rows_come_back_whole_and_are_copies(labelled):
    X, y = labelled(60)
    few, reused = stream(), np.empty((30, 3))
    for start in (0, 30):
        reused[:] = X[start : start + 30]
        few.update(reused, y[start : start + 30])
    reused[:] = 0

    np.testing.assert_array_equal(few.coreset().X, X)
    np.testing.assert_array_equal(few.coreset().weights, 1)


def test_weights_add_up_and_rows_without_weight_keep_their_places(labelled, check):
    X, y = labelled(5000)
    weights = np.random.default_rng(1).integers(0, 4, 5000).astype(float)
    weighted = stream()
    for rows in np.array_split(np.arange(5000), 7):
        weighted.update(X[rows], y[rows], sample_weight=weights[rows])

    check(weighted.coreset(), X, y, np.flatnonzero(weights), weights)


def test_one_class_gives_rows_but_no_model_until_another_comes(labelled, check):
    X, _ = labelled(5003)
    y = np.array(["common"] * 5000 + ["late", "later", "later"], object)
    growing = stream()
    growing.update(X[:5000], y[:5000])
    early = growing.coreset()
    check(early, X, y, range(5000))
    with pytest.raises(dc.InputError, match="one class"):
        early.model  # noqa: B018

    growing.update(X[5000:], y[5000:])
    check(growing.coreset(), X, y)
    assert growing.coreset().model.classes_.tolist() == ["common", "late", "later"]


def test_least_squares_stays_exact(labelled, send):
    X, _ = labelled(8000)
    y = X @ [1, 2, 3] + X[:, 0] ** 2
    model = send(stream("linear"), X, y, 500).coreset().model

    np.testing.assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_, rtol=1e-7)


def test_kmeans_finds_clusters_that_come_one_after_another(send):
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(4, 2)) * 10, 2000, axis=0) + rng.normal(size=(8000, 2))
    problem = KMeans(4, n_init=3, random_state=0)
    model = send(stream(problem), X, None, 500).coreset().model

    assert -model.score(X) < 1.001 * problem.fit(X).inertia_


@pytest.mark.parametrize("method", SUMMARIZERS)
def test_every_method_streams(method, labelled, send, check, excess):
    X, y = labelled(5000)
    coreset = send(stream(method=method, max_rounds=2), X, y, 500).coreset()

    check(coreset, X, y)
    assert excess(coreset, X, y) < 0.3


def test_a_loss_of_ones_own_streams(labelled, send):
    X, _ = labelled(5000)
    problem = dc.Problem(lambda X, y, query: np.square(X - query).sum(axis=1), initial=np.zeros(3))

    np.testing.assert_allclose(send(stream(problem), X, None, 500).coreset().model, X.mean(axis=0), atol=1e-4)


def test_sparse_rows_stay_sparse(labelled, send, excess):
    X, y = labelled(6000)
    X[np.abs(X) < 0.7] = 0
    X, y = X[np.argsort(y)], np.sort(y)
    coreset = send(stream(), sparse.csr_array(X), y, 500).coreset()

    assert sparse.issparse(coreset.X)
    assert excess(coreset, X, y) < 5e-3


def test_categories_and_gaps_that_come_late_are_encoded_as_in_a_build(frames):
    frame = frames(8000).assign(city=["x", "y"] * 4000, note="kept")
    frame.loc[[3000, 7990], "city"] = ["rare", "last"]
    frame.loc[5000:5100, "b"] = np.nan
    options = {"target": "label", "exclude": ["note"], "standardize": True}
    tables = stream(**options)
    for number, start in enumerate(range(0, 8000, 500)):
        batch = frame[start : start + 500]
        tables.update(batch[batch.columns[::-1]] if number % 2 else batch)
    coreset, built = tables.coreset(), dc.build(frame, problem="logistic", size=100, **options)

    assert coreset.encoding.feature_names == built.encoding.feature_names
    assert set(coreset.to_frame()["city"]) == {"x", "y", "rare", "last"}
    pd.testing.assert_frame_equal(coreset.to_frame()[frame.columns], frame.loc[coreset.indices].reset_index(drop=True))
    assert np.abs(coreset.model.predict_proba(frame) - built.model.predict_proba(frame)).mean() < 1e-3


def test_a_row_may_be_a_dict_and_a_target_a_series_or_an_array(frames):
    frame = frames(40)
    tables = stream()
    tables.update(frame[["a", "b", "c"]][:20], frame["label"][:20])
    tables.update(frame[["a", "b", "c"]][20:39], frame["label"].to_numpy()[20:39])
    tables.update(frame.to_dict("records")[39], target="label")

    pd.testing.assert_frame_equal(tables.coreset().to_frame()[frame.columns], frame)


def test_files_collections_and_iterators_are_batches(frames, tmp_path, check):
    frame = frames(9000)
    X, y = frame[["a", "b", "c"]].to_numpy(), frame["label"].to_numpy()
    frame[:5000].to_parquet(tmp_path / "first.parquet", row_group_size=1000)
    files = stream(target="label", chunk_rows=1000)
    files.update(tmp_path / "first.parquet")
    files.update(frame[start : start + 1000] for start in range(5000, 9000, 1000))
    check(files.coreset(), X, y)

    lazy = stream()
    lazy.update(da.from_array(X, chunks=2000), da.from_array(y, chunks=3000))
    check(lazy.coreset(), X, y)

    pairs = ((X[start : start + 900], y[start : start + 900]) for start in range(0, 9000, 900))
    check(dc.build(pairs, problem="logistic", size=100), X, y)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (np.where(X[3, 1] == X, np.nan, X), y), "row 3.*column 1 is NaN"),
        (lambda X, y: (X[:, :2], y), "2 columns, but the stream has 3"),
        (lambda X, y: (X, y[:-1]), "lengths differ"),
        (lambda X, y: (X, y.astype(str)), "target is text"),
        (lambda X, y: (X, np.where(y, np.nan, y)), "target is missing"),
        (lambda X, y: (X, None), "needs a target"),
        (lambda X, y: (pd.DataFrame(X, columns=list("abc")), y), "named columns"),
        (lambda X, y: (iter([(X, y)] * 3 + [(X * np.inf, y)]), None), "infinite"),
    ],
)
def test_a_bad_batch_is_refused_and_changes_nothing(spoil, message, labelled, send, same):
    X, y = labelled(3000)
    hurt = send(stream(), X, y, 1000, 0, 2)
    with pytest.raises(dc.InputError, match=message):
        hurt.update(*spoil(X[2000:], y[2000:]), batch_id=2)

    same(send(hurt, X, y, 1000, 2).coreset(), send(stream(), X, y, 1000).coreset())


def test_a_target_outside_the_losss_range_is_refused_at_once(labelled):
    X, y = labelled(10)
    counts = stream("poisson")
    counts.update(X, y)
    with pytest.raises(dc.InputError, match="row 0"):
        counts.update(X, y - 2)
    assert counts.rows == 10


def test_a_word_among_numbers_is_refused_even_alone_in_its_batch(frames):
    tables = stream(target="label")
    tables.update(frames(100))
    with pytest.raises(dc.InputError, match="holds numbers, but also 'oops'"):
        tables.update(frames(1).assign(a="oops"))


def test_an_empty_stream_says_so(labelled):
    X, y = labelled(5)
    empty = stream()
    empty.update(X[:0], y[:0])
    with pytest.raises(dc.InputError, match="no rows"):
        empty.coreset()


def test_rows_held_grow_with_the_logarithm(labelled):
    growing, held = stream(), []
    for number in range(1, 65):
        growing.update(*labelled(1024, number))
        held.append(sum(len(summary.rows) for summary in growing._state.select(None, None)))

    assert max(held) < 2 * max(held[:16]) < 10_000


def test_a_copy_goes_on_like_the_original(labelled, send, same):
    X, y = labelled(6000)
    original = send(stream(), X, y, 1000, 0, 3)
    for twin in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        same(send(twin, X, y, 1000, 3).coreset(), send(stream(), X, y, 1000).coreset())


@pytest.mark.slow
def test_workers_summarize_the_leaves_to_the_same_coreset(labelled, send, same):
    from dask_coreset.runtime import connect

    X, y = labelled(30_000)
    with connect(workers=2) as client:
        remote = send(stream(client=client), X, y, 1000).coreset()
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)

    assert sum(executed.values()) >= 25
    same(remote, send(stream(), X, y, 1000).coreset())
