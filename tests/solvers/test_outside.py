"""What is made of an outside solver's result: its policy, and its prices."""

import pytest
from oracle import dense
from shared import MEDICAL_VALUES

import toc_opt
from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.interface import Task
from toc_opt.solvers.outside import solve_from_starts
from toc_opt.solvers.settings import Settings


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


@pytest.mark.parametrize("budget", [0, 0.3])
def test_a_solver_run_from_starts_does_as_well_as_any_deterministic_table(budget):
    """SCIP stands in for a local solver, so that this runs where Ipopt is not installed."""
    made = dense(3, "advice")
    core = budgeted(made.problem().reduced.core, budget)
    answer = solve_from_starts("scip", Task(core, Settings(Deadline(), options={"starts": 2})))
    reached = Evaluation(core, answer.table)
    assert reached.ask_share <= budget + 1e-6
    assert reached.reward >= (1 - 1e-4) * made.best_deterministic(budget)
