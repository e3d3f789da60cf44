"""Queries around a linear model's solution that a coreset should answer too."""

from __future__ import annotations

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.weights import weighted_mean
from dask_coreset.problems.expansion import sample_sizes
from dask_coreset.problems.linear.basis import project
from dask_coreset.problems.linear.form import LinearForm
from dask_coreset.problems.linear.gradient import local_basis

_FIT_WORK = 2e7  # rows x parameters^2 to spend on fits to samples


def draw_neighbours(form: LinearForm, batch: Batch, query: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Rough fits to a few hundred rows, blends of them, and draws from their large-sample law.

    Some are shrunk as a stronger penalty would shrink them.
    """
    basis, terms = local_basis(form, batch, query)
    basis = basis.live()
    point = basis.coordinates(query)
    bend = weighted_mean(terms.curvature.mean(axis=0), batch.weights)
    spread = np.sqrt([weighted_mean(np.square(slope), batch.weights) for slope in terms.slope])[:, None] / bend
    spread = spread * np.sqrt(np.maximum(1 - basis.penalty, 0))
    sizes = sample_sizes(count, query.size)
    rng.shuffle(sizes)

    # Real fits overshoot along skewed columns, which the large-sample law does not foresee.
    fitted = min(count // 4, int(_FIT_WORK / sizes.mean() / query.size**2))
    shares, width = batch.weights.cumsum() / batch.weights.sum(), 0.1 * form.unit(batch)
    moves = []
    for rows in sizes[:fitted]:
        picked = np.searchsorted(shares[:-1], rng.random(int(rows)))
        sample = Batch(batch.X[picked], None if batch.y is None else batch.y[picked], np.full(rows, 1 / rows), picked)
        # The small ridge keeps a fit to a separable sample finite.
        fits = form.problems(sample, project(sample.X, basis.transform), bend * (basis.penalty + 0.01 / rows))
        moves.append(np.vstack([fit.descend(point[outputs], width, 3e-3) for outputs, fit in fits]) - point)

    drawn = [point + move for move in moves]
    for rows in sizes[fitted:]:
        move = spread / np.sqrt(rows) * rng.normal(size=point.shape)
        if moves:
            first, second = rng.integers(len(moves), size=2)
            move = 0.7 * (moves[first] + moves[second]) * rng.uniform(0.5, 1.6) + 0.5 * move
        strength = max(1.0, batch.weights.sum() / rows) ** rng.random() if rng.random() < 0.2 else 1.0
        drawn.append((point + move) / (1 + (strength - 1) * basis.penalty))
    return [(basis.transform @ coordinates.T).T for coordinates in drawn]
