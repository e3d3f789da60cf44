"""The excess of every built-in problem's coreset on real data, beside a stratified uniform sample of the same size.

The folder holds NAME.parquet for each set below, with the target in the column `target`.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, print_header, print_row

import dask_coreset as dc
from dask_coreset.problems import named_estimator
from dask_coreset.problems.capabilities import search

CASES = [
    ("linear", {}, "casp"),
    ("ridge", {}, "diamonds"),
    ("lasso", {"alpha": 0.1}, "casp"),
    ("elastic_net", {"alpha": 0.01}, "diamonds"),
    ("huber", {}, "california_housing"),
    ("poisson", {"alpha": 1e-4}, "mtpl_be"),
    ("poisson", {}, "bike_hourly"),
    ("gamma", {"alpha": 0}, "diamonds"),
    ("tweedie", {"alpha": 1e-4}, "mtpl_be"),
    ("logistic", {}, "credit"),
    ("l1_logistic", {"C": 0.01}, "credit"),
    ("l1_logistic", {}, "shuttle"),
    ("squared_hinge", {}, "codrna"),
    ("svm", {}, "htru2"),
    ("quantile", {"alpha": 0, "quantile": 0.9}, "casp"),
    ("quantile", {}, "diamonds"),
    ("svr", {}, "casp"),
    ("pca", {"n_components": 5}, "credit"),
    ("pca", {"n_components": 5}, "covtype_sample"),
    ("svd", {"n_components": 5}, "letter"),
    ("kmeans", {}, "htru2"),
    ("kmedian", {}, "htru2"),
    ("kmedian", {}, "casp"),
    ("gaussian_mixture", {"n_components": 4}, "htru2"),
    ("gaussian_mixture", {"n_components": 5}, "casp"),
    ("gaussian_mixture", {"n_components": 8, "covariance_type": "diag"}, "casp"),
]


def all_rows(frame, coreset):
    """Every row as the objective takes it, and the fit to them."""
    whole = dc.build(frame, target="target", problem=coreset.objective, size=len(frame), **exposure(frame))
    return whole.prepared, whole.solution


def exposure(frame):
    return {"exposure": "exposure"} if "exposure" in frame else {}


def measure(name, parameters, frame, size, seeds):
    problem = named_estimator(name, **parameters)
    start = time.process_time()
    coresets = [
        dc.build(frame, target="target", problem=problem, size=size, random_state=seed, **exposure(frame))
        for seed in seeds
    ]
    seconds = (time.process_time() - start) / len(seeds)
    objective = coresets[0].objective
    rows, solution = all_rows(frame, coresets[0])
    rng = np.random.default_rng(seeds[0])
    samples = [objective.facts.subsample(rows, size, rng) for _ in seeds]
    uniform = [search(objective, sample, rng) for sample in samples]
    ours = [coreset.solution for coreset in coresets]
    # With local optima, the best fit to all rows is the best that any of these starts leads to.
    starts = [] if objective.traits.convex else [*ours, *uniform]
    best = min(objective.value(rows, query) for query in [solution, *(objective.solve(rows, rng, s) for s in starts)])
    excess = [[objective.excess(objective.value(rows, query), best) for query in fits] for fits in (ours, uniform)]
    passes = max(coreset.passes for coreset in coresets)
    return np.median(excess[0]), max(excess[0]), np.median(excess[1]), passes, seconds


def main():
    parser = arguments(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=1000)
    parser.add_argument("--only", nargs="*", help="names of problems")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + (1 if options.quick else 3))
    print_header("problem", "data", "median excess", "worst", "uniform", "passes", "CPU seconds")
    for name, parameters, data in CASES:
        if options.only and name not in options.only:
            continue
        frame = pd.read_parquet(options.folder / f"{data}.parquet").select_dtypes(exclude="datetime")
        frame = frame.sample(3000, random_state=0) if options.quick else frame
        *excesses, passes, seconds = measure(name, parameters, frame, options.size, seeds)
        title = " ".join([f"`{name}`", *(f"{key}={value}" for key, value in parameters.items())])
        print_row(title, data, *(f"{max(excess, 0):.0e}" for excess in excesses), passes, seconds)


if __name__ == "__main__":
    main()
