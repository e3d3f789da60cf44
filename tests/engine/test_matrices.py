import numpy as np
import pytest
from scipy import sparse

from dask_coreset.core.linalg import dense, over_rows, row_squares, side_by_side, take_rows, weighted_gram


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_every_form_of_a_matrix_gives_the_same_numbers(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 30)) * (rng.random((5000, 30)) < 0.05)
    weights, held = rng.random(len(X)), form(X)
    np.testing.assert_allclose(weighted_gram(held, weights), (X.T * weights) @ X, atol=1e-10)
    np.testing.assert_allclose(over_rows(weights, held), weights @ X)
    np.testing.assert_allclose(row_squares(held), np.square(X).sum(axis=1))
    np.testing.assert_array_equal(dense(take_rows(held, np.array([7, 3]))), X[[7, 3]])
    for width in (1, 20):
        joined = side_by_side([np.ones((len(X), width)), held])
        assert sparse.issparse(joined) == (sparse.issparse(held) and width == 1)
        np.testing.assert_array_equal(dense(joined), np.c_[np.ones((len(X), width)), X])
