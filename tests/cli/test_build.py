import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dask_coreset as dc
from dask_coreset.cli import main
from dask_coreset.data import OPTIONS as READING

OPTIONS = "--target tipped --problem logistic --size 50 --seed 1"
BUILD = f"build trips {OPTIONS}"


def test_output_is_the_librarys_coreset_with_a_summary(cli, trips):
    summary = cli(f"{BUILD} --output out/c.parquet").stdout

    expected = dc.build("trips", target="tipped", problem="logistic", size=50, random_state=1)
    pd.testing.assert_frame_equal(pd.read_parquet("out/c.parquet"), expected.to_frame())
    np.testing.assert_array_equal(dc.load("out/c.parquet").model.predict(trips), expected.model.predict(trips))
    for word in (f"{len(expected)} of 2,000", "passes", "time", "estimated excess", "miles", "payment", "c.parquet"):
        assert word in summary


def test_several_inputs_are_read_as_one(cli, trips):
    cli(f"build trips/a.parquet trips/b.parquet {OPTIONS} -o c.csv")
    written = pd.read_csv("c.csv")
    pd.testing.assert_frame_equal(written[list(trips)], trips.iloc[written["coreset_row"]].reset_index(drop=True))


def test_every_read_option_has_a_flag():
    flags = {parameter.name for parameter in main.get_command(None, "build").params}
    renamed = {"storage_options": "storage_option"}
    assert {renamed.get(name, name) for name in READING} <= flags


def test_text_options_and_weights_reach_the_reader(cli, trips):
    trips.assign(weight=2.5, note="é").rename(columns={"hour": "hour, local"}).to_csv(
        "trips.txt", sep=";", decimal=",", encoding="cp1252", index=False
    )
    reading = (
        "--format csv --separator ';' --decimal , --encoding cp1252 --weight weight --exclude '\"hour, local\",note'"
    )
    cli(f"build trips.txt {OPTIONS} {reading} -o c.parquet")

    coreset = dc.load("c.parquet")
    assert coreset.weights.sum() == pytest.approx(5000) and set(coreset.to_frame()["note"]) == {"é"}
    assert not any("hour" in name for name in coreset.encoding.feature_names)


def test_parameters_and_settings_reach_the_build(cli, trips):
    cli(f"{BUILD} --param C=0.1 --param fit_intercept=false --param class_weight=balanced --setting tol=1e-3 -o c.pq")
    coreset = dc.load("c.pq")
    assert {"C": 0.1, "fit_intercept": False, "class_weight": "balanced"}.items() <= coreset.model[
        -1
    ].get_params().items()
    assert coreset.settings.tol == 1e-3

    cli("build trips --features miles,hour --problem kmeans --clusters 3 --size 2000 -o k.pq")
    assert dc.load("k.pq").solution.shape == (3, 2)
    cli("build trips --features miles,hour --problem gaussian_mixture --clusters 2 --size 2000 -o g.pq")
    assert dc.load("g.pq").model.means_.shape == (2, 2)


@pytest.mark.parametrize("reference", ["own_{}:problem", "own_{}.py:problem", "sklearn.linear_model:Ridge"])
def test_a_problem_from_a_module(cli, trips, tmp_path, monkeypatch, reference):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path(f"own_{tmp_path.name}.py").write_text(
        "import dask_coreset as dc\nproblem = dc.Problem(lambda X, y, q: (X @ q - y) ** 2, initial=[0.0])\n"
    )
    cli(f"build trips --target hour --features miles --problem {reference.format(tmp_path.name)} --size 20 -o c.pq")

    design = np.c_[trips["miles"], np.ones(2000)][:, : 2 if "Ridge" in reference else 1]
    np.testing.assert_allclose(np.ravel(dc.load("c.pq").solution), np.linalg.lstsq(design, trips["hour"])[0], rtol=1e-2)


