"""What is made of an outside solver's result: its policy, and its prices."""

import pytest
from shared import MEDICAL_VALUES

import toc_opt


@pytest.mark.parametrize("backend", ["scip", pytest.param("ipopt", marks=pytest.mark.ipopt)])
def test_the_product_form_agrees_with_the_exact_lp(medical, backend):
    for budget, value in MEDICAL_VALUES.items():
        solution = toc_opt.solve(medical, budget, backend, gap=1e-6, formulation="product")
        assert solution.value == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("backend", ["highs", "dp", "cvxpy:CLARABEL"])
@pytest.mark.parametrize("budget", [0, 0.5, 0.9])
def test_the_marginal_value_is_the_slope_to_the_right(medical, backend, budget):
    rise = toc_opt.solve(medical, budget + 0.01).value - toc_opt.solve(medical, budget).value
    solution = toc_opt.solve(medical, budget, backend)
    assert solution.marginal_value == pytest.approx(rise / 0.01, rel=1e-3)
