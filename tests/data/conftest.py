"""Reads a source the way the engine does, without the engine."""

import io
import json
import os
import pickle
import sys
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dask_coreset as dc
from dask_coreset.cli import main
from dask_coreset.core.batch import Batch
from dask_coreset.core.errors import BadRowError
from dask_coreset.data import (
    DataSource,
    DataSpec,
    Encoding,
    fit_encoding,
    merge_profiles,
    open_source,
    profile_rows,
    restore_encoding,
)
from dask_coreset.methods.labels import factorize


@dataclass
class Scanned:
    source: DataSource
    encoding: Encoding
    chunks: list
    rows: Batch

    @property
    def X(self):
        return self.rows.X.toarray() if sparse.issparse(self.rows.X) else self.rows.X

    def assert_same(self, other):
        assert self.encoding.feature_names == other.encoding.feature_names
        np.testing.assert_allclose(self.X, other.X, rtol=1e-12)
        np.testing.assert_array_equal(self.rows.y, other.rows.y)
        np.testing.assert_array_equal(self.rows.weights, other.rows.weights)


def opened(data, y=None, *, sample_weight=None, needs_target=True, classifies=False, **options):
    spec = DataSpec(**options).for_problem(needs_target, classifies)
    return open_source(data, y, sample_weight=sample_weight, spec=spec)


def scan_all(data, y=None, *, sample_weight=None, needs_target=True, classifies=False, scratch=None, **options):
    source = opened(data, y, sample_weight=sample_weight, needs_target=needs_target, classifies=classifies, **options)
    spec, reader = source.spec, pickle.loads(pickle.dumps(source.reader))
    try:
        chunks = [
            reader.read(pickle.loads(pickle.dumps(part)), number, dask.get(source.graph, list(part.needs)), scratch)
            for number, part in enumerate(source.parts)
        ]
        encoding = fit_encoding(spec, merge_profiles(spec, [profile_rows(spec, chunk) for chunk in chunks]))
        encoding = restore_encoding(json.loads(json.dumps(encoding.describe(), allow_nan=False)))
        rows = encoding.shown(Batch.concat([encoding.encode(chunk) for chunk in chunks]))
        if classifies:
            codes, found = factorize(rows.y)
            rows = replace(rows, y=encoding.labels(found)[codes])
        return Scanned(source, encoding, chunks, rows)
    except BadRowError as error:
        raise source.locate(error) from None


@pytest.fixture(scope="session")
def scan():
    return scan_all


@pytest.fixture(scope="session", name="open_source")
def open_source_fixture():
    return opened


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 90, 300),
            "income": rng.normal(50, 20, 300).round(2),
            "city": rng.choice(["Köln", "Oslo", "Rome"], 300),
            "y": rng.integers(0, 2, 300),
        }
    )


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def line():
    """Rows near y = slope x."""

    def line(rows, seed=0, slope=2.0):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=rows)
        return pd.DataFrame({"x": x, "y": slope * x + 0.01 * rng.normal(size=rows)})

    return line


@pytest.fixture(scope="session")
def fit():
    def fit(*data, **options):
        target = {} if len(data) > 1 else {"target": "y"}
        return dc.build(*data, **{"problem": "linear", "size": 50, "random_state": 0, **target, **options})

    return fit


@pytest.fixture
def feed(here):
    """Runs `dask-coreset stream` on a folder, or on a file as standard input. Gives the coreset and the rejects."""

    def feed(path, *options, code=0):
        output = here / f"streamed-{len(list(here.iterdir()))}.parquet"
        words = [str(path) if Path(path).is_dir() else "-", "--once", "--settle", "0.001", "-o", str(output), *options]
        with open(os.devnull if Path(path).is_dir() else path, "rb") as piped, pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "stdin", piped)
            errors = io.StringIO()
            with redirect_stderr(errors), pytest.raises(SystemExit) as stopped:
                main(["stream", *words])
        assert stopped.value.code == code, errors.getvalue()
        rejects = Path(f"{output}.rejects.jsonl")
        lines = rejects.read_text().splitlines() if rejects.exists() else []
        return errors.getvalue() if code else (dc.load(output), [json.loads(line) for line in lines])

    return feed