def test_a_store_resumes_without_a_seed_and_gives_up_its_result(cli, trips):
    line = "build trips --target tipped --problem logistic --store run.zarr --size"
    cli(f"{line} 50 -o first.csv")
    cli(f"{line} 50 -o second.csv")
    assert "of 2,000" in cli("status run.zarr -o third.csv").stdout
    assert Path("first.csv").read_text() == Path("second.csv").read_text() == Path("third.csv").read_text()
    assert "size was 50" in cli(f"{line} 60", code=1).stderr


def test_dry_run_writes_nothing(cli, trips, tmp_path):
    report = cli(f"{BUILD} --dry-run --store run.zarr -o c.csv").stdout
    assert all(word in report for word in ("2,000", "chunks", "passes", "memory", "scratch space", "scratch files"))
    assert [path.name for path in tmp_path.iterdir()] == ["trips"]


def test_shards_merge(cli, trips):
    for shard in range(2):
        cli(f"{BUILD} --chunk-rows 500 --shard {shard}/2 -o part-{shard}.parquet")
    merged = dc.merge([dc.load("part-0.parquet"), dc.load("part-1.parquet")]).to_frame()
    np.testing.assert_array_equal(merged["miles"], trips["miles"][merged["coreset_row"]])
    assert merged["coreset_weight"].sum() == pytest.approx(2000)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ("--target tips", "tips"),
        ("--size 1", "size"),
        ("--problem logistics", "the names are"),
        ("--problem nowhere:problem", "No module named 'nowhere'"),
        ("--param gamma=1", "gamma"),
        ("--param C", "NAME=VALUE"),
        ("--param C=-1", "positive"),
        ("--setting tolerance=1", "the settings are"),
        ("--method best", "caratheodory"),
        ("--output trips/a.parquet", "never written to"),
        ("--output trips/c.parquet", "later run"),
        ("--store trips/run.zarr", "later run"),
        ("--detach", "--scheduler"),
        ("--workers 1 --scheduler-file s.json", "only one of"),
        ("--shard 2/2", "from 0 to N - 1"),
        ("--shard 0/2", "Parquet"),
        ("missing.parquet", "missing.parquet"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(cli, trips, tmp_path, change, fault):
    before = sorted(tmp_path.rglob("*"))
    assert fault in cli(f"{BUILD} --output c.csv {change}", code=2).stderr
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_output_to_s3_is_checked_first_and_loads(cli, trips, storage):
    from s3fs import S3FileSystem

    flags = " ".join(f"--storage-option {name}={value}" for name, value in storage.items())
    assert "s3://outputs" in cli(f"{BUILD} {flags} --store run.zarr -o s3://outputs/c.parquet", code=1).stderr
    assert not Path("run.zarr").exists()

    S3FileSystem(**storage).mkdir("outputs")
    cli(f"{BUILD} {flags} --store run.zarr -o s3://outputs/c.parquet")
    loaded = dc.load("s3://outputs/c.parquet", storage_options=storage)
    pd.testing.assert_frame_equal(loaded.to_frame(), dc.load("run.zarr").to_frame())


def test_demo_beats_its_uniform_sample_and_keeps_other_data_safe(cli):
    lines = cli("demo --rows 20000 --size 200 --keep data").stdout.splitlines()
    excess = {line.split()[0]: float(line.split()[-4 if line.endswith(" s") else -3]) for line in lines if "%" in line}
    assert excess["coreset"] < 1e-6 and excess["uniform"] > 1e-3
    assert len(pd.read_parquet("data")) == 20000
    assert "exists" in cli("demo --keep data", code=2).stderr


def test_size_may_be_a_share_or_left_to_the_problem(cli, trips):
    line = "build trips --target tipped --problem logistic --dry-run"
    for option, size in [("", "1,000"), ("--size 0.1", "200"), ("--size 70", "70")]:
        assert ["size", size] in [row.split() for row in cli(f"{line} {option}").stdout.splitlines()]
    for wrong in ("0", "1.5", "many", "nan"):
        assert "a share between 0 and 1" in cli(f"{line} --size {wrong}", code=2).output
