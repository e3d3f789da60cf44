"""Parquet files, folders, globs and URLs."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from dask_coreset import InputError
from dask_coreset.data import pieces
from dask_coreset.data.files import list_files
from dask_coreset.data.formats import parquet


@pytest.fixture
def folder(tmp_path, frame):
    frame[:100].to_parquet(tmp_path / "part-1.parquet", row_group_size=30)
    frame[100:200][frame.columns[::-1]].astype({"city": "category", "age": "f8"}).to_parquet(
        tmp_path / "part-2.parquet"
    )
    pd.DataFrame().to_parquet(tmp_path / "part-3.parquet")
    frame[200:].set_index(np.arange(100) * 3).to_parquet(tmp_path / "part-10.parquet")
    for name in ("part-4.parquet", "_SUCCESS"):
        (tmp_path / name).touch()
    for name in (".part-1.parquet.crc", "_metadata", "README.md"):
        (tmp_path / name).write_text("not data")
    return tmp_path


@pytest.mark.parametrize("chunk_rows", [None, 70])
@pytest.mark.parametrize("address", ["{}", "{}/part-*", "file://{}/"])
def test_a_folder_as_people_have_it_equals_the_clean_table(scan, frame, folder, address, chunk_rows):
    scanned, clean = (scan(data, "y", chunk_rows=chunk_rows) for data in (address.format(folder), frame))
    scanned.assert_same(clean)
    np.testing.assert_array_equal(scanned.rows.index, clean.rows.index)
    assert scanned.rows.table.schema.names == list(frame)


def test_tiny_files_share_chunks_but_not_just_one(open_source, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_PIECES", 4)
    for number in range(10):
        pd.DataFrame({"x": [number]}).to_parquet(tmp_path / f"{number}.parquet")
    assert [part.rows for part in open_source(tmp_path, needs_target=False).parts] == [4, 4, 2]


def test_paths_are_absolute_and_in_natural_order(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert [file.name for file in list_files(["."], None) if file.suffix == ".parquet"] == [
        str(folder / f"part-{number}.parquet") for number in (1, 2, 3, 4, 10)
    ]


def test_files_with_different_categories_share_one_encoding(scan, tmp_path):
    for number, kinds in enumerate([["a", "c"], ["a", "b"], [None, None], [np.nan, np.nan]]):
        column = pd.Categorical(kinds) if number < 3 else kinds
        pd.DataFrame({"kind": column, "y": [0, 1]}).to_parquet(tmp_path / f"{number}.parquet")
    for chunk_rows in (None, 2):
        scanned = scan(tmp_path, "y", chunk_rows=chunk_rows)
        assert scanned.encoding.feature_names == ("kind=a", "kind=b", "kind=c", "kind (missing)")
        assert scanned.X.argmax(axis=1).tolist() == [0, 2, 0, 1, 3, 3, 3, 3]


def test_hive_folders_become_columns(scan, frame, tmp_path):
    frame.to_parquet(tmp_path, partition_cols=["city", "y"])
    scanned = scan(tmp_path, "y", classifies=True)
    by_folder = frame.sort_values(["city", "y"], kind="stable")
    scanned.assert_same(scan(by_folder, "y", classifies=True))


def test_a_fault_names_its_file_and_row_within_a_shared_chunk(scan, frame, folder):
    frame.loc[207, "income"] = np.inf
    frame[200:].to_parquet(folder / "part-10.parquet")
    with pytest.raises(InputError, match=r"part-10\.parquet, row 7: the feature in column 'income' is infinite"):
        scan(folder, "y")


def test_bad_files_are_named(scan, frame, folder):
    path = folder / "part-10.parquet"
    frame.drop(columns="age").to_parquet(path)
    with pytest.raises(InputError, match=r"part-10\.parquet has no column 'age'"):
        scan(folder, "y")
    assert len(scan(folder, "y", exclude="age").rows) == 500
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"cannot read .*part-10\.parquet as Parquet"):
        scan(folder, "y")
    frame.to_csv(folder / "more.csv")
    for address, message in [(folder, "mixes formats"), (folder / "no", "not exist"), (folder / "x*", "no data files")]:
        with pytest.raises(InputError, match=message):
            scan(address, "y")


def test_identity_follows_the_content(open_source, frame, folder):
    path = folder / "part-10.parquet"
    before = open_source(folder, "y").identity()
    os.utime(path, (0, 0))
    assert open_source(folder, "y").identity() == before
    frame[200:].assign(y=1).to_parquet(path)
    after = open_source(folder, "y").identity()
    assert [name for name in after["data"] if after["data"][name] != before["data"][name]] == [str(path)]


def test_a_huge_row_group_is_cut_and_decoded_once(open_source, tmp_path, monkeypatch):
    pd.DataFrame({"x": np.arange(20_000.0)}).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(pieces, "MAX_CHUNK_ROWS", 1500)
    opened, begin = [], parquet._Batches
    monkeypatch.setattr(parquet, "_Batches", lambda *arguments: opened.append(1) or begin(*arguments))
    source = open_source(tmp_path, needs_target=False)

    def read(number):
        return source.reader.read(source.parts[number], number, (), None).table["x"].to_numpy()

    np.testing.assert_array_equal(np.concatenate([read(number) for number in range(14)]), np.arange(20_000))
    assert len(opened) == 1
    order = np.random.default_rng(0).permutation(14)
    with ThreadPoolExecutor(3) as pool:
        shuffled = dict(zip(order, pool.map(read, order), strict=True))
    np.testing.assert_array_equal(np.concatenate([shuffled[number] for number in range(14)]), np.arange(20_000))


@pytest.mark.slow
def test_s3(open_source, scan, frame, tmp_path, storage):
    import s3fs
    import zarr

    s3fs.S3FileSystem(**storage).mkdir("bucket")
    frame[:100].to_parquet("s3://bucket/rows/1.parquet", storage_options=storage)
    frame[100:].to_parquet("s3://bucket/rows/2.parquet", storage_options=storage)
    for name in ("rows.csv", "rows.csv.gz"):
        frame.to_csv(f"s3://bucket/{name}", index=False, storage_options=storage)
    for address in ("rows", "rows/", "rows/*.parquet", "rows.csv", "rows.csv.gz"):
        scanned = scan(f"s3://bucket/{address}", "y", storage_options=storage, chunk_rows=70)
        scanned.assert_same(scan(frame, "y"))
    assert "dummy" not in repr(scanned.source.identity())
    zarr.create_array("s3://bucket/X.zarr", data=np.eye(5), storage_options=storage)
    matrix = scan("s3://bucket/X.zarr", needs_target=False, storage_options=storage)
    np.testing.assert_array_equal(matrix.X, np.eye(5))
    assert "X.zarr" in repr(matrix.source.identity())
    with pytest.raises(InputError, match="s3://bucket/nothing does not exist"):
        open_source("s3://bucket/nothing", "y", storage_options=storage)
