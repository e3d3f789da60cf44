"""Outputs and finished stores hold no value of a row that they do not show."""

import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray

import dask_coreset as dc

pytestmark = pytest.mark.usefixtures("here")


def in_list(values):
    return pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype="i4"), values)


FORMS = {
    "categorical": lambda words: words.dictionary_encode(),
    "list of categories": lambda words: in_list(words.dictionary_encode()),
    "struct of categories": lambda words: pa.StructArray.from_arrays([words.dictionary_encode()], ["to"]),
    "list of an enum": lambda words: pl.Series(in_list(words)).cast(pl.List(pl.Enum(words.to_pylist()))).to_arrow(),
    "views": lambda words: words.cast(pa.binary()).cast(pa.binary_view()),
    "list of views": lambda words: in_list(words.cast(pa.string_view())),
}


def people(line, form, rows, who="user"):
    words = pa.array([f"{who}{row}@example.com" for row in range(rows)])
    return pa.table(line(rows)).append_column("email", FORMS[form](words))


def addresses(content):
    return set(re.findall(rb"[a-z]{4}\d+@example", content))


def decompressed(path):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, (table := pq.read_table(path)).schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("form", FORMS)
def test_an_output_has_only_its_own_rows_values(fit, line, form):
    coreset = fit(people(line, form, 3000), exclude="email", store="store")
    assert len(addresses(pickle.dumps(coreset.to_table()))) == len(coreset)
    assert len(addresses(decompressed("store/coreset.parquet"))) == len(coreset)
    others = [path for path in Path("store").rglob("*") if path.is_file() and path.suffix != ".parquet"]
    assert others and not any(addresses(path.read_bytes()) or zipfile.is_zipfile(path) for path in others)


@pytest.mark.parametrize("form", FORMS)
def test_a_forgotten_batch_leaves_no_value(line, form):
    with dc.Stream("linear", 200, target="y", exclude="email", store="s") as stream:
        for who in ("gone", "stay"):
            stream.update(people(line, form, 50, who), batch_id=who)
            stream.checkpoint()
        stream.forget("gone")
        stream.coreset().save("c.parquet")
    stored = b"".join(path.read_bytes() for path in Path("s").rglob("*") if path.is_file())
    for content in (stored, decompressed("c.parquet")):
        assert {address[:4] for address in addresses(content)} == {b"stay"}


def test_numbers_that_came_as_text_are_not_listed_in_the_file(fit, line):
    rows = line(2000).assign(salary=[f"{70_000 + row}.25" for row in range(2000)])
    fit(rows).save("c.parquet")
    assert not re.findall(rb"7\d{4}\.25", pq.read_metadata("c.parquet").metadata[b"dask_coreset.record"])


def test_a_finished_store_is_not_read_again_and_is_mended_if_damaged(fit, line):
    rows, reports = line(3000), []
    first = fit(rows, store="store", chunk_rows=1000)
    again = fit(rows, store="store", chunk_rows=1000, progress=reports.append)
    pd.testing.assert_frame_equal(again.to_frame(), first.to_frame())
    assert not any(report.chunks_done for report in reports)
    losses = dc.loss_matrix("store").compute()
    next(Path("store/losses").rglob("c.0.0")).unlink()
    fit(rows, store="store", chunk_rows=1000)
    np.testing.assert_array_equal(dc.loss_matrix("store").compute(), losses)


def test_a_store_is_strict_json_and_its_blocks_open_in_xarray(fit, line):
    for _ in range(2):
        fit(line(2500), store="store", chunk_rows=1000, tol=np.inf)
    for path in Path("store").rglob("zarr.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)
    blocks = xarray.open_zarr("store", group="losses/0", consolidated=False)
    joined = np.concatenate([blocks[name] for name in sorted(blocks, key=int)])
    np.testing.assert_array_equal(joined[:, 0], dc.loss_matrix("store")[:, 0].compute())
