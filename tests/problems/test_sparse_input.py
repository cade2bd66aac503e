"""A sparse matrix as the transitions of a problem."""

import numpy as np
import pytest
from scipy import sparse

import toc_opt


@pytest.mark.parametrize("columns", [[1, 0, 1, 1, 0, 0], [0, 1, 2, 0, 1, 2]])
def test_a_sparse_matrix_is_neither_changed_nor_shared(columns):
    chances = [0.5, 0.25, 0.25] * 2 + [1]
    given = sparse.csr_array((chances, [*columns, 2], [0, 3, 6, 7]), shape=(3, 3))
    problem = toc_opt.from_arrays(
        discount=0.9,
        start=[1, 0, 0],
        transition=given,
        reward=np.ones((3, 1)),
        axes={"transition": "state action next_state", "reward": "state action"},
    )
    assert given.indices.tolist() == [*columns, 2]
    expected = given.toarray()
    given.data[:] = 0
    assert problem.transition.toarray() == pytest.approx(expected)
