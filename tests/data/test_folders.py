"""Which files of a folder are rows, and what happens when they change."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray
import zarr
from deltalake import DeltaTable, write_deltalake

import dask_coreset as dc
from dask_coreset.data.formats import registry
from dask_coreset.data.formats.memory import open_memory
from dask_coreset.data.pieces import Format

pytestmark = pytest.mark.usefixtures("here")

WRITERS = {
    "parquet": lambda rows, path: rows.to_parquet(path),
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "npy": lambda rows, path: np.save(path, rows.to_records(index=False)),
}


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("given", [False, True])
def test_data_files_are_read_whatever_their_names_and_the_rest_is_listed(fit, feed, line, format, given):
    os.mkdir("in")
    for seed, name in enumerate([f"a.{format}", "000000_0", "b.json", "c.txt", f"a.{format}.bak", "_copy"]):
        WRITERS[format](line(100, seed), f"in/{name}")
    Path("in/notes.txt").write_text("Exported on Monday\n")
    Path("in/schema.json").write_text('{"version": 1}\n')
    Path("in/_SUCCESS").touch()
    coreset = fit("in", **{"format": format} if given else {})
    assert coreset.input_rows == 400
    assert coreset.summary()["skipped"] == f"4 files: 'a.{format}.bak', 'notes.txt', 'schema.json', '_copy'"
    coreset.save("saved.parquet")
    assert dc.load("saved.parquet").summary() == coreset.summary()
    streamed, rejects = feed("in", "--problem", "linear", "--target", "y", *["--format", format] * given)
    assert streamed.input_rows == 400 and not rejects


def test_format_overrules_names(fit, line):
    os.mkdir("in")
    WRITERS["jsonl"](line(100), "in/a.csv")
    WRITERS["parquet"](line(50), "in/b.parquet")
    with pytest.raises(dc.InputError, match=r"mixes formats.*--format"):
        fit("in")
    assert [fit("in", format=format).input_rows for format in ("jsonl", "parquet")] == [100, 50]
    Path("in/b.parquet").unlink()
    Path("in/000001_0.gz").write_bytes(gzip.compress(Path("in/a.csv").read_bytes()))
    assert fit("in", format="jsonl").input_rows == 200


def test_a_format_is_one_line_in_the_registry(fit, line, monkeypatch):
    def open_orc(files, name, spec):
        return open_memory(pd.concat([pd.read_orc(file.path) for file in files]), name)

    monkeypatch.setitem(registry.FORMATS, "orc", Format("orc", open_orc, (".orc",), rb"ORC"))
    os.mkdir("in")
    for name in ("a.orc", "000000_0"):
        line(100).to_orc(f"in/{name}")
    assert fit("in").input_rows == fit("in", format="orc").input_rows == 200


def test_hive_columns_survive_a_list_of_paths(fit, line):
    rows = line(300).assign(year=2024, region=["east", "west"] * 150)
    rows.assign(y=rows.y + 10 * (rows.region == "west")).to_parquet("t", partition_cols=["year", "region"])
    for data in (sorted(Path("t").glob("*/*/*.parquet")), ["t/year=2024/region=east", "t/year=2024/region=west"]):
        coreset = fit(data)
        assert coreset.encoding.feature_names == ("x", "region=east", "region=west")
        assert set(coreset.to_frame().year) == {2024}
        np.testing.assert_allclose(coreset.model.predict(rows), rows.y + 10 * (rows.region == "west"), atol=0.1)


def replace_in_second_pass(change):
    done = []
    return lambda progress: progress.passes and not done and done.append(change())


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("rows", [1000, 1500, 0])
def test_a_file_that_changes_during_a_build_is_named(fit, line, format, rows):
    os.mkdir("in")
    for seed in range(2):
        WRITERS[format](line(1000, seed), f"in/{seed}.{format}")
    path = f"in/1.{format}"
    change = replace_in_second_pass(lambda: WRITERS[format](line(rows, 1, -2), path) if rows else os.remove(path))
    with pytest.raises(dc.InputError, match=rf"1\.{format} (has changed|any more)"):
        fit("in", method="uniform", progress=change)


def test_a_zarr_chunk_that_changes_during_a_build_is_named(fit, line):
    array = zarr.create_array("a.zarr", data=line(1000).to_numpy(), chunks=(100, 2))
    with pytest.raises(dc.InputError, match=r"a\.zarr/c/7/0 has changed"):
        fit(
            "a.zarr",
            target=1,
            method="uniform",
            progress=replace_in_second_pass(lambda: array.set_basic_selection(750, 9)),
        )


def test_a_delta_table_gives_its_live_rows(fit, line):
    write_deltalake("t", pa.table(line(300, 0, -2).assign(part="old")), partition_by="part")
    write_deltalake("t", pa.table(line(300, 1).assign(part=["a b/%", None, "c"] * 100)), mode="overwrite")
    write_deltalake("t", pa.table(line(100, 2).assign(part="c", added=1.0)), mode="append", schema_mode="merge")
    DeltaTable("t").delete("x > 1")
    live = DeltaTable("t").to_pandas().sort_values("x", ignore_index=True)
    for format in (None, "parquet", "delta"):
        frame = fit("t", size=1000, format=format).to_frame()
        pd.testing.assert_frame_equal(frame[live.columns].sort_values("x", ignore_index=True), live)
    for part_of_it in (".", "t/part=c", "t/*/*.parquet", ["t", "t/part=c"]):
        with pytest.raises(dc.InputError, match="format 'delta', which is read only as a whole"):
            fit(part_of_it)


def test_a_delta_table_that_cannot_be_read_right_is_refused(fit, line):
    write_deltalake("t", pa.table(line(10)))
    log = Path("t/_delta_log/00000000000000000000.json")
    actions = {name: action for text in log.read_text().splitlines() for name, action in json.loads(text).items()}
    features = ["deletionVectors"]
    actions["protocol"] = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": features,
        "writerFeatures": features,
    }
    log.write_text("\n".join(json.dumps({name: action}) for name, action in actions.items()))
    assert fit("t").input_rows == 10
    actions["add"]["deletionVector"] = {
        "storageType": "u",
        "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^",
        "offset": 1,
        "sizeInBytes": 36,
        "cardinality": 2,
    }
    log.write_text("\n".join(json.dumps({name: action}) for name, action in actions.items()))
    with pytest.raises(dc.InputError, match="Delta Lake"):
        fit("t")


@pytest.mark.parametrize(
    ("marker", "name"), [("metadata/v1.metadata.json", "(?i)iceberg"), (".hoodie/hoodie.properties", "(?i)hudi")]
)
def test_iceberg_and_hudi_are_refused_by_name(fit, feed, line, marker, name):
    for folder in ("lake/t/data", Path("lake/t", marker).parent):
        os.makedirs(folder)
    Path("lake/t", marker).write_text("{}")
    line(10).to_parquet("lake/t/data/a.parquet")
    for data in ("lake/t", "lake", "lake/t/data", "lake/t/data/*.parquet"):
        with pytest.raises(dc.InputError, match=name):
            fit(data)
    assert "read only as a whole" in feed("lake/t", "--problem", "linear", "--target", "y", code=2)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("packing", [{"dtype": "int16", "scale_factor": 1e-3, "add_offset": 1.0}, {"dtype": "float32"}])
def test_cf_packing_is_decoded(fit, line, version, packing):
    rows = line(200)
    y = rows.y.where(rows.index % 50 > 0)
    dataset = xarray.Dataset({"X": (("row", "column"), rows[["x"]]), "y": ("row", y)})
    encoding = {name: {**packing, "_FillValue": -9999} for name in dataset}
    dataset.to_zarr("a.zarr", encoding=encoding, zarr_format=version, consolidated=False)
    with pytest.raises(dc.InputError, match=r"row 0: the target.* is missing"):
        fit("a.zarr")
    coreset = fit("a.zarr", drop_missing_target=True, size=200)
    np.testing.assert_allclose(np.c_[coreset.X, coreset.y], rows[y.notna()], atol=1e-3)


def test_a_watched_folder_reads_parquet_as_a_build_does(feed, line):
    os.mkdir("in")
    rows = line(400).set_axis(pd.Index(np.arange(400) * 7, name="customer"))
    rows.assign(x=rows.x.mask(rows.index == 7, np.inf)).to_parquet("in/a.parquet")
    pq.write_table(
        pa.table(line(400)), "in/b.parquet", write_page_checksum=True, compression="none", use_dictionary=False
    )
    content = Path("in/b.parquet").read_bytes()
    Path("in/b.parquet").write_bytes(content[:500] + bytes(8) + content[508:])
    coreset, rejects = feed("in", "--problem", "linear", "--target", "y")
    assert coreset.input_rows == 399 and coreset.encoding.feature_names == ("x",)
    assert ["infinite" in rejects[0]["reason"], "checksum" in rejects[1]["reason"]] == [True, True]


def test_files_of_a_delta_table_are_taken_only_if_all_are_live(fit, line):
    write_deltalake("lake/t", pa.table(line(300, 0, -2)))
    write_deltalake("lake/t", pa.table(line(200, 1)), mode="overwrite")
    for files in (sorted(Path("lake/t").glob("*.parquet")), "lake/t*/*.parquet", "lake/**/*.parquet"):
        with pytest.raises(dc.InputError, match="format 'delta', which is read only as a whole"):
            fit(files)
    write_deltalake("lake/t", pa.table(line(100, 2)), mode="append")
    assert fit(DeltaTable("lake/t").file_uris()).input_rows == 300


@pytest.mark.parametrize("format", ["parquet", "csv"])
@pytest.mark.parametrize("values", [["01", "02", "10", "11"], ["1", "2", "x", "y", "z"], ["7", "8", "9"]])
def test_a_watched_folder_types_hive_keys_as_a_build_does(fit, feed, line, values, format):
    for number, value in enumerate(values):
        os.makedirs(f"in/r={value}")
        rows = line(100, number)
        WRITERS[format](rows.assign(y=rows.y + 5 * (number % 2)), f"in/r={value}/rows.{format}")
    built, (streamed, rejects) = fit("in"), feed("in", "--problem", "linear", "--target", "y")
    assert not rejects and streamed.encoding.feature_names == built.encoding.feature_names
    rows = built.to_frame()[["x", "r"]]
    np.testing.assert_allclose(streamed.model.predict(rows), built.model.predict(rows), atol=1e-6)


def test_a_watched_folder_lists_what_it_skips(feed, line):
    os.mkdir("in")
    line(100).to_csv("in/a.csv", index=False)
    Path("in/notes.txt").write_text("exported on Monday\n")
    assert "notes.txt" in feed("in", "--problem", "linear", "--target", "y")[0].summary()["skipped"]


@pytest.mark.parametrize("length", [100, 30_000])
def test_a_long_text_that_repeats_is_not_written_out_for_each_row(scan, line, length):
    text = pa.DictionaryArray.from_arrays(np.zeros(2000, "i4"), ["x" * length])
    pq.write_table(pa.table(line(2000)).append_column("doc", text), "a.parquet", store_schema=False)
    for chunk_rows in (None, 500):
        read = scan("a.parquet", target="y", exclude="doc", chunk_rows=chunk_rows)
        assert sum(chunk.table.nbytes for chunk in read.chunks) < 400_000
        assert read.rows.table["doc"][1999].as_py() == "x" * length
        assert (read.rows.table["doc"].type == pa.string()) == (length == 100)
