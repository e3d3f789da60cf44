"""One random table gives the same encoded rows in every format, however it is cut, and through every interface."""

import gzip
import json
from itertools import pairwise
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

import dask_coreset as dc

pytestmark = pytest.mark.usefixtures("here")
ROWS = 160
ROLES = {"target": "label", "exclude": ["ref"], "categorical": ["code"]}
WORDS = ["--problem", "logistic", "--target", "label", "--exclude", "ref", "--categorical", "code"]


def random_columns(rng):
    """Python values, None for a gap. Each column but the first changes its nature from some late row on."""

    def draw(early, late=(), gaps=0.0):
        start = rng.integers(ROWS // 2, ROWS - 10)
        values = [
            (choices := [*early, *(late if row >= start else ())])[rng.integers(len(choices))] for row in range(ROWS)
        ]
        return [None if rng.random() < gaps else value for value in values]

    labels = [(["no", "yes"], ["maybe"]), ([True, False], ["Unknown"]), ([0, 1], [2]), ([True, False], [])]
    return {
        "size": rng.normal(size=ROWS).round(4).tolist(),
        "count": draw(range(5), [0.5, None, -2.25]),
        "late": draw([None], [1.5, 3]),
        "flag": draw([True, False], ["Unknown"] * rng.integers(2), 0.1),
        "town": draw(["Köln", "a,b", 'the "Hague"', "x;y"], ["two\nlines", 12], 0.05),
        "code": draw([1, 2, 30], [None, 4]),
        "ref": draw(range(1000), ["A7"] * 200),
        "label": draw(*labels[rng.integers(len(labels))]),
    }


def expected_rows(columns):
    """The encoding that the manual describes, made without the package."""
    numbers = pd.DataFrame({name: columns[name] for name in ("size", "count", "late")}, dtype=float)
    blocks = [numbers.fillna(numbers.mean()), numbers.isna().loc[:, numbers.isna().any()]]
    for name in ("flag", "town", "code"):
        words = pd.Series([None if value is None else str(value) for value in columns[name]], dtype=object)
        blocks.append(pd.get_dummies(words, dummy_na=words.isna().any()))
    return np.hstack(blocks).astype(float)


def as_frame(columns, rows):
    """With the types that pandas finds for these rows alone."""
    return pd.DataFrame({name: values[rows] for name, values in columns.items()})


def as_table(columns, rows):
    def column(values):
        mixed = len({str if isinstance(value, str) else bool for value in values if value is not None}) > 1
        return [value if value is None else str(value) for value in values] if mixed else values

    return pa.table({name: column(values[rows]) for name, values in columns.items()})


def as_json_lines(columns, rows):
    records = [dict(zip(columns, values, strict=True)) for values in list(zip(*columns.values(), strict=True))[rows]]
    return "".join(json.dumps(record) + "\n" for record in records).encode()


WRITERS = {
    "csv": lambda columns, rows: as_frame(columns, rows).to_csv(index=False).encode(),
    "semicolons.csv": lambda columns, rows: as_frame(columns, rows).to_csv(index=False, sep=";", decimal=",").encode(),
    "tsv": lambda columns, rows: as_frame(columns, rows).to_csv(sep="\t", lineterminator="\r\n").encode("utf-8-sig"),
    "csv.gz": lambda columns, rows: gzip.compress(as_frame(columns, rows).to_csv(index=False).encode()),
    "jsonl": as_json_lines,
    "parquet": None,
}


def write(columns, format, cuts, rng):
    Path("in").mkdir()
    for number, rows in enumerate(cuts):
        path = Path(f"in/{number}.{format}")
        if format == "parquet":
            pq.write_table(as_table(columns, rows), path, row_group_size=rng.integers(5, 100))
        else:
            path.write_bytes(WRITERS[format](columns, rows))
    return sorted(Path("in").iterdir())


def random_cuts(rng):
    edges = [0, *np.sort(rng.choice(np.arange(20, ROWS), rng.integers(1, 5), replace=False)), ROWS]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def assert_rows(coreset, columns):
    np.testing.assert_allclose(coreset.X, expected_rows(columns), rtol=1e-12)
    assert [str(label).lower() for label in coreset.y] == [str(label).lower() for label in columns["label"]]
    assert len(set(coreset.y)) == len(set(columns["label"]))
    assert list(map(str, coreset.to_frame()["ref"])) == list(map(str, columns["ref"]))


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 30))])
def test_files(feed, format, seed):
    rng = np.random.default_rng([seed, list(WRITERS).index(format)])
    columns = random_columns(rng)
    paths = write(columns, format, random_cuts(rng), rng)
    built = dc.build("in", problem="logistic", chunk_rows=rng.choice([None, 7, 50]), **ROLES)
    built.save("built.parquet")
    stream = dc.Stream("logistic", **ROLES)
    for path in paths:
        stream.update(path)
    fed = [feed("in", *WORDS)]
    if format not in ("parquet", "csv.gz"):
        Path("joined").write_bytes(b"".join(path.read_bytes() for path in paths))
        fed.append(feed("joined", *WORDS))
    assert [rejects for _, rejects in fed] == [[]] * len(fed)
    for coreset in (built, dc.load("built.parquet"), stream.coreset(), *(coreset for coreset, _ in fed)):
        assert_rows(coreset, columns)

    whole = as_frame(columns, slice(None))
    for rows in (whole, as_table(columns, slice(None))):
        np.testing.assert_allclose(built.model[0].transform(rows), built.X, rtol=1e-12)
    for rows in random_cuts(rng):
        np.testing.assert_allclose(
            built.model.predict_proba(as_frame(columns, rows)), built.model[-1].predict_proba(built.X[rows])
        )
    for data in ("in", whole):  # the coreset is all the rows, so any row that is read otherwise shows
        assert dc.evaluate(built, data, queries=2, trials=1, random_state=0).coreset.unseen_error < 1e-12


@pytest.mark.parametrize("seed", range(6))
def test_frames_and_tables(seed):
    rng = np.random.default_rng(seed)
    columns, cuts = random_columns(rng), random_cuts(rng)
    whole = as_frame(columns, slice(None))
    lazy = dd.from_map(lambda rows: as_frame(columns, rows), cuts, meta=whole[:0], enforce_metadata=False)
    write_deltalake("delta", as_table(columns, slice(None)))
    for data in (whole, lazy, "delta", *((form(columns, rows) for rows in cuts) for form in [as_frame])):
        assert_rows(dc.build(data, problem="logistic", **ROLES), columns)
