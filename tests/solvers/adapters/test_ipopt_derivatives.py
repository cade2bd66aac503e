"""The derivatives that Ipopt is given. The rows are quadratic, so central differences are exact."""

import numpy as np
import pytest
from shared import case

import toc_opt


@pytest.mark.ipopt
def test_the_derivatives_given_to_ipopt_match_finite_differences():
    from toc_opt.solvers.adapters.ipopt import Derivatives

    program = toc_opt.formulate(case("latent-3x2"), 0.3).program
    callbacks = Derivatives(program, None)
    random = np.random.default_rng(0)
    point, step = random.random((2, len(program.objective)))
    weights = random.random(len(program.limit))
    ahead, here, behind = (program.activity(point + sign * step) for sign in (1, 0, -1))

    rows, columns = callbacks.jacobianstructure()
    slope = np.bincount(rows, callbacks.jacobian(point) * step[columns])
    assert slope == pytest.approx((ahead - behind) / 2)

    rows, columns = callbacks.hessianstructure()
    products = step[rows] * step[columns] * np.where(rows == columns, 1, 2)
    curvature = callbacks.hessian(point, weights, 1.0) @ products
    assert curvature == pytest.approx(weights @ (ahead - 2 * here + behind))
