"""What earlier releases stored, written by make.py with their own code, opens whole and goes on."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dask_coreset as dc
from dask_coreset.cli import main

HERE = Path(__file__).parent
MAKE = runpy.run_path(str(HERE / "make.py"))
policies, BUILD = MAKE["policies"], MAKE["BUILD"]


@pytest.fixture(autouse=True, params=sorted(HERE.glob("*.zip")), ids=lambda path: path.stem)
def release(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


def test_a_saved_coreset_has_weights_without_exposure_and_remembers_the_roles():
    coreset, rows = dc.load("policies.parquet"), policies(0)
    frame = coreset.to_frame()
    assert coreset.weights.sum() == pytest.approx((rows.w * rows.years).sum())
    np.testing.assert_allclose(frame.coreset_weight * frame.years, coreset.weights)
    pd.testing.assert_frame_equal(frame[rows.columns], rows.iloc[coreset.indices].reset_index(drop=True))
    assert dc.evaluate(coreset, rows, queries=2, trials=1, random_state=0).coreset.excess < 1e-6
    coreset.save("again.parquet")
    np.testing.assert_array_equal(dc.load("again.parquet").weights, coreset.weights)


def test_a_saved_coreset_counts_its_exposure_once_as_input_and_in_a_merge():
    masses = [(rows.w * rows.years).sum() for rows in map(policies, (0, 1))]
    assert dc.build("policies.parquet", **BUILD).weights.sum() == pytest.approx(masses[0])
    merged = dc.merge(["policies.parquet", dc.build(policies(1), size=60, **BUILD)])
    assert merged.weights.sum() == pytest.approx(sum(masses))


def test_a_build_store_opens_and_takes_the_same_build_again():
    stored = dc.load("build")
    assert dc.loss_matrix("build").compute().shape == (300, len(stored.queries))
    again = dc.build(policies(0), size=60, store="build", random_state=0, **BUILD)
    np.testing.assert_allclose(again.model.predict(policies(1)), stored.model.predict(policies(1)), rtol=1e-4)
    assert not Path("build/memos").exists()


def test_a_stream_of_text_files_goes_on():
    assert dc.load("stream.parquet").weights.sum() == pytest.approx(900)
    for days in (4, 5):
        for day in range(days):
            MAKE["add_day"](day)
        result = CliRunner().invoke(main, ["stream", "incoming", *MAKE["STREAM"]])
        assert result.exit_code == 0, result.output
        coreset, rows = dc.load("stream.parquet"), pd.concat(map(policies, range(days)))
        np.testing.assert_allclose(np.bincount(coreset.y, coreset.weights), np.bincount(rows.late))
        assert coreset.y.dtype == bool and coreset.to_frame().leased.dtype == bool
        assert coreset.encoding.feature_names[3:] == (
            "fuel=gas",
            "fuel=oil",
            "fuel (missing)",
            "leased=false",
            "leased=true",
        )
