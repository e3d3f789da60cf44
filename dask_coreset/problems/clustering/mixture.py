"""Gaussian mixtures. A row's loss is its negative log-likelihood.

A query has a row for each component: its share, its mean, and then its covariance, as a flattened matrix for the
"full" and "tied" types and as the diagonal for "diag" and "spherical".
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.cluster import kmeans_plusplus

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.linalg import dense
from dask_coreset.core.settings import check_count
from dask_coreset.problems.base import LOCAL, Traits, finite_losses
from dask_coreset.problems.clustering.alternating import AlternatingObjective
from dask_coreset.problems.expansion import Expansion, Measurement, column_budget
from dask_coreset.problems.parameters import positive_parameter, refuse_unless

_BLOCK_VALUES = 1 << 17


def mixture(estimator: Any) -> MixtureObjective:
    check_count("n_components", estimator.n_components)
    refuse_unless(estimator, "covariance_type", ("full", "tied", "diag", "spherical"))
    positive_parameter(estimator, "reg_covar", or_zero=True)
    return MixtureObjective(estimator=estimator)


@dataclass(frozen=True, eq=False)
class Components:
    """A query, unpacked."""

    shares: Array
    means: Array
    roots: Array  # of each covariance: its lower Cholesky factor, or the standard deviations
    whitening: Array  # their inverses

    @classmethod
    def of(cls, query: Query, width: int, full: bool) -> Components | None:
        """None unless the shares and the covariances are positive."""
        shares, means, spreads = query[:, 0], query[:, 1 : 1 + width], query[:, 1 + width :]
        if not (shares.min() > 0 and (full or spreads.min() > 0)):
            return None
        try:
            roots = np.linalg.cholesky(spreads.reshape(-1, width, width)) if full else np.sqrt(spreads)
        except np.linalg.LinAlgError:
            return None
        return cls(shares / shares.sum(), means, roots, np.linalg.inv(roots) if full else 1 / roots)

    def place(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Each row's loss, its responsibilities (components x rows) and its whitened offsets (x columns x rows)."""
        offsets = np.ascontiguousarray(dense(batch.X).T) - self.means[:, :, None]
        full = self.whitening.ndim == 3
        offsets = self.whitening @ offsets if full else np.multiply(offsets, self.whitening[:, :, None], out=offsets)
        volumes = np.log(np.sqrt(2 * np.pi) * (self.roots.diagonal(axis1=1, axis2=2) if full else self.roots))
        odds = (np.log(self.shares) - volumes.sum(axis=1))[:, None] - 0.5 * np.einsum("kdn,kdn->kn", offsets, offsets)
        top = odds.max(axis=0)
        odds = np.exp(np.maximum(odds - top, -80.0))
        total = odds.sum(axis=0)
        return -top - np.log(total), odds / total, offsets

    def moments(self, weights: Array, offsets: Array) -> tuple[Array, Array, Array]:
        """Each component's weight, and its sums of offsets and of their products."""
        weighted = offsets * weights[:, None, :]
        if self.whitening.ndim == 3:
            return weights.sum(axis=1), weighted.sum(axis=2), weighted @ offsets.transpose(0, 2, 1)
        return weights.sum(axis=1), weighted.sum(axis=2), np.einsum("kdn,kdn->kd", weighted, offsets)

    def blocks(self, batch: Batch) -> list[Batch]:
        return list(Batch(batch.X, None, batch.weights, batch.index).blocks(max(256, _BLOCK_VALUES // self.means.size)))


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureObjective(AlternatingObjective):
    @property
    def traits(self) -> Traits:
        count, width = int(self.estimator.n_components), self.facts.width
        parameters = count * (1 + width + (width * (width + 1) // 2 if self._full else width))
        # With fewer than ten rows a parameter, a fresh fit slides from the data's optimum into an overfit.
        values = count + column_budget(parameters, 0, full=True) // 4
        return Traits(None, parameters, count, 10 * parameters, None, values, LOCAL, convex=False, signed=True)

    @property
    def _full(self) -> bool:
        return self.estimator.covariance_type in ("full", "tied")

    def components(self, query: Query) -> Components:
        width, query = self.facts.width, np.asarray(query, np.float64)
        if query.shape[1:] != (1 + width + (width**2 if self._full else width),):
            raise InputError("a query must have a row for each component: its share, its mean and its covariance")
        components = Components.of(query, width, self._full)
        if components is None:
            raise InputError("a component's covariance is singular; raise the GaussianMixture's reg_covar")
        return components

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        losses = np.empty((len(queries), len(batch)))
        for row, components in zip(losses, map(self.components, queries), strict=True):
            row[:] = np.concatenate([components.place(block)[0] for block in components.blocks(batch)] or [row])
        return finite_losses(losses.T, batch)

    def seed(self, batch: Batch, rng: np.random.Generator) -> Query:
        X, count = dense(batch.X), self.traits.least_size
        share = batch.weights / batch.weights.sum()
        centre = share @ X
        variances = share @ np.square(X - centre) + 1e-12 * np.square(centre) + 1e-100
        # Half the seeds ignore the columns' units, as a mixture itself does.
        if rng.random() < 0.5:
            variances = np.full(len(centre), variances.mean())
        rows = np.resize(np.arange(len(X)), max(len(X), count))
        scaled = (X[rows] - centre) / np.sqrt(variances)
        chosen = kmeans_plusplus(scaled, count, sample_weight=share[rows], random_state=int(rng.integers(2**31)))[1]
        spreads = np.tile((np.diag(variances).ravel() if self._full else variances) / count, (count, 1))
        return self.sweep(batch, np.c_[np.full(count, 1 / count), X[rows[chosen]], spreads])[1]

    def assign(self, batch: Batch, query: Query) -> Array:
        components = self.components(query)
        return np.concatenate([components.place(block)[1].argmax(axis=0) for block in components.blocks(batch)])

    def moved(self, groups: Query, centres: Array) -> Query:
        return np.c_[groups[:, :1] / len(centres), centres, groups[:, 1 + self.facts.width :]]

    def is_spurious(self, batch: Batch, query: Query) -> bool:
        """A component on too few rows to have a covariance can make the likelihood as high as `reg_covar` lets it."""
        least = self.facts.width + 2 if self._full else 3
        return (
            self.estimator.covariance_type != "tied"
            and np.bincount(self.assign(batch, query), minlength=len(query)).min() < least
        )

    def sweep(self, batch: Batch, query: Query) -> tuple[float, Query]:
        """One step of expectation-maximization."""
        old = Components.of(query, self.facts.width, self._full)
        if old is None:
            return np.inf, query
        parts = []
        for block in old.blocks(batch):
            losses, responsibilities, offsets = old.place(block)
            parts.append((block.weights @ losses, *old.moments(responsibilities * block.weights, offsets)))
        value, masses, sums, products = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        shares, shifts, kind = masses / masses.sum(), sums / masses[:, None], self.estimator.covariance_type
        if self._full:
            spreads = products / masses[:, None, None] - shifts[:, :, None] * shifts[:, None, :]
            spreads, shifts = old.roots @ spreads @ old.roots.mT, (old.roots @ shifts[:, :, None])[:, :, 0]
            variances = np.einsum("kdd->kd", spreads)
            before = np.square(old.roots).sum(axis=2)
        else:
            spreads = variances = (products / masses[:, None] - np.square(shifts)) * (before := np.square(old.roots))
            shifts = shifts * old.roots
        # Besides reg_covar, enough to outweigh rounding where columns are large and collinear.
        variances += self.estimator.reg_covar + 1e-13 * (before + np.square(shifts) + np.abs(variances))
        spreads = spreads.reshape(len(shares), -1)
        if kind == "tied":
            spreads[:] = shares @ spreads
        elif kind == "spherical":
            spreads[:] = spreads.mean(axis=1, keepdims=True)
        return float(value), np.c_[shares, old.means + shifts, spreads]

    def units(self, query: Query) -> Array:
        width = self.facts.width
        deviations = np.sqrt(query[:, 1 + width :: width + 1 if self._full else 1])
        products = deviations[:, :, None] * deviations[:, None, :] if self._full else np.square(deviations)
        return np.c_[query[:, 0], deviations, products.reshape(len(query), -1)] / np.sqrt(query[:, :1])

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        kept = max(1, column_budget(self.traits.parameters, size, full) // len(query))
        return MixtureExpansion(self, query, self.components(query), kept, kept * len(query) < self.traits.parameters)

    def model(self, batch: Batch, query: Query) -> Any:
        model, parts = clone(self.estimator), self.components(query)
        covariances = query[:, 1 + self.facts.width :].reshape(parts.roots.shape)
        factors = parts.whitening.mT if self._full else parts.whitening
        precisions = factors @ factors.mT if self._full else np.square(factors)
        own: Any = {"tied": np.s_[0], "spherical": np.s_[:, 0]}.get(model.covariance_type, np.s_[:])
        model.weights_, model.means_, model.covariances_ = parts.shares, parts.means.copy(), covariances[own].copy()
        model.precisions_, model.precisions_cholesky_ = precisions[own], factors[own]
        model.n_features_in_, model.converged_ = self.facts.width, True
        model.lower_bound_ = -self.value(batch, query) / batch.weights.sum()
        return model


@dataclass(frozen=True, eq=False)
class MixtureExpansion(Expansion):
    """Each component's sufficient statistics, which fix the step of expectation-maximization."""

    objective: MixtureObjective
    query: Query
    components: Components
    kept: int  # statistics of each component
    partial: bool

    def measure(self, batch: Batch) -> Measurement:
        losses, scores, totals = [], [], []
        for block in self.components.blocks(batch):
            own, responsibilities, offsets = self.components.place(block)
            reach = 0.5 + 0.5 * np.einsum("kdn,kdn->kn", offsets, offsets) / offsets.shape[1]
            masses, sums, products = self.components.moments(responsibilities * block.weights, offsets)
            if products.ndim == 3:
                products = products[:, *self._pairs]
            losses.append(own)
            scores.append((1 / len(masses) / self._shares) @ (responsibilities * reach))
            totals.append(np.c_[masses, sums, products][:, : self.kept].T / np.sqrt(self._shares))
        return Measurement(np.concatenate(losses), np.concatenate(scores), np.sum(totals, axis=0).ravel())

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        components = self.components if query is None else self.objective.components(query)
        _, responsibilities, offsets = components.place(batch)
        first, second = (pair[: max(0, self.kept - 1 - offsets.shape[1])] for pair in self._pairs)
        statistics = np.concatenate([np.ones_like(offsets[:, :1]), offsets, offsets[:, first] * offsets[:, second]], 1)
        statistics = statistics[:, : self.kept] * (responsibilities / np.sqrt(self._shares)[:, None])[:, None, :]
        return statistics.transpose(1, 0, 2).reshape(-1, len(batch)).T

    @property
    def _shares(self) -> Array:
        return np.maximum(self.components.shares, 1e-6)

    @property
    def _pairs(self) -> tuple[Array, Array]:
        """The squares, and then the other products if the covariances have them."""
        diagonal = np.arange(self.components.means.shape[1])
        first, second = np.triu_indices(len(diagonal) if self.components.roots.ndim == 3 else 0, 1)
        return np.r_[diagonal, first], np.r_[diagonal, second]
