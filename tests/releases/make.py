"""Writes what a release stores into the working directory: python make.py, and then zip it as VERSION.zip."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import dask_coreset as dc

BUILD = {"target": "claims", "exposure": "years", "sample_weight": "w", "exclude": ["late"], "problem": "poisson"}
STREAM = ["--problem", "logistic", "--target", "late", "--exclude", "claims", "--size", "20", "--seed", "0"]
STREAM += ["--store", "stream", "--output", "stream.parquet", "--once", "--settle", "0.01", "--quiet"]


def policies(day, rows=300):
    rng = np.random.default_rng(day)
    table = pd.DataFrame({"age": rng.normal(size=rows).round(2), "fuel": rng.choice(["gas", "oil", "NA"], rows)})
    table = table.assign(leased=rng.random(rows) < 0.3, years=rng.uniform(0.1, 1, rows).round(2), w=2.0)
    return table.assign(
        claims=rng.poisson(table.years * np.exp(table.age / 2)), late=table.age + rng.logistic(size=rows) > 0
    )


def add_day(day):
    Path("incoming").mkdir(exist_ok=True)
    policies(day).to_csv(f"incoming/{day}.csv", index=False, sep=";", decimal=",")


if __name__ == "__main__":
    dc.build(policies(0), size=60, store="build", random_state=0, **BUILD).save("policies.parquet")
    for day in range(3):
        add_day(day)
    subprocess.run([sys.executable, "-m", "dask_coreset", "stream", "incoming", *STREAM], check=True)
    with dc.Stream("logistic", 20, store="stream") as stream:
        del stream.position["rejects"]  # it has a path of this machine
    for path in [*Path().rglob(".coreset-claims"), Path("incoming")]:
        shutil.rmtree(path)
