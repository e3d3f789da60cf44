import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

import dask_coreset as dc
from dask_coreset.cli import main
from dask_coreset.streaming import shards


def build(*data, **options):
    return dc.build(*data, **{"problem": "logistic", "size": 100, "random_state": 0, **options})


def test_coresets_built_apart_count_as_joined_end_to_end(labelled, check, excess):
    X, y = labelled(9000)
    weights = np.r_[np.ones(2990), np.zeros(10), np.ones(6000)]
    streamed = dc.Stream("logistic", 100, random_state=0)
    streamed.update(X[:3000], y[:3000], sample_weight=weights[:3000])
    merged = dc.merge([streamed.coreset(), build(X[3000:5000], y[3000:5000]), build(X[5000:], y[5000:])], size=60)

    assert len(merged) <= 60
    check(merged, X, y, weights=weights)
    assert excess(merged, X[weights > 0], y[weights > 0]) < 1e-5


def test_standardized_arrays_merge_under_the_statistics_of_all(labelled):
    X, y = labelled(4000)
    X = X * [1, 10, 100] + np.arange(4000)[:, None] / 1000
    merged = dc.merge([build(X[rows], y[rows], standardize=True) for rows in (slice(2000), slice(2000, None))])

    np.testing.assert_allclose(merged.X, ((X - X.mean(axis=0)) / X.std(axis=0))[merged.indices], atol=1e-9)


def test_shards_of_sorted_rows_are_nearly_as_good_as_one_build(labelled, check, excess):
    X, y = labelled(30_000)
    X, y = X[np.argsort(y)], np.sort(y)
    merged = dc.merge([build(X, y, shard=(number, 4), random_state=number) for number in (2, 0, 3, 1)])

    check(merged, X, y)
    assert merged.input_rows == 30_000
    assert excess(merged, X, y) < 1e-6


@pytest.mark.parametrize("count", [2, 3, 5])
def test_shards_of_uncounted_text_keep_identities_classes_and_categories(count, frames, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SMALL_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    frame = frames(3000).sort_values("label", ignore_index=True).assign(city=np.repeat(["x", "y", "z"], 1000))
    (tmp_path / "in").mkdir()
    for number, rows in enumerate(np.split(np.arange(3000), [700, 1900])):
        frame.loc[rows].to_csv(f"in/{number}.csv", index=False)
    monkeypatch.setattr("dask_coreset.data.pieces.TEXT_CHUNK_BYTES", 1 << 10)

    def run(line):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    for number in range(count):
        run(f"build in --problem logistic --target label --size 80 --shard {number}/{count} -o part-{number}.parquet")
    run("merge part-*.parquet -o all.parquet")

    assert len({tuple(dc.load(path).provenance["shard"]["chunks"]) for path in tmp_path.glob("part-*")}) > 1
    merged = dc.load("all.parquet").to_frame()
    pd.testing.assert_frame_equal(merged[frame.columns], frame.loc[merged["coreset_row"]].reset_index(drop=True))
    np.testing.assert_allclose(merged.groupby("label")["coreset_weight"].sum(), frame.groupby("label").size())
    assert set(merged["city"]) == {"x", "y", "z"}


def test_what_does_not_belong_together_is_refused(labelled, frames):
    X, y = labelled(300)
    first, second, third = (build(X, y, shard=(number, 3)) for number in range(3))
    whole, table = build(X, y), build(frames(300), target="label")
    for parts, message in [
        ([], "no coresets"),
        ([first, third], "shard 1/3 is missing"),
        ([first, second, third, second], "shard 1/3 is given twice"),
        ([first, build(X, y, shard=(1, 2))], "different splits"),
        ([first, second, build(X + 1, y, shard=(2, 3))], "different inputs"),
        ([first, second, third, whole], "some are not"),
        ([whole, build(X, y)], "count twice"),
        ([whole, build(X, y, problem=LogisticRegression(C=5))], "another problem.*C"),
        ([whole, build(X[:, :2], y)], "columns differ"),
        ([table, build(frames(300).rename(columns={"a": "z"}), target="label")], "columns differ"),
    ]:
        with pytest.raises(dc.InputError, match=message):
            dc.merge(parts)
    with pytest.raises(dc.InputError, match="from 0 to n - 1"):
        build(X, y, shard=(3, 3))
