"""Operations on a matrix that may be dense or sparse."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dask_coreset.core.batch import Array, Matrix

VOID = 1e-9  # relative singular value below which a direction is rounding noise
_GRAM_ROWS = 2048
_SPARSE_SHARE = 1 / 7  # of non-zero entries, above which dense products are quicker


def dense(X: Matrix) -> Array:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)


def is_scant(X: Matrix) -> bool:
    """Whether a matrix is sparse, and has few enough non-zeros for that to pay."""
    return bool(sparse.issparse(X) and X.nnz < _SPARSE_SHARE * X.shape[0] * X.shape[1])


def over_rows(per_row: Array, X: Matrix) -> Array:
    """`per_row @ X`. That operator holds the GIL when its result is small, however many rows it adds up."""
    if sparse.issparse(X):
        return per_row @ X
    # `dot` would copy a strided view in C order, and round differently than on a worker's copy of it.
    return np.dot(per_row, X if X.flags.forc else X.copy("K"))


def second_moments(variables: Array, weights: Array) -> Array:
    """The weighted products of variables x rows, two at a time. It scales `variables` in place."""
    if (weights != 1).any():
        variables *= np.sqrt(weights)
    return over_rows(variables, variables.T)


def row_squares(X: Matrix) -> Array:
    return np.asarray((X * X).sum(axis=1)).ravel() if sparse.issparse(X) else np.einsum("nd,nd->n", X, X)


def take_rows(X: Matrix, rows: Array) -> Matrix:
    """`X[rows]` in the matrix's own memory order, which is several times quicker."""
    if sparse.issparse(X):
        return X[rows]
    return X.T.take(rows, axis=1).T if X.flags.f_contiguous else X.take(rows, axis=0)


def side_by_side(blocks: Sequence[Matrix]) -> Matrix:
    """The blocks' columns as one matrix, which is sparse only if that pays."""
    rows, widths = blocks[0].shape[0], [block.shape[1] for block in blocks]
    if sum(block.size for block in blocks) < _SPARSE_SHARE * rows * sum(widths):  # a sparse `size` counts non-zeros
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    blocks = [dense(block) for block in blocks]
    order = "F" if blocks[int(np.argmax(widths))].flags.f_contiguous else "C"
    return np.concatenate(blocks, axis=1, out=np.empty((rows, sum(widths)), order=order))  # type: ignore[call-overload]


def weighted_gram(X: Matrix, weights: Array) -> Array:
    """X' diag(weights) X, for weights that are not negative. Blocks of a float32 matrix are added up in float64."""
    roots = np.sqrt(weights).astype(np.result_type(X.dtype, np.float32), copy=False)
    if sparse.issparse(X):
        rooted = sparse.csr_array((X.data * np.repeat(roots, np.diff(X.indptr)), X.indices, X.indptr), X.shape)
        return dense(rooted.T @ rooted)
    gram = np.zeros((X.shape[1], X.shape[1]))
    for start in range(0, len(X), _GRAM_ROWS):  # a whole scaled copy would cost as much as the product
        rooted = X[start : start + _GRAM_ROWS] * roots[start : start + _GRAM_ROWS, None]
        gram += np.dot(rooted.T, rooted)
    return gram


def whiten(rooted: Array) -> tuple[Array, Array]:
    """A matrix that gives `rooted` orthonormal columns, and a mask of its directions that are void."""
    gram = rooted.T @ rooted
    scale = np.sqrt(gram.diagonal())
    scale[scale == 0] = 1
    squares, directions = np.linalg.eigh(gram / np.outer(scale, scale))
    singular = np.sqrt(np.abs(squares))
    if squares[0] < 1e-10 * squares[-1]:
        # The Gram matrix has lost the small directions, which QR keeps.
        _, singular, rows = np.linalg.svd(np.linalg.qr(rooted / scale, mode="r"))
        directions, singular = rows.T, np.r_[singular, np.zeros(len(rows) - len(singular))]
    void = singular <= VOID * singular.max()
    # A void direction is stretched a little, so that rows elsewhere which do vary in it stand out.
    return directions / scale[:, None] / np.where(void, 1e-2, singular), void


def live_whitening(columns: Array, weights: Array) -> Array:
    """A matrix that whitens the columns, strongest direction first, without the void ones."""
    if not columns.any():
        return np.zeros((columns.shape[1], 0))
    whitening, void = whiten(columns * np.sqrt(weights / weights.sum())[:, None])
    whitening = whitening[:, ~void]
    return whitening[:, np.argsort(np.linalg.norm(whitening, axis=0))]
