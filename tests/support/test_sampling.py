"""Drawing from many rows at once, against the inverse of each row's distribution function."""

import numpy as np
import pytest

from toc_opt.support.sampling import Sampler


@pytest.mark.parametrize("columns", [1, 2, 8, 9, 16, 17, 100])
def test_a_draw_inverts_its_rows_distribution(columns):
    random = np.random.default_rng(columns)
    weights = random.random((30, columns)) * (random.random((30, columns)) < 0.5)
    weights[:, columns // 2] += 0.1
    weights[0] = 1
    weights[[1, -1]] = 0  # rows that are never drawn from may be empty
    rows = random.choice([0, *range(2, 29)], 5000)
    uniform = np.random.default_rng(0).random(len(rows))
    cumulative = weights[rows].cumsum(axis=1)
    expected = (cumulative > uniform[:, None] * cumulative[:, -1:]).argmax(axis=1)
    assert np.array_equal(Sampler(weights).draw(rows, np.random.default_rng(0)), expected)
